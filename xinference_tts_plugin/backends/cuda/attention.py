"""Attention in two Triton kernels that read the cache in place. PyTorch needs about thirty, and copies the cache."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...modeling.kv_cache import KVCache
from ...modeling.transformer import Attention
from .cache import MovableCache

_SIZES = ["layer", "steps", "slot_count", "capacity", "window"]


@triton.jit
def _located(cache, capacity, location):  # type: ignore[no-untyped-def]
    if location is not None:
        cache = tl.multiple_of(tl.load(location).to(cache.dtype), 16)
        capacity = tl.load(location + 1).to(tl.int32)
    return cache, capacity


@triton.jit(do_not_specialize=_SIZES, do_not_specialize_on_alignment=["slots", "starts"])
def _rotate_and_store(  # type: ignore[no-untyped-def]
    qkv,  # [tokens, HEADS + 2 KV_HEADS, SIZE]; q is rotated in place
    cache,  # [layers, 2, slot_count, KV_HEADS, capacity, SIZE]
    location,
    slots,
    starts,
    layer,
    steps,
    slot_count,
    capacity,
    q_norm,
    k_norm,
    eps,
    frequencies,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    LANES: tl.constexpr,
    ROPE_BFLOAT16: tl.constexpr,
):
    token, head, i = tl.program_id(0), tl.program_id(1), tl.arange(0, LANES)
    cache, capacity = _located(cache, capacity, location)
    slot, position = tl.load(slots + token // steps), tl.load(starts + token // steps).to(tl.int32) + token % steps
    inside, source = i < SIZE // 2, qkv + (token * (HEADS + 2 * KV_HEADS) + head) * SIZE + i
    a = tl.load(source, inside, 0).to(tl.float32)
    b = tl.load(source + SIZE // 2, inside, 0).to(tl.float32)
    if head < HEADS + KV_HEADS:
        if q_norm is not None:
            weight = q_norm + i if head < HEADS else k_norm + i
            scale = tl.rsqrt(tl.sum(a * a + b * b) / SIZE + eps)
            a, b = a * scale * tl.load(weight, inside, 0), b * scale * tl.load(weight + SIZE // 2, inside, 0)
        angle = position * tl.load(frequencies + i, inside, 0)
        c, s = tl.cos(angle), tl.sin(angle)
        if ROPE_BFLOAT16:
            c, s = c.to(tl.bfloat16).to(tl.float32), s.to(tl.bfloat16).to(tl.float32)
        a, b = a * c - b * s, b * c + a * s
    target = source
    if head >= HEADS:
        slot += (2 * layer + (head - HEADS) // KV_HEADS) * slot_count
        target = cache + ((slot * KV_HEADS + (head - HEADS) % KV_HEADS) * capacity + position % capacity) * SIZE + i
    tl.store(target, a, inside)
    tl.store(target + SIZE // 2, b, inside)


@triton.jit(do_not_specialize=_SIZES, do_not_specialize_on_alignment=["slots", "starts"])
def _attend(  # type: ignore[no-untyped-def]
    qkv,
    cache,
    location,
    slots,
    starts,
    layer,
    steps,
    slot_count,
    capacity,
    window,
    out,  # [tokens, HEADS, SIZE]
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
):
    token, head, i = tl.program_id(0), tl.program_id(1), tl.arange(0, LANES)
    cache, capacity = _located(cache, capacity, location)
    q = tl.load(qkv + (token * (HEADS + 2 * KV_HEADS) + head) * SIZE + i, i < SIZE, 0).to(tl.float32) * SIZE**-0.5
    slot = 2 * layer * slot_count + tl.load(slots + token // steps)
    end = tl.load(starts + token // steps).to(tl.int32) + token % steps + 1
    keys = cache + (slot * KV_HEADS + head // (HEADS // KV_HEADS)) * capacity * SIZE
    values = cache + ((slot + slot_count) * KV_HEADS + head // (HEADS // KV_HEADS)) * capacity * SIZE
    highest, total, result = -1e30, 0.0, tl.zeros([LANES], tl.float32)
    for first in range(tl.maximum(end - window, 0), end, BLOCK):
        position = first + tl.arange(0, BLOCK)
        cells = (position % capacity)[:, None] * SIZE + i[None, :]
        inside = (position < end)[:, None] & (i < SIZE)[None, :]
        k, v = tl.load(keys + cells, inside, 0), tl.load(values + cells, inside, 0)
        scores = tl.where(position < end, tl.sum(k.to(tl.float32) * q[None, :], 1), -1e30)
        peak = tl.maximum(highest, tl.max(scores))
        fade, shares = tl.exp(highest - peak), tl.exp(scores - peak)
        result = result * fade + tl.sum(shares[:, None] * v.to(tl.float32), 0)
        highest, total = peak, total * fade + tl.sum(shares)
    tl.store(out + (token * HEADS + head) * SIZE + i, result / total, i < SIZE)


def attend(layer: Attention, qkv: Tensor, frequencies: Tensor, cache: KVCache, slots: Tensor, starts: Tensor) -> Tensor:
    """The heads' outputs for qkv [rows, steps, channels], whose keys and values it adds to the cache."""
    c, (rows, steps, _) = layer.config, qkv.shape
    location = cache.location if isinstance(cache, MovableCache) else None
    shared = qkv, cache.data, location, slots, starts, layer.layer, steps, cache.data.shape[2], cache.capacity
    heads: dict[str, Any] = {"HEADS": c.heads, "KV_HEADS": c.kv_heads, "SIZE": c.head_dim}
    lanes, block = triton.next_power_of_2(c.head_dim), min(64, triton.next_power_of_2(cache.capacity))

    norms = (layer.q_norm.weight, layer.k_norm.weight) if c.qk_norm else (None, None)
    rotation = *norms, c.norm_eps, frequencies.view(torch.float32)
    _rotate_and_store[rows * steps, sum(c.qkv_heads)](
        *shared, *rotation, **heads, LANES=lanes // 2, ROPE_BFLOAT16=c.rope_bfloat16, num_warps=1
    )
    out = qkv.new_empty(rows, steps, c.heads * c.head_dim)
    _attend[rows * steps, c.heads](*shared, c.window or 2**30, out, **heads, LANES=lanes, BLOCK=block)
    return out
