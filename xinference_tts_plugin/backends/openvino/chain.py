"""A chain of streaming layers as one network, with all its memory in one vector.

A network's shapes may depend on the chunk's length alone. So a layer that looks ahead runs as a causal one whose
output lags, and masks give it zeros beyond the stream's two ends.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...modeling.streaming import (
    Chain,
    Conv,
    ConvNeXt,
    Mean,
    Residual,
    StreamingModule,
    StreamState,
    Upsample,
    length,
)
from .graph import POINTWISE, Node, Precision, constant, parameter, reshape, split
from .part import Part
from .runtime import Network


def is_convertible(layer: nn.Module) -> bool:
    if isinstance(layer, Chain | Mean | Upsample | ConvNeXt):
        return len(list(layer.children())) > 0 and all(map(is_convertible, layer.children()))
    return isinstance(layer, (Conv, *POINTWISE))


class Signal(NamedTuple):
    node: Node  # [1, time, channels]
    rate: int = 1  # rows for each of the chain's input
    lag: int = 0  # rows


class _Builder:
    def __init__(self, channels: int, precision: Precision, *, looks_ahead: bool) -> None:
        self.precision, self.looks_ahead = precision, looks_ahead
        self.x, self.memory = parameter(1, -1, channels), parameter(-1)
        self.bounds = parameter(2, dtype=np.int32)  # the stream's start and end, in rows from the chunk's first
        self.size, self.kept = 0, list[Node]()

    def add(self, layer: Any, x: Signal) -> Signal:
        match layer:
            case Chain():
                y = x
                for inner in layer:
                    y = self.add(inner, y)
                return self._sum(x, y) if isinstance(layer, Residual) else y
            case Mean():
                y, *others = (self.add(branch, x) for branch in layer)
                for other in others:
                    y = self._sum(other, y)
                return y._replace(node=ops.multiply(y.node, constant(1 / len(layer))))
            case ConvNeXt():
                return self._sum(x, self.add(layer.mlp, self.add(layer.norm, self.add(layer.dwconv, x))))
            case Upsample():
                y = self.add(layer.conv, x)
                rows = reshape(y.node, 1, -1, layer.outputs)
                return Signal(rows, y.rate * layer.stride, y.lag * layer.stride + layer.cut)
            case Conv():
                x = x if layer.activation is None else self.add(layer.activation, x)
                if layer.kernel_size == (1,) and layer.groups == 1:
                    return x._replace(node=self.precision.linear(x.node, layer))
                window, _ = self._after_memory(self._masked(x), layer.left + layer.right)
                return Signal(self.precision.convolve(window, layer), x.rate, x.lag + layer.right)
        return x._replace(node=self.precision.pointwise(x.node, layer))

    def _sum(self, skip: Signal, y: Signal) -> Signal:
        delayed = skip.node if y.lag == skip.lag else self._after_memory(skip.node, y.lag - skip.lag)[1]
        return y._replace(node=ops.add(delayed, y.node))

    def _after_memory(self, x: Node, rows: int) -> tuple[Node, Node]:
        """x after the `rows` before it, and the same without its last `rows`, which are kept for the next chunk."""
        channels = x.get_output_partial_shape(0)[2].get_length()
        start, self.size = self.size, self.size + rows * channels
        past = reshape(ops.slice(self.memory, [start], [self.size], [1]), 1, rows, channels)
        window = ops.concat([past, x], 1)
        self.kept.append(reshape(ops.slice(window, [-rows], [2**31 - 1], [1], [1]), -1))
        return window, ops.slice(window, [0], [-rows], [1], [1])

    def _masked(self, x: Signal) -> Node:
        if not self.looks_ahead:
            return x.node
        count = ops.gather(ops.shape_of(x.node, "i32"), 1, 0)
        rows = reshape(ops.range(np.int32(0), count, np.int32(1), "i32"), 1, -1, 1)
        start, end = split(ops.add(ops.multiply(self.bounds, np.int32(x.rate)), np.int32(x.lag)), 0, [1, 1])
        return ops.select(ops.logical_and(ops.greater_equal(rows, start), ops.less(rows, end)), x.node, constant(0.0))


class OpenVinoChain(Part, StreamingModule):
    adds_skip = True

    def __init__(self, source: nn.Module, network: Network) -> None:
        super().__init__(source, network)
        self.rate, self.lag, self.size = (network.model.get_rt_info(key).astype(int) for key in ("rate", "lag", "size"))
        self._inputs = len(network.model.inputs)
        self.channels = network.model.get_output_partial_shape(0)[2].get_length()

    @staticmethod
    def graph(source: nn.Module, precision: Precision, examples: Sequence[Tensor]) -> ov.Model:
        looks_ahead = any(getattr(layer, "right", 0) or getattr(layer, "cut", 0) for layer in source.modules())
        builder = _Builder(examples[0].shape[-1], precision, looks_ahead=looks_ahead)
        y = builder.add(source, Signal(builder.x))
        outputs, inputs = [y.node], [builder.x]
        if builder.size:
            outputs.append(ops.concat(builder.kept, 0))
            inputs.append(builder.memory)
        model = ov.Model(outputs, inputs + ([builder.bounds] if looks_ahead else []))
        for key, value in ("rate", y.rate), ("lag", y.lag), ("size", builder.size):
            model.set_rt_info(value, key)
        return model

    @staticmethod
    def probe(module: Any, examples: Sequence[Tensor]) -> Tensor:
        x, state = examples[0], StreamState()
        first = module(x[: len(x) // 2], state)
        state.last = True
        return torch.cat([first, module(x[len(x) // 2 :], state)])

    def forward(self, x: Tensor, state: StreamState, skip: Tensor | None = None) -> Tensor:
        """For one stream: x is [time, channels]."""
        start = int(state.tensors.get((self, "start"), 0))
        state.tensors[self, "start"] = torch.tensor(end := start + length(x))
        memory, outputs = state.tensors.get(self, torch.zeros(self.size)), [x.new_empty(0, self.channels)]
        position, ahead = start, math.ceil(self.lag / self.rate)
        for piece in self._pieces(F.pad(x, (0, 0, 0, ahead)) if state.last else x):
            bounds = torch.tensor([-min(position, ahead), end - position], dtype=torch.int32)
            y, *kept = self.network(*(piece[None], memory, bounds)[: self._inputs])
            memory, position = kept[0] if kept else memory, position + length(piece)
            outputs.append(y[0])
        state.tensors[self] = memory
        first = start * self.rate - self.lag  # the place of the first output in the stream
        y = torch.cat(outputs)[max(-first, 0) : end * self.rate - first]
        return y if skip is None else y + state.delay((self, "skip"), skip, length(y))

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        """Padding would enter the memory, so fixed shapes cut a chunk into powers of two."""
        count = length(x)
        if self.network.fixed_shapes:
            return x.split([1 << bit for bit in range(count.bit_length()) if count >> bit & 1]) if count else []
        return [x] if count else []
