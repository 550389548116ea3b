"""Layers for codecs. They work on a stream [time, channels], in chunks of any length, with the caller's state.

They also take a batch [streams, time, channels], with the streams' states stacked.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .kv_cache import KVCache
from .layers import LayerScale
from .transformer import Transformer, TransformerConfig

Padding = Literal["causal", "same", "ahead"]
# The rows of a name table for a `ConvNeXt`.
CONVNEXT_NAMES = {"mlp.pwconv1": "pwconv1", "mlp.pwconv2": "pwconv2", "mlp.gamma.scale": "gamma"}


def length(x: Tensor) -> int:
    """In time."""
    return x.shape[-2]


class StreamState:
    """What one stream's layers remember between chunks."""

    def __init__(self) -> None:
        self.tensors: dict[Hashable, Tensor] = {}
        self.last = False  # set before the final chunk: layers that look ahead then give what they have held back

    def copy(self) -> StreamState:
        state = StreamState()
        state.tensors = {owner: tensor.clone() for owner, tensor in self.tensors.items()}
        return state

    def shapes(self) -> Hashable:
        """Streams can share a batch if these, and `last`, are equal."""
        return frozenset((owner, tensor.shape) for owner, tensor in self.tensors.items())

    @staticmethod
    def stack(states: Sequence[StreamState]) -> StreamState:
        batch = StreamState()
        batch.tensors = {owner: torch.stack([state.tensors[owner] for state in states]) for owner in states[0].tensors}
        batch.last = states[0].last
        return batch

    def split(self, states: Sequence[StreamState]) -> None:
        """Give each of the stacked `states` its own row back."""
        for row, state in enumerate(states):
            state.tensors = {
                owner: tensor[row].clone(memory_format=torch.contiguous_format)
                for owner, tensor in self.tensors.items()
            }

    def window(self, owner: Hashable, x: Tensor, left: int, right: int) -> Tensor:
        """x after the inputs that `owner` still needs, with zeros at the two true ends of the stream."""
        if left + right == 0:
            return x
        past = self.tensors.get(owner)
        window = F.pad(x, (0, 0, left, 0)) if past is None else torch.cat([past, x], dim=-2)
        if self.last:
            window = F.pad(window, (0, 0, 0, right))
        self.tensors[owner] = window[..., -(left + right) :, :].clone()
        return window

    def delay(self, owner: Hashable, x: Tensor, count: int) -> Tensor:
        """Queue x and give the `count` oldest rows, which aligns a skip connection with a branch that lags."""
        if (past := self.tensors.pop(owner, None)) is not None:
            x = torch.cat([past, x], dim=-2)
        if length(x) > count:
            self.tensors[owner] = x[..., count:, :].clone()
        return x[..., :count, :]


class StreamingModule(nn.Module):
    """A layer whose `forward` takes the stream's state after its input."""

    adds_skip = False  # it also takes a `skip` connection, and adds that to its output


class Conv(nn.Conv1d, StreamingModule):
    """A convolution. The pass `fuse_activations` may give it an `activation`, which it applies to its input."""

    adds_skip = True

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        *,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        padding: Padding = "causal",
    ) -> None:
        super().__init__(inputs, outputs, kernel, dilation=dilation, groups=groups, bias=bias)
        reach = (kernel - 1) * dilation
        self.right = {"causal": 0, "same": reach // 2, "ahead": reach}[padding]
        self.left = reach - self.right
        self.activation: nn.Module | None = None

    def forward(self, x: Tensor, state: StreamState, skip: Tensor | None = None) -> Tensor:  # type: ignore[override]
        """`skip` is the input of the branch that ends here. It is delayed by as much as that branch lags."""
        window = state.window(self, x if self.activation is None else self.activation(x), self.left, self.right)
        if length(window) <= self.left + self.right:
            y = x.new_empty(*x.shape[:-2], 0, self.out_channels)
        elif self.kernel_size == (1,) and self.groups == 1:
            y = F.linear(window, self.weight[:, :, 0], self.bias)
        else:
            y = super().forward(window.mT).mT
        return y if skip is None else y + state.delay((self, "skip"), skip, length(y))


class StridedConv(nn.Conv1d, StreamingModule):
    """A causal convolution for encoders. Only the last chunk may end within a stride, which zeros then fill."""

    def forward(self, x: Tensor, state: StreamState) -> Tensor:  # type: ignore[override]
        (kernel,), (stride,) = self.kernel_size, self.stride
        window = state.window(self, F.pad(x, (0, 0, 0, -length(x) % stride)), kernel - stride, 0)
        return super().forward(window.mT).mT


class ConvTranspose(nn.ConvTranspose1d, StreamingModule):
    """Gives `stride` outputs for each input, after skipping those of the first `right` inputs."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, right: int) -> None:
        super().__init__(inputs, outputs, kernel, stride, output_padding=max(0, stride - kernel))
        self.left, self.right = (kernel - 1) // stride - right, right

    def forward(self, x: Tensor, state: StreamState) -> Tensor:  # type: ignore[override]
        window = state.window(self, x, self.left, self.right)
        overlap = self.left + self.right
        if length(window) <= overlap:
            return x.new_empty(*x.shape[:-2], 0, self.out_channels)
        return super().forward(window.mT)[..., overlap * self.stride[0] : length(window) * self.stride[0]].mT


class Upsample(StreamingModule):
    """A transposed convolution that drops its first `trim` outputs."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, *, trim: int = 0) -> None:
        super().__init__()
        self.outputs, self.stride = outputs, stride
        # Whole strides are trimmed by looking ahead. Doing that for the rest would cost a tap of zeros.
        right, self.cut = divmod(trim, stride)
        self.conv: ConvTranspose | Conv = ConvTranspose(inputs, outputs, kernel, stride, right)

    def forward(self, x: Tensor, state: StreamState) -> Tensor:
        flush = self.cut and state.last
        # A fused activation leaves this row of zeros as it is, because every activation maps 0 to 0.
        y = self.conv(F.pad(x, (0, 0, 0, 1)) if flush else x, state)
        y = y.reshape(*y.shape[:-2], length(y) * y.shape[-1] // self.outputs, self.outputs)
        if self.cut and length(y) and (self, "begun") not in state.tensors:
            y = y[..., self.cut :, :]
            state.tensors[self, "begun"] = y.new_zeros(*y.shape[:-2], 1)
        return y[..., : self.cut - self.stride, :] if flush else y


class Chain(nn.Sequential, StreamingModule):
    """Layers, one after another. Those that are not streaming must treat each time step alone."""

    def __init__(self, *layers: nn.Module, **named: nn.Module) -> None:
        super().__init__(*layers)
        for name, layer in named.items():
            self.add_module(name, layer)

    def forward(self, x: Tensor, state: StreamState, skip: Tensor | None = None) -> Tensor:  # type: ignore[override]
        for index, layer in enumerate(self, start=1):
            if not isinstance(layer, StreamingModule):
                x = layer(x)
            elif skip is not None and layer.adds_skip and index == len(self):
                return layer(x, state, skip)
            else:
                x = layer(x, state)
        return x if skip is None else x + state.delay((self, "skip"), skip, length(x))

    def receptive_field(self) -> tuple[int, int]:
        """How many earlier and later inputs shape an input's outputs, through convolutions. Ask before any pass."""
        earlier = later = 0
        for layer in reversed(list(self.modules())):
            if isinstance(layer, Conv):
                earlier, later = earlier + layer.left, later + layer.right
            elif isinstance(layer, Upsample):
                earlier = math.ceil(earlier / layer.stride) + layer.conv.left
                later = math.ceil((later + layer.cut) / layer.stride) + layer.conv.right
        return earlier, later


class Residual(Chain):
    def forward(self, x: Tensor, state: StreamState) -> Tensor:  # type: ignore[override]
        return super().forward(x, state, skip=x)


class Mean(nn.ModuleList, StreamingModule):
    """The mean of streaming branches that read the same input."""

    def forward(self, x: Tensor, state: StreamState) -> Tensor:
        first, *others = (branch(x, state) for branch in self)
        return sum(others, first) / len(self)


class ConvNeXt(StreamingModule):
    def __init__(self, width: int, inner: int, *, norm: nn.Module | None = None) -> None:
        super().__init__()
        self.dwconv: nn.Module = Conv(width, width, 7, groups=width)
        self.norm = norm or nn.LayerNorm(width, 1e-6)
        self.mlp = Chain(
            pwconv1=nn.Linear(width, inner), gelu=nn.GELU(), pwconv2=nn.Linear(inner, width), gamma=LayerScale(width)
        )

    def forward(self, x: Tensor, state: StreamState, *condition: Tensor) -> Tensor:
        """`condition` goes to the norm."""
        return self.mlp(self.norm(self.dwconv(x, state), *condition), state, skip=x)


class StreamingTransformer(StreamingModule):
    """A transformer with a sliding window."""

    STEPS = 32  # at a time, which bounds the cache

    def __init__(self, c: TransformerConfig) -> None:
        super().__init__()
        assert c.window is not None
        self.transformer = Transformer(c)
        self.capacity = c.window + self.STEPS - 1

    def forward(self, x: Tensor, state: StreamState) -> Tensor:
        if length(x) == 0:
            return x
        streams, rows = x.shape[:-2], x.reshape(-1, *x.shape[-2:])
        slots = torch.arange(len(rows), device=x.device)
        if self in state.tensors:
            stored = state.tensors[self]
            cache = KVCache(stored.reshape(-1, *stored.shape[-5:]).movedim(0, 2).contiguous())
            starts = state.tensors[self, "start"].flatten()
        else:
            cache, starts = self.transformer.new_cache(len(rows), self.capacity), torch.zeros_like(slots)
        outputs = []
        for part in rows.split(self.STEPS, dim=1):
            outputs.append(self.transformer(part, cache, slots, starts))
            starts = starts + length(part)
        by_stream = cache.data.movedim(2, 0)
        state.tensors[self] = by_stream.view(*streams, *by_stream.shape[1:])
        state.tensors[self, "start"] = starts.view(*streams, 1)
        return torch.cat(outputs, dim=1).view(x.shape)
