"""One kernel for every matrix product: decoding, batches, prefill and convolutions."""

from typing import Any

import numpy as np
from numba.extending import overload

from .jit import entry, inner, leaf
from .quantizing import quantize_group, quantize_wide
from .thread_pool import parallel
from .tiles import multiply_tile
from .variants import GROUP, GROUP_BYTES, LAYOUTS, WIDE_GROUP, Matrix

BLOCK = 192  # rows in a task: their inputs stay in the second-level cache while the tiles pass


@parallel
def _quantize(row: int, matrix: Matrix, x: np.ndarray, out: np.ndarray) -> None:
    for group in range(len(out)):
        quantize_group(matrix, x[row, group * GROUP :], out[group, row])


@parallel
def _quantize_wide(row: int, x: np.ndarray, out: np.ndarray) -> None:
    quantize_wide(x[row], out[row])


def _operand(pool: np.ndarray, matrix: Matrix, x: np.ndarray) -> np.ndarray:
    """x as the matrix's tiles read it. Each row has its own scales, so it never depends on its batch mates."""
    raise NotImplementedError("only kernels call this")


@overload(_operand)
def _operand_for(pool: Any, matrix: Any, x: Any) -> Any:
    def quantized(pool: Any, matrix: Any, x: Any) -> Any:
        out = np.empty((-(-x.shape[1] // GROUP), len(x), GROUP_BYTES), np.uint8)
        _quantize(pool, len(x), (matrix, x, out))
        return out.transpose(1, 0, 2)

    def wide(pool: Any, matrix: Any, x: Any) -> Any:
        inputs = x.shape[1]
        out = np.empty((len(x), inputs + inputs % 2 + 2 * -(-inputs // WIDE_GROUP)), np.int16)
        _quantize_wide(pool, len(x), (x, out))
        return out

    def unchanged(pool: Any, matrix: Any, x: Any) -> Any:
        return x

    return {32: unchanged, 16: wide}.get(LAYOUTS[matrix.instance_class].bits, quantized)


@leaf
def multiply_rows(
    matrix: Matrix, layer: int, tile: int, x: np.ndarray, dilation: int, skip: np.ndarray, out: np.ndarray
) -> None:
    """One tile's columns of `convolve`."""
    weights, scales, bias = matrix.tiles[layer, :, tile], matrix.scales[layer, tile], matrix.bias[layer, tile]
    row, column = 0, tile * len(bias)
    while row < len(out):
        row += multiply_tile(matrix, weights, scales, bias, x[row:], dilation, skip[row:], out[row:], column)


@parallel
def _multiply(
    task: int, matrix: Matrix, layer: int, x: np.ndarray, dilation: int, skip: np.ndarray, out: np.ndarray
) -> None:
    block, tile = task // matrix.bias.shape[1], task % matrix.bias.shape[1]
    row, end = block * BLOCK, min((block + 1) * BLOCK, len(out))
    reach = len(x) - len(out)
    multiply_rows(matrix, layer, tile, x[row : end + reach], dilation, skip[row:end], out[row:end])


@inner
def convolve(
    pool: np.ndarray, matrix: Matrix, layer: int, x: np.ndarray, dilation: int, skip: np.ndarray, out: np.ndarray
) -> None:
    """out = skip + bias + x convolved with the layer's matrix, whose taps are as many as x is longer than out allows.

    `skip` may be `out` itself, or have no rows.
    """
    tasks = -(-len(out) // BLOCK) * matrix.bias.shape[1]
    _multiply(pool, tasks, (matrix, layer, _operand(pool, matrix, x), dilation, skip, out))


@inner
def project(pool: np.ndarray, matrix: Matrix, layer: int, x: np.ndarray, skip: np.ndarray, out: np.ndarray) -> None:
    convolve(pool, matrix, layer, x, np.int64(1), skip, out)


@entry
def linear(pool: np.ndarray, matrix: Matrix, x: np.ndarray, outputs: int) -> np.ndarray:
    out = np.empty((len(x), outputs), np.float32)
    project(pool, matrix, np.int64(0), x, out[:0], out)
    return out
