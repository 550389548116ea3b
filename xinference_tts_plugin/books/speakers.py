"""Who reads a book's segments: a model in this process, or one on a server."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ..audio import encode
from ..client import Reply, Server
from ..voices import Library
from ..voices.names import DEFAULT, fold

if TYPE_CHECKING:
    from ..pipeline.model import Model

PROBES, PROBE_BYTES = 64, 4096  # read from each of a checkpoint's files


class Speaker(Protocol):
    identity: str  # changes with the model's sound
    tags: tuple[str, ...]  # spellings in a text that the model performs
    drifts: bool  # it makes its speaker up afresh for each request

    def voice_content(self, name: str) -> str:
        """Changes with what a voice's name stands for, as far as that is known."""

    def speak(self, text: str, options: Mapping[str, Any], stop: threading.Event) -> Reply:
        """Called from many threads at once."""


class LocalSpeaker:
    """Give the `folder` that a model came from, so that other weights under the same name count as another model."""

    def __init__(self, model: Model, folder: Path | None = None) -> None:
        info, self._model = model.info, model
        self.identity = f"{_fingerprint(folder) if folder else info.name} {info.dtype} {info.quantization}"
        self.tags = info.tags
        self.drifts = info.designs

    def voice_content(self, name: str) -> str:
        directory = Library().directory([name], self._model.info.name)
        saved = {key: (voice.digest, voice.transcript, voice.description) for key, voice in directory.voices.items()}
        return json.dumps([directory.aliases, saved], sort_keys=True)

    def speak(self, text: str, options: Mapping[str, Any], stop: threading.Event) -> Reply:
        speech = self._model.synthesize(text, **options)
        problem = next((segment.problem for segment in speech.segments if segment.problem), None)
        return Reply(encode(speech.audio, speech.sample_rate, "wav"), problem, speech.seed)


class ServerSpeaker:
    """The model with this uid."""

    def __init__(self, server: Server, uid: str) -> None:
        self._server, self._uid = server, uid
        described, abilities = server.describe(uid), server.abilities(uid)
        self.identity = f"served {described.get('model_name')} {described.get('quantization')}"
        self.tags: tuple[str, ...] = tuple(abilities["tags"])
        self.drifts: bool = abilities["designs"]

    def voice_content(self, name: str) -> str:
        menu = {fold(entry["name"]): entry for entry in self._server.voices(self._uid)}
        entry = menu.get(fold(name), menu[DEFAULT])  # a name such as "alloy" is not listed, and means the default
        end = entry["target"] or entry["name"]
        digest = self._server.voice(end)["digest"] if entry["seconds"] else None  # a preset has no recording
        return json.dumps([end, digest, entry["transcript"], entry["description"]])

    def speak(self, text: str, options: Mapping[str, Any], stop: threading.Event) -> Reply:
        return self._server.speak(self._uid, text, options, stop)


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
