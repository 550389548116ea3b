"""Levels for delivery: measuring a stream or an encoded file, room tone, and a shop's rules."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

import av
import numpy as np

from .effects import NOTHING, ONE_THREAD, Resampler

WINDOW = 0.05  # seconds
QUIET = -60.0  # dB: a window with less is room tone
ROOM_TONE = -78.0  # so that even its peaks are quiet
OVERSAMPLING = 4  # to find the peaks between samples, as ITU-R BS.1770 does


class Levels(NamedTuple):
    """In dB of full scale, and seconds."""

    rms: float
    peak: float
    head: float  # of room tone
    tail: float
    noise: float  # the RMS of that room tone


@dataclass(frozen=True)
class Standard:
    format: str
    sample_rate: int
    bitrate: int  # kbit/s
    rms: tuple[float, float]
    peak: float
    room_tone: tuple[float, float]  # seconds at each end

    def faults(self, levels: Levels) -> list[str]:
        rules = {
            "RMS": self.rms[0] <= levels.rms <= self.rms[1],
            "peak": levels.peak < self.peak,
            "head": self.room_tone[0] <= levels.head <= self.room_tone[1],
            "tail": self.room_tone[0] <= levels.tail <= self.room_tone[1],
            "room tone": -math.inf < levels.noise < QUIET,
        }
        return [name for name, holds in rules.items() if not holds]


STANDARDS = {"acx": Standard("mp3", 44100, 192, rms=(-23, -18), peak=-3, room_tone=(1, 5))}


def decibels(power: float) -> float:
    return 10 * math.log10(power) if power > 0 else -math.inf


def rms(chunks: Iterable[np.ndarray]) -> float:
    energy, count = 0.0, 0
    for chunk in chunks:
        energy += float(np.square(chunk, dtype=np.float64).sum())
        count += len(chunk)
    return decibels(energy / max(count, 1))


def measure(file: BinaryIO) -> Levels:
    """Of an encoded file, as a player decodes it. The peak is the true peak."""
    powers: list[np.ndarray] = []
    peak = 0.0
    with av.open(file, "r") as container:
        rate = container.streams.audio[0].rate
        window = round(WINDOW * rate)
        oversampler = Resampler(rate, OVERSAMPLING * rate)
        for samples in _decoded(container, 100 * window):
            peak = max(peak, *(float(np.abs(part).max(initial=0)) for part in (samples, oversampler.write(samples))))
            whole = samples[: len(samples) - len(samples) % window]
            powers.append(np.square(whole).reshape(-1, window).mean(axis=1))
    power = np.concatenate([NOTHING, *powers])
    sound = np.flatnonzero(power > 10 ** (QUIET / 10))
    head, tail = (int(sound[0]), len(power) - 1 - int(sound[-1])) if len(sound) else (len(power), 0)
    tone = np.concatenate([power[:head], power[len(power) - tail :]])
    average, noise = (decibels(float(part.sum(dtype=np.float64)) / max(len(part), 1)) for part in (power, tone))
    return Levels(average, decibels(peak**2), head * WINDOW, tail * WINDOW, noise)


def _decoded(container: av.container.InputContainer, block: int) -> Iterator[np.ndarray]:
    blocks = av.AudioResampler("flt", "mono", frame_size=block, **ONE_THREAD)
    for frame in container.decode(audio=0):
        yield from (part.to_ndarray()[0] for part in blocks.resample(frame))
    yield from (part.to_ndarray()[0] for part in blocks.resample(None))


def with_room_tone(chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """A faint, dull noise under all of it, since a listener hears digital silence as a dropout."""
    draw = np.random.default_rng(0)
    kernel = np.hanning(12).astype(np.float32)
    kernel *= 10 ** (ROOM_TONE / 20) / np.linalg.norm(kernel)
    white = draw.standard_normal(len(kernel) - 1, np.float32)
    for chunk in filter(len, chunks):
        white = np.concatenate([white[1 - len(kernel) :], draw.standard_normal(len(chunk), np.float32)])
        yield chunk + np.convolve(white, kernel, "valid")
