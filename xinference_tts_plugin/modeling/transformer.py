"""The one autoregressive transformer: pre-norm, grouped-query attention, RoPE and SwiGLU."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..checkpoints.names import under
from .kv_cache import KVCache
from .layers import LayerScale, Projections

# The rows of a name table for a `Transformer` that is stored as Llama's and Qwen's are.
LLAMA_NAMES = under(
    "layers.{i}",
    "layers.{i}",
    {f"self_attn.qkv.{name}": f"self_attn.{name}" for name in ("q_proj", "k_proj", "v_proj")}
    | {f"mlp.gate_up.{name}": f"mlp.{name}" for name in ("gate_proj", "up_proj")},
)


@dataclass(frozen=True)
class TransformerConfig:
    width: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp_width: int
    norm_eps: float
    rope_base: float
    qk_norm: bool = False
    qkv_bias: bool = False
    fused_qkv: bool = False  # the checkpoint stores q, k and v as one matrix
    layer_scale: bool = False
    final_norm: bool = True
    rope_interleaved: bool = False  # rotate adjacent channels together, instead of the two halves of a head
    rope_bfloat16: bool = False  # round the cosines and sines, as the model saw them in training
    window: int | None = None  # a position sees itself and the `window - 1` before it

    @property
    def qkv_heads(self) -> list[int]:
        return [self.heads, self.kv_heads, self.kv_heads]

    def frequencies(self) -> Tensor:
        return 1.0 / self.rope_base ** (torch.arange(0, self.head_dim, 2, device="cpu").float() / self.head_dim)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """RoPE. The result has the pairs' first members in its first half, which a product of q and k ignores."""
    first, second = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


class AttentionContext:
    """What all layers share in one forward pass over `positions` [rows, steps]."""

    def __init__(self, positions: Tensor, angles: Tensor, cache: KVCache | None, slots: Tensor | None) -> None:
        self.positions, self.cache, self.slots = positions, cache, slots
        self.cos, self.sin = angles.cos(), angles.sin()
        self._mask: Tensor | None = None

    def mask(self, window: int | None) -> Tensor:
        """Which keys each query sees. It is made on first use, as a backend's own attention needs none."""
        if self._mask is None and self.cache is not None:
            self._mask = self.cache.visible(self.positions, window)[:, None]
        elif self._mask is None:
            age = self.positions[0, :, None] - self.positions[0]
            self._mask = (age >= 0) & (age < (window or len(age)))
        return self._mask


class Attention(nn.Module):
    def __init__(self, c: TransformerConfig, layer: int) -> None:
        super().__init__()
        self.config, self.layer = c, layer
        q, k, v = (heads * c.head_dim for heads in c.qkv_heads)
        self.qkv: Any = (
            nn.Linear(c.width, q + k + v, c.qkv_bias)
            if c.fused_qkv
            else Projections(c.width, bias=c.qkv_bias, q_proj=q, k_proj=k, v_proj=v)
        )
        self.q_norm = nn.RMSNorm(c.head_dim, c.norm_eps) if c.qk_norm else nn.Identity()
        self.k_norm = nn.RMSNorm(c.head_dim, c.norm_eps) if c.qk_norm else nn.Identity()
        self.o_proj = nn.Linear(q, c.width, bias=False)

    def forward(self, x: Tensor, context: AttentionContext) -> Tensor:
        c = self.config
        q, k, v = self.qkv(x).unflatten(-1, (-1, c.head_dim)).split(c.qkv_heads, dim=2)
        q = rotate(self.q_norm(q), context.cos, context.sin, interleaved=c.rope_interleaved)
        k = rotate(self.k_norm(k), context.cos, context.sin, interleaved=c.rope_interleaved)
        if context.cache is None or context.slots is None:
            k, v = k.transpose(1, 2), v.transpose(1, 2)
        else:
            k, v = context.cache.update(self.layer, context.slots, context.positions, k, v)
        heads = F.scaled_dot_product_attention(q.transpose(1, 2), k, v, context.mask(c.window), enable_gqa=True)
        return self.o_proj(heads.transpose(1, 2).flatten(2))


class SwiGLU(nn.Module):
    def __init__(self, c: TransformerConfig) -> None:
        super().__init__()
        self.gate_up = Projections(c.width, bias=False, gate_proj=c.mlp_width, up_proj=c.mlp_width)
        self.down_proj = nn.Linear(c.mlp_width, c.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        return self.down_proj(F.silu(gate) * up)


class Block(nn.Module):
    def __init__(self, c: TransformerConfig, layer: int) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(c.width, c.norm_eps)
        self.self_attn = Attention(c, layer)
        self.self_attn_layer_scale = LayerScale(c.width) if c.layer_scale else nn.Identity()
        self.post_attention_layernorm = nn.RMSNorm(c.width, c.norm_eps)
        self.mlp = SwiGLU(c)
        self.mlp_layer_scale = LayerScale(c.width) if c.layer_scale else nn.Identity()

    def forward(self, x: Tensor, context: AttentionContext) -> Tensor:
        x = x + self.self_attn_layer_scale(self.self_attn(self.input_layernorm(x), context))
        return x + self.mlp_layer_scale(self.mlp(self.post_attention_layernorm(x)))


class Transformer(nn.Module):
    def __init__(self, c: TransformerConfig) -> None:
        super().__init__()
        self.config = c
        self.layers: Any = nn.ModuleList(Block(c, layer) for layer in range(c.layers))
        self.norm: Any = nn.RMSNorm(c.width, c.norm_eps) if c.final_norm else nn.Identity()
        # Kept as raw bits, so that casting the model to bfloat16 does not round them.
        self.frequencies = nn.Buffer(c.frequencies().view(torch.int32), persistent=False)

    def new_cache(self, slots: int, capacity: int) -> KVCache:
        like = next(self.parameters())
        return KVCache.zeros(self.config, slots, capacity, like.dtype, like.device)

    def forward(
        self, x: Tensor, cache: KVCache | None = None, slots: Tensor | None = None, starts: Tensor | None = None
    ) -> Tensor:
        """Run x [rows, steps, width]. With no cache, rows start at position 0, and shorter ones are padded at the end.

        With a cache, each row continues its slot from its own start position.
        """
        positions = torch.arange(x.shape[1], device=x.device)[None]
        if starts is not None:
            positions = starts[:, None] + positions
        angles = positions[..., None, None] * self.frequencies.view(torch.float32)
        context = AttentionContext(positions, angles, cache, slots)
        if self.config.rope_bfloat16:
            context.cos, context.sin = context.cos.bfloat16().float(), context.sin.bfloat16().float()
        for block in self.layers:
            x = block(x, context)
        return self.norm(x)
