from dataclasses import replace

import pytest
import torch
import transformers

from tests.support.signals import snr_db
from tests.support.stacks import CONFIGS, noise, run_in_pieces, seeded, seeded_transformer
from xinference_tts_plugin.checkpoints.names import WeightFile
from xinference_tts_plugin.modeling.transformer import LLAMA_NAMES, Transformer


@pytest.mark.parametrize(
    ("name", "architecture"), [("qwen3", "qwen3"), ("qwen2-odd", "qwen2"), ("windowed", "mistral")]
)
@torch.inference_mode()
def test_agrees_with_the_transformers_library(name, architecture):
    c, file = replace(CONFIGS[name], layer_scale=False), WeightFile("", LLAMA_NAMES | {"norm": "norm"})
    ours = seeded(Transformer(c))
    stored = {file.stored_name(own): tensor for own, tensor in ours.state_dict().items()}
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=8,
        hidden_size=c.width,
        num_hidden_layers=c.layers,
        num_attention_heads=c.heads,
        num_key_value_heads=c.kv_heads,
        head_dim=c.head_dim,
        intermediate_size=c.mlp_width,
        rms_norm_eps=c.norm_eps,
        rope_theta=c.rope_base,
        sliding_window=c.window,
    )
    theirs = transformers.AutoModel.from_config(config)
    theirs.load_state_dict({**stored, "embed_tokens.weight": torch.zeros(8, c.width)})
    x = noise(2, 20, c.width)
    expected = theirs(inputs_embeds=x).last_hidden_state
    assert snr_db(expected, run_in_pieces(ours, x, [7, 1, 1, 11])) > 100
    assert snr_db(expected, ours(x)) > 100


def test_a_windowed_cache_wraps_around():
    transformer, x = seeded_transformer("windowed"), noise(1, 60, 40)
    assert snr_db(run_in_pieces(transformer, x, 60), run_in_pieces(transformer, x, 3, capacity=7)) > 100


def test_rows_at_different_positions_ignore_each_other_and_what_a_slot_held_before():
    transformer, x = seeded_transformer("qwen3"), noise(2, 9, 96)
    cache = transformer.new_cache(3, 16)
    cache.data.normal_()
    transformer(x[:1, :8], cache, torch.tensor([2]), torch.tensor([0]))
    transformer(x[1:, :3], cache, torch.tensor([0]), torch.tensor([0]))
    cache.resize(32, [3, 0, 8])
    together = transformer(torch.stack([x[0, 8:9], x[1, 3:4]]), cache, torch.tensor([2, 0]), torch.tensor([8, 3]))
    alone = run_in_pieces(transformer, x, 9)
    assert snr_db(torch.stack([alone[0, 8], alone[1, 3]]), together[:, 0]) > 100
