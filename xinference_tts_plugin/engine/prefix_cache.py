"""Lends out the slots of the key/value cache, and saves a new prompt the work that an earlier one has done."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from ..backends import Runner


def _shared_rows(a: np.ndarray, b: np.ndarray) -> int:
    count = min(len(a), len(b))
    differs = (a[:count] != b[:count]).any(axis=1)
    return int(differs.argmax()) if differs.any() else count


class Slots:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.free = set(range(runner.slots))
        self.lengths = [0] * runner.slots  # positions that each slot holds
        self._prompts: dict[int, np.ndarray] = {}  # what a slot starts with, even after it is given back

    def take(self, prompt: Tensor) -> int:
        """A slot that already holds as much of `prompt` as any does: a voice's prefix, whatever the family."""
        slot, length = min(self.free), 0
        if self.runner.invariant:
            rows = prompt.numpy()
            shared = {s: _shared_rows(rows[:-1], held[: self.lengths[s]]) for s, held in self._prompts.items()}
            source = max(shared, key=lambda s: (shared[s], s in self.free), default=slot)
            if length := shared.get(source, 0):
                if source in self.free:
                    slot = source
                else:
                    self.runner.cache.copy(source, slot, length)
            self._prompts[slot] = rows
        self.free.remove(slot)
        self.lengths[slot] = length
        return slot

    def reserve(self, slots: list[int], steps: int) -> None:
        """Make room for `steps` more positions in each of `slots`."""
        self.runner.reserve(max(self.lengths[slot] for slot in slots) + steps, self.lengths)

    def give_back(self, slot: int, *, spoiled: bool) -> None:
        self.free.add(slot)
        if spoiled:
            self.runner.cache.clear(slot)
            self.lengths[slot] = 0
