"""Brings speech to a loudness in LUFS, measured as ITU-R BS.1770 does, while it arrives."""

import math

import numpy as np

from .effects import NOTHING, audio_frame, filter_graph

HOP = 0.1  # seconds
HOPS_PER_BLOCK = 4  # the standard's blocks of 400 ms overlap by three quarters
OFFSET = -0.691
ABSOLUTE_GATE, RELATIVE_GATE = -70.0, -10.0
MAX_GAIN = 40.0  # dB
KNEE = 0.8  # peaks above this are rounded off, where they would otherwise clip


def _k_weighting(sample_rate: int) -> list[tuple[str, str]]:
    """The standard's shelf and high-pass, from their analogue prototypes, since it lists them for 48 kHz only.

    They run in FFmpeg, because importing SciPy's filters would add half a second to every start.
    """

    def bilinear(s2: float, s1: float, s0: float, frequency: float) -> np.ndarray:
        k = math.tan(math.pi * frequency / sample_rate)
        return np.array([[1, k, k * k], [-2, 0, 2 * k * k], [1, -k, k * k]]) @ [s2, s1, s0]

    def biquad(b: np.ndarray, a: np.ndarray) -> tuple[str, str]:
        # In the default form, rounding depends on where the chunks are cut.
        return "biquad", "b0={}:b1={}:b2={}:a0={}:a1={}:a2={}:precision=f64:transform=tdii".format(*b / a[0], *a / a[0])

    q = 0.70718
    gain = 10 ** (3.99984 / 20)
    shelf = biquad(bilinear(gain, math.sqrt(gain) / q, 1, 1681.974), bilinear(1, 1 / q, 1, 1681.974))
    denominator = bilinear(1, 1 / 0.50033, 1, 38.1355)
    return [shelf, biquad(denominator[0] * np.array([1, -2, 1]), denominator)]


class LoudnessMeter:
    def __init__(self, sample_rate: int) -> None:
        self._filters = filter_graph(sample_rate, _k_weighting(sample_rate))
        self._sample_rate, self._written = sample_rate, 0
        self._hop = round(HOP * sample_rate)
        self._powers: list[float] = []
        self._rest = np.zeros(0)

    @property
    def has_block(self) -> bool:
        return len(self._powers) >= HOPS_PER_BLOCK

    def write(self, samples: np.ndarray) -> None:
        if len(samples):
            self._filters.push(audio_frame(samples, self._sample_rate, self._written))
            self._written += len(samples)
            weighted = self._filters.pull().to_ndarray()[0]
            squares = np.concatenate([self._rest, weighted**2])
            whole, self._rest = np.split(squares, [len(squares) - len(squares) % self._hop])
            self._powers += whole.reshape(-1, self._hop).mean(axis=1).tolist()

    def loudness(self) -> float | None:
        """Of all that has been written. None for silence."""
        if self.has_block:
            blocks = np.convolve(self._powers, np.ones(HOPS_PER_BLOCK) / HOPS_PER_BLOCK, "valid")
        else:
            count = len(self._powers) * self._hop + len(self._rest)
            blocks = np.array([(sum(self._powers) * self._hop + self._rest.sum()) / max(count, 1)])
        blocks = blocks[blocks > 10 ** ((ABSOLUTE_GATE - OFFSET) / 10)]
        if not len(blocks):
            return None
        return OFFSET + 10 * math.log10(blocks[blocks > blocks.mean() * 10 ** (RELATIVE_GATE / 10)].mean())


class LoudnessNormalizer:
    """A chunk's gain is computed from all the audio so far. A whole segment gets one exact gain. A stream waits for
    its first block, and then ramps from each gain to the next."""

    def __init__(self, target: float, sample_rate: int) -> None:
        self._target = target
        self._meter = LoudnessMeter(sample_rate)
        self._held = NOTHING
        self._gain: float | None = None

    def write(self, samples: np.ndarray) -> np.ndarray:
        self._meter.write(samples)
        self._held = np.concatenate([self._held, samples])
        return self.finish() if self._meter.has_block else NOTHING

    def finish(self) -> np.ndarray:
        samples = self._held
        self._held = NOTHING
        loudness = self._meter.loudness()
        if loudness is None or not len(samples):
            return samples
        gain = 10 ** (min(self._target - loudness, MAX_GAIN) / 20)
        samples = samples * np.linspace(self._gain or gain, gain, len(samples), dtype=np.float32)
        self._gain = gain
        return limit_peaks(samples)


def limit_peaks(samples: np.ndarray) -> np.ndarray:
    excess = np.maximum(np.abs(samples) - KNEE, 0)
    return samples - np.sign(samples) * (excess - (1 - KNEE) * np.tanh(excess / (1 - KNEE)))
