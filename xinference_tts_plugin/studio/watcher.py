"""What the server offers. One thread asks it, so no page waits for a server that hangs."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..client import AccessRefused, Server, Unreachable
from ..errors import SpeechError
from .notices import Notice, notice_of

INTERVAL = 2.0  # seconds
PATIENCE = 5.0
RELAUNCH = 8.0  # after so long a gap, a uid may have come to stand for another model

Entry = dict[str, Any]


@dataclass(frozen=True)
class RunningModel:
    name: str
    abilities: Mapping[str, Any]
    voices: list[Entry]  # those that it can speak


@dataclass(frozen=True)
class Snapshot:
    models: Mapping[str, RunningModel] = field(default_factory=dict)  # by uid
    library: list[Entry] = field(default_factory=list)
    is_known: bool = False  # whether the server has ever answered


class Watcher:
    def __init__(self, server: Server) -> None:
        self.server = server.impatient(PATIENCE)
        self.snapshot = Snapshot()  # the last that the server gave
        self.problem: Notice | None = None
        self.revision = 0
        self.wanted = threading.Event()  # set by each visitor who is looking
        self._lock = threading.Lock()
        self._answered = 0.0
        self._closed = threading.Event()
        self.wanted.set()
        threading.Thread(target=self._watch, name="tts-studio-watcher", daemon=True).start()

    def update(self) -> None:
        """Call it after changing something on the server."""
        with self._lock:
            try:
                snapshot = self._ask()
            except SpeechError as error:
                self.problem = notice_of(error)
                return
            self.problem, self._answered = None, time.monotonic()
            if snapshot != self.snapshot:
                self.snapshot = snapshot
                self.revision += 1

    def close(self) -> None:
        self._closed.set()
        self.wanted.set()

    def _watch(self) -> None:
        while self.wanted.wait() and not self._closed.is_set():
            self.wanted.clear()
            self.update()
            self._closed.wait(INTERVAL)

    def _ask(self) -> Snapshot:
        server, before = self.server, self.snapshot
        names, library = server.models(), server.voices()
        is_recent = not self.problem and time.monotonic() - self._answered < RELAUNCH
        models = {}
        for uid, name in names.items():
            known = before.models.get(uid)
            if known and known.name == name and library == before.library and is_recent:
                models[uid] = known
                continue
            try:
                models[uid] = RunningModel(name, server.abilities(uid), server.voices(uid))
            except (Unreachable, AccessRefused):
                raise
            except SpeechError:  # it is still starting, or has just stopped
                continue
        return Snapshot(models, library, is_known=True)
