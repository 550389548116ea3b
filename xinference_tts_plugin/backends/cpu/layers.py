"""Kernels for linear layers and streaming convolutions."""

from typing import Any

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor, nn

from ...modeling.layers import Snake
from ...modeling.streaming import Conv, StreamingModule, StreamState
from . import winograd
from .elementwise import gelu, silu, sin_squared, tanh_gelu
from .jit import entry
from .matmul import convolve, linear
from .packing import pack, pack_linear
from .thread_pool import ThreadPool, parallel
from .variants import LAYOUTS, Matrix

NONE, SNAKE, SILU, GELU, TANH_GELU, LEAKY = range(6)
ACTIVATION_BLOCK = 4096  # values in a task


def _rows(x: Tensor, width: int) -> np.ndarray:
    if x.shape[-1] != width:
        raise ValueError(f"expected {width} channels, got a tensor of shape {list(x.shape)}")
    return np.ascontiguousarray(x.numpy()).reshape(-1, width)


class KernelLinear(nn.Module):
    def __init__(self, source: nn.Linear, kind: type[Matrix], pool: ThreadPool) -> None:
        super().__init__()
        self.outputs, self.inputs = source.out_features, source.in_features
        self.matrix, self.pool = pack_linear(kind, [source]), pool

    def forward(self, x: Tensor) -> Tensor:
        out = linear(self.pool.wake(), self.matrix, _rows(x, self.inputs), self.outputs)
        return torch.from_numpy(out.reshape(*x.shape[:-1], self.outputs))


def _fused(activation: nn.Module | None, channels: int) -> tuple[int, np.ndarray]:
    """An activation's number, and its two parameters for each channel."""
    parameters = np.zeros((2, channels), f32)
    match activation:
        case None:
            return NONE, parameters
        case Snake():
            return SNAKE, torch.stack([*activation.coefficients()]).float().numpy()
        case nn.SiLU():
            return SILU, parameters
        case nn.GELU(approximate="none"):
            return GELU, parameters
        case nn.LeakyReLU():
            return LEAKY, parameters + f32(activation.negative_slope)
    raise TypeError(f"no kernel for the activation {activation}")


@parallel
def _activate(task: int, x: np.ndarray, rows: int, kind: int, parameters: np.ndarray, out: np.ndarray) -> None:
    first, second, channels = parameters[0], parameters[1], x.shape[1]
    for row in range(task * rows, min((task + 1) * rows, len(x))):
        source, target = x[row], out[row]
        if kind == SNAKE:
            for c in range(channels):
                target[c] = source[c] + second[c] * sin_squared(source[c] * first[c])
        elif kind == SILU:
            for c in range(channels):
                target[c] = silu(source[c])
        elif kind == GELU:
            for c in range(channels):
                target[c] = gelu(source[c])
        elif kind == TANH_GELU:
            for c in range(channels):
                target[c] = tanh_gelu(source[c])
        elif kind == LEAKY:
            for c in range(channels):
                target[c] = source[c] * (first[c] if source[c] < 0 else f32(1))
        else:
            for c in range(channels):
                target[c] = source[c]


@parallel
def _depthwise(row: int, taps: np.ndarray, bias: np.ndarray, x: np.ndarray, dilation: int, out: np.ndarray) -> None:
    target = out[row]
    for c in range(len(bias)):
        target[c] = bias[c]
    for tap in range(len(taps)):
        weights, source = taps[tap], x[row + tap * dilation]
        for c in range(len(bias)):
            target[c] += weights[c] * source[c]


@entry
def _activated(pool: np.ndarray, x: np.ndarray, kind: int, parameters: np.ndarray, out: np.ndarray) -> None:
    rows = max(1, ACTIVATION_BLOCK // x.shape[1])
    _activate(pool, -(-len(x) // rows), (x, rows, kind, parameters, out))


@entry
def _directly(
    pool: np.ndarray, matrix: Matrix, x: np.ndarray, dilation: int, skip: np.ndarray, out: np.ndarray
) -> None:
    convolve(pool, matrix, np.int64(0), x, dilation, skip, out)


@entry
def _by_group(pool: np.ndarray, matrix: Matrix, x: np.ndarray, out: np.ndarray) -> None:
    for group, row in np.ndindex(x.shape[:2]):
        convolve(pool, matrix, group, x[group, row], np.int64(1), out[group, row, :0], out[group, row])


@entry
def _by_channel(
    pool: np.ndarray, taps: np.ndarray, bias: np.ndarray, x: np.ndarray, dilation: int, out: np.ndarray
) -> None:
    _depthwise(pool, len(out), (taps, bias, x, dilation, out))


class KernelGelu(nn.Module):
    """Replaces the GELU that is approximated with tanh."""

    def __init__(self, pool: ThreadPool) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, x: Tensor) -> Tensor:
        rows = _rows(x, x.shape[-1])
        out = np.empty_like(rows)
        _activated(self.pool.wake(), rows, TANH_GELU, np.empty((2, 0), f32), out)
        return torch.from_numpy(out.reshape(x.shape))


class KernelGroupedConv(nn.Module):
    """Replaces an `nn.Conv1d` with groups and a bias, and with no stride, padding or dilation."""

    def __init__(self, source: Any, kind: type[Matrix], pool: ThreadPool) -> None:
        super().__init__()
        self.groups, self.inputs, self.outputs = source.groups, source.in_channels, source.out_channels
        self.reach, self.pool = source.kernel_size[0] - 1, pool
        pairs = zip(source.weight.mT.chunk(self.groups), source.bias.chunk(self.groups), strict=True)
        self.matrix = pack(kind, self.groups, pairs)

    def forward(self, x: Tensor) -> Tensor:
        """[batch, inputs, time] -> [batch, outputs, time - reach]."""
        batch, inputs, time = x.shape
        if inputs != self.inputs:
            raise ValueError(f"expected {self.inputs} channels, got a tensor of shape {list(x.shape)}")
        rows = x.unflatten(1, (self.groups, -1)).permute(1, 0, 3, 2).contiguous()
        out = x.new_empty(self.groups, batch, time - self.reach, self.outputs // self.groups)
        _by_group(self.pool.wake(), self.matrix, rows.numpy(), out.numpy())
        return out.permute(1, 0, 3, 2).flatten(1, 2)


class KernelConv(StreamingModule):
    """Replaces a `Conv`, with the same state in the `StreamState`."""

    adds_skip = True
    step = 1  # it gives rows in multiples of this, and the surplus is dropped

    def __init__(self, source: Conv, kind: type[Matrix], pool: ThreadPool) -> None:
        super().__init__()
        self.inputs, self.outputs, self.pool = source.in_channels, source.out_channels, pool
        self.left, self.right, self.dilation = source.left, source.right, source.dilation[0]
        self.reach = self.left + self.right  # of the kernel as it is packed
        self.kind, self.coefficients = _fused(source.activation, self.inputs)
        bias = torch.zeros(self.outputs) if source.bias is None else source.bias
        self.prepare(source, bias.float(), kind)

    def prepare(self, source: Conv, bias: Tensor, kind: type[Matrix]) -> None:
        if LAYOUTS[kind].bits < 16:
            raise TypeError("convolutions have no kernel under 16 bits")
        self.matrix = pack(kind, 1, ((conv.weight.mT, bias) for conv in [source]))

    def convolve(self, window: np.ndarray, skip: np.ndarray, out: np.ndarray) -> None:
        _directly(self.pool.wake(), self.matrix, window, self.dilation, skip, out)

    def forward(self, x: Tensor, state: StreamState, skip: Tensor | None = None) -> Tensor:
        inputs = _rows(x, self.inputs)
        memory, past = self.left + self.right, state.tensors.get(self)
        start = self.left if past is None else past.shape[0]
        end = start + len(inputs)
        length = end + self.right if state.last else end
        count = max(0, length - memory)
        out = np.empty((count + -count % self.step, self.outputs), f32)
        window = np.empty((len(out) + self.reach, self.inputs), f32)
        window[:start] = 0 if past is None else past.numpy()
        window[end:] = 0
        added = out[:0] if skip is None else _rows(state.delay((self, "skip"), skip, count), self.outputs)
        if skip is not None and len(added) != count:
            raise ValueError(f"a skip connection of {len(added)} rows cannot be added to {count}")
        _activated(self.pool.wake(), inputs, self.kind, self.coefficients, window[start:])
        self.convolve(window, added, out)
        if memory:
            state.tensors[self] = torch.from_numpy(window[count:length].copy())
        return torch.from_numpy(out[:count])


class WinogradConv(KernelConv):
    def prepare(self, source: Conv, bias: Tensor, kind: type[Matrix]) -> None:
        self.matrix, self.bias = winograd.pack_points(kind, source), bias.numpy()
        self.step = winograd.OUTPUTS * self.dilation
        self.reach = winograd.reach(source.kernel_size[0]) * self.dilation

    def convolve(self, window: np.ndarray, skip: np.ndarray, out: np.ndarray) -> None:
        if len(out):
            winograd.convolve(self.pool.wake(), self.matrix, self.bias, window, self.dilation, skip, out)


class DepthwiseConv(KernelConv):
    def prepare(self, source: Conv, bias: Tensor, kind: type[Matrix]) -> None:
        self.taps, self.bias = source.weight.float()[:, 0].T.contiguous().numpy(), bias.numpy()

    def convolve(self, window: np.ndarray, skip: np.ndarray, out: np.ndarray) -> None:
        _by_channel(self.pool.wake(), self.taps, self.bias, window, self.dilation, out)
        out[: len(skip)] += skip


def kernel_conv(source: Conv, kind: type[Matrix], pool: ThreadPool) -> KernelConv | None:
    outputs, inputs, (taps,) = source.out_channels, source.in_channels, source.kernel_size
    if source.groups == 1:
        # In int16, Winograd's transforms would cost 20 dB, and the result would depend on where chunks are cut.
        transforms = not LAYOUTS[kind].dot and winograd.suits(outputs, inputs, taps)
        return (WinogradConv if transforms else KernelConv)(source, kind, pool)
    return DepthwiseConv(source, kind, pool) if source.groups == inputs == outputs else None
