"""Reports the progress of long work, shows it on a terminal, and checks whether the caller has stopped it."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from ..errors import SpeechError


class Stopped(SpeechError):
    """The caller stopped the work. What was finished is kept."""


@dataclass(frozen=True)
class Progress:
    stage: str  # for a book "speaking", perhaps "listening" and "retaking", then "assembling"
    fraction: float  # of this stage, counting what earlier runs did
    seconds_left: float | None  # in this stage; None until some work has been timed
    detail: str = ""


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

    def advance(self, amount: int, detail: str = "") -> None:
        self._left -= amount
        if self._report:
            done = self._left_at_start - self._left
            seconds_left = (time.monotonic() - self._began) / done * self._left if done else None
            self._report(Progress(self._stage, 1 - self._left / self._total, seconds_left, detail))
        self.check()

    def check(self) -> None:
        if self._stop and self._stop.is_set():
            raise Stopped("The work was stopped. What was finished is kept for the next run.")


@contextmanager
def progress_bars() -> Iterator[Callable[[Progress], None]]:
    """A function that shows progress on standard error."""
    from rich import progress as rich
    from rich.console import Console

    console = Console(stderr=True)
    columns = ("{task.description:<10}", rich.BarColumn(), rich.TaskProgressColumn(), "{task.fields[note]}")
    tasks: dict[str, rich.TaskID] = {}
    logged: dict[str, tuple[int, float]] = {}
    # Lines for a terminal must pass through the bars, and those for a file must not.
    options = {"disable": not console.is_terminal, "redirect_stdout": sys.stdout.isatty()}
    with rich.Progress(*columns, console=console, **options) as bars:  # type: ignore[arg-type]

        def show(now: Progress) -> None:
            left = f"{timedelta(seconds=round(now.seconds_left))} left" if now.seconds_left else ""
            note = ", ".join(filter(None, (now.detail, left)))
            if now.stage not in tasks:
                tasks[now.stage] = bars.add_task(now.stage.capitalize(), total=1, note=note)
            bars.update(tasks[now.stage], completed=now.fraction, note=note)
            # Without a terminal there is no bar, so print a line every 5%, unless they come too quickly to read.
            twentieth, (shown, when) = int(20 * now.fraction), logged.get(now.stage, (-1, -math.inf))
            if not console.is_terminal and twentieth > shown and (time.monotonic() > when + 1 or now.fraction == 1):
                logged[now.stage] = twentieth, time.monotonic()
                print(f"{now.stage.capitalize()} {now.fraction:.0%} {note}".rstrip(), file=sys.stderr, flush=True)

        yield show


@contextmanager
def deferring_interrupts() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM only sets the event, so that the work can reach a good place to stop."""
    interrupted = threading.Event()

    def interrupt(number: int, frame: object) -> None:
        if interrupted.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        interrupted.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield interrupted
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def say(line: str) -> None:
    """Print a line at once. A name that the output's encoding lacks must not end hours of work."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)
