"""`PrefixAttention` on the float32 tiles: for each head, the keys and then the values are the matrix."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor, nn

from .elementwise import exp
from .jit import entry, leaf
from .packing import pack
from .primitives import bits_of_float, float_from_bits
from .thread_pool import ThreadPool, parallel
from .tiles import multiply_tile
from .variants import LAYOUTS, Matrix

QUERIES = 48  # at a time, so that their scores stay in the cache


@leaf
def _ordered(bits: np.int32) -> np.int32:
    """Floats' bits as integers in the same order, and back: LLVM vectorises only the integers' maximum."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@leaf
def _softmax(scores: np.ndarray, count: int) -> None:
    """Over the first `count`, in place. The rest become 0."""
    top = np.int32(-(2**31))
    for i in range(count):
        top = max(top, _ordered(bits_of_float(scores[i])))
    highest, total = float_from_bits(_ordered(top)), f32(0)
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


@parallel
def _place(task: int, k: np.ndarray, v: np.ndarray, start: int, keys: np.ndarray, values: np.ndarray) -> None:
    """Lay one head of a run out as tiles: keys [tiles, size, columns] and values [tiles, frames, columns]."""
    row, head = task // k.shape[2], task % k.shape[2]
    size, columns = k.shape[3], keys.shape[3]
    for frame in range(k.shape[1]):
        position = start + frame
        column = position % columns
        key, key_tile = k[row, frame, head], keys[task, position // columns]
        for i in range(size):
            key_tile[i, column] = key[i]
        for tile in range(values.shape[1]):
            value, target = v[row, frame, head, tile * columns :], values[task, tile, position]
            for i in range(min(columns, len(value))):
                target[i] = value[i]


@parallel
def _heads(
    task: int,
    layout: Matrix,
    q: np.ndarray,  # [batch, heads, frames, size], scaled
    keys: np.ndarray,
    values: np.ndarray,
    visible: np.ndarray,
    scores: np.ndarray,
    out: np.ndarray,
) -> None:
    row, head = task // q.shape[1], task % q.shape[1]
    for first in range(0, q.shape[2], QUERIES):
        queries = q[row, head, first : first + QUERIES]
        shares = scores[task, : len(queries)]
        _product(layout, keys[task], queries, shares)
        for i in range(len(queries)):
            _softmax(shares[i], visible[row, first + i])
        _product(layout, values[task], shares, out[row, first : first + QUERIES, head])


@entry
def _add_run(pool: np.ndarray, k: np.ndarray, v: np.ndarray, start: int, keys: np.ndarray, values: np.ndarray) -> None:
    _place(pool, len(keys), (k, v, start, keys, values))


@entry
def _attend(
    pool: np.ndarray, layout: Matrix, q: np.ndarray, keys: np.ndarray, values: np.ndarray, visible: np.ndarray
) -> np.ndarray:
    batch, heads, frames, size = q.shape
    scores = np.empty((len(keys), QUERIES, values.shape[2]), f32)
    out = np.empty((batch, frames, heads, size), f32)
    _heads(pool, len(keys), (layout, q, keys, values, visible, scores, out))
    return out


class KernelAttention(nn.Module):
    def __init__(self, kind: type[Matrix], pool: ThreadPool) -> None:
        super().__init__()
        self.pool, self.columns = pool, LAYOUTS[kind].columns
        self.layout = pack(kind, 1, [(torch.zeros(1, 1), None)])  # for its class and its bias of zeros

    def forward(self, q: Tensor, keys: Sequence[Tensor], values: Sequence[Tensor], visible: Tensor) -> Tensor:
        batch, frames, heads, size = q.shape
        total = sum(k.shape[1] for k in keys)
        runs = [(k.contiguous().numpy(), v.contiguous().numpy()) for k, v in zip(keys, values, strict=True)]
        if any(not k.shape == v.shape == (batch, k.shape[1], heads, size) for k, v in runs):
            raise ValueError(f"keys and values must fit queries of shape {list(q.shape)}")
        if visible.shape != (batch, frames) or not 0 < visible.min() <= visible.max() <= total:
            raise ValueError(f"each of {batch} x {frames} queries must see 1 to {total} keys")
        # The columns past the last key or channel hold anything: what they give is never stored.
        key_tiles = np.empty((batch * heads, -(-total // self.columns), size, self.columns), f32)
        value_tiles = np.empty((batch * heads, -(-size // self.columns), total, self.columns), f32)
        start = 0
        for k, v in runs:
            _add_run(self.pool.wake(), k, v, start, key_tiles, value_tiles)
            start += k.shape[1]
        scaled = (q.transpose(1, 2) * size**-0.5).contiguous().numpy()
        out = _attend(self.pool.wake(), self.layout, scaled, key_tiles, value_tiles, visible.contiguous().numpy())
        return torch.from_numpy(out)
