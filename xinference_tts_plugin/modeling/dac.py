"""The convolutional stacks of the Descript Audio Codec (DAC), which several families' codecs are built on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from torch import nn

from ..checkpoints.weight_norm import weight_norm
from .layers import Snake
from .streaming import Chain, Conv, Padding, Residual, Upsample

L = TypeVar("L", bound=nn.Module)


@dataclass(frozen=True)
class DacLayers:
    """Builds the layers in one codec's variant."""

    padding: Padding = "causal"
    snake: Callable[[int], Snake] = lambda width: Snake(1, width, 1)
    weight_normed: bool = True

    def normed(self, layer: L) -> L:
        return weight_norm(layer) if self.weight_normed else layer

    def conv(self, inputs: int, outputs: int, kernel: int, dilation: int = 1) -> Conv:
        return self.normed(Conv(inputs, outputs, kernel, dilation=dilation, padding=self.padding))

    def residual_units(self, width: int) -> Iterator[Chain]:
        for dilation in (1, 3, 9):
            wide, narrow = self.conv(width, width, 7, dilation), self.conv(width, width, 1)
            yield Chain(block=Residual(self.snake(width), wide, self.snake(width), narrow))

    def decoder(self, inputs: int, width: int, strides: Sequence[int], kernels: Sequence[int] = ()) -> Chain:
        """From latents to one channel. Each stride halves `width`, and its kernel is twice as long unless given."""
        layers: list[nn.Module] = [self.conv(inputs, width, 7)]
        for stride, kernel in zip(strides, kernels or [2 * stride for stride in strides], strict=True):
            trim = (kernel - stride) // 2 if self.padding == "same" else 0
            upsample = Upsample(width, width // 2, kernel, stride, trim=trim)
            self.normed(upsample.conv)
            layers.append(Chain(block=Chain(self.snake(width), upsample, *self.residual_units(width // 2))))
            width //= 2
        return Chain(*layers, self.snake(width), self.conv(width, 1, 7))
