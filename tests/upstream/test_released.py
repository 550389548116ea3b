"""Our loaders take the released checkpoints' tensors, by name and shape. The files are full size, but hold no data."""

import json
import math
import re

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_any_only, tree_map_only

from tests.tiny import family_of
from tests.upstream import released, tensor_lists
from xinference_tts_plugin import CheckpointError, catalog


class LargeTensorsOnMeta(TorchFunctionMode):
    """Whatever a loader computes from a large tensor gets a shape but no memory."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        arguments = args, kwargs or {}
        if tree_any_only(torch.Tensor, lambda tensor: tensor.is_meta or tensor.numel() > 2**16, arguments):
            arguments = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), arguments)
        return function(*arguments[0], **arguments[1])


def write_empty(path, shapes):
    """A sparse file of safetensors, or a pickle of meta tensors."""
    if path.suffix != ".safetensors":
        torch.save({name: torch.empty(shape, device="meta") for name, shape in shapes.items()}, path)
        return
    entries, size = {}, 0
    for name, shape in shapes.items():
        start, size = size, size + 2 * math.prod(shape)
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, size]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + size)


def write_checkpoint(kind, folder):
    """Returns {weights file: {name: shape}}."""
    released.write_configs(kind, folder)
    family, variant = family_of(kind)
    files = {}
    for file, name in family.weight_files(variant).items():
        files[file] = tensor_lists.read(tensor_lists.RELEASED / f"{name}.txt")
        write_empty(folder / file, files[file])
    return files


def open_family(folder):
    """`load` would go on to speak, which takes data."""
    with LargeTensorsOnMeta():
        return catalog.open_family(folder)[1]


@pytest.mark.parametrize("kind", released.KINDS)
def test_a_released_checkpoint_is_accepted(kind, tmp_path):
    write_checkpoint(kind, tmp_path)
    family, frames_per_second = (
        open_family(tmp_path),
        {"qwen3": 12.5, "fish": 44100 / 2048, "spark": 50, "cosyvoice3": 25},
    )
    assert family.traits.sample_rate / family.frame_samples == frames_per_second[kind.partition("-")[0]]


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
