"""The studio's temporary files: what visitors upload, and what they are given to play or download."""

import hashlib
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MAX_AGE = 24 * 3600  # seconds
MAX_BYTES = 10 * 2**30
LEAST_BYTES = 2**20  # each entry counts as at least this, which also limits the number of entries


class Scratch:
    """A folder whose entries are each kept or deleted as a whole. Any number of threads may share one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._lock = threading.Lock()
        self._in_use: list[Path] = []

    def holds(self, path: object) -> bool:
        if not isinstance(path, str) or "\0" in path:
            return False
        return Path(path).is_absolute() and Path(path).resolve().is_relative_to(self.folder)

    def offer(self, name: str, content: bytes) -> str:
        """The path of a file to play or download."""
        with self.using(content) as folder, self._lock:
            path = folder / name
            if not path.exists() or path.stat().st_size != len(content):  # another visitor may be reading it
                path.write_bytes(content)
        return str(path)

    @contextmanager
    def using(self, key: bytes) -> Iterator[Path]:
        """The folder for a key, which is not tidied away meanwhile."""
        folder = self.folder / hashlib.sha256(key).hexdigest()[:32]
        with self._lock:
            folder.mkdir(parents=True, exist_ok=True)
            folder.touch()
            self._in_use.append(folder)
        try:
            yield folder
        finally:
            with self._lock:
                self._in_use.remove(folder)

    def tidy(self) -> None:
        """Remove what is too old, and then the oldest until the rest fits."""
        with self._lock:
            entries = sorted(map(_entry, self.folder.glob("*")))
            total = sum(size for _, size, _ in entries)
            for changed, size, path in entries:
                if path not in self._in_use and (total > MAX_BYTES or time.time() - changed > MAX_AGE):
                    total -= size
                    if path.is_dir():
                        shutil.rmtree(path, ignore_errors=True)
                    else:
                        path.unlink(missing_ok=True)


def _entry(path: Path) -> tuple[float, int, Path]:
    changed, size = 0.0, 0
    with suppress(FileNotFoundError):  # an upload has just been moved into place
        for part in (path, *path.rglob("*")):
            status = part.stat()
            changed = max(changed, status.st_mtime)
            size = size + status.st_size
    return changed, max(size, LEAST_BYTES), path
