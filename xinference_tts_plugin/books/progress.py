"""Reports a book's progress, and checks whether the caller has stopped it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..errors import SpeechError


class Stopped(SpeechError):
    """The caller stopped a book. Its finished segments are kept."""


@dataclass(frozen=True)
class Progress:
    stage: str  # "speaking", then "assembling"
    fraction: float  # of this stage, counting what earlier runs did
    seconds_left: float | None  # in this stage; None until some work has been timed


class ProgressTracker:
    def __init__(self, report: Callable[[Progress], object] | None, stop: threading.Event | None) -> None:
        self._report = report
        self._stop = stop

    def begin(self, stage: str, total: int, left: int) -> None:
        self._stage = stage
        self._total = total
        self._left = self._left_at_start = left
        self._began = time.monotonic()
        self.advance(0)

    def advance(self, amount: int) -> None:
        self._left -= amount
        if self._report:
            done = self._left_at_start - self._left
            seconds_left = (time.monotonic() - self._began) / done * self._left if done else None
            self._report(Progress(self._stage, 1 - self._left / self._total, seconds_left))
        self.check()

    def check(self) -> None:
        if self._stop and self._stop.is_set():
            raise Stopped("The book was stopped. Its finished segments are kept for the next run.")
