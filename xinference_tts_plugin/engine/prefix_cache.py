"""The prefix cache allocates the key/value cache's slots, and reuses what they hold for prompts that start alike."""

import torch
from torch import Tensor

from ..backends import Runner


def _hashes(prompt: Tensor) -> list[int]:
    """64 bits for each position, since comparing whole embeddings with every slot's would take milliseconds."""
    return [hash(row.tobytes()) for row in prompt.cpu().contiguous().view(torch.uint8).numpy()]


def _shared(a: list[int], b: list[int]) -> int:
    return next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


class PrefixCache:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.free = set(range(runner.slots))
        self.lengths = [0] * runner.slots  # positions that each slot holds
        self._prompts: dict[int, list[int]] = {}  # what a slot starts with, even after its release

    def acquire(self, prompt: Tensor) -> int:
        """A free slot that holds the longest cached prefix of `prompt`, such as a voice's."""
        slot, length = min(self.free), 0
        if self.runner.batch_invariant:
            rows = _hashes(prompt)
            shared = {s: _shared(rows[:-1], stored[: self.lengths[s]]) for s, stored in self._prompts.items()}
            source = max(shared, key=lambda s: (shared[s], s in self.free), default=slot)
            if length := shared.get(source, 0):
                if source in self.free:
                    slot = source
                else:
                    self.runner.copy_slot(source, slot, length)
            self._prompts[slot] = rows
        self.free.remove(slot)
        self.lengths[slot] = length
        return slot

    def reserve(self, slots: list[int], steps: int) -> None:
        """Make room for `steps` more positions in each of `slots`."""
        self.runner.reserve(max(self.lengths[slot] for slot in slots) + steps, self.lengths)

    def release(self, slot: int, *, failed: bool) -> None:
        self.free.add(slot)
        if failed:
            self.runner.clear_slot(slot)
            self.lengths[slot] = 0
