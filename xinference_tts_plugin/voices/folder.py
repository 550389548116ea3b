"""A library's files. Writers hold a lock. Readers take none and create nothing.

HASH.voice      a voice, under a hash of its folded name
aliases.json
.staged/        a change that is being written. One that a kill left here is thrown away
.committed/     a whole change, being moved into place. The next writer finishes one that a kill left here
"""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from ..utils.files import explaining_full_disk, sync_folder, write_file
from . import storage
from .aliases import Alias, Aliases
from .names import NameIndex, fold
from .storage import LibraryError
from .voice import Listing, Voice

STAGED, COMMITTED = ".staged", ".committed"
DELETED = ".deleted"  # the suffix of an empty file that stands for a deletion
CLOCK_TICK = 2.0  # seconds: two changes this close may leave a folder with one time stamp


def file_of(name: str) -> str:
    """A hash, because file systems differ in their rules on case, length and characters."""
    return hashlib.sha256(fold(name).encode(errors="surrogatepass")).hexdigest()[:32] + storage.SUFFIX


class LibraryFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def files(self) -> list[str]:
        try:
            with os.scandir(self.path) as entries:
                return [entry.name for entry in entries if storage.is_voice(entry.name)]
        except FileNotFoundError:
            return []

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for file in self.files():
            with suppress(FileNotFoundError):  # removed meanwhile
                sizes[file] = (self.path / file).stat().st_size
        return sizes

    def has(self, name: str) -> bool:
        return (self.path / file_of(name)).exists()

    def voice(self, name: str) -> Voice | None:
        path = self.path / file_of(name)
        try:
            with path.open("rb") as file:
                return storage.read_voice(file, f"The voice {name[:80]!r} ({path.name})")
        except FileNotFoundError:
            return None

    def listing(self, file: str) -> Listing:
        with (self.path / file).open("rb") as opened:
            return storage.read_listing(opened, f"The voice file {file}")

    def names(self) -> NameIndex:
        """Every request for a preset comes here, so the folder is listed again only when it has changed."""
        try:
            changed = self.path.stat().st_mtime
        except FileNotFoundError:
            return NameIndex(())
        is_stable = abs(time.time() - changed) > CLOCK_TICK
        return _cached_names(self.path, changed) if is_stable else _names(self.path)

    def aliases(self) -> Aliases:
        path = self.path / storage.ALIASES
        try:
            return _parsed_aliases(path.read_bytes(), str(path))
        except FileNotFoundError:
            return Aliases(())

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """All of the change is made, or none of it."""
        with explaining_full_disk(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / ".lock"):
                self._recover()
                change = Transaction(self.path)
                try:
                    yield change
                    change.commit()
                finally:
                    self._recover()

    def _recover(self) -> None:
        """Discard a staged change, and finish a committed one."""
        if (staged := self.path / STAGED).exists():
            shutil.rmtree(staged)
        if not (committed := self.path / COMMITTED).exists():
            return
        # In this order, a reader never sees an alias whose voice is missing.
        for suffix in (storage.SUFFIX, storage.ALIASES, DELETED):
            for path in [*committed.glob(f"*{suffix}")]:
                if suffix == DELETED:
                    (self.path / path.stem).unlink(missing_ok=True)
                else:
                    path.replace(self.path / path.name)
        sync_folder(self.path)
        shutil.rmtree(committed)


class Transaction:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._staged = folder / STAGED
        self._deleted: str | None = None

    def save(self, voice: Voice) -> None:
        self._stage(file_of(voice.name), storage.dump_voice(voice))

    def save_aliases(self, aliases: Iterable[Alias]) -> None:
        self._stage(storage.ALIASES, storage.dump_aliases(aliases))

    def delete(self, file: str) -> None:
        """At most one in a change."""
        self._deleted = file

    def commit(self) -> None:
        if self._staged.exists():
            if self._deleted:
                self._stage(self._deleted + DELETED, b"")
            self._staged.rename(self._folder / COMMITTED)
        elif self._deleted:  # alone it needs no room, so it works on a full disk
            (self._folder / self._deleted).unlink()
        sync_folder(self._folder)

    def _stage(self, file: str, content: bytes) -> None:
        self._staged.mkdir(exist_ok=True)
        write_file(self._staged / file, content)


def _names(folder: Path) -> NameIndex:
    names = []
    for file in LibraryFolder(folder).files():
        with suppress(LibraryError, OSError):  # a damaged voice is not suggested, and `Library.list` reports it
            names.append(_name_in(folder, file))
    return NameIndex(names)


@lru_cache(maxsize=4)
def _cached_names(folder: Path, changed: float) -> NameIndex:
    return _names(folder)


@lru_cache(maxsize=10_000)
def _name_in(folder: Path, file: str) -> str:
    """A file is named after its voice, so this cannot go stale."""
    return LibraryFolder(folder).listing(file).name


@lru_cache(maxsize=4)
def _parsed_aliases(content: bytes, label: str) -> Aliases:
    return Aliases(storage.read_aliases(content, label))
