"""The check of intelligibility: the model speaks, and Whisper writes down what it hears."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..audio import encode
from ..text.comparing import word_error_rate
from ..text.language import language_code
from ..voices.transcribe import transcribe
from .findings import Finding, Reading

if TYPE_CHECKING:
    from ..pipeline.model import Model
    from ..pipeline.speech import Speech

MAX_WORD_ERROR_RATE = 0.15


def speak(model: Model, reading: Reading) -> list[Speech]:
    """As streams, side by side, so that batching and chunking are heard too."""
    streams = [model.stream(text, seed=seed, **reading.options) for seed, text in enumerate(reading.texts)]
    return [stream.collect() for stream in streams]


def listen(speeches: Sequence[Speech], reading: Reading) -> tuple[list[str], list[Finding]]:
    """What Whisper heard in each, and how far off that is."""
    language = language_code(reading.language)
    heard = [transcribe(encode(speech.audio, speech.sample_rate, "wav"), language) for speech in speeches]
    rate = word_error_rate(" ".join(reading.texts), " ".join(heard))
    return heard, [
        Finding("speech", "word error rate", rate, MAX_WORD_ERROR_RATE, is_ceiling=True),
        Finding("speech", "runaway or silent segments", sum(len(s.problems) for s in speeches), 0, is_ceiling=True),
    ]
