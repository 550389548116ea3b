"""Whisper, for recordings that come without their words."""

import os
import threading
from functools import lru_cache
from typing import Any

import soxr

from ..audio import decode_clip
from ..errors import unknown
from ..utils.pretrained import from_pretrained, quiet

# A cloning model learns a voice from the transcript too, and the smaller sizes mishear much outside English.
DEFAULT_MODEL = "openai/whisper-small"
MODEL_VARIABLE = "XINFERENCE_TTS_WHISPER"
RATE = 16_000
WINDOW_SECONDS = 30  # longer audio needs Whisper's long-form mode, which uses timestamps
MAX_SECONDS = 3600

_lock = threading.Lock()


def model_name() -> str:
    return os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL


def fetch_whisper() -> str:
    """Loads it, which downloads exactly the files that it needs, and returns its name."""
    _load(name := model_name())
    return name


def transcribe(recording: bytes, language: str | None = None, *, model: str | None = None) -> str:
    """What is said in a recording. `language` is an ISO 639-1 code, and `model` a hub id or a folder."""
    samples, rate = decode_clip(recording, MAX_SECONDS)
    long = len(samples) > WINDOW_SECONDS * rate
    with _lock, quiet():
        processor, whisper = _load(model or model_name())
        # English-only checkpoints know no languages, and refuse to be given one.
        languages = [token.strip("<|>") for token in getattr(whisper.generation_config, "lang_to_id", None) or ()]
        if language is not None and language not in (languages or ["en"]):
            raise unknown("language", language, languages or ["en"])
        inputs = processor(
            soxr.resample(samples, rate, RATE),
            sampling_rate=RATE,
            truncation=not long,
            padding="longest" if long else "max_length",
            return_attention_mask=True,
            return_tensors="pt",
        )
        task = {"language": language, "task": "transcribe"} if languages else {}
        ids = whisper.generate(**inputs, **task, return_timestamps=long)
        return " ".join(processor.batch_decode(ids, skip_special_tokens=True)[0].split())


@lru_cache(maxsize=1)
def _load(name: str) -> tuple[Any, Any]:
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    advice = f"Set {MODEL_VARIABLE} to another Whisper model or to a folder, or give a voice's transcript yourself."
    return from_pretrained(
        WhisperProcessor, WhisperForConditionalGeneration, name, "to transcribe the recording", advice
    )
