"""Seeded transformers and sampling inputs, for tests of the shared layers and their fast versions."""

import torch

from tests.tiny.seeded import seeded_tensor
from xinference_tts_plugin.modeling import passes
from xinference_tts_plugin.modeling.sampler import SamplingBatch
from xinference_tts_plugin.modeling.transformer import Transformer, TransformerConfig

CONFIGS = {
    "qwen3": TransformerConfig(96, 2, 4, 2, 32, 160, 1e-6, 1e6, qk_norm=True),
    "qwen2-odd": TransformerConfig(42, 3, 6, 3, 10, 77, 1e-5, 1e4, qkv_bias=True),
    "rounded-rope": TransformerConfig(64, 1, 8, 1, 8, 64, 1e-6, 1e4, rope_bfloat16=True),
    "interleaved": TransformerConfig(48, 2, 4, 2, 12, 64, 1e-6, 1e4, qk_norm=True, rope_interleaved=True),
    "windowed": TransformerConfig(40, 2, 4, 4, 16, 80, 1e-5, 1e4, window=5, layer_scale=True),
}


def seeded(module):
    module.load_state_dict({name: seeded_tensor(name, t.shape, {}) for name, t in module.state_dict().items()})
    return module.requires_grad_(False)


def optimized(module):
    for apply in passes.SHARED:
        apply(module)
    return module


def seeded_transformer(name):
    """In its form for inference."""
    return optimized(seeded(Transformer(CONFIGS[name])))


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def run_in_pieces(transformer, x, pieces, capacity=None):
    """x [rows, steps, width] from position 0, in the last slots of a fresh cache, `pieces` steps at a time."""
    cache = transformer.new_cache(len(x) + 1, capacity or x.shape[1])
    slots, start, outputs = torch.arange(len(x), 0, -1, device=x.device), 0, []
    for piece in x.split(pieces, dim=1):
        outputs.append(transformer(piece, cache, slots, torch.full_like(slots, start)))
        start += piece.shape[1]
    return torch.cat(outputs, dim=1)


def draw_of(settings, seeds=None, steps=None):
    rows = len(settings)
    return SamplingBatch(
        torch.tensor([setting.row() for setting in settings], dtype=torch.float32),
        torch.arange(rows) if seeds is None else torch.tensor(seeds),
        torch.zeros(rows, dtype=torch.int64) if steps is None else torch.tensor(steps),
        torch.zeros(rows, dtype=torch.bool),
    )
