"""Our loaders take the released checkpoints' tensors, by name and shape."""

import re

import pytest

from tests.upstream import released
from tests.upstream.empty import open_family, write_checkpoint, write_empty
from xinference_tts_plugin import CheckpointError


@pytest.mark.parametrize("kind", released.KINDS)
def test_a_released_checkpoint_is_accepted(kind, tmp_path):
    write_checkpoint(kind, tmp_path)
    family, frames_per_second = (
        open_family(tmp_path),
        {"qwen3": 12.5, "fish": 44100 / 2048, "fishaudio": 44100 / 2048, "spark": 50, "cosyvoice3": 25},
    )
    assert family.capabilities.sample_rate / family.frame_samples == frames_per_second[kind.partition("-")[0]]


@pytest.mark.parametrize(
    ("kind", "file", "name", "shape"),
    [
        ("qwen3-0.6b-base", "model.safetensors", "talker.model.layers.0.mlp.up_proj.weight", (3072, 1023)),
        ("fish-1.5", "model.pth", "layers.24.ffn_norm.weight", (1024,)),
        ("spark-0.5b", "LLM/model.safetensors", "model.layers.0.self_attn.k_proj.bias", None),
        ("cosyvoice3-0.5b", "llm.pt", "llm_decoder.bias", (6761,)),
    ],
)
def test_one_tensor_more_or_fewer_or_in_another_shape_is_refused(tmp_path, kind, file, name, shape):
    shapes = write_checkpoint(kind, tmp_path)[file] | {name: shape}
    write_empty(tmp_path / file, {name: shape for name, shape in shapes.items() if shape is not None})
    with pytest.raises(CheckpointError, match=re.escape(name)):
        open_family(tmp_path)
