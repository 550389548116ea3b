"""Keeps a converted family's arrays on disk. A later load skips the packing, and replicas share the mapped pages.

Only numbers are stored. The modules are built anew at each load, and their arrays are then replaced by name.
"""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from loguru import logger
from torch import Tensor
from torch.backends.cpu import get_cpu_capability

from ...checkpoints.origin import Origin
from ...modeling.family import FrameFamily
from ...modeling.passes import copy_weights
from ...utils.disk_cache import DiskCache, configured_cache
from .packing import without_packing

PACKAGE = Path(__file__).parents[2]
# With a family's own folder, this is the code that decides the stored bytes.
SOURCES = ("backends/*.py", "backends/cpu/*.py", "modeling/*.py", "checkpoints/*.py", "utils/array_file.py")


def convert_cached(family: FrameFamily, scheme: str, convert: Callable[[], None]) -> None:
    """`convert` swaps the family's layers for kernels, in a way that `scheme` names."""
    cache, key, stored = configured_cache(), None, None
    if cache and family.unmodified:
        try:
            key = _key(cache, family, scheme)
            stored = cache.get(key)
        except OSError as error:
            _warn(cache, error)
    if stored:
        with without_packing():
            convert()
    else:
        convert()
        if cache and key:
            try:
                family.origin.narrowed(family.checkpoint.files).check_unchanged()
                stored = cache.put(key, _arrays_of(family))
            except OSError as error:
                _warn(cache, error)
    if stored:
        _replace_arrays(family, lambda name, _: stored[name])
    else:
        copy_weights(family.model)
        copy_weights(family.codec)


def _warn(cache: DiskCache, error: OSError) -> None:
    logger.warning("The packed weights are not cached in {}, so each load will pack them: {}", cache.folder, error)


def _key(cache: DiskCache, family: FrameFamily, scheme: str) -> str:
    origin = family.origin.narrowed(family.checkpoint.files)
    # PyTorch's rounding while it packs may differ between its releases and between processors.
    settings = scheme, type(family).__qualname__, origin.arguments, torch.__version__, get_cpu_capability()
    key = hashlib.sha256(_content_digest(cache, origin) + repr(settings).encode())
    own = Path(inspect.getfile(type(family))).parent.glob("*.py")
    for path in [*sorted(path for pattern in SOURCES for path in PACKAGE.glob(pattern)), *sorted(own)]:
        key.update(path.read_bytes())
    return key.hexdigest()


def _content_digest(cache: DiskCache, origin: Origin) -> bytes:
    """Hashing a checkpoint takes seconds, so the result is cached until one of its files is written to."""
    fingerprint = origin.fingerprint()
    known = cache.get(fingerprint) if fingerprint else None
    digest = known["digest"].tobytes() if known else origin.digest()
    origin.check_unchanged()
    if fingerprint and not known:
        try:
            cache.put(fingerprint, {"digest": np.frombuffer(digest, np.uint8)})
        except OSError as error:
            logger.warning("Cannot write to {}, so each load will hash the checkpoint: {}", cache.folder, error)
    return digest


def _arrays_of(family: FrameFamily) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    _replace_arrays(family, lambda name, array: arrays.setdefault(name, array))
    return arrays


def _replace_arrays(family: FrameFamily, replacement_for: Callable[[str, np.ndarray], np.ndarray]) -> None:
    """Visits the modules' tensors, their NumPy attributes, and those inside named tuples such as a `Matrix`."""

    def replaced(name: str, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return replacement_for(name, value)
        if isinstance(value, Tensor):
            value.data = torch.from_numpy(replacement_for(name, value.numpy()))
        elif hasattr(value, "_asdict"):
            return value._make(replaced(f"{name}.{field}", part) for field, part in value._asdict().items())
        return value

    for prefix, module in [*family.model.named_modules(prefix="model"), *family.codec.named_modules(prefix="codec")]:
        for attributes in (vars(module), module._parameters, module._buffers):
            for name, value in attributes.items():
                attributes[name] = replaced(f"{prefix}.{name}", value)
