"""Sends requests, from a fixed number of streams or at a fixed rate, and notes when their audio comes."""

from __future__ import annotations

import itertools
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from ..errors import Overloaded, SpeechError
from ..synthesizers import Synthesizer

# fmt: off
OPENINGS = (
    "Anna", "Ben", "Clara", "David", "Emma", "Frank", "Grace", "Henry", "Iris", "Jack", "Kate", "Leo", "Mary", "Noah",
    "Olive", "Paul", "Quinn", "Rose", "Sam", "Tom", "Uma", "Victor", "Wendy", "Xavier", "York", "Zoe", "Alex", "Bruce",
    "Carl", "Diana", "Eric", "Fiona", "George", "Helen", "Ivan", "Julia", "Kevin", "Laura", "Mark", "Nancy", "Oscar",
    "Peter", "Rachel", "Simon", "Tina", "Vera", "Walter", "Amy", "Brian", "Chris",
)
# fmt: on


def opening(number: int) -> str:
    """The number in names, two or more, with the digit that changes fastest first."""
    names: list[str] = []
    while number or len(names) < 2:
        number, digit = divmod(number, len(OPENINGS))
        names.append(OPENINGS[digit])
    return " ".join(names)


def arrivals(rate: float, seconds: float, seed: int) -> list[float]:
    """The times of a Poisson process that starts with an arrival."""
    chance = random.Random(seed)
    times = itertools.accumulate((chance.expovariate(rate) for _ in itertools.count()), initial=0.0)
    return list(itertools.takewhile(lambda at: at < seconds, times))


@dataclass
class Trial:
    """One request as its listener saw it. Times are seconds from when it was due, even if it was sent late."""

    first_audio: float | None = None
    total: float = 0.0
    audio: float = 0.0
    underruns: int = 0
    stages: Mapping[str, float] = field(default_factory=dict)
    refused: bool = False
    error: str | None = None
    dry_at: float = 0.0  # when all that has come will have been played

    def hear(self, seconds: float, now: float) -> None:
        if self.first_audio is None:
            self.first_audio = now
        elif now > self.dry_at:
            self.underruns += 1
        self.audio += seconds
        self.dry_at = max(now, self.dry_at) + seconds


class Traffic:
    """No two requests start alike, or the engine would skip their prompts' work."""

    def __init__(self, synthesizer: Synthesizer, text: str, options: Mapping[str, Any], seed: int) -> None:
        self._synthesizer = synthesizer
        self._text = text
        self._options = options
        self._seed = seed
        self._numbers = itertools.count()

    def warm_up(self) -> None:
        """One request that is not measured, and whose error is raised."""
        self._say(next(self._numbers), lambda seconds: None)

    def streams(self, count: int, rounds: int) -> tuple[list[Trial], float]:
        """Each stream sends a request when its last has ended. Gives the trials and the time that they took."""
        stop, start = threading.Event(), time.perf_counter()

        def stream() -> Iterator[Trial]:
            for _ in range(rounds):
                if not stop.is_set():
                    yield self._trial(next(self._numbers), time.perf_counter())

        with ThreadPoolExecutor(count, "tts-bench") as pool:
            try:
                running = [pool.submit(lambda: list(stream())) for _ in range(count)]
                return [trial for future in running for trial in future.result()], time.perf_counter() - start
            finally:
                stop.set()

    def rate(self, per_second: float, seconds: float) -> tuple[list[Trial], float]:
        """Requests arrive whether or not the earlier ones have ended."""
        times, running = arrivals(per_second, seconds, self._seed), []
        with ThreadPoolExecutor(len(times), "tts-bench") as pool:  # it starts a thread only when none is idle
            start = time.perf_counter()
            for at in times:
                time.sleep(max(0.0, start + at - time.perf_counter()))
                running.append(pool.submit(self._trial, next(self._numbers), start + at))
            return [future.result() for future in running], max(seconds, time.perf_counter() - start)

    def _say(self, number: int, heard: Callable[[float], None]) -> Mapping[str, float]:
        options = {**self._options, "seed": self._seed + number}
        return self._synthesizer.stream(f"{opening(number)} {self._text}", options, heard)

    def _trial(self, number: int, due: float) -> Trial:
        trial = Trial()
        try:
            trial.stages = self._say(number, lambda seconds: trial.hear(seconds, time.perf_counter() - due))
        except Overloaded:
            trial.refused = True
        except SpeechError as error:
            trial.error = str(error)
        trial.total = time.perf_counter() - due
        return trial
