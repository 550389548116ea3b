"""Triton kernels for linear layers and streaming convolutions."""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from ...modeling.layers import Snake
from ...modeling.passes import frozen
from ...modeling.streaming import Conv, StreamingModule, StreamState, length
from .matmul import multiply

SNAKE_BLOCK = 1024


class TritonLinear(nn.Module):
    def __init__(self, source: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = frozen(source.weight.contiguous()), source.bias

    def forward(self, x: Tensor) -> Tensor:
        return multiply(torch.atleast_2d(x), self.weight, self.bias).view(*x.shape[:-1], len(self.weight))


@triton.jit
def _snake(x, frequency, gain, out, size, channels, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i, i < size, 0)
    sine = tl.sin(value * tl.load(frequency + i % channels))
    tl.store(out + i, value + tl.load(gain + i % channels) * sine * sine, i < size)


class TritonSnake(nn.Module):
    def __init__(self, source: Snake) -> None:
        super().__init__()
        self.frequency, self.gain = map(frozen, source.coefficients())

    def forward(self, x: Tensor) -> Tensor:
        out, grid = x.new_empty(x.shape), (triton.cdiv(x.numel(), SNAKE_BLOCK),)
        _snake[grid](x.contiguous(), self.frequency, self.gain, out, x.numel(), len(self.gain), SNAKE_BLOCK)
        return out


class TritonConv(StreamingModule):
    """Replaces a `Conv` that has no groups, with the same state in the `StreamState`."""

    adds_skip = True

    def __init__(self, source: Conv) -> None:
        super().__init__()
        self.weight, self.bias = frozen(source.weight.mT.contiguous()), source.bias
        self.left, self.right, self.dilation = source.left, source.right, source.dilation[0]
        activation = source.activation or nn.Identity()
        self.activation = TritonSnake(activation) if isinstance(activation, Snake) else activation

    def forward(self, x: Tensor, state: StreamState, skip: Tensor | None = None) -> Tensor:
        window = state.window(self, self.activation(x), self.left, self.right)
        if skip is not None:
            skip = state.delay((self, "skip"), skip, max(0, length(window) - self.left - self.right))
        return multiply(window, self.weight, self.bias, skip, dilation=self.dilation)
