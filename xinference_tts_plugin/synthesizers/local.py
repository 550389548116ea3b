"""A model in this process."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..audio import encode
from ..client import Reply
from ..voices import Library

if TYPE_CHECKING:
    from ..pipeline.model import Model

PROBES = 64  # places that are read in each of a checkpoint's files
PROBE_BYTES = 4096


class LocalSynthesizer:
    """Give the `folder` that a model came from, so that other weights under the same name count as another model."""

    def __init__(self, model: Model, folder: Path | None = None) -> None:
        self._model = model
        self.info: Mapping[str, Any] = asdict(model.info)
        name = _fingerprint(folder) if folder else model.info.name
        self.identity = f"{name} {model.info.dtype} {model.info.quantization}"

    def voice_content(self, name: str) -> str:
        directory = Library().directory([name], self._model.info.name)
        saved = {key: (voice.digest, voice.transcript, voice.description) for key, voice in directory.voices.items()}
        return json.dumps([directory.aliases, saved], sort_keys=True)

    def speak(self, text: str, options: Mapping[str, Any], stop: threading.Event) -> Reply:
        speech = self._model.synthesize(text, **options)
        problem = next((segment.problem for segment in speech.segments if segment.problem), None)
        return Reply(encode(speech.audio, speech.sample_rate, "wav"), problem, speech.seed)

    def stream(self, text: str, options: Mapping[str, Any], on_chunk: Callable[[float], None]) -> Mapping[str, float]:
        with self._model.stream(text, **options) as stream:
            for chunk in stream:
                on_chunk(len(chunk) / stream.sample_rate)
        return stream.timings.stages


def _fingerprint(folder: Path) -> str:
    """Tells checkpoints apart without reading gigabytes, and survives a copy or a move."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if path.is_file() and not any(part.startswith(".") for part in name.parts):
            size = path.stat().st_size
            digest.update(f"{name.as_posix()} {size}".encode(errors="surrogateescape"))
            with path.open("rb") as file:
                for position in range(0, size, max(PROBE_BYTES, size // PROBES)):
                    file.seek(position)
                    digest.update(file.read(PROBE_BYTES))
    return digest.hexdigest()
