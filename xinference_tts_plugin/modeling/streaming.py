"""Layers for codecs. They work on one stream [time, channels], in chunks of any length, with the caller's state."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..checkpoints.weights import Weights, frozen
from .kv_cache import KVCache
from .transformer import Transformer

Padding = Literal["causal", "same", "ahead"]


class Carry:
    """What one stream's layers remember between chunks."""

    def __init__(self) -> None:
        self.held: dict[Hashable, Tensor] = {}
        self.last = False  # set before the final chunk: layers that look ahead then give what they held back

    def copy(self) -> Carry:
        carry = Carry()
        carry.held = {owner: tensor.clone() for owner, tensor in self.held.items()}
        return carry

    def window(self, owner: Hashable, x: Tensor, left: int, right: int) -> Tensor:
        """x after the inputs that `owner` still needs, with zeros at the two true ends of the stream."""
        if left + right == 0:
            return x
        past = self.held.get(owner)
        parts = [x.new_zeros(left, x.shape[1]) if past is None else past, x]
        window = torch.cat([*parts, x.new_zeros(right, x.shape[1])] if self.last else parts)
        self.held[owner] = window[-(left + right) :].clone()
        return window

    def delay(self, owner: Hashable, x: Tensor, count: int) -> Tensor:
        """Queue x and give the `count` oldest rows, to line a skip connection up with a branch that lags."""
        if (past := self.held.pop(owner, None)) is not None:
            x = torch.cat([past, x])
        if len(x) > count:
            self.held[owner] = x[count:].clone()
        return x[:count]


class Snake(nn.Module):
    """x + gain * sin²(frequency * x), per channel."""

    def __init__(self, frequency: Tensor, gain: Tensor) -> None:
        super().__init__()
        self.frequency, self.gain = frozen(frequency.flatten()), frozen(gain.flatten())

    @classmethod
    def with_alpha(cls, alpha: Tensor) -> Snake:
        """The original form, with one parameter."""
        return cls(alpha.float(), 1 / (alpha.float() + 1e-9))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.gain * torch.sin(x * self.frequency).square()


def _sides(reach: int, padding: Padding) -> tuple[int, int]:
    right = {"causal": 0, "same": reach // 2, "ahead": reach}[padding]
    return reach - right, right


class Conv(nn.Module):
    """skip + convolution(activation(x)), which a backend runs as one kernel. A linear layer is kernel 1."""

    def __init__(
        self,
        weight: Tensor,  # [outputs, inputs / groups, kernel]
        bias: Tensor | None,
        *,
        dilation: int = 1,
        groups: int = 1,
        padding: Padding = "causal",
        activation: nn.Module | None = None,  # Snake, nn.SiLU, nn.GELU or nn.LeakyReLU
    ) -> None:
        super().__init__()
        self.weight = frozen(weight)
        self.bias = frozen(weight.new_zeros(len(weight)) if bias is None else bias)
        self.dilation, self.groups, self.activation = dilation, groups, activation
        self.left, self.right = _sides((weight.shape[2] - 1) * dilation, padding)

    def forward(self, x: Tensor, carry: Carry, skip: Tensor | None = None) -> Tensor:
        """`skip` is in step with the input of the branch that ends here, and waits for it if that lags."""
        window = carry.window(self, x if self.activation is None else self.activation(x), self.left, self.right)
        if len(window) <= self.left + self.right:
            y = x.new_empty(0, len(self.bias))
        elif self.weight.shape[2] == 1 and self.groups == 1:
            y = F.linear(window, self.weight[:, :, 0], self.bias)
        else:
            y = F.conv1d(window.T, self.weight, self.bias, dilation=self.dilation, groups=self.groups).T
        return y if skip is None else y + carry.delay((self, "skip"), skip, len(y))


def conv(
    weights: Weights,
    inputs: int,
    outputs: int,
    kernel: int,
    *,
    bias: bool = True,
    dilation: int = 1,
    groups: int = 1,
    padding: Padding = "causal",
    activation: nn.Module | None = None,
) -> Conv:
    weight, offset = weights.weight(outputs, inputs // groups, kernel), weights.take("bias", outputs) if bias else None
    return Conv(weight, offset, dilation=dilation, groups=groups, padding=padding, activation=activation)


def pointwise(weights: Weights, inputs: int, outputs: int, *, activation: nn.Module | None = None) -> Conv:
    """A stored linear layer as a `Conv`."""
    return Conv(weights.weight(outputs, inputs)[:, :, None], weights.take("bias", outputs), activation=activation)


class Upsample(nn.Module):
    """A transposed convolution that gives `stride` outputs per input, after dropping its first `trim`.

    It runs as an ordinary convolution with `stride` times the channels, so no overlap crosses a chunk's edge.
    """

    def __init__(
        self,
        weights: Weights,
        inputs: int,
        outputs: int,
        kernel: int,
        stride: int,
        *,
        trim: int = 0,
        activation: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.outputs, self.stride = outputs, stride
        # Output `stride * t + phase` takes input `t - lag` through tap `stride * lag + phase`.
        taps = F.pad(weights.weight(inputs, outputs, kernel), (0, -kernel % stride)).unflatten(2, (-1, stride))
        weight = taps.flip(2).permute(3, 1, 0, 2).flatten(0, 1)
        self.conv = Conv(weight.contiguous(), weights.take("bias", outputs).repeat(stride), activation=activation)
        # Whole strides are trimmed by looking ahead. Doing so for the rest would cost a tap of zeros.
        self.conv.right, self.cut = divmod(trim, stride)
        self.conv.left -= self.conv.right

    def forward(self, x: Tensor, carry: Carry) -> Tensor:
        flush = self.cut and carry.last
        # The row of zeros stays one, as every activation keeps 0.
        y = self.conv(F.pad(x, (0, 0, 0, 1)) if flush else x, carry).reshape(-1, self.outputs)
        if self.cut and len(y) and (self, "begun") not in carry.held:
            y, carry.held[self, "begun"] = y[self.cut :], y.new_zeros(1)
        return y[: self.cut - self.stride] if flush else y


class Residual(nn.Module):
    """x + second(first(x))."""

    def __init__(self, first: Conv, second: Conv) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: Tensor, carry: Carry) -> Tensor:
        return self.second(self.first(x, carry), carry, skip=x)


class Chain(nn.ModuleList):
    """Streaming layers, one after another."""

    def forward(self, x: Tensor, carry: Carry) -> Tensor:
        for layer in self:
            x = layer(x, carry)
        return x

    def memory(self) -> int:
        """How many past inputs still shape the output, through convolutions. Ask before a backend swaps them."""
        steps = 0
        for layer in reversed(self):
            if isinstance(layer, Upsample):
                steps = -(-steps // layer.stride)
            steps += sum(part.left for part in layer.modules() if isinstance(part, Conv))
        return steps

    def look_ahead(self) -> int:
        """How many further inputs must come before all of an input's outputs do. Ask before a backend swaps layers."""
        steps = 0
        for layer in reversed(self):
            if isinstance(layer, Upsample):
                steps = -(-(steps + layer.cut) // layer.stride)
            steps += sum(part.right for part in layer.modules() if isinstance(part, Conv))
        return steps


class Mean(nn.ModuleList):
    """Streaming branches, side by side."""

    def forward(self, x: Tensor, carry: Carry) -> Tensor:
        first, *others = (branch(x, carry) for branch in self)
        return sum(others, first) / len(self)


class ConvNeXt(nn.Module):
    """A ConvNeXt block. `depthwise` is where the checkpoint keeps its kernel-7 convolution."""

    def __init__(
        self, weights: Weights, width: int, inner: int, norm: nn.Module, *, depthwise: str, padding: Padding = "causal"
    ) -> None:
        super().__init__()
        self.depthwise = conv(weights / depthwise, width, width, 7, groups=width, padding=padding)
        self.norm = norm
        self.expand = pointwise(weights / "pwconv1", width, inner)
        gamma = weights.take("gamma", width).float()
        weight, bias = weights.view("pwconv2.weight", width, inner), weights.view("pwconv2.bias", width)
        self.contract = Conv((gamma[:, None] * weight)[:, :, None], gamma * bias, activation=nn.GELU())

    def forward(self, x: Tensor, carry: Carry, *condition: Tensor) -> Tensor:
        """`condition` goes to the norm."""
        return self.contract(self.expand(self.norm(self.depthwise(x, carry), *condition), carry), carry, skip=x)


class Attend(nn.Module):
    """A transformer with a sliding window, as a streaming layer."""

    STEPS = 32  # at a time, which bounds the cache

    def __init__(self, transformer: Transformer) -> None:
        super().__init__()
        assert transformer.config.window is not None
        self.transformer = transformer
        self.capacity = transformer.config.window + self.STEPS - 1

    def forward(self, x: Tensor, carry: Carry) -> Tensor:
        if len(x) == 0:
            return x
        slot = torch.zeros(1, dtype=torch.int64, device=x.device)
        if self not in carry.held:
            carry.held[self] = self.transformer.new_cache(1, self.capacity).data
        cache, start, outputs = KVCache(carry.held[self]), carry.held.get((self, "start"), slot), []
        for part in x.split(self.STEPS):
            outputs.append(self.transformer(part[None], cache, slot, start)[0])
            start = start + len(part)
        carry.held[self, "start"] = start
        return torch.cat(outputs)
