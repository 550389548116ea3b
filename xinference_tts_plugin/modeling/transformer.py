"""The one autoregressive transformer: pre-norm, grouped-query attention, RoPE and SwiGLU, over cache slots."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..checkpoints.weights import Weights, frozen, linear, linear_of
from .kv_cache import KVCache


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
    rope_bfloat16: bool = False  # round the cosines and sines, as the model saw them in training
    window: int | None = None  # a position sees itself and the `window - 1` before it

    def frequencies(self) -> Tensor:
        return 1.0 / self.rope_base ** (torch.arange(0, self.head_dim, 2).float() / self.head_dim)


class RMSNorm(nn.Module):
    def __init__(self, weights: Weights, width: int, eps: float) -> None:
        super().__init__()
        self.weight = frozen(weights.take("weight", width))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.weight.shape, self.weight, self.eps)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Split-half RoPE. A checkpoint that turns adjacent pairs has its rows reordered as it loads."""
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


class Block(nn.Module):
    """One layer's weights. `Transformer.forward` has the arithmetic."""

    def __init__(
        self,
        *,
        attention_norm: RMSNorm,
        qkv: nn.Linear,
        out: nn.Linear,
        mlp_norm: RMSNorm,
        gate_up: nn.Linear,
        down: nn.Linear,
        q_norm: RMSNorm | None = None,
        k_norm: RMSNorm | None = None,
    ) -> None:
        super().__init__()
        self.attention_norm, self.qkv, self.out = attention_norm, qkv, out
        self.q_norm, self.k_norm = q_norm or nn.Identity(), k_norm or nn.Identity()
        self.mlp_norm, self.gate_up, self.down = mlp_norm, gate_up, down

    @classmethod
    def from_llama_names(cls, weights: Weights, config: TransformerConfig) -> Block:
        """A block stored as Llama's and Qwen's are, with q/k/v and gate/up fused."""
        c, attention, mlp = config, weights / "self_attn", weights / "mlp"
        sizes = {"q_proj": c.heads * c.head_dim, "k_proj": c.kv_heads * c.head_dim, "v_proj": c.kv_heads * c.head_dim}
        qkv = torch.cat([attention.view(f"{name}.weight", size, c.width) for name, size in sizes.items()])
        bias = torch.cat([attention.view(f"{name}.bias", size) for name, size in sizes.items()]) if c.qkv_bias else None
        gate_up = torch.cat([mlp.view(f"{name}.weight", c.mlp_width, c.width) for name in ("gate_proj", "up_proj")])
        return cls(
            attention_norm=RMSNorm(weights / "input_layernorm", c.width, c.norm_eps),
            qkv=linear_of(qkv, bias),
            q_norm=RMSNorm(attention / "q_norm", c.head_dim, c.norm_eps) if c.qk_norm else None,
            k_norm=RMSNorm(attention / "k_norm", c.head_dim, c.norm_eps) if c.qk_norm else None,
            out=linear(attention / "o_proj", sizes["q_proj"], c.width, bias=False),
            mlp_norm=RMSNorm(weights / "post_attention_layernorm", c.width, c.norm_eps),
            gate_up=linear_of(gate_up),
            down=linear(mlp / "down_proj", c.mlp_width, c.width, bias=False),
        )


class Transformer(nn.Module):
    frequencies: Tensor

    def __init__(self, config: TransformerConfig, blocks: Iterable[Block], norm: RMSNorm | None) -> None:
        super().__init__()
        self.config = config
        self.blocks: Any = nn.ModuleList(blocks)
        self.norm = norm
        # Kept as raw bits, so that casting the model to bfloat16 does not round them.
        self.register_buffer("frequencies", config.frequencies().view(torch.int32))

    @classmethod
    def from_llama_names(cls, weights: Weights, config: TransformerConfig) -> Transformer:
        blocks = (Block.from_llama_names(weights / "layers" / i, config) for i in range(config.layers))
        return cls(config, blocks, RMSNorm(weights / "norm", config.width, config.norm_eps))

    def new_cache(self, slots: int, capacity: int) -> KVCache:
        like = next(self.parameters())
        return KVCache.zeros(self.config, slots, capacity, like.dtype, like.device)

    def forward(self, x: Tensor, cache: KVCache, slots: Tensor, starts: Tensor) -> Tensor:
        """Run x [rows, steps, width], where each row continues its cache slot from its own start position."""
        attend = self.attention(cache, slots, starts[:, None] + torch.arange(x.shape[1], device=x.device))
        for layer, block in enumerate(self.blocks):
            x = x + block.out(attend(layer, block.qkv(block.attention_norm(x))))
            gate, up = block.gate_up(block.mlp_norm(x)).chunk(2, dim=-1)
            x = x + block.down(F.silu(gate) * up)
        return x if self.norm is None else self.norm(x)

    def attention(self, cache: KVCache, slots: Tensor, positions: Tensor) -> Callable[[int, Tensor], Tensor]:
        """A function from a layer's fused q, k and v at `positions` [rows, steps] to its heads' outputs."""
        c = self.config
        cos, sin = (part[:, :, None] for part in self.rotation(positions))
        visible = cache.visible(positions, c.window)[:, None]

        def attend(layer: int, qkv: Tensor) -> Tensor:
            block = self.blocks[layer]
            q, k, v = qkv.unflatten(-1, (-1, c.head_dim)).split([c.heads, c.kv_heads, c.kv_heads], dim=2)
            keys, values = cache.update(layer, slots, positions, rotate(block.k_norm(k), cos, sin), v)
            q = rotate(block.q_norm(q), cos, sin).transpose(1, 2)
            return F.scaled_dot_product_attention(q, keys, values, visible, enable_gqa=True).transpose(1, 2).flatten(2)

        return attend

    def rotation(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        angles = positions[..., None] * self.frequencies.view(torch.float32)
        if self.config.rope_bfloat16:
            return angles.cos().bfloat16().float(), angles.sin().bfloat16().float()
        return angles.cos(), angles.sin()


class Run:
    """Rows that go through a transformer from position 0 in step, as the codebooks of a frame do."""

    def __init__(self, transformer: Transformer, rows: int, capacity: int) -> None:
        self.transformer = transformer
        self.cache = transformer.new_cache(rows, capacity)
        self.slots = torch.arange(rows, device=self.cache.data.device)
        self.position = 0

    def __call__(self, x: Tensor) -> Tensor:
        """Continue with x [rows, steps, width]."""
        starts = torch.full_like(self.slots, self.position)
        self.position += x.shape[1]
        return self.transformer(x, self.cache, self.slots, starts)
