"""Seeded weights, for the tensors that upstream's modules list or, with no upstream, for those that ours ask for."""

import json
import math
import re
import zlib

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel

from tests.upstream import tensor_lists

# The gain's and the direction's names, before and after PyTorch 2.1.
WEIGHT_NORM = {"weight_g": "weight_v", "parametrizations.weight.original0": "parametrizations.weight.original1"}
MERGES = ("# #", "t h", "th e", "Ġ the", "i n", "e r", "o u", "a n", "Ġ a", "i P")


def noise(name, shape):
    """NumPy keeps RandomState's stream the same in every release, which the recordings depend on."""
    return torch.tensor(np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape))


def seeded_tensor(name, shape, rules):
    """A matrix keeps its input's scale, a bias is near 0 and any other vector near 1.

    Then each of `rules`, {pattern: tensor -> tensor}, whose pattern is found in the name is applied in turn.
    They work in float64, so that the order of a processor's sums does not show in the stored values.
    """
    tensor = noise(name, shape)
    if len(shape) > 1:
        tensor = tensor / math.sqrt(math.prod(shape[1:]))
    else:
        tensor = 0.02 * tensor if name.endswith("bias") else 1 + 0.1 * tensor
    for pattern, rule in rules.items():
        if re.search(pattern, name):
            tensor = rule(tensor)
    return (tensor.float() if tensor.dtype == torch.float64 else tensor).contiguous()


def seeded_tensors(shapes, rules):
    """Under weight norm, the rules apply to the folded `weight`, which is then split into gain and direction."""
    tensors = {}
    for name, shape in shapes.items():
        if gain := next(filter(name.endswith, WEIGHT_NORM), None):
            module = name.removesuffix(gain)
            direction = module + WEIGHT_NORM[gain]
            weight = seeded_tensor(f"{module}weight", shapes[direction], rules).double()
            tensors[name] = weight.square().sum_to_size(shape).sqrt().float()
            tensors[direction] = (weight * noise(name, shape).exp()).float()  # any length but the gain's
        elif not name.endswith(tuple(WEIGHT_NORM.values())):
            tensors[name] = seeded_tensor(name, shape, rules)
    return tensors


def save_tensors(path, tensors):
    path.parent.mkdir(parents=True, exist_ok=True)
    (save_file if path.suffix == ".safetensors" else torch.save)(tensors, path)


def save_shards(path, tensors):
    """As two files, and their index."""
    shards = [f"{path.stem}-{number:05}-of-00002{path.suffix}" for number in (1, 2)]
    places = {name: shards[2 * index // len(tensors)] for index, name in enumerate(tensors)}
    for shard in shards:
        save_tensors(path.with_name(shard), {name: tensors[name] for name in tensors if places[name] == shard})
    write_json(path.with_name(f"{path.name}.index.json"), {"weight_map": places})


def write_listed_weights(folder, lists, rules):
    """Write each file of `lists`, {file: the name of its tensor list}. None of our model code takes part."""
    for file, name in lists.items():
        save_tensors(folder / file, seeded_tensors(tensor_lists.read(tensor_lists.TINY / f"{name}.txt"), rules))


def write_weights(family, rules):
    """For a family with no tensor lists: write a seeded tensor for each that its modules have."""
    for file in family.checkpoint.files:
        shapes = {file.stored_name(own): tensor.shape for own, tensor in family.state_dict().items()}
        shapes.pop(None, None)  # those of the other files
        save_tensors(family.checkpoint.folder / file.path, seeded_tensors(shapes, rules))


def times(factor):
    return lambda tensor: tensor * factor


def deviation(target):
    """A rule for tables, whose rows are looked up rather than summed."""
    return lambda tensor: tensor * (target / tensor.std())


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")


def write_bpe(folder, merges=MERGES):
    """Write vocab.json and merges.txt with a token for each byte and each merge. Returns how many there are."""
    tokens = [*sorted(ByteLevel.alphabet()), *(merge.replace(" ", "") for merge in merges)]
    write_json(folder / "vocab.json", {token: i for i, token in enumerate(tokens)})
    (folder / "merges.txt").write_text("".join(f"{merge}\n" for merge in merges), encoding="utf-8")
    return len(tokens)
