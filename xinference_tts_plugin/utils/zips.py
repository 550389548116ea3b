"""Reading an untrusted ZIP file in bounded time and memory. No member's name is ever used as a path."""

import zipfile
import zlib
from typing import IO, Any

INDEX_BYTES = 200  # for each member, on average: 46 and its name
END_BYTES = 2**17  # the tail in which the index's position is looked for
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # the others cannot be read in bounded memory
ENCRYPTED = 0x1

# A damaged index can make `zipfile` seek to a negative or a huge offset.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError, OSError)


class BadZip(Exception):
    """The message says how the file is damaged."""


class TooManyMembers(BadZip):
    pass


class Encrypted(BadZip):
    pass


class BoundedZip:
    def __init__(self, file: IO[bytes], max_members: int) -> None:
        bounded = _BoundedFile(file, END_BYTES + max_members * INDEX_BYTES)
        try:
            self._zip = zipfile.ZipFile(bounded)
        except _DAMAGE:
            raise BadZip("it is not a complete ZIP archive") from None
        bounded.limit = None
        self.members = self._zip.infolist()
        if len(self.members) > max_members:
            raise TooManyMembers

    def read(self, member: zipfile.ZipInfo) -> bytes:
        """Costs no more than `read_cost` says, even if the stated sizes are false."""
        if member.flag_bits & ENCRYPTED:
            raise Encrypted("it has a password")
        if member.compress_type not in METHODS:
            raise BadZip(f"{member.filename[:80]!r} is compressed by another method than Deflate")
        try:
            with self._zip.open(member) as file:
                return file.read(member.file_size + 1)
        except _DAMAGE:
            raise BadZip(f"{member.filename[:80]!r} is corrupt") from None


def read_cost(member: zipfile.ZipInfo) -> int:
    """In bytes. The compressed size counts too, since members may overlap and a large one may inflate to nothing."""
    return max(member.file_size, member.compress_size)


class _BoundedFile:
    """Refuses a large read, since `zipfile` reads the whole index at once and needs ten times its size in memory."""

    def __init__(self, file: IO[bytes], limit: int | None) -> None:
        self._file = file
        self.limit = limit

    def read(self, size: int = -1, /) -> bytes:
        if self.limit is not None and size > self.limit:
            raise TooManyMembers
        return self._file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)
