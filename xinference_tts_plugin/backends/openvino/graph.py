"""The shared layers as OpenVINO operations. A graph is float32, but for the products that are chosen to be narrower."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import torch
from torch import Tensor, nn

from ...modeling.layers import Snake
from ..q8 import Q8_BLOCK, quantize_blocks

Node = Any
POINTWISE = (nn.Linear, nn.LayerNorm, Snake, nn.SiLU, nn.GELU, nn.LeakyReLU)


def constant(value: Tensor | float, dtype: torch.dtype = torch.float32) -> Node:
    return ops.constant(torch.as_tensor(value).detach().to(dtype).contiguous().numpy(), shared_memory=False)


def parameter(*shape: int, dtype: type = np.float32) -> Node:
    """A size of -1 varies."""
    return ops.parameter(list(shape), dtype)


def reshape(x: Node, *shape: int) -> Node:
    """A size of 0 stays as it is."""
    return ops.reshape(x, np.array(shape), special_zero=True)


def transpose(x: Node, *axes: int) -> Node:
    return ops.transpose(x, np.array(axes))


def split(x: Node, axis: int, sizes: Sequence[int]) -> list[Node]:
    """A size of -1 takes the rest."""
    return ops.variadic_split(x, axis, np.array(sizes)).outputs()


def rms_norm(x: Node, weight: Tensor, eps: float) -> Node:
    """In the form that the devices fuse."""
    mean = ops.reduce_mean(ops.power(x, constant(2.0)), [-1], keep_dims=True)
    inverse = ops.power(ops.sqrt(ops.add(mean, constant(eps))), constant(-1.0))
    return ops.multiply(constant(weight), ops.multiply(x, inverse))


@dataclass(frozen=True)
class Precision:
    int8: bool = False  # linear layers' weights, in the blocks of Q8_0
    in_float16: Callable[[nn.Module], bool] = lambda layer: False

    def linear(self, x: Node, layer: Any) -> Node:
        weight = layer.weight.flatten(1)
        return self._product(x, layer, lambda x, dtype: ops.matmul(x, self._matrix(weight, dtype), False, True))

    def convolve(self, x: Node, layer: nn.Conv1d) -> Node:
        """x is [1, time, channels], and has its padding."""

        def product(x: Node, dtype: torch.dtype) -> Node:
            is_grouped = layer.groups > 1
            weight = layer.weight.unflatten(0, (layer.groups, -1)) if is_grouped else layer.weight
            operation = ops.group_convolution if is_grouped else ops.convolution
            y = operation(transpose(x, 0, 2, 1), constant(weight, dtype), [1], [0], [0], list(layer.dilation))
            return transpose(y, 0, 2, 1)

        return self._product(x, layer, product)

    def pointwise(self, x: Node, layer: Any) -> Node:
        """One of `POINTWISE`."""
        match layer:
            case nn.Linear():
                return self.linear(x, layer)
            case nn.LayerNorm():
                normed = ops.mvn(x, np.array([-1]), True, layer.eps, "inside_sqrt")
                return ops.add(ops.multiply(normed, constant(layer.weight)), constant(layer.bias))
            case Snake():
                frequency, gain = map(constant, layer.coefficients())
                wave = ops.sin(ops.multiply(x, frequency))
                return ops.add(x, ops.multiply(gain, ops.multiply(wave, wave)))
            case nn.SiLU():
                return ops.swish(x)
            case nn.GELU():
                return ops.gelu(x, "tanh" if layer.approximate == "tanh" else "erf")
            case nn.LeakyReLU():
                return ops.prelu(x, constant(layer.negative_slope))
        raise TypeError(f"OpenVINO has no form of {type(layer).__name__}")

    def _product(self, x: Node, layer: Any, product: Callable[[Node, torch.dtype], Node]) -> Node:
        if self.in_float16(layer):
            y = ops.convert(product(ops.convert(x, ov.Type.f16), torch.float16), ov.Type.f32)
        else:
            y = product(x, torch.float32)
        return y if layer.bias is None else ops.add(y, constant(layer.bias))

    def _matrix(self, weight: Tensor, dtype: torch.dtype) -> Node:
        """The devices keep int8 weights as they are, if they are scaled in just this way."""
        if not self.int8:
            return constant(weight, dtype)
        in_blocks = weight.shape[1] % Q8_BLOCK == 0
        values, scales = quantize_blocks(weight, Q8_BLOCK if in_blocks else weight.shape[1])
        if not in_blocks:
            values, scales = values[:, 0], scales[:, 0]
        wide = ops.convert(constant(values, torch.int8), ov.Type.f16 if dtype == torch.float16 else ov.Type.f32)
        matrix = ops.multiply(wide, constant(scales, dtype))
        return ops.reshape(matrix, np.array(weight.shape), special_zero=False) if in_blocks else matrix
