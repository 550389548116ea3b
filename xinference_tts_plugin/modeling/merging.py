"""Merges an adapter into a language model's weights, before the inference passes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..checkpoints.adapters import Adapter, LowRank
from ..checkpoints.files import other_base
from ..checkpoints.lazy_weights import frozen, set_lazy_weight
from ..checkpoints.names import WeightFile


def stored_names(model: nn.Module, file: WeightFile) -> dict[str, str]:
    """For each of a language model's tensors, its name in the checkpoint."""
    return {own: file.stored_name(f"model.{own}") or own for own in model.state_dict()}


def merge(model: nn.Module, tables: Sequence[WeightFile], adapter: Adapter, scale: float) -> None:
    """Move each weight `scale` of the way to the fine-tune's. The result is float32, as bfloat16 would lose changes.

    A linear layer's is computed when it is read, so a backend that packs weights holds one at a time.
    The adapter may name its tensors by any of the `tables`.
    """
    given = {*adapter.replacements, *adapter.low_rank}
    file = max(tables, key=lambda table: len(given.intersection(stored_names(model, table).values())))
    weights = model.state_dict(keep_vars=True)
    names = dict(_matched_names(adapter, stored_names(model, file), file))
    replacements = {own: adapter.replacements[name] for own, name in names.items() if name in adapter.replacements}
    low_rank = {own: adapter.low_rank[name] for own, name in names.items() if name in adapter.low_rank}
    # Whole weights store a tied tensor once. LoRA changes only the layer that it names, which unties the two.
    ties = {} if low_rank else _ties(adapter, weights, replacements)

    for own in names:
        path, _, attribute = own.rpartition(".")
        layer, base = model.get_submodule(path), weights[own].detach()
        is_table = isinstance(layer, nn.Embedding)
        replacement, update = replacements.get(own), low_rank.get(own)
        _check_shapes(adapter, names[own], base.shape, replacement, update, is_table)
        compute = partial(_merged, base, replacement, update, scale, is_table)
        if isinstance(layer, nn.Linear) and attribute == "weight" and own not in ties.values():
            set_lazy_weight(layer, compute)
        else:
            setattr(layer, attribute, frozen(compute()))
    for own, source in ties.items():
        layer_of: Any = model.get_submodule(own.rpartition(".")[0])
        layer_of.weight = model.get_parameter(source)


def _merged(base: Tensor, replacement: Tensor | None, update: LowRank | None, scale: float, is_table: bool) -> Tensor:
    tuned = base if replacement is None else replacement
    if update is not None:
        tuned = update.added_to(tuned.T).T.contiguous() if is_table else update.added_to(tuned)
    return tuned if scale == 1 else torch.lerp(base.float(), tuned.float(), scale)


def _matched_names(adapter: Adapter, stored: Mapping[str, str], file: WeightFile) -> Iterator[tuple[str, str]]:
    """Pairs of our name and the adapter's. Trainers wrap different modules, so the best-fitting prefix is taken."""
    owns = {name: own for own, name in stored.items()}
    theirs = {name: name.removeprefix(f"{file.wrapper}.") for name in [*adapter.replacements, *adapter.low_rank]}
    endings = set(theirs.values())
    starts = ((name, start) for name in owns for start in range(len(name)) if start == 0 or name[start - 1] == ".")
    votes = Counter(name[:start] for name, start in starts if name[start:] in endings)
    prefix = min(votes, key=lambda prefix: (-votes[prefix], len(prefix)), default="")
    for name, ending in theirs.items():
        if (full := prefix + ending) in owns:
            yield owns[full], name
        elif not votes or not (file.is_unused(full) or _is_of_an_encoder(full, file, adapter)):
            raise other_base(adapter.path, f"it changes {name}, which this model does not have")


def _is_of_an_encoder(name: str, file: WeightFile, adapter: Adapter) -> bool:
    """A file of whole weights may hold more than the language model."""
    return not adapter.low_rank and not (file.own_name(name) or "model.").startswith("model.")


def _ties(adapter: Adapter, weights: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> dict[str, str]:
    """For each weight that is not given, the given one that it is tied to."""
    sources = {weights[own]: own for own in given}
    if lacking := [own for own, weight in weights.items() if weight not in sources]:
        raise other_base(adapter.path, f"it lacks {len(lacking)} of this model's {len(weights)} tensors")
    return {own: sources[weight] for own, weight in weights.items() if own not in given}


def _check_shapes(
    adapter: Adapter, name: str, shape: torch.Size, replacement: Tensor | None, update: LowRank | None, is_table: bool
) -> None:
    shapes = [] if replacement is None else [list(replacement.shape)]
    if update is not None:
        shapes.append([len(update.b), update.a.shape[1]][:: -1 if is_table else 1])
    for given in shapes:
        if given != list(shape):
            raise other_base(adapter.path, f"its {name} has shape {given}, and this model's {list(shape)}")
