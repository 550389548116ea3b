"""Long convolutions in fewer multiplications: four outputs of seven taps take ten products, not twenty-eight.

This is Winograd's minimal filtering. The taps and the inputs are each turned into ten values, the matrix products are
taken between those, and the ten results are turned into the four outputs. It costs a few bits of float32's 24.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32 as f32
from torch import Tensor, nn

from .jit import entry
from .matmul import multiply_rows
from .packing import pack
from .primitives import F32, I64
from .thread_pool import parallel
from .variants import LAYOUTS, Matrix
from .vectors import Code, Vector

OUTPUTS, TAPS = 4, 7
POINTS = OUTPUTS + TAPS - 1
NODES = np.array([0, *(sign * node for node in (3 / 8, 13 / 16, 5 / 4, 21 / 8) for sign in (1, -1))])  # least error
WIDEST_VECTOR, FEWEST_CHANNELS = 16, 32  # with fewer channels, the transforms cost as much as they save
BLOCK = 96  # rows of the products at a time, so that they stay in the cache


def _evaluation(terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the nodes and at infinity."""
    return np.vstack([np.vander(NODES, terms, increasing=True), np.eye(terms)[-1]])


def suits(outputs: int, inputs: int, taps: int) -> bool:
    fits = outputs % WIDEST_VECTOR == inputs % WIDEST_VECTOR == 0
    return fits and taps >= TAPS and min(outputs, inputs) >= FEWEST_CHANNELS


def reach(taps: int) -> int:
    """How many more inputs than outputs it needs. A longer kernel is taken four taps at a time, to its last seven."""
    return taps - 1 + (TAPS - taps) % OUTPUTS


def pack_points(kind: type[Matrix], conv: nn.Conv1d) -> Matrix:
    """Its weight as a matrix with one layer for each point."""
    return pack(kind, POINTS, _at_points(conv))


def _at_points(conv: nn.Conv1d) -> Iterator[tuple[Tensor, None]]:
    weight = conv.weight.float()
    spans = F.pad(weight, (0, reach(weight.shape[2]) + 1 - weight.shape[2])).unfold(2, TAPS, OUTPUTS).clone()
    spans[:, :, :-1, OUTPUTS:] = 0
    for point in torch.from_numpy(_evaluation(TAPS)).float():
        yield (spans @ point).mT.flatten(1), None


def _transform(table: np.ndarray) -> Any:
    @intrinsic
    def transform(typing: Any, matrix: Any, x: Any, out: Any) -> Any:
        """out = table @ x, with the table in the code. `matrix` only names the width of a vector."""
        floats = Vector(F32, LAYOUTS[matrix.instance_class].lanes)

        def emit(context: Any, b: Any, signature: Any, values: Any) -> None:
            code = Code(context, b)
            source, (_, width), (source_bytes, _) = code.array(signature.args[1], values[1])
            target, _, (target_bytes, _) = code.array(signature.args[2], values[2])
            with cgutils.for_range(b, b.sdiv(width, I64(floats.count))) as vector:
                first, result = (code.at(start, vector.index, 4 * floats.count) for start in (source, target))
                rows = [code.load(code.at(first, row, source_bytes), floats) for row in range(table.shape[1])]
                for index, factors in enumerate(table.round(12)):
                    total = floats(None)
                    for factor, row in zip(factors, rows, strict=True):
                        total = code.fma(floats([float(factor)] * floats.count), row, total) if factor else total
                    code.store(total, code.at(result, index, target_bytes))

        return types.void(matrix, x, out), emit

    return transform


_to_points = _transform(np.linalg.inv(_evaluation(POINTS)).T)
_to_outputs = _transform(_evaluation(OUTPUTS).T)


@parallel
def _transform_inputs(step: int, matrix: Matrix, x: np.ndarray, points: np.ndarray) -> None:
    _to_points(matrix, x[OUTPUTS * step :], points[:, step])


@parallel
def _multiply(task: int, matrix: Matrix, x: np.ndarray, dilation: int, reach: int, rows: int, out: np.ndarray) -> None:
    point, tile = task // matrix.bias.shape[1], task % matrix.bias.shape[1]
    multiply_rows(matrix, point, tile, x[point, : rows + reach], dilation, out[point, :0], out[point, :rows])


@parallel
def _transform_outputs(
    step: int, matrix: Matrix, points: np.ndarray, bias: np.ndarray, skip: np.ndarray, wide: np.ndarray, out: np.ndarray
) -> None:
    _to_outputs(matrix, points[:, step], wide[OUTPUTS * step :])
    rows = OUTPUTS * wide.shape[1] // len(bias)
    for row in range(step * rows, (step + 1) * rows):
        target = out[row]
        for c in range(len(bias)):
            target[c] += bias[c]
        if row < len(skip):
            added = skip[row]
            for c in range(len(bias)):
                target[c] += added[c]


@entry
def convolve(
    pool: np.ndarray, matrix: Matrix, bias: np.ndarray, x: np.ndarray, dilation: int, skip: np.ndarray, out: np.ndarray
) -> None:
    """out = skip + bias + the convolution, in steps of `OUTPUTS * dilation` rows, which out must be a multiple of.

    x is longer by `reach * dilation`. `skip` may be shorter than out.
    """
    inputs, outputs = x.shape[1], out.shape[1]
    # Laying `dilation` rows side by side makes a dilated convolution an ordinary one.
    wide_x, wide_out = x.reshape(-1, dilation * inputs), out.reshape(-1, dilation * outputs)
    steps = len(wide_out) // OUTPUTS
    further = (len(wide_x) - len(wide_out) + 1 - TAPS) // OUTPUTS
    most = min(steps, max(1, BLOCK // dilation))
    before = np.empty((POINTS, most + further, dilation * inputs), f32)
    after = np.empty((POINTS, most, dilation * outputs), f32)
    narrow_before, narrow_after = before.reshape(POINTS, -1, inputs), after.reshape(POINTS, -1, outputs)
    for first in range(0, steps, most):
        count, row = min(most, steps - first), first * OUTPUTS
        _transform_inputs(pool, count + further, (matrix, wide_x[row:], before))
        product = matrix, narrow_before, dilation, further * dilation, count * dilation, narrow_after
        _multiply(pool, POINTS * matrix.bias.shape[1], product)
        narrow_row = row * dilation
        _transform_outputs(pool, count, (matrix, after, bias, skip[narrow_row:], wide_out[row:], out[narrow_row:]))
