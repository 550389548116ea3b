"""The protocol between the engine and a backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..modeling.family import FrameFamily
from ..modeling.streaming import StreamState


@dataclass(frozen=True)
class Placement:
    """Where and how a model runs, with each "auto" resolved."""

    device: str
    dtype: str
    quantization: str
    backend: str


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

    def with_arrays(self, values: list[Any]) -> Batch:
        """The same batch with other values in place of its `arrays`."""
        slots, starts, settings, seeds, steps, *controls = values
        return Batch(slots, starts, settings, seeds, steps, dict(zip(self.controls, controls, strict=True)))


class StepOutput(NamedTuple):
    tokens: list[list[int]]
    embeddings: Tensor
    not_finite: list[bool]
    stages: Mapping[str, float]  # seconds


def slots_for(rows: int) -> int:
    """More than a batch has rows, so that a new stream can start while the batch is full."""
    return rows + max(1, rows // 2)


def bucket(size: int) -> int:
    """The size of the graph that serves this one: the next power of two."""
    return 1 << (size - 1).bit_length()


class Runner(ABC):
    """Runs one family's steps and codec. It owns the key/value cache, whose slots the engine knows only by number."""

    name: str  # for `info.backend`
    rows: int  # the most in a step
    slots: int
    prefill_chunk: int  # positions of a prompt that take about as long as a step
    batch_invariant = False  # a row's result is the same to the bit, however its positions are batched or split
    concurrent_codec = False  # `decode` may run on another thread during a step, and that saves time
    wide_device = False  # more rows in a step, or a chunk beside it, cost almost no time
    codec_batch = 0  # the most frames that are worth giving to `decode_batch` at once

    @abstractmethod
    def __init__(self, family: FrameFamily, placement: Placement, max_batch: int | None) -> None:
        """Takes over a family that has had its inference passes."""

    def running(self, *, codec: bool = False) -> AbstractContextManager[None]:
        """Sets up a thread that will call this runner. One for the `codec` will only decode."""
        return nullcontext()

    def wait_for_voices(self) -> None:  # noqa: B027
        """Called before a prompt or a codec starts from a voice that another thread has prepared."""

    def idle(self) -> None:  # noqa: B027
        """Called when the last job has ended, for slow work that no listener should wait for."""

    @abstractmethod
    def reserve(self, length: int, lengths: list[int]) -> None:
        """Get ready for rows that reach `length` positions. `lengths` says how much of each slot to keep."""

    @abstractmethod
    def copy_slot(self, source: int, target: int, length: int) -> None: ...

    @abstractmethod
    def clear_slot(self, slot: int) -> None: ...

    @abstractmethod
    def prefill(self, x: Tensor, slot: int, start: int) -> None:
        """Feed x [steps, width] into one slot."""

    @abstractmethod
    def step(self, x: Tensor, batch: Batch) -> StepOutput:
        """Feed x [rows, steps, width], and make one frame for each row."""

    @abstractmethod
    def decode(self, codes: np.ndarray, state: StreamState) -> np.ndarray:
        """The samples that the next codes [frames, codebooks] make final."""

    def decode_batch(self, codes: np.ndarray, states: Sequence[StreamState]) -> Sequence[np.ndarray]:
        """The same for codes [streams, frames, codebooks] and states that can be stacked."""
        return [self.decode(chunk, state) for chunk, state in zip(codes, states, strict=True)]

    @abstractmethod
    def decode_stepwise(self, codes: np.ndarray, state: StreamState) -> Iterator[np.ndarray]:
        """The same samples from a `StepwiseCodec`, one step of its work at a time."""
