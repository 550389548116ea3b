"""Attention in two Triton kernels that read the cache in place. PyTorch needs about thirty, and copies the cache."""

import copy
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from ...modeling.passes import swap
from ...modeling.transformer import Attention, AttentionContext, Transformer


@triton.jit
def _rotate_and_store(  # type: ignore[no-untyped-def]
    qkv,  # [tokens, HEADS + 2 KV_HEADS, SIZE]; q is rotated in place
    q_norm,
    k_norm,
    cos,
    sin,
    cache,  # [2, slot_count, KV_HEADS, capacity, SIZE]
    slots,
    positions,
    steps,
    slot_count,
    capacity,
    eps,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    LANES: tl.constexpr,
    NORM: tl.constexpr,
):
    token, head, i = tl.program_id(0), tl.program_id(1), tl.arange(0, LANES)
    inside, source = i < SIZE // 2, qkv + (token * (HEADS + 2 * KV_HEADS) + head) * SIZE + i
    a = tl.load(source, inside, 0).to(tl.float32)
    b = tl.load(source + SIZE // 2, inside, 0).to(tl.float32)
    if head < HEADS + KV_HEADS:
        if NORM:
            weight = q_norm + i if head < HEADS else k_norm + i
            scale = tl.rsqrt(tl.sum(a * a + b * b) / SIZE + eps)
            a, b = a * scale * tl.load(weight, inside, 0), b * scale * tl.load(weight + SIZE // 2, inside, 0)
        c, s = tl.load(cos + token * (SIZE // 2) + i, inside, 0), tl.load(sin + token * (SIZE // 2) + i, inside, 0)
        a, b = a * c - b * s, b * c + a * s
    target = source
    if head >= HEADS:
        slot = (head - HEADS) // KV_HEADS * slot_count + tl.load(slots + token // steps)
        entry = (slot * KV_HEADS + (head - HEADS) % KV_HEADS) * capacity + tl.load(positions + token) % capacity
        target = cache + entry * SIZE + i
    tl.store(target, a, inside)
    tl.store(target + SIZE // 2, b, inside)


@triton.jit
def _attend(  # type: ignore[no-untyped-def]
    qkv,
    cache,
    slots,
    positions,
    out,  # [tokens, HEADS, SIZE]
    steps,
    slot_count,
    capacity,
    window,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
):
    token, head, i = tl.program_id(0), tl.program_id(1), tl.arange(0, LANES)
    q = tl.load(qkv + (token * (HEADS + 2 * KV_HEADS) + head) * SIZE + i, i < SIZE, 0).to(tl.float32) * SIZE**-0.5
    slot, end = tl.load(slots + token // steps), tl.load(positions + token).to(tl.int32) + 1
    keys = cache + (slot * KV_HEADS + head // (HEADS // KV_HEADS)) * capacity * SIZE
    values = cache + ((slot_count + slot) * KV_HEADS + head // (HEADS // KV_HEADS)) * capacity * SIZE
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


class TritonAttention(nn.Module):
    """Replaces an `Attention` that has had the shared passes, and runs only with a cache."""

    def __init__(self, source: Attention) -> None:
        super().__init__()
        self.config, self.layer = source.config, source.layer
        self.qkv, self.o_proj = source.qkv, source.o_proj
        self.q_norm, self.k_norm = source.q_norm, source.k_norm

    def forward(self, x: Tensor, context: AttentionContext) -> Tensor:
        c, cache, qkv = self.config, context.cache, self.qkv(x)
        assert cache is not None
        rows, steps, _ = x.shape
        norms = (self.q_norm.weight, self.k_norm.weight) if c.qk_norm else (qkv, qkv)
        entries = cache.data[self.layer], context.slots, context.positions
        sizes = steps, cache.data.shape[2], cache.capacity
        lanes = triton.next_power_of_2(c.head_dim)
        block = min(64, triton.next_power_of_2(cache.capacity))
        heads: dict[str, Any] = {"HEADS": c.heads, "KV_HEADS": c.kv_heads, "SIZE": c.head_dim}
        arguments = qkv, *norms, context.cos, context.sin, *entries, *sizes, c.norm_eps
        _rotate_and_store[rows * steps, sum(c.qkv_heads)](
            *arguments, **heads, LANES=lanes // 2, NORM=c.qk_norm, num_warps=1
        )
        out = qkv.new_empty(rows, steps, c.heads * c.head_dim)
        _attend[rows * steps, c.heads](qkv, *entries, out, *sizes, c.window or 2**30, **heads, LANES=lanes, BLOCK=block)
        return self.o_proj(out)


def use_triton(root: nn.Module) -> None:
    """Replace the attention of each transformer under `root`, once a trial run agrees with PyTorch."""
    for transformer in [module for module in root.modules() if isinstance(module, Transformer)]:
        fast = copy.deepcopy(transformer, {id(weight): weight for weight in transformer.parameters()})
        swap(fast, lambda layer: TritonAttention(layer) if isinstance(layer, Attention) else None)
        like = next(transformer.parameters())
        x = torch.randn(2, 4, transformer.config.width, generator=torch.Generator().manual_seed(0)).to(like)
        slots = torch.arange(2, device=like.device)
        actual = fast(x, fast.new_cache(2, 4), slots, torch.zeros_like(slots))
        if torch.cosine_similarity(actual.flatten().float(), transformer(x).flatten().float(), dim=0) < 0.99:
            raise ArithmeticError("the kernels disagree with PyTorch")
        transformer.layers = fast.layers
