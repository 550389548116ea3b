"""A transformer's causal attention over its key/value cache, one query at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32 as f32

from .elementwise import exp, maximum, rms_norm
from .jit import leaf
from .primitives import F32, I32, I64, SCRATCH, call, scratch
from .thread_pool import parallel
from .vectors import Code, Value, Vector

CHANNELS = Vector(F32, 64)  # as much of a head as stays in registers while the positions pass


def _for_channels(code: Code, size: Value, body: Callable[[Value, Value | None], None]) -> None:
    """Emit `body(first, mask)` for each vector of a head's `size` channels. Only a last, short one has a mask."""
    b, lanes = code.b, CHANNELS.count
    whole, rest = b.udiv(size, I64(lanes)), b.trunc(b.urem(size, I64(lanes)), I32)
    with cgutils.for_range(b, whole) as vector:
        body(b.mul(vector.index, I64(lanes)), None)
    with b.if_then(b.icmp_signed(">", rest, I32(0))):
        body(b.mul(whole, I64(lanes)), code.mask(range(lanes), rest))


@intrinsic
def _add_scores(typing: Any, q: Any, keys: Any, scores: Any) -> Any:
    """scores += keys @ q."""

    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> None:
        code = Code(context, b)
        (query, _, _), (rows, (count, size), (row_bytes, _)) = map(code.array, signature.args, arguments[:2])

        def add(first: Value, mask: Value | None) -> None:
            part = code.load_some(code.at(query, first, 4), CHANNELS, mask)
            with cgutils.for_range(b, count) as row:
                key = code.load_some(code.at(code.at(rows, row.index, row_bytes), first, 4), CHANNELS, mask)
                score, name = b.gep(arguments[2], [row.index]), f"llvm.vector.reduce.fadd.v{CHANNELS.count}f32"
                b.store(call(b, name, F32, b.load(score), b.fmul(part, key), fastmath=("reassoc", "contract")), score)

        _for_channels(code, size, add)

    return types.void(q, keys, scores), emit


@intrinsic
def _add_values(typing: Any, out: Any, values: Any, shares: Any) -> Any:
    """out += shares @ values."""

    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> None:
        code = Code(context, b)
        (target, _, _), (rows, (count, size), (row_bytes, _)) = map(code.array, signature.args, arguments[:2])

        def add(first: Value, mask: Value | None) -> None:
            total = cgutils.alloca_once_value(b, code.load_some(code.at(target, first, 4), CHANNELS, mask))
            with cgutils.for_range(b, count) as row:
                value = code.load_some(code.at(code.at(rows, row.index, row_bytes), first, 4), CHANNELS, mask)
                share = code.splat(b.load(b.gep(arguments[2], [row.index])), CHANNELS.count)
                b.store(code.fma(share, value, b.load(total)), total)
            code.store_some(b.load(total), code.at(target, first, 4), mask)

        _for_channels(code, size, add)

    return types.void(out, values, shares), emit


@leaf
def _rotate(head: np.ndarray, norms: np.ndarray, which: int, eps: f32, rotation: np.ndarray, out: np.ndarray) -> None:
    if len(norms):
        rms_norm(head, norms[which], eps, head)
    cos, sin, half = rotation[0], rotation[1], len(head) // 2
    first, second, out_second = head[:half], head[half:], out[half:]
    for i in range(half):
        a, b = first[i], second[i]
        out[i], out_second[i] = a * cos[i] - b * sin[i], b * cos[i] + a * sin[i]


@leaf
def _attend(q: np.ndarray, keys: np.ndarray, values: np.ndarray, first: int, end: int, out: np.ndarray) -> None:
    """Softmax attention over positions [first, end), a block at a time with a running maximum."""
    scores, capacity, size = scratch(), len(keys), len(q)
    scale, highest, total = f32(1) / np.sqrt(f32(size)), f32(-1e30), f32(0)
    out[:] = 0
    while first < end:
        entry = first % capacity
        count, before = min(SCRATCH, end - first, capacity - entry), highest
        for t in range(count):
            scores[t] = 0
        _add_scores(q, keys[entry : entry + count], scores)
        highest = max(before, maximum(scores, count))
        fade = exp((before - highest) * scale)
        total *= fade
        for t in range(count):
            scores[t] = exp((scores[t] - highest) * scale)
            total += scores[t]
        for i in range(size):
            out[i] *= fade
        _add_values(out, values[entry : entry + count], scores)
        first += count
    for i in range(size):
        out[i] /= total


@parallel
def attention(
    task: int,
    qkv: np.ndarray,  # [rows, steps, heads + 2 kv_heads, head_dim]
    norms: np.ndarray,
    eps: f32,
    rotations: np.ndarray,  # [rows, steps, 2, head_dim / 2]
    cache: np.ndarray,  # [2, slots, kv_heads, capacity, head_dim]
    slots: np.ndarray,
    starts: np.ndarray,
    window: int,
    out: np.ndarray,  # [rows, steps, heads, head_dim]
) -> None:
    """One row's key/value head and the query heads that share it, step after step."""
    heads, kv_heads, capacity = out.shape[2], cache.shape[2], cache.shape[3]
    row, kv_head = task // kv_heads, task % kv_heads
    keys, values = cache[0, slots[row], kv_head], cache[1, slots[row], kv_head]
    group = heads // kv_heads
    for step in range(out.shape[1]):
        position, token, rotation = starts[row] + step, qkv[row, step], rotations[row, step]
        _rotate(token[heads + kv_head], norms, np.int64(1), eps, rotation, keys[position % capacity])
        value, stored = token[heads + kv_heads + kv_head], values[position % capacity]
        for i in range(len(value)):
            stored[i] = value[i]
        for head in range(kv_head * group, (kv_head + 1) * group):
            _rotate(token[head], norms, np.int64(0), eps, rotation, token[head])
            _attend(token[head], keys, values, max(0, position + 1 - window), position + 1, out[row, step, head])
