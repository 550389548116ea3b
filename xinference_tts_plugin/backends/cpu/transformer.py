"""The shared transformer as one kernel call. Python's overhead for each operation would cancel the gain of int8."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor, nn

from ...modeling.kv_cache import KVCache
from ...modeling.transformer import Transformer
from .cached_attention import attention
from .elementwise import rms_norm, silu
from .jit import entry, inner
from .matmul import project
from .packing import pack
from .primitives import bits_of_float, float_from_bits
from .thread_pool import ThreadPool, parallel
from .variants import Matrix


class TransformerWeights(NamedTuple):
    """A transformer's weights, with the layers along the first axis."""

    qkv: Matrix
    out: Matrix
    gate_up: Matrix
    down: Matrix
    norms: np.ndarray  # [layers, 2, width]: before attention, before the MLP
    qk_norms: np.ndarray  # [layers, 2 or none, head_dim]
    final_norm: np.ndarray  # [width], or empty
    frequencies: np.ndarray
    heads: int
    mlp_width: int
    window: int
    rope_bfloat16: bool
    eps: f32


@parallel
def _normalize(token: int, x: np.ndarray, weight: np.ndarray, eps: f32, out: np.ndarray) -> None:
    rms_norm(x[token], weight, eps, out[token])


@parallel
def _gate(token: int, gate_up: np.ndarray, out: np.ndarray) -> None:
    gate, up, row = gate_up[token], gate_up[token, out.shape[1] :], out[token]
    for i in range(len(row)):
        row[i] = silu(gate[i]) * up[i]


@inner
def _rotations(weights: TransformerWeights, starts: np.ndarray, steps: int) -> np.ndarray:
    table = np.empty((len(starts), steps, 2, len(weights.frequencies)), f32)
    for row, step, part, i in np.ndindex(table.shape):
        angle = f32(starts[row] + step) * weights.frequencies[i]
        value = np.sin(angle) if part else np.cos(angle)
        if weights.rope_bfloat16:  # to nearest, ties to even
            bits = bits_of_float(value)
            value = float_from_bits(np.int32((bits + 0x7FFF + (bits >> 16 & 1)) & ~0xFFFF))
        table[row, step, part, i] = value
    return table


@entry
def forward(
    pool: np.ndarray,
    weights: TransformerWeights,
    inputs: np.ndarray,
    cache: np.ndarray,
    slots: np.ndarray,
    starts: np.ndarray,
) -> np.ndarray:
    rows, steps, width = inputs.shape
    _, _, _, kv_heads, _, head_dim = cache.shape
    tokens, eps = rows * steps, weights.eps
    for row in range(rows):
        fits = starts[row] + steps <= cache.shape[4] or weights.window <= cache.shape[4]
        if not (0 <= slots[row] < cache.shape[2] and starts[row] >= 0 and fits):
            raise IndexError("a row lies outside the key/value cache")
    x, normed = inputs.copy().reshape(tokens, width), np.empty((tokens, width), f32)
    qkv = np.empty((rows, steps, weights.heads + 2 * kv_heads, head_dim), f32)
    attended = np.empty((rows, steps, weights.heads, head_dim), f32)
    gate_up, gated = np.empty((tokens, 2 * weights.mlp_width), f32), np.empty((tokens, weights.mlp_width), f32)
    rotations, nothing = _rotations(weights, starts, steps), x[:0]
    for layer in range(len(weights.norms)):
        _normalize(pool, tokens, (x, weights.norms[layer, 0], eps, normed))
        project(pool, weights.qkv, layer, normed, nothing, qkv.reshape(tokens, -1))
        arguments = qkv, weights.qk_norms[layer], eps, rotations, cache[layer], slots, starts, weights.window, attended
        attention(pool, rows * kv_heads, arguments)
        project(pool, weights.out, layer, attended.reshape(tokens, -1), x, x)
        _normalize(pool, tokens, (x, weights.norms[layer, 1], eps, normed))
        project(pool, weights.gate_up, layer, normed, nothing, gate_up)
        _gate(pool, tokens, (gate_up, gated))
        project(pool, weights.down, layer, gated, x, x)
    if len(weights.final_norm):
        _normalize(pool, tokens, (x, weights.final_norm, eps, x))
    return x.reshape(rows, steps, width)


class KernelTransformer(nn.Module):
    """Replaces a `Transformer` that has had the shared passes. It frees each of the source's matrices once packed.

    `coarse` is for the matrices whose errors do the least harm.
    """

    def __init__(
        self, source: Transformer, kind: type[Matrix], pool: ThreadPool, coarse: type[Matrix] | None = None
    ) -> None:
        super().__init__()
        self.config, self.pool = source.config, pool
        c, blocks = source.config, source.layers

        def take(branch: str, name: str) -> Iterator[tuple[Tensor, Tensor | None]]:
            for block in blocks:
                layer = block.get_submodule(branch)._modules.pop(name)
                yield layer.weight, layer.bias

        def norms(*names: str) -> np.ndarray:
            return np.array([[b.get_submodule(name).weight.float().numpy() for name in names] for b in blocks], f32)

        qk_norms = (
            norms("self_attn.q_norm", "self_attn.k_norm") if c.qk_norm else np.empty((c.layers, 0, c.head_dim), f32)
        )
        self.weights = TransformerWeights(
            qkv=pack(kind, c.layers, take("self_attn", "qkv")),
            out=pack(coarse or kind, c.layers, take("self_attn", "o_proj")),
            gate_up=pack(coarse or kind, c.layers, take("mlp", "gate_up")),
            down=pack(kind, c.layers, take("mlp", "down_proj")),
            norms=norms("input_layernorm", "post_attention_layernorm"),
            qk_norms=qk_norms,
            final_norm=source.norm.weight.float().numpy() if c.final_norm else np.empty(0, f32),
            frequencies=c.frequencies().numpy(),
            heads=c.heads,
            mlp_width=c.mlp_width,
            window=c.window or 2**31,
            rope_bfloat16=c.rope_bfloat16,
            eps=f32(c.norm_eps),
        )

    def new_cache(self, slots: int, capacity: int) -> KVCache:
        return KVCache.zeros(self.config, slots, capacity, torch.float32, torch.device("cpu"))

    def forward(self, x: Tensor, cache: KVCache, slots: Tensor, starts: Tensor) -> Tensor:
        c, stored = self.config, cache.data.numpy()
        inputs = np.ascontiguousarray(x.numpy())
        layers, _, _, kv_heads, _, head_dim = stored.shape
        if (inputs.shape[2], layers, kv_heads, head_dim) != (c.width, c.layers, c.kv_heads, c.head_dim):
            raise ValueError(f"inputs {inputs.shape} and cache {stored.shape} do not fit {c}")
        if not slots.shape == starts.shape == inputs.shape[:1]:
            raise ValueError("each row needs one slot and one start")
        return torch.from_numpy(forward(self.pool.wake(), self.weights, inputs, stored, slots.numpy(), starts.numpy()))
