"""A model in this process."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..audio import encode
from ..client import Reply
from ..utils.files import fingerprint
from ..voices import Library
from ..voices import transcribe as whisper

if TYPE_CHECKING:
    from ..pipeline.model import Model


class LocalSynthesizer:
    """Give the `folder`, `adapter` and `gguf` quantisation of a model, so that other weights count as another."""

    def __init__(
        self,
        model: Model,
        folder: Path | None = None,
        adapter: Path | None = None,
        scale: float | None = None,
        gguf: str | None = None,
    ) -> None:
        self._model = model
        self.info: Mapping[str, Any] = asdict(model.info)
        name = fingerprint(folder) if folder else model.info.name
        if gguf is not None:
            name += f" as {gguf}"
        if adapter is not None:
            name += f" + {fingerprint(adapter.expanduser())}"
        if scale not in (None, 1):
            name += f" x {scale}"
        self.identity = f"{name} {model.info.dtype} {model.info.quantization}"
        self.listener = whisper.model_name()

    def voice_content(self, name: str) -> str:
        directory = Library().directory([name], self._model.info.name)
        saved = {key: (voice.digest, voice.transcript, voice.description) for key, voice in directory.voices.items()}
        return json.dumps([directory.aliases, saved], sort_keys=True)

    def speak(self, text: str, options: Mapping[str, Any], stop: threading.Event) -> Reply:
        speech = self._model.synthesize(text, **options)
        problem = next((segment.problem for segment in speech.segments if segment.problem), None)
        return Reply(encode(speech.audio, speech.sample_rate, "wav"), problem, speech.seed)

    def transcribe(self, wav: bytes, language: str | None) -> str:
        return whisper.transcribe(wav, language)

    def stream(self, text: str, options: Mapping[str, Any], on_chunk: Callable[[float], None]) -> Mapping[str, float]:
        with self._model.stream(text, **options) as stream:
            for chunk in stream:
                on_chunk(len(chunk) / stream.sample_rate)
        return stream.timings.stages
