"""The shared transformer as one network. The cache stays on the host, where slots are shared, copied and resized."""

from collections.abc import Sequence
from typing import Any

import openvino as ov
import openvino.opset13 as ops
import torch
import torch.nn.functional as F
from torch import Tensor

from ...modeling.kv_cache import KVCache
from ...modeling.transformer import Transformer, TransformerConfig
from .graph import Node, Precision, parameter, reshape, rms_norm, split, transpose
from .part import Part
from .runtime import Network

MASKED = -3e4  # added to a score; an NPU's float16 holds it
FIXED_STEPS, FIXED_PAST = 32, 1024  # the sizes that fixed shapes start from, as each costs a whole compilation


def _attention(
    x: Node, layer: Any, precision: Precision, context: Sequence[Node], past: Sequence[Node]
) -> tuple[Node, Node]:
    """Gives its output, and its keys and values [rows, 2 x kv_heads, steps, head_dim]."""
    c, (cos, sin, mask) = layer.config, context
    heads = transpose(reshape(precision.linear(x, layer.qkv), 0, 0, sum(c.qkv_heads), c.head_dim), 0, 2, 1, 3)
    qk, v = split(heads, 1, [c.heads + c.kv_heads, c.kv_heads])
    if c.qk_norm:
        gains = torch.cat([layer.q_norm.weight.expand(c.heads, -1), layer.k_norm.weight.expand(c.kv_heads, -1)])
        qk = rms_norm(qk, gains[:, None], c.norm_eps)
    swapped = ops.concat(split(qk, 3, [c.head_dim // 2] * 2)[::-1], 3)
    q, k = split(ops.add(ops.multiply(qk, cos), ops.multiply(swapped, sin)), 1, [c.heads, c.kv_heads])

    past_keys, past_values = past
    # The heads that share keys become more queries, so no key is copied for each.
    grouped = reshape(q, 0, c.kv_heads, -1, c.head_dim)
    attended = ops.scaled_dot_product_attention(
        grouped, ops.concat([past_keys, k], 2), ops.concat([past_values, v], 2), mask
    )
    merged = reshape(transpose(reshape(attended, 0, c.heads, -1, c.head_dim), 0, 2, 1, 3), 0, 0, c.heads * c.head_dim)
    return precision.linear(merged, layer.o_proj), ops.concat([k, v], 1)


class OpenVinoTransformer(Part):
    def __init__(self, source: Transformer, network: Network) -> None:
        super().__init__(source, network)
        self.config: TransformerConfig = source.config
        self._frequencies = source.config.frequencies()

    @staticmethod
    def graph(source: Transformer, precision: Precision, examples: Sequence[Tensor]) -> ov.Model:
        c = source.config
        x = inputs = parameter(-1, -1, c.width)
        context = parameter(-1, 1, -1, c.head_dim), parameter(-1, 1, -1, c.head_dim), parameter(-1, 1, -1, -1)
        past, entries = [parameter(-1, c.kv_heads, -1, c.head_dim) for _ in range(2 * c.layers)], []
        for block, *stored in zip(source.layers, past[0::2], past[1::2], strict=True):
            normed = rms_norm(x, block.input_layernorm.weight, c.norm_eps)
            attended, entry = _attention(normed, block.self_attn, precision, context, stored)
            x = ops.add(x, attended)
            normed = rms_norm(x, block.post_attention_layernorm.weight, c.norm_eps)
            gate, up = split(precision.linear(normed, block.mlp.gate_up), 2, [c.mlp_width] * 2)
            x = ops.add(x, precision.linear(ops.multiply(ops.swish(gate), up), block.mlp.down_proj))
            entries.append(entry)
        hidden = rms_norm(x, source.norm.weight, c.norm_eps) if c.final_norm else x
        return ov.Model([hidden, ops.concat(entries, 1)], [inputs, *context, *past])

    @staticmethod
    def probe(module: Any, examples: Sequence[Tensor]) -> Tensor:
        x, zero = examples[0][:1], torch.zeros(1, dtype=torch.int64)
        cache = module.new_cache(1, x.shape[1] + 1)
        return torch.cat([module(x, cache, zero, zero), module(x[:, -1:], cache, zero, zero + x.shape[1])], dim=1)

    def new_cache(self, slots: int, capacity: int) -> KVCache:
        return KVCache.zeros(self.config, slots, capacity, torch.float32, torch.device("cpu"))

    def forward(self, x: Tensor, cache: KVCache, slots: Tensor, starts: Tensor) -> Tensor:
        steps, past = x.shape[1], min(max(int(starts.max()), 1), cache.capacity)
        if not self.network.fixed_shapes:
            return self._run(x, cache, slots, starts, steps, past)
        padded = 1 if steps == 1 else max(self.network.padded(steps), FIXED_STEPS)
        past = min(max(self.network.padded(past), FIXED_PAST), cache.capacity)
        rows = zip(F.pad(x, (0, 0, 0, padded - steps)).split(1), slots.split(1), starts.split(1), strict=True)
        return torch.cat([self._run(row, cache, slot, start, steps, past) for row, slot, start in rows])

    def _run(self, x: Tensor, cache: KVCache, slots: Tensor, starts: Tensor, steps: int, past: int) -> Tensor:
        """x has `steps` positions and then padding. The network reads `past` entries of each slot."""
        c, rows = self.config, len(x)
        positions = starts[:, None] + torch.arange(x.shape[1])
        angles = positions[:, None, :, None] * self._frequencies
        cos, sin = (part.bfloat16().float() if c.rope_bfloat16 else part for part in (angles.cos(), angles.sin()))

        keys = torch.cat([cache.positions(starts[:, None] - 1, past), positions], dim=1)
        visible = cache.attends(positions, keys, c.window)
        mask = torch.where(visible, 0.0, MASKED).repeat(1, c.heads // c.kv_heads, 1)[:, None]

        stored = torch.stack([cache.data[:, :, slot, :, :past] for slot in slots.tolist()], dim=2).flatten(0, 1)
        hidden, entries = self.network(x, torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1), mask, *stored)
        entries = entries.view(rows, c.layers, 2, c.kv_heads, -1, c.head_dim).movedim(4, 1)
        cache.data[:, :, slots[:, None], :, positions[:, :steps] % cache.capacity] = entries[:, :steps]
        return hidden[:, :steps]
