"""`PrefixAttention` on the float32 tiles: for each head, the keys and then the values are the matrix."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor, nn

from .elementwise import exp
from .jit import entry, leaf
from .packing import pack
from .primitives import bits_of_float, float_from_bits, floats_at, prefetch
from .thread_pool import ThreadPool, parallel
from .tiles import multiply_tile
from .variants import Matrix

QUERIES = 60  # at a time, so that their scores stay in the cache
FRAMES_AHEAD = 8  # to prefetch: a head's frames lie too far apart for the hardware to do it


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


@leaf
def _place(runs: np.ndarray, q: np.ndarray, row: int, head: int, keys: np.ndarray, values: np.ndarray) -> None:
    """Lay one head of all runs out as tiles: keys [tiles, size, columns] and values [tiles, frames, columns]."""
    _, heads, _, size = q.shape
    columns, position = keys.shape[2], 0
    for run in range(len(runs)):
        frames, frame_bytes = runs[run, 2], 4 * heads * size
        for frame in range(frames):
            offset = (row * frames + frame) * frame_bytes + 4 * head * size
            k, v = runs[run, 0] + offset, runs[run, 1] + offset
            for line in range(0, 4 * size, 64):
                prefetch(k + FRAMES_AHEAD * frame_bytes + line)
                prefetch(v + FRAMES_AHEAD * frame_bytes + line)
            key, key_tile, column = floats_at(k), keys[position // columns], position % columns
            for i in range(size):
                key_tile[i, column] = key[i]
            for tile in range(len(values)):
                value, target = floats_at(v + 4 * tile * columns), values[tile, position]
                for i in range(min(columns, size - tile * columns)):
                    target[i] = value[i]
            position += 1


@parallel
def _heads(
    task: int,
    layout: Matrix,
    q: np.ndarray,  # [batch, heads, frames, size], scaled
    runs: np.ndarray,  # for each, the addresses of its keys and its values, and its length
    visible: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    scores: np.ndarray,
    out: np.ndarray,
) -> None:
    """A task takes its heads in turn, so that their tiles and scores never leave the core's cache."""
    for index in range(task, q.shape[0] * q.shape[1], len(scores)):
        row, head = index // q.shape[1], index % q.shape[1]
        _place(runs, q, row, head, keys[task], values[task])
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
    keys = np.empty((tasks, -(-total // columns), size, columns), f32)
    values = np.empty((tasks, -(-size // columns), total, columns), f32)
    scores, out = np.empty((tasks, QUERIES, total), f32), np.empty((batch, frames, heads, size), f32)
    _heads(pool, tasks, (layout, q, runs, visible, keys, values, scores, out))
    return out


class KernelAttention(nn.Module):
    def __init__(self, kind: type[Matrix], pool: ThreadPool) -> None:
        super().__init__()
        self.pool = pool
        self.layout = pack(kind, 1, [(torch.zeros(1, 1), None)])  # for its class and its bias of zeros

    def forward(self, q: Tensor, keys: Sequence[Tensor], values: Sequence[Tensor], visible: Tensor) -> Tensor:
        batch, frames, heads, size = q.shape
        total = sum(k.shape[1] for k in keys)
        runs = [(k.contiguous().numpy(), v.contiguous().numpy()) for k, v in zip(keys, values, strict=True)]
        if any(run.shape != (batch, k.shape[1], heads, size) or run.dtype != f32 for k, v in runs for run in (k, v)):
            raise ValueError(f"keys and values must be float32 and fit queries of shape {list(q.shape)}")
        if visible.shape != (batch, frames) or not 0 < visible.min() <= visible.max() <= total:
            raise ValueError(f"each of {batch} x {frames} queries must see 1 to {total} keys")
        table = np.array([(k.ctypes.data, v.ctypes.data, k.shape[1]) for k, v in runs])
        scaled, tasks = (q.transpose(1, 2) * size**-0.5).contiguous().numpy(), min(batch * heads, 2 * self.pool.threads)
        return torch.from_numpy(
            _attend(self.pool.wake(), tasks, self.layout, scaled, table, visible.contiguous().numpy())
        )
