"""Keeps a converted family's arrays on disk. A later load skips the packing, and replicas share the mapped pages.

Only numbers are stored. The modules are built anew at each load, and their arrays are then replaced by name.
"""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from loguru import logger
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability

from ...checkpoints.origin import Origin
from ...modeling.family import FrameFamily
from ...modeling.passes import copy_weights
from ...utils.array_file import file_size
from ...utils.disk_cache import DiskCache, configured_cache
from .packing import without_packing

PACKAGE = Path(__file__).parents[2]
# With a family's own folder, this is the code that decides the stored bytes.
SOURCES = ("backends/*.py", "backends/cpu/*.py", "modeling/*.py", "checkpoints/**/*.py")

Replacement = Callable[[str, np.ndarray], np.ndarray]  # for an array, given its name


class WeightCache:
    """For one load. `scheme` names all else that decides how the family is converted."""

    def __init__(self, family: FrameFamily, scheme: str) -> None:
        self._disk = configured_cache() if family.unmodified else None
        self._size = 0  # bytes, of the parts so far
        if self._disk:
            with self._giving_up():
                self._origin = family.origin.narrowed(family.checkpoint, self._disk.folder)
                # PyTorch's rounding may differ between its releases and between processors.
                settings = scheme, self._origin.arguments, str(torch.__version__), get_cpu_capability()
                content = _content_digest(self._disk, self._origin)
                self._key = hashlib.sha256(content + _code(type(family)) + repr(settings).encode()).hexdigest()

    def convert(self, name: str, part: nn.Module, use_kernels: Callable[[], None]) -> None:
        """Call `use_kernels`, which converts this part of the family, and move the part's arrays into a mapped file."""
        if stored := self._load(name):
            with without_packing():
                use_kernels()
        else:
            use_kernels()
            stored = self._store(name, part)
        if stored:
            self._size += file_size(stored)
            _replace_arrays(part, lambda name, _: stored[name])
        else:
            copy_weights(part)

    def _load(self, name: str) -> dict[str, np.ndarray] | None:
        if self._disk:
            with self._giving_up():
                return self._disk.get(f"{self._key}-{name}")
        return None

    def _store(self, name: str, part: nn.Module) -> dict[str, np.ndarray] | None:
        if self._disk:
            with self._giving_up():
                self._origin.check_unchanged()
                arrays: dict[str, np.ndarray] = {}
                _replace_arrays(part, arrays.setdefault)
                self._disk.check_fits(self._size + file_size(arrays))  # or one part would evict the other
                return self._disk.put(f"{self._key}-{name}", arrays)
        return None

    @contextmanager
    def _giving_up(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            logger.warning("Cannot cache the packed weights, so loads are slower and replicas share less: {}", error)
            self._disk = None


def _code(family: type[FrameFamily]) -> bytes:
    shared = (path for pattern in SOURCES for path in PACKAGE.glob(pattern))
    own = Path(inspect.getfile(family)).parent.glob("*.py")
    return family.__qualname__.encode() + b"".join(path.read_bytes() for path in [*sorted(shared), *sorted(own)])


def _content_digest(disk: DiskCache, origin: Origin) -> bytes:
    """Hashing a checkpoint takes seconds, so the result is cached until one of its files is written to."""
    fingerprint = origin.fingerprint()
    known = disk.get(f"{fingerprint}-digest") if fingerprint else None
    digest = known["digest"].tobytes() if known else origin.digest()
    origin.check_unchanged()
    if fingerprint and not known:
        try:
            disk.put(f"{fingerprint}-digest", {"digest": np.frombuffer(digest, np.uint8)})
        except OSError as error:  # a read-only folder may still hold the weights
            logger.warning("Cannot cache the checkpoint's digest, so each load hashes it: {}", error)
    return digest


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
