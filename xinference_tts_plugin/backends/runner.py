"""The reference way to run a family: plain PyTorch. The fast backends change parts of it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..modeling.family import FrameFamily, StepwiseCodec
from ..modeling.sampler import Draw
from ..modeling.streaming import Carry

FIRST_CAPACITY = 1024  # positions per slot; it doubles when a segment needs more


class Batch(NamedTuple):
    """What a step needs to know of each row: NumPy arrays from the engine, tensors once on the device."""

    slots: Any
    starts: Any
    settings: Any
    seeds: Any
    steps: Any
    controls: Mapping[str, Any]

    def arrays(self) -> list[Any]:
        return [self.slots, self.starts, self.settings, self.seeds, self.steps, *self.controls.values()]

    def holding(self, values: list[Any]) -> Batch:
        """The same batch with other values in place of its `arrays`."""
        slots, starts, settings, seeds, steps, *controls = values
        return Batch(slots, starts, settings, seeds, steps, dict(zip(self.controls, controls, strict=True)))


class Outcome(NamedTuple):
    tokens: list[list[int]]
    embeddings: Tensor
    broken: list[bool]
    stages: Mapping[str, float]  # seconds


def slots_for(rows: int) -> int:
    """More than a batch has rows, so that a new stream can start while the batch is full."""
    return rows + max(1, rows // 2)


def swap(module: nn.Module, stand_in: Callable[[nn.Module], nn.Module | None]) -> None:
    """Replace each layer under `module` for which there is a stand-in."""
    for name in [name for name, _ in module.named_children()]:
        if (replacement := stand_in(getattr(module, name))) is None:
            swap(getattr(module, name), stand_in)
        else:
            setattr(module, name, replacement)


class Runner:
    invariant = False  # a row's result is the same to the bit however its positions are batched or split
    overlaps = False  # another thread may `decode` during a step, and both are the sooner done for it

    def __init__(self, family: FrameFamily, device: torch.device, rows: int) -> None:
        self.family, self.device = family, device
        self.rows, self.slots = rows, slots_for(rows)
        self.prefill_chunk = 32 if device.type == "cpu" else 512
        self.cache = family.model.backbone.new_cache(self.slots + 1, FIRST_CAPACITY)  # the last is for padding rows

    @property
    def name(self) -> str:
        return "pytorch"

    def running(self, *, codec: bool = False) -> AbstractContextManager[None]:
        """Sets up a thread that will call this runner. One for the `codec` will only decode."""
        return nullcontext()

    def admitting(self) -> None:
        """Called before a prompt or a codec starts from a voice that another thread has prepared."""

    def reserve(self, length: int, lengths: list[int]) -> None:
        """Get ready for rows that reach `length` positions. `lengths` says how much of each slot to keep."""
        if length > self.cache.capacity:
            self.cache.resize(1 << (length - 1).bit_length(), lengths)
        self.cache.span = length

    def prefill(self, x: Tensor, slot: int, start: int) -> None:
        """Feed x [steps, width] into one slot."""
        place = torch.tensor([[slot], [start]], device=self.device)
        self.family.model.backbone(x[None], self.cache, *place)

    def step(self, x: Tensor, batch: Batch) -> Outcome:
        """Feed x [rows, steps, width], and make one frame for each row."""
        on_device = batch.holding([torch.from_numpy(array).to(self.device) for array in batch.arrays()])
        start = time.perf_counter()
        hidden = self.big_stack(x, on_device)
        middle = time.perf_counter()
        tokens, embeddings, broken = self.small_stack(hidden, on_device)
        chosen, end = tokens.tolist(), time.perf_counter()
        stages = {"big_stack" if x.shape[1] == 1 else "prefill": middle - start, "small_stack": end - middle}
        # Another device works behind the host's back, so only the whole can be timed.
        return Outcome(chosen, embeddings, broken.tolist(), stages if x.is_cpu else {"frame": end - start})

    def frame(self, x: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The whole of a step's work on the device, with no host sync."""
        return self.small_stack(self.big_stack(x, batch), batch)

    def big_stack(self, x: Tensor, batch: Batch) -> Tensor:
        return self.family.model.backbone(x, self.cache, batch.slots, batch.starts)[:, -1]

    def small_stack(self, hidden: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The heads, the sampling and any passes for further codebooks."""
        draw = Draw(batch.settings, batch.seeds, batch.steps, torch.zeros_like(batch.seeds, dtype=torch.bool))
        return *self.family.model.frame(hidden, draw, batch.controls), draw.broken

    def decode(self, codes: np.ndarray, carry: Carry) -> np.ndarray:
        """The samples that the next codes [frames, codebooks] make final."""
        return self.family.codec(torch.from_numpy(codes).to(self.device), carry).cpu().numpy()

    def decode_stepwise(self, codes: np.ndarray, carry: Carry) -> Iterator[np.ndarray]:
        """The same samples from a `StepwiseCodec`, one step of its work at a time."""
        assert isinstance(self.family.codec, StepwiseCodec)
        for samples in self.family.codec.steps(torch.from_numpy(codes).to(self.device), carry):
            yield samples.cpu().numpy()
