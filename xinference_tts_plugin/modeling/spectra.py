"""From a recording to what a voice encoder reads. All of it runs on the CPU."""

from dataclasses import dataclass

import numpy as np
import soxr
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InvalidRequest
from .family import Clip


def resample(clip: Clip, rate: int, *, quality: str = "HQ", at_least: int = 1) -> Tensor:
    """The clip's samples at `rate`, of which the encoder needs `at_least` so many."""
    samples = clip.samples if clip.sample_rate == rate else soxr.resample(clip.samples, clip.sample_rate, rate, quality)
    if len(samples) < at_least:
        raise InvalidRequest(
            f"The reference clip is too short: it lasts {len(samples) / rate:.3f} s, and this model needs at least "
            f"{at_least / rate:.3f} s. A few seconds of clear speech work best."
        )
    return torch.from_numpy(np.array(samples, dtype=np.float32))


def triangles(edges: np.ndarray, points: np.ndarray) -> Tensor:
    """Filters [len(edges) - 2, points], each of which peaks at an edge and ends at that edge's neighbours."""
    bands = [np.interp(points, edges[band : band + 3], (0, 1, 0)) for band in range(len(edges) - 2)]
    return torch.from_numpy(np.stack(bands)).float()


# Slaney's scale is linear up to 15 mels at 1 kHz, and then takes 27 mels for each factor of 6.4.
def _slaney(hertz: np.ndarray) -> np.ndarray:
    return 15 * np.minimum(hertz / 1000, 1) + 27 * np.log(np.maximum(hertz / 1000, 1)) / np.log(6.4)


def _hertz(mels: np.ndarray) -> np.ndarray:
    return 1000 * np.minimum(mels / 15, 1) * 6.4 ** (np.maximum(mels - 15, 0) / 27)


@dataclass(frozen=True)
class Mel:
    """A mel spectrogram with a periodic Hann window and Slaney's scale and norm."""

    sample_rate: int
    fft: int
    hop: int
    bands: int
    window: int | None = None  # centred in the FFT; by default as long
    low: float = 0.0
    high: float | None = None  # by default half the sample rate
    centred: bool = False  # reflect half an FFT at each end; otherwise just enough for samples // hop columns
    power: float = 1.0  # of the magnitude
    epsilon: float = 0.0  # added to the squared magnitude

    def __call__(self, samples: Tensor) -> Tensor:
        """[samples] -> [bands, columns]."""
        margin = (self.fft if self.centred else self.fft - self.hop) // 2
        padded = F.pad(samples[None], (margin, margin), mode="reflect")[0]
        window = torch.hann_window(self.window or self.fft)
        spectrum = torch.stft(padded, self.fft, self.hop, len(window), window, center=False, return_complex=True)
        energy = torch.view_as_real(spectrum).square().sum(-1) + self.epsilon
        high = self.high or self.sample_rate / 2
        lowest, highest = _slaney(np.array([self.low, high]))
        edges = _hertz(np.linspace(lowest, highest, self.bands + 2))
        areas = torch.from_numpy((edges[2:] - edges[:-2]) / 2).float()
        filters = triangles(edges, np.linspace(0, self.sample_rate // 2, len(energy))) / areas[:, None]
        return filters @ energy ** (self.power / 2)

    def log(self, samples: Tensor, floor: float = 1e-5) -> Tensor:
        return self(samples).clamp(min=floor).log()
