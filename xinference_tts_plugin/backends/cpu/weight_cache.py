"""Keeps a converted family's arrays on disk. A later load skips the packing, and replicas share the mapped pages.

Only numbers are stored. The modules are built anew at each load, and their arrays are then replaced by name.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...modeling.passes import copy_weights
from ..conversion_cache import ConversionCache
from .packing import without_packing

Replacement = Callable[[str, np.ndarray], np.ndarray]  # for an array, given its name


def convert_cached(cache: ConversionCache, name: str, part: nn.Module, use_kernels: Callable[[], None]) -> None:
    """Call `use_kernels`, which converts this part of the family, and move the part's arrays into a mapped file."""
    if stored := cache.load(name):
        with without_packing():
            use_kernels()
    else:
        use_kernels()
        arrays: dict[str, np.ndarray] = {}
        _replace_arrays(part, arrays.setdefault)
        stored = cache.store(name, arrays)
        del arrays  # so that each is freed as it is replaced
    if stored:
        _replace_arrays(part, lambda name, _: stored[name])
    else:
        copy_weights(part)


def _replace_arrays(root: nn.Module, replacement_for: Replacement) -> None:
    """Visits the modules' tensors, their NumPy attributes, and those inside named tuples such as a `Matrix`."""
    for prefix, module in root.named_modules():
        for attributes in (vars(module), module._parameters, module._buffers):
            for name, value in attributes.items():
                attributes[name] = _replaced(f"{prefix}.{name}", value, replacement_for)


def _replaced(name: str, value: Any, replacement_for: Replacement) -> Any:
    if isinstance(value, np.ndarray):
        return replacement_for(name, value)
    if isinstance(value, Tensor):
        value.data = torch.from_numpy(replacement_for(name, value.numpy()))
    elif hasattr(value, "_asdict"):
        fields = value._asdict().items()
        return value._make(_replaced(f"{name}.{field}", part, replacement_for) for field, part in fields)
    return value
