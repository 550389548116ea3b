"""One of Xinference's commands as a child process, together with every process that it starts."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil

from ..client import ServerError

_START_SECONDS = 300
_STOP_SECONDS = 10


class Processes:
    """Runs `xinference-COMMAND` without authentication. Its output goes to `log`, or else to ours."""

    def __init__(self, command: str, arguments: Sequence[str], env: Mapping[str, str], log: Path | None) -> None:
        self._log = log
        self._descendants: set[psutil.Process] = set()
        code = f"from xinference.deploy.cmdline import {command}; {command}()"
        with log.open("wb") if log else nullcontext() as output:
            self._root = psutil.Popen(
                [sys.executable, "-P", "-c", code, *arguments, "--log-level", "WARNING"],
                env={**os.environ, "XINFERENCE_AUTH_ADVANCED": "0", **env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C is ours to handle: the tree must be intact when we stop it
            )

    def all(self) -> list[psutil.Process]:
        """Children start sessions of their own, and cannot be traced once the root has died. So they are remembered."""
        self._descendants = {process for process in self._descendants if process.is_running()}
        with suppress(psutil.NoSuchProcess):
            self._descendants.update(self._root.children(recursive=True))
        return [self._root, *self._descendants]

    def check_running(self) -> None:
        self.all()
        if self._root.poll() is not None:
            raise ServerError(f"Xinference stopped with status {self._root.returncode}.{self._last_words()}")

    def wait_for_start(self, started: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            self.check_running()
            if started():
                return
            if time.monotonic() > deadline:
                raise ServerError(f"Xinference did not start within {_START_SECONDS} s.{self._last_words()}")
            time.sleep(0.25)

    def stop(self) -> None:
        self.all()
        try:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                self._root.terminate()
                self._root.wait(_STOP_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        for process in (survivors := self.all()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(survivors, timeout=_STOP_SECONDS)

    def _last_words(self) -> str:
        return "\n" + self._log.read_text(errors="replace")[-2000:] if self._log else ""
