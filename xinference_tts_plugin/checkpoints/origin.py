"""What a family was opened from. A cache needs the files' content, and a cheap sign that it has not changed."""

import hashlib
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from stat import S_ISREG
from typing import Any, NamedTuple, Self

from .checkpoint import Checkpoint
from .export import Export
from .manifest import PEFT_CONFIG

CONFIG_BYTES = 32 << 20  # a file up to this size may be a config or a tokenizer
SETTLING_SECONDS = 2.0  # the coarsest tick of a file system's clock


class Stamp(NamedTuple):
    device: int
    inode: int
    size: int
    modified: int  # nanoseconds
    changed: int  # the same, but no program can set it back


def _stamps(paths: Iterable[Path]) -> dict[Path, Stamp]:
    stamps = {}
    for path in paths:
        with suppress(OSError):  # if the model needs this file, its loader reports the error
            if S_ISREG((s := path.stat()).st_mode):
                stamps[path] = Stamp(s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)
    return stamps


@dataclass(frozen=True)
class Origin:
    folder: Path
    arguments: str  # of the family's constructor
    stamps: Mapping[Path, Stamp]  # of the files in the folder and its subfolders, before any was read
    seconds: float  # when those were taken
    adapter: tuple[Path, ...] = ()  # its files

    @classmethod
    def of(cls, folder: Path, arguments: Mapping[str, Any]) -> Self:
        seconds, paths = time.time(), sorted([*folder.glob("[!.]*"), *folder.glob("[!.]*/[!.]*")])
        return cls(folder, repr(sorted(arguments.items())), _stamps(paths), seconds)

    @classmethod
    def of_export(cls, export: Export, arguments: Mapping[str, Any]) -> Self:
        """Its folder may hold anything, so only its own files count."""
        texts = hashlib.sha256(b"".join(export.texts.values())).hexdigest()
        stamps = _stamps(file.path for file in export.weights.values())
        return cls(export.rest or export.path.parent, f"{sorted(arguments.items())} {texts}", stamps, time.time())

    def adapted(self, adapter: Path, scale: float) -> Self:
        """With an adapter that is about to be read."""
        own = sorted(adapter.glob("[!.]*")) if adapter.is_dir() else [adapter, adapter.with_name(PEFT_CONFIG)]
        stamps, arguments = _stamps(own), f"{self.arguments} {adapter.name} x {scale!r}"
        return replace(self, arguments=arguments, stamps={**self.stamps, **stamps}, adapter=tuple(stamps))

    def narrowed(self, checkpoint: Checkpoint, cache: Path) -> "Origin":
        """Without the large files that hold none of its weights, and without the cache's own."""
        weights = [*checkpoint.paths(), *self.adapter]
        stamps = {path: s for path, s in self.stamps.items() if s.size <= CONFIG_BYTES and path.parent != cache}
        # A file that lies deeper has had no stamp yet.
        stamps |= _stamps(weights) | {path: self.stamps[path] for path in weights if path in self.stamps}
        return replace(self, stamps=stamps)

    def fingerprint(self) -> str | None:
        """A value that any later write changes, if the file system can tell. Windows has no time of last change."""
        newest = max(stamp.changed for stamp in self.stamps.values()) / 1e9
        if os.name != "posix" or newest > self.seconds - SETTLING_SECONDS:
            return None
        return hashlib.sha256(repr(self.stamps).encode()).hexdigest()

    def digest(self) -> bytes:
        """Of the files' names and content. It reads them all."""
        digest = hashlib.sha256()
        for path in self.stamps:
            with path.open("rb") as file:
                name = os.fsencode(path.name if path in self.adapter else os.path.relpath(path, self.folder))
                digest.update(name + hashlib.file_digest(file, "sha256").digest())
        return digest.digest()

    def check_unchanged(self) -> None:
        if _stamps(self.stamps) != self.stamps:
            raise OSError(f"a file in {self.folder} changed while the model was loading")
