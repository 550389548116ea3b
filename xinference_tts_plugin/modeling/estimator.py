"""What a flow's estimator shares with the backends that replace it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .attention import PrefixAttention

# From a block's number, and its q, k and v [batch, frames, heads, size].
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


class EstimatorCache(NamedTuple):
    """What later frames need of some earlier ones, at one step of the flow."""

    keys: Tensor  # [blocks, batch, frames, heads, size]
    values: Tensor
    tails: Tensor  # [convolutions, batch, channels, reach]: the last inputs of each causal convolution


def cached_frames(past: Sequence[EstimatorCache]) -> int:
    return sum(earlier.keys.shape[2] for earlier in past)


def chunk_mask(start: int, end: int, chunk: int, device: torch.device) -> Tensor:
    """How many frames each of those from `start` to `end` sees: all up to the end of its own chunk."""
    return ((torch.arange(start, end, device=device) // chunk + 1) * chunk).clamp(max=end)


class EstimatorShape(NamedTuple):
    blocks: int
    heads: int
    head_dim: int
    convolutions: int
    channels: int
    reach: int

    def tails_before(self, x: Tensor, past: Sequence[EstimatorCache]) -> Tensor:
        return past[-1].tails if past else x.new_zeros(self.convolutions, len(x), self.channels, self.reach)


class FlowEstimator(nn.Module, ABC):
    """A transformer over mel frames, which a stream runs chunk by chunk with cached keys and values."""

    def __init__(self, shape: EstimatorShape) -> None:
        super().__init__()
        self.shape, self.attention = shape, PrefixAttention()

    @property
    def cache_dtype(self) -> torch.dtype:
        return self.attention.cache_dtype

    @abstractmethod
    def velocity(
        self, x: Tensor, time: Tensor, positions: Tensor, tails: Tensor, attend: Attend
    ) -> tuple[Tensor, list[Tensor]]:
        """The velocity, and each convolution's whole input. It writes into no tensor, so that it can be exported."""

    def forward(
        self, x: Tensor, time: Tensor, visible: Tensor, past: Sequence[EstimatorCache]
    ) -> tuple[Tensor, EstimatorCache]:
        """The velocity at one `time` for x [batch, frames, features], which follows the frames of `past`.

        `visible` [batch, frames] is how many frames each one sees, counted from the very first.
        """
        s, (batch, frames, _) = self.shape, x.shape
        shape = 2, s.blocks, batch, s.heads, frames, s.head_dim  # a head is read at a time
        size = math.prod(shape) * self.cache_dtype.itemsize
        # NumPy asks for huge pages. Faulting this much memory in as small ones would take a tenth of the time.
        memory = torch.from_numpy(np.empty(size, np.uint8)) if x.is_cpu else x.new_empty(size, dtype=torch.uint8)
        keys, values = memory.view(self.cache_dtype).view(shape).transpose(3, 4)

        def attend(block: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys[block], values[block] = k, v
            all_keys = [*(earlier.keys[block] for earlier in past), keys[block]]
            all_values = [*(earlier.values[block] for earlier in past), values[block]]
            return self.attention(q, all_keys, all_values, visible)

        start = cached_frames(past)
        positions = torch.arange(start, start + frames, device=x.device)
        velocity, inputs = self.velocity(x, time, positions, s.tails_before(x, past), attend)
        return velocity, EstimatorCache(keys, values, torch.stack([part[..., frames:] for part in inputs]))
