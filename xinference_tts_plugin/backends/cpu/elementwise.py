"""Functions as polynomials, which LLVM vectorises where it cannot vectorise the C library. Errors are near 1e-7."""

import math

import numpy as np
from numpy import float32 as f32

from .jit import leaf
from .primitives import bits_of_float, float_from_bits


@leaf
def exp(x: f32) -> f32:
    x = min(max(x, f32(-87)), f32(87))
    twos = np.rint(x * f32(math.log2(math.e)))
    r = x - twos * f32(math.log(2))
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail)))
    return series * float_from_bits(np.int32((np.int32(twos) + 127) << 23))


@leaf
def sin_squared(x: f32) -> f32:
    r = x - np.rint(x * f32(1 / math.pi)) * f32(math.pi)
    z = r * r
    tail = f32(-1 / 5040) + z * (f32(1 / 362880) + z * f32(-1 / 39916800))
    sine = r + r * z * (f32(-1 / 6) + z * (f32(1 / 120) + z * tail))
    return sine * sine


@leaf
def silu(x: f32) -> f32:
    return x / (f32(1) + exp(-x))


@leaf
def gelu(x: f32) -> f32:
    """With erf from Abramowitz and Stegun, 7.1.26."""
    z = abs(x) * f32(math.sqrt(0.5))
    t = f32(1) / (f32(1) + f32(0.3275911) * z)
    tail = f32(1.421413741) + t * (f32(-1.453152027) + t * f32(1.061405429))
    below = f32(0.5) * t * (f32(0.254829592) + t * (f32(-0.284496736) + t * tail)) * exp(-z * z)
    return x * (below if x < 0 else f32(1) - below)


@leaf
def tanh_gelu(x: f32) -> f32:
    return x / (f32(1) + exp(f32(-2 * math.sqrt(2 / math.pi)) * (x + f32(0.044715) * x * x * x)))


@leaf
def _ordered(bits: np.int32) -> np.int32:
    """Floats' bits as integers in the same order, and back: LLVM vectorises only the integers' maximum."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@leaf
def maximum(x: np.ndarray, count: int) -> f32:
    """Of the first `count`."""
    top = np.int32(-(2**31))
    for i in range(count):
        top = max(top, _ordered(bits_of_float(x[i])))
    return float_from_bits(_ordered(top))


@leaf
def rms_norm(x: np.ndarray, weight: np.ndarray, eps: f32, out: np.ndarray) -> None:
    squares = f32(0)
    for i in range(len(x)):
        squares += x[i] * x[i]
    scale = f32(1) / np.sqrt(squares / f32(len(x)) + eps)
    for i in range(len(x)):
        out[i] = x[i] * scale * weight[i]
