"""Streaming effects. `write` returns the samples that are final, `finish` the rest; chunking changes nothing."""

from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
import numpy as np
import soxr

from ..errors import InvalidRequest

MIN_SPEED, MAX_SPEED = 0.25, 4.0
NOTHING = np.zeros(0, np.float32)
# Each of FFmpeg's filter graphs starts a thread per core, which audio has no use for, and recent versions of PyAV
# leave the graph to the garbage collector. Older ones have no such setting.
ONE_THREAD: dict[str, Any] = {"threads": 1} if hasattr(av.AudioResampler, "threads") else {}


def audio_frame(samples: np.ndarray, sample_rate: int, position: int) -> av.AudioFrame:
    """Samples as FFmpeg takes them. `position` counts the samples that came before."""
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples, np.float32)[None], format="flt", layout="mono")
    frame.sample_rate = sample_rate
    frame.time_base = Fraction(1, sample_rate)
    frame.pts = position
    return frame


def filter_graph(sample_rate: int, filters: list[tuple[str, str]]) -> av.filter.Graph:
    """A chain of FFmpeg's filters, each a name and its arguments, that takes `audio_frame`s."""
    graph = av.filter.Graph()
    if hasattr(graph, "threads"):  # see ONE_THREAD
        graph.threads = 1
    graph.link_nodes(
        graph.add_abuffer(sample_rate=sample_rate, format="flt", layout="mono", time_base=Fraction(1, sample_rate)),
        *(graph.add(name, arguments) for name, arguments in filters),
        graph.add("abuffersink"),
    ).configure()
    return graph


class Resampler:
    def __init__(self, rate_in: int, rate_out: int) -> None:
        self._stream = soxr.ResampleStream(rate_in, rate_out, 1, dtype="float32") if rate_in != rate_out else None

    def write(self, samples: np.ndarray) -> np.ndarray:
        samples = np.ascontiguousarray(samples, np.float32)
        return self._stream.resample_chunk(samples) if self._stream else samples

    def finish(self) -> np.ndarray:
        return self._stream.resample_chunk(NOTHING, last=True) if self._stream else NOTHING


class Tempo:
    """Faster or slower speech at the same pitch. In all, n samples become round(n / speed)."""

    BLOCK = 256  # the filter always gets blocks of this size, so its output does not depend on the chunking

    def __init__(self, speed: float, sample_rate: int) -> None:
        if not MIN_SPEED <= speed <= MAX_SPEED:
            raise InvalidRequest(f"speed must be between {MIN_SPEED} and {MAX_SPEED:g}, not {speed}.")
        self._speed = speed
        self._sample_rate = sample_rate
        self._waiting = self._ready = NOTHING
        self._received = self._pushed = self._sent = 0
        # One atempo covers 0.5 to 2: it refuses less, and drops samples above.
        stages = [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2
        self._graph = filter_graph(sample_rate, [("atempo", repr(float(stage))) for stage in stages])

    def write(self, samples: np.ndarray) -> np.ndarray:
        self._received += len(samples)
        self._filter(samples)
        return self._release()

    def finish(self) -> np.ndarray:
        # Silence pushes the ending out of the filter's window, where a flush would cut it short.
        while len(self._ready) < self._samples_due():
            self._filter(np.zeros(self.BLOCK, np.float32))
        return self._release()

    def _samples_due(self) -> int:
        return round(self._received / self._speed) - self._sent

    def _filter(self, samples: np.ndarray) -> None:
        waiting = np.concatenate([self._waiting, samples], dtype=np.float32)
        whole = len(waiting) - len(waiting) % self.BLOCK
        pieces = [self._ready]
        for block in waiting[:whole].reshape(-1, self.BLOCK):
            self._graph.push(audio_frame(block, self._sample_rate, self._pushed))
            self._pushed += self.BLOCK
            pieces += _drain(self._graph)
        self._waiting = waiting[whole:]
        self._ready = np.concatenate(pieces)

    def _release(self) -> np.ndarray:
        samples, self._ready = np.split(self._ready, [self._samples_due()])
        self._sent += len(samples)
        return samples


class Limiter:
    """Keeps the peaks under a ceiling in dB, by lowering the gain just ahead of them. The timing stays as it is."""

    def __init__(self, ceiling: float, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._pushed = 0
        settings = f"limit={10 ** (ceiling / 20)}:attack=5:release=60:level=false:latency=true"
        self._graph = filter_graph(sample_rate, [("alimiter", settings), ("aformat", "sample_fmts=flt")])

    def write(self, samples: np.ndarray) -> np.ndarray:
        if len(samples):
            self._graph.push(audio_frame(samples, self._sample_rate, self._pushed))
            self._pushed += len(samples)
        return self._pull()

    def finish(self) -> np.ndarray:
        self._graph.push(None)
        return self._pull()

    def _pull(self) -> np.ndarray:
        return np.concatenate([NOTHING, *_drain(self._graph)])


def _drain(graph: Any) -> list[np.ndarray]:
    pieces = []
    with suppress(BlockingIOError, EOFError):  # it wants more input, or has ended
        while True:
            pieces.append(graph.pull().to_ndarray()[0])
    return pieces
