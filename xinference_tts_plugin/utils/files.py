"""Writing files so that a kill or a full disk leaves what was there before, and telling large ones apart."""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import InvalidRequest

PARTIAL = ".partial"
LONG_NAME_BYTES = 240  # file systems take 255
PROBES = 64  # places that a fingerprint reads in each file
PROBE_BYTES = 4096

_NO_ROOM = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk quota is used up",
    errno.EFBIG: "a file there may not be this large",
}


class DiskFull(OSError):
    """A write found no room, and left what was there before."""

    def __str__(self) -> str:
        return str(self.strerror)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once all of it is on the disk. Writers of one path must take turns.

    As with `open`, a link is followed, permissions are kept, and a device or a pipe is simply written to.
    """
    with explaining_full_disk(path):
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        partial = partial_of(target)
        try:
            partial.unlink(missing_ok=True)
            file = partial.open("xb")
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        try:
            with file:
                with suppress(OSError):  # there is no such file yet, or the file system has no permissions
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
    sync_folder(target.parent)


@contextmanager
def creating_folder(path: Path) -> Iterator[Path]:
    """A path for the caller to make a folder at, which becomes `path` once all of it is on the disk."""
    partial = partial_of(path)
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with explaining_full_disk(path):
            yield partial
            for part in [*partial.rglob("*"), partial]:
                if part.is_dir():
                    sync_folder(part)
                else:
                    with part.open("rb+") as file:
                        os.fsync(file.fileno())
            partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    sync_folder(path.parent)


def check_writable(path: Path) -> None:
    """Lets a caller fail early, before slow work whose result could not be saved."""
    if path.is_dir() or not path.parent.is_dir():
        raise InvalidRequest(f"Cannot write {path}. Name a file in a folder that exists.")


def write_file(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def partial_of(path: Path) -> Path:
    """The temporary file for `path`. Its name is fixed, so the next attempt replaces what a killed one left."""
    name = os.fsencode(path.name)
    return path.with_name(f".{path.name if len(name) < LONG_NAME_BYTES else hashlib.sha256(name).hexdigest()}{PARTIAL}")


@contextmanager
def explaining_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        cause = _NO_ROOM[error.errno]
        message = f"No space to write {path}: {cause}. What was there before is kept. Make room and try again."
        raise DiskFull(error.errno, message) from error


def sync_folder(folder: Path) -> None:
    if os.name != "posix":  # Windows cannot open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot sync one
            raise
    finally:
        os.close(descriptor)


def fingerprint(root: Path) -> str:
    """Tells checkpoints apart without reading gigabytes, and survives a copy or a move. `root` may be one file."""
    digest = hashlib.sha256()
    for path in sorted(root.rglob("*")) if root.is_dir() else [root]:
        name = path.relative_to(root)
        if path.is_file() and not any(part.startswith(".") for part in name.parts):
            size = path.stat().st_size
            digest.update(f"{name.as_posix()} {size}".encode(errors="surrogateescape"))
            with path.open("rb") as file:
                for position in range(0, size, max(PROBE_BYTES, size // PROBES)):
                    file.seek(position)
                    digest.update(file.read(PROBE_BYTES))
    return digest.hexdigest()


def read_at_most(path: Path, size: int) -> bytes:
    """The start of a user's file, so that one that is too large can be refused without being read whole."""
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from None
