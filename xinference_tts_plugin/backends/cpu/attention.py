"""`PrefixAttention` on the float32 tiles: for each head, the keys and then the values are the matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32 as f32
from torch import Tensor, nn

from ...modeling.attention import PrefixAttention
from .elementwise import exp, maximum
from .jit import entry, leaf
from .packing import pack
from .primitives import F32, I32, I64, float_from_bits, pointer_at
from .thread_pool import ThreadPool, parallel
from .tiles import multiply_tile
from .variants import LAYOUTS, Matrix
from .vectors import Code, Vector

QUERIES = 60  # at a time, so that their scores stay in the cache


@leaf
def _softmax(scores: np.ndarray, count: int) -> None:
    """Over the first `count`, in place. The rest become 0."""
    highest, total = maximum(scores, count), f32(0)
    for i in range(count):
        scores[i] = exp(scores[i] - highest)
        total += scores[i]
    for i in range(count):
        scores[i] /= total
    scores[count:] = 0


@leaf
def _product(layout: Matrix, tiles: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    columns, zeros = tiles.shape[2], layout.bias[0, 0]
    for tile in range(len(tiles)):
        row = 0
        while row < len(out):
            row += multiply_tile(layout, tiles[tile], zeros, zeros, x[row:], 1, out[:0], out[row:], tile * columns)


@leaf
def _gather(runs: np.ndarray, part: int, head: int, size: int, out: np.ndarray) -> None:
    """One head's keys (part 0) or values (1) from all runs, as float32 [frames * size]."""
    for run in range(len(runs)):
        count, item_bytes = runs[run, 2] * size, runs[run, 3]
        address = runs[run, part] + head * count * item_bytes
        if item_bytes == 4:
            floats = pointer_at(address, f32)
            for i in range(count):
                out[i] = floats[i]
        else:
            bfloats = pointer_at(address, np.uint16)
            for i in range(count):
                out[i] = float_from_bits(np.int32(bfloats[i]) << 16)
        out = out[count:]


@intrinsic
def _lay_out(typing: Any, layout: Any, source: Any, row_stride: Any, column_stride: Any, tiles: Any) -> Any:
    """Cut a matrix into [tiles, rows, columns]. In numba, loops this short would cost several cycles a number."""
    columns = LAYOUTS[layout.instance_class].columns

    def emit(context: Any, b: Any, signature: Any, values: Any) -> None:
        code, kinds = Code(context, b), signature.args
        matrix, _, _ = code.array(kinds[1], values[1])
        target, (count, rows, _), (tile_bytes, _, _) = code.array(kinds[4], values[4])
        row_bytes, column_bytes = (b.mul(stride, I64(4)) for stride in values[2:4])
        with cgutils.for_range(b, count) as tile, cgutils.for_range(b, rows) as row:
            start = code.at(code.at(matrix, row.index, row_bytes), b.mul(tile.index, I64(columns)), column_bytes)
            vector = Vector(F32, columns)(None)
            for column in range(columns):
                vector = b.insert_element(vector, code.load(code.at(start, column, column_bytes), F32), I32(column))
            code.store(vector, code.at(code.at(target, tile.index, tile_bytes), row.index, 4 * columns))

    return types.void(layout, source, types.int64, types.int64, tiles), emit


@parallel
def _heads(
    task: int,
    layout: Matrix,
    q: np.ndarray,  # [batch, heads, frames, size], scaled
    runs: np.ndarray,  # for each, the addresses of its keys and its values, its frames and the bytes of a number
    visible: np.ndarray,
    gathered: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    scores: np.ndarray,
    out: np.ndarray,
) -> None:
    """A task takes its heads in turn, so that their tiles and scores never leave the core's cache."""
    size = q.shape[3]
    for index in range(task, q.shape[0] * q.shape[1], len(scores)):
        row, head = index // q.shape[1], index % q.shape[1]
        _gather(runs, 0, index, size, gathered[task])
        _lay_out(layout, gathered[task], 1, size, keys[task])
        _gather(runs, 1, index, size, gathered[task])
        _lay_out(layout, gathered[task], size, 1, values[task])
        for first in range(0, q.shape[2], QUERIES):
            queries = q[row, head, first : first + QUERIES]
            shares = scores[task, : len(queries)]
            _product(layout, keys[task], queries, shares)
            for i in range(len(queries)):
                _softmax(shares[i], visible[row, first + i])
            _product(layout, values[task], shares, out[row, first : first + QUERIES, head])


@entry
def _attend(
    pool: np.ndarray, tasks: int, layout: Matrix, q: np.ndarray, runs: np.ndarray, visible: np.ndarray
) -> np.ndarray:
    batch, heads, frames, size = q.shape
    total, columns = runs[:, 2].sum(), layout.bias.shape[2]
    # The columns past the last key or channel hold anything: what they give is never stored.
    gathered = np.zeros((tasks, (total + columns) * size + columns), f32)
    keys = np.empty((tasks, -(-total // columns), size, columns), f32)
    values = np.empty((tasks, -(-size // columns), total, columns), f32)
    scores, out = np.empty((tasks, QUERIES, total), f32), np.empty((batch, frames, heads, size), f32)
    _heads(pool, tasks, (layout, q, runs, visible, gathered, keys, values, scores, out))
    return out


class KernelAttention(nn.Module):
    def __init__(self, source: PrefixAttention, kind: type[Matrix], pool: ThreadPool) -> None:
        super().__init__()
        self.cache_dtype, self.pool = source.cache_dtype, pool
        self.layout = pack(kind, 1, [(torch.zeros(1, 1), None)])  # for its class and its bias of zeros

    def forward(self, q: Tensor, keys: Sequence[Tensor], values: Sequence[Tensor], visible: Tensor) -> Tensor:
        batch, frames, heads, size = q.shape
        total = sum(k.shape[1] for k in keys)
        runs, dtype = list(zip(keys, values, strict=True)), self.cache_dtype
        if any(run.shape != (batch, k.shape[1], heads, size) or run.dtype != dtype for k, v in runs for run in (k, v)):
            raise ValueError(f"keys and values must be {dtype} and fit queries of shape {list(q.shape)}")
        if visible.shape != (batch, frames) or not 0 < visible.min() <= visible.max() <= total:
            raise ValueError(f"each of {batch} x {frames} queries must see 1 to {total} keys")
        runs = [(k.transpose(1, 2).contiguous(), v.transpose(1, 2).contiguous()) for k, v in runs]
        table = np.array([(k.data_ptr(), v.data_ptr(), k.shape[2], dtype.itemsize) for k, v in runs])
        scaled, tasks = (q.transpose(1, 2) * size**-0.5).contiguous().numpy(), min(batch * heads, 2 * self.pool.threads)
        return torch.from_numpy(
            _attend(self.pool.wake(), tasks, self.layout, scaled, table, visible.contiguous().numpy())
        )
