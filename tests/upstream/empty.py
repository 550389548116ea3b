"""Checkpoints of the released layouts and sizes, whose files hold no data."""

import json
import math

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_any_only, tree_map_only

from tests.tiny import family_of
from tests.upstream import released, tensor_lists
from xinference_tts_plugin import catalog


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
