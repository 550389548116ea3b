"""The shared transformer in eight Triton kernels a layer."""

import triton
import triton.language as tl
from torch import Tensor, nn

from ...modeling.kv_cache import KVCache
from ...modeling.transformer import Transformer
from .attention import attend
from .matmul import multiply


@triton.jit
def _rms_norm(x, weight, out, eps, WIDTH: tl.constexpr, LANES: tl.constexpr):  # type: ignore[no-untyped-def]
    i = tl.arange(0, LANES)
    cells, inside = tl.program_id(0) * WIDTH + i, i < WIDTH
    row = tl.load(x + cells, inside, 0).to(tl.float32)
    tl.store(out + cells, row * tl.rsqrt(tl.sum(row * row) / WIDTH + eps) * tl.load(weight + i, inside, 0), inside)


def _normalized(x: Tensor, norm: nn.RMSNorm) -> Tensor:
    out, width = x.new_empty(x.shape), x.shape[-1]
    _rms_norm[(x.numel() // width,)](x, norm.weight, out, norm.eps, width, triton.next_power_of_2(width))
    return out


class TritonTransformer(Transformer):
    """Shares the weights of a `Transformer` that has had the shared passes, and runs only with a cache."""

    def __init__(self, source: Transformer) -> None:
        nn.Module.__init__(self)
        self.config, self.layers, self.norm = source.config, source.layers, source.norm
        self.frequencies = nn.Buffer(source.frequencies, persistent=False)

    def forward(self, x: Tensor, cache: KVCache, slots: Tensor, starts: Tensor) -> Tensor:  # type: ignore[override]
        x = x.contiguous()
        for block in self.layers:
            attention, mlp = block.self_attn, block.mlp
            qkv = multiply(_normalized(x, block.input_layernorm), attention.qkv.weight, attention.qkv.bias)
            heads = attend(attention, qkv, self.frequencies, cache, slots, starts)
            x = multiply(heads, attention.o_proj.weight, skip=x)
            gated = multiply(_normalized(x, block.post_attention_layernorm), mlp.gate_up.weight, gated=True)
            x = multiply(gated, mlp.down_proj.weight, skip=x)
        return _normalized(x, self.norm) if self.config.final_norm else x
