"""A function of tensors, captured once and replayed as one launch."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# PyTorch's graphs share one random generator, whose state a capture on another thread would leave unfit for a replay.
_ONE_AT_A_TIME = threading.Lock()


class ReplayDiffers(RuntimeError):
    """A captured graph does not give what the same code gives when it runs eagerly."""


class Graph:
    """Write to `inputs`, replay, and use the outputs before any other graph of the same pool runs.

    `state` is what else the function reads and may overwrite.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Tensor]],
        examples: Sequence[Tensor],
        pool: Any,
        state: Sequence[Tensor] = (),
    ) -> None:
        self.inputs, saved = [example.clone() for example in examples], [tensor.clone() for tensor in state]
        expected = [output.clone() for output in function(*self.inputs)]  # this also compiles and tunes
        for tensor, before in zip(state, saved, strict=True):
            tensor.copy_(before)
        self._graph = torch.cuda.CUDAGraph()
        # Callers' threads may be encoding voices on this device meanwhile.
        with _ONE_AT_A_TIME:
            self._graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                self._outputs = function(*self.inputs)
            finally:
                self._graph.capture_end()
        for replayed, eager in zip(self(), expected, strict=True):
            if not torch.allclose(replayed.float(), eager.float(), rtol=1e-3, atol=1e-3, equal_nan=True):
                raise ReplayDiffers("a replay differs from the eager step")

    def __call__(self) -> Sequence[Tensor]:
        with _ONE_AT_A_TIME:
            self._graph.replay()
        return self._outputs
