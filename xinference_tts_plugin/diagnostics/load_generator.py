"""Sends requests, from a fixed number of streams or at a fixed rate, and notes when their audio comes."""

import itertools
import random
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from ..errors import Overloaded, SpeechError
from ..synthesizers import Synthesizer

# fmt: off
NAMES = (
    "Anna", "Ben", "Clara", "David", "Emma", "Frank", "Grace", "Henry", "Iris", "Jack", "Kate", "Leo", "Mary", "Noah",
    "Olive", "Paul", "Quinn", "Rose", "Sam", "Tom", "Uma", "Victor", "Wendy", "Xavier", "York", "Zoe", "Alex", "Bruce",
    "Carl", "Diana", "Eric", "Fiona", "George", "Helen", "Ivan", "Julia", "Kevin", "Laura", "Mark", "Nancy", "Oscar",
    "Peter", "Rachel", "Simon", "Tina", "Vera", "Walter", "Amy", "Brian", "Chris",
)
# fmt: on


def unique_prefix(number: int) -> str:
    """The number written with names as digits, at least two, and the least significant first."""
    names: list[str] = []
    while number or len(names) < 2:
        number, digit = divmod(number, len(NAMES))
        names.append(NAMES[digit])
    return " ".join(names)


def arrivals(rate: float, seconds: float, seed: int) -> list[float]:
    """The times of a Poisson process that starts with an arrival."""
    rng = random.Random(seed)
    times = itertools.accumulate((rng.expovariate(rate) for _ in itertools.count()), initial=0.0)
    return list(itertools.takewhile(lambda at: at < seconds, times))


@dataclass
class RequestResult:
    """One request as its listener saw it. Times are seconds from when it was due, even if it was sent late."""

    first_audio: float | None = None
    total: float = 0.0
    audio: float = 0.0
    underruns: int = 0
    stages: Mapping[str, float] = field(default_factory=dict)
    refused: bool = False
    error: str | None = None
    played_until: float = 0.0  # when playback of the audio so far ends

    def add_chunk(self, seconds: float, now: float) -> None:
        if self.first_audio is None:
            self.first_audio = now
        elif now > self.played_until:
            self.underruns += 1
        self.audio += seconds
        self.played_until = max(now, self.played_until) + seconds


class LoadGenerator:
    """Every request starts with other words, so that the prefix cache cannot skip its prompt."""

    def __init__(self, synthesizer: Synthesizer, text: str, options: Mapping[str, Any], seed: int) -> None:
        self._synthesizer = synthesizer
        self._text = text
        self._options = options
        self._seed = seed
        self._numbers = itertools.count()

    def warm_up(self) -> None:
        """One request that is not measured, and whose error is raised."""
        self._send(next(self._numbers), lambda seconds: None)

    def streams(self, count: int, rounds: int) -> tuple[list[RequestResult], float]:
        """Each stream sends a request when its last has ended. Gives the results and the time that they took."""
        stop = threading.Event()
        start = time.perf_counter()

        def stream() -> list[RequestResult]:
            return [self._measure(next(self._numbers), time.perf_counter()) for _ in range(rounds) if not stop.is_set()]

        with ThreadPoolExecutor(count, "tts-bench") as pool:
            try:
                running = [pool.submit(stream) for _ in range(count)]
                return [result for future in running for result in future.result()], time.perf_counter() - start
            finally:
                stop.set()

    def rate(self, per_second: float, seconds: float) -> tuple[list[RequestResult], float]:
        """Requests arrive whether or not the earlier ones have ended."""
        times = arrivals(per_second, seconds, self._seed)
        running = []
        with ThreadPoolExecutor(len(times), "tts-bench") as pool:  # it starts a thread only when none is idle
            start = time.perf_counter()
            for at in times:
                time.sleep(max(0.0, start + at - time.perf_counter()))
                running.append(pool.submit(self._measure, next(self._numbers), start + at))
            return [future.result() for future in running], max(seconds, time.perf_counter() - start)

    def _send(self, number: int, on_chunk: Callable[[float], None]) -> Mapping[str, float]:
        options = {**self._options, "seed": self._seed + number}
        return self._synthesizer.stream(f"{unique_prefix(number)} {self._text}", options, on_chunk)

    def _measure(self, number: int, due: float) -> RequestResult:
        result = RequestResult()
        try:
            result.stages = self._send(number, lambda seconds: result.add_chunk(seconds, time.perf_counter() - due))
        except Overloaded:
            result.refused = True
        except SpeechError as error:
            result.error = str(error)
        result.total = time.perf_counter() - due
        return result
