"""Keys and values of past positions, in slots that rows of a batch borrow."""

from __future__ import annotations

import math
import mmap
import sys
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from .transformer import TransformerConfig

LAZY_BYTES = 1 << 24


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> tuple[Tensor, mmap.mmap | None]:
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < LAZY_BYTES:
        return torch.zeros(shape, dtype=dtype, device=device), None
    # Fresh pages read as zeros and cost no memory until they are written, and most of a cache never is.
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    return torch.frombuffer(pages, dtype=dtype).view(shape), pages


class KVCache:
    """Position p lives at p modulo the capacity, so a windowed transformer can run for ever in a small one."""

    def __init__(self, data: Tensor, pages: mmap.mmap | None = None) -> None:
        self.data, self._pages = data, pages  # [layers, 2, slots, kv_heads, capacity, head_dim], and what holds it
        self.span = self.capacity  # attention reads only this many entries of a slot

    @classmethod
    def zeros(
        cls, c: TransformerConfig, slots: int, capacity: int, dtype: torch.dtype, device: torch.device
    ) -> KVCache:
        return cls(*_zeros((c.layers, 2, slots, c.kv_heads, capacity, c.head_dim), dtype, device))

    @property
    def capacity(self) -> int:
        return self.data.shape[4]

    def resize(self, capacity: int, lengths: list[int]) -> None:
        """Change the capacity, keeping the first `lengths[slot]` positions of each slot.

        Those wait on the host meanwhile, so a GPU never holds two caches. If it has no room, the capacity stays.
        """
        kept = {slot: self.data[:, :, slot, :, :n].to("cpu", copy=True) for slot, n in enumerate(lengths) if n}
        shape, dtype, device = self.data.shape, self.data.dtype, self.data.device
        del self.data, self._pages
        try:
            self.data, self._pages = _zeros((*shape[:4], capacity, shape[5]), dtype, device)
        except Exception:
            self.data, self._pages = _zeros(shape, dtype, device)
            raise
        finally:
            self.span = self.capacity
            for slot, entries in kept.items():
                self.data[:, :, slot, :, : lengths[slot]].copy_(entries)

    def copy(self, source: int, target: int, length: int) -> None:
        self.data[:, :, target, :, :length] = self.data[:, :, source, :, :length]

    def clear(self, slot: int) -> None:
        """Masking hides stale entries unless they are NaN, so a slot is wiped after a failure."""
        layers, _, slots = self.data.shape[:3]
        size = self.data.stride(2) * self.data.itemsize
        if sys.platform != "linux" or self._pages is None or size % mmap.PAGESIZE:
            self.data[:, :, slot] = 0
            return
        for half in range(2 * layers):  # fresh pages, where writing zeros would make all of the slot resident
            self._pages.madvise(mmap.MADV_DONTNEED, (half * slots + slot) * size, size)

    def positions(self, newest: Tensor, entries: int) -> Tensor:
        """The position in each of a slot's first `entries`, or under 0 for none. `newest` is [rows, 1]."""
        return newest - (newest - torch.arange(entries, device=newest.device)) % self.capacity

    def visible(self, positions: Tensor, window: int | None) -> Tensor:
        """Which entries [rows, steps, span] each of `positions` [rows, steps] attends to."""
        return self.attends(positions, self.positions(positions[:, -1:], self.span), window)

    def attends(self, positions: Tensor, stored: Tensor, window: int | None) -> Tensor:
        """Whether each of `positions` [rows, steps] attends to each of the `stored` ones [rows, keys]."""
        age = positions[:, :, None] - stored[:, None]
        return (stored[:, None] >= 0) & (age >= 0) & (age < (window or self.capacity))

    def update(self, layer: int, slots: Tensor, positions: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Store k and v [rows, steps, kv_heads, head_dim]; return the slots' [rows, kv_heads, span, head_dim]."""
        keys, values = self.data[layer]
        entries = positions % self.capacity
        keys[slots[:, None], :, entries] = k
        values[slots[:, None], :, entries] = v
        return keys[slots, :, : self.span], values[slots, :, : self.span]
