"""A bounded folder of array files that processes share. The least recently used goes first."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from loguru import logger

from ..errors import InvalidRequest
from .array_file import VERSION, DamagedFile, file_size, map_arrays, write_arrays
from .files import PARTIAL, replacing

DEFAULT_GIGABYTES = 10
SUFFIX = ".arrays"
LOCK_SECONDS = 120  # to wait for another writer


def default_folder() -> Path:
    return Path.home() / ".cache" / "xinference-tts-plugin"


def configured_cache() -> "DiskCache | None":
    """None if it is turned off."""
    setting = os.environ.get("XINFERENCE_TTS_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        gigabytes = float(setting)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise InvalidRequest(f"XINFERENCE_TTS_CACHE_GB is {setting!r}, but must be a number, or 0 for no cache.")
    if not gigabytes:
        return None
    try:
        folder = Path(os.environ.get("XINFERENCE_TTS_CACHE_DIR") or default_folder() / "weights").expanduser()
    except RuntimeError:
        logger.warning("This user has no home folder, so weights are not cached. Set XINFERENCE_TTS_CACHE_DIR.")
        return None
    return DiskCache(folder.absolute(), gigabytes * 1e9)


@dataclass(frozen=True)
class DiskCache:
    """A file is never changed in place, so a process that has mapped one is safe from the others."""

    folder: Path
    limit: float  # bytes

    def get(self, key: str) -> dict[str, np.ndarray] | None:
        try:
            arrays = map_arrays(self._path(key))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except DamagedFile as error:
            logger.warning("{}, and will be rebuilt.", error)
            return None
        with suppress(OSError):  # the folder is read-only, or a writer is tidying it
            os.utime(self._path(key))
            with self._lock(timeout=0):
                self._make_room(0)
        return arrays

    def put(self, key: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Gives the arrays as views of their file. If another process has stored them meanwhile, both share that."""
        path, size = self._path(key), file_size(arrays)
        self.check_fits(size)
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._lock(LOCK_SECONDS):
            with suppress(FileNotFoundError, DamagedFile):
                return map_arrays(path)
            path.unlink(missing_ok=True)
            self._make_room(size)
            with replacing(path) as file:
                write_arrays(file, arrays)
            return map_arrays(path)

    def check_fits(self, size: int) -> None:
        if size > self.limit:
            raise OSError(f"XINFERENCE_TTS_CACHE_GB is {self.limit / 1e9:g}, but {size / 1e9:.3g} or more are needed")

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.v{VERSION}{SUFFIX}"

    def _lock(self, timeout: float) -> FileLock:
        return FileLock(self.folder / ".lock", timeout)

    def _make_room(self, size: int) -> None:
        """The caller holds the lock, so any partial file is a killed writer's."""
        for litter in self.folder.glob(f".*{SUFFIX}{PARTIAL}"):
            litter.unlink()
        for path in sorted(self.folder.glob(f"*{SUFFIX}"), key=lambda path: -path.stat().st_mtime_ns):
            if (size := size + path.stat().st_size) > self.limit:
                path.unlink()
