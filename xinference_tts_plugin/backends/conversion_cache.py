"""Keeps what a backend has made of a family's weights on disk, as arrays that replicas share."""

import hashlib
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from loguru import logger
from torch.backends.cpu import get_cpu_capability

from ..checkpoints.origin import Origin
from ..modeling.family import FrameFamily
from ..utils.array_file import file_size
from ..utils.disk_cache import DiskCache, configured_cache

PACKAGE = Path(__file__).parents[1]
# With the backend's folder and the family's, this is the code that decides the stored bytes.
SOURCES = ("backends/*.py", "modeling/*.py", "checkpoints/**/*.py")


class ConversionCache:
    """For one load. `scheme` names all else that decides how the family is converted."""

    def __init__(self, family: FrameFamily, backend: str, scheme: str) -> None:
        self._disk = configured_cache() if family.unmodified else None
        self._size = 0  # bytes, of the parts so far
        if self._disk:
            with self._giving_up():
                self._origin = family.origin.narrowed(family.checkpoint, self._disk.folder)
                # PyTorch's rounding may differ between its releases and between processors.
                settings = scheme, self._origin.arguments, str(torch.__version__), get_cpu_capability()
                content, code = _content_digest(self._disk, self._origin), _code(type(family), backend)
                self._key = hashlib.sha256(content + code + repr(settings).encode()).hexdigest()

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        if self._disk:
            with self._giving_up():
                return self._counted(self._disk.get(f"{self._key}-{name}"))
        return None

    def store(self, name: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray] | None:
        """Gives the arrays as views of their file, if they could be stored."""
        if self._disk:
            with self._giving_up():
                self._origin.check_unchanged()
                self._disk.check_fits(self._size + file_size(arrays))  # or one part would evict the other
                return self._counted(self._disk.put(f"{self._key}-{name}", arrays))
        return None

    def _counted(self, stored: dict[str, np.ndarray] | None) -> dict[str, np.ndarray] | None:
        self._size += file_size(stored) if stored else 0
        return stored

    @contextmanager
    def _giving_up(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            logger.warning("Cannot cache the packed weights, so loads are slower and replicas share less: {}", error)
            self._disk = None


def _code(family: type[FrameFamily], backend: str) -> bytes:
    shared = (path for pattern in (*SOURCES, f"backends/{backend}/*.py") for path in PACKAGE.glob(pattern))
    folders = {Path(inspect.getfile(base)).parent for base in family.__mro__ if issubclass(base, FrameFamily)}
    own = (path for folder in folders for path in folder.glob("*.py"))
    return family.__qualname__.encode() + b"".join(path.read_bytes() for path in sorted({*shared, *own}))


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
