"""A file of named arrays to map. Unlike safetensors it aligns each array and has a checksum, and it holds no pickle.

In order, it has `MAGIC`, the header's length, a JSON header of types, shapes and offsets, the arrays, and a checksum
of all that. The header and each array are padded to whole blocks.
"""

import hashlib
import json
import math
import mmap
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

VERSION = 1
MAGIC = b"TTSARRAY" + struct.pack("<I", VERSION)
PREFIX = struct.Struct(f"<{len(MAGIC)}sI")  # with the header's length
BLOCK = 4096  # bytes
CHECKSUM_BYTES = 32
READ_BYTES = 128 * BLOCK  # at a time, so that they stay in the CPU's cache


class DamagedFile(OSError):
    """The file is not as it was written."""


def _checksum(pieces: Iterable[np.ndarray]) -> bytes:
    """SHA-256 of each block's sum of 64-bit words. Every load checks a gigabyte, where even a CRC is too slow."""
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece.view("<u8").reshape(-1, BLOCK // 8).sum(axis=1).tobytes())
    return digest.digest()


def _pieces(arrays: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
    """All but the checksum, as bytes in whole blocks."""
    entries, offset = {}, 0
    for name, array in arrays.items():
        entries[name] = array.dtype.str, array.shape, offset
        offset += _padded(array.nbytes)
    header = json.dumps(entries).encode()
    for array in (np.frombuffer(PREFIX.pack(MAGIC, len(header)) + header, np.uint8), *arrays.values()):
        whole, rest = np.split(array.ravel().view(np.uint8), [array.nbytes // BLOCK * BLOCK])
        yield whole
        yield np.concatenate([rest, np.zeros(-len(rest) % BLOCK, np.uint8)])


def _padded(size: int) -> int:
    return size + -size % BLOCK


def file_size(arrays: Mapping[str, np.ndarray]) -> int:
    return sum(map(len, _pieces(arrays))) + CHECKSUM_BYTES


def write_arrays(file: BinaryIO, arrays: Mapping[str, np.ndarray]) -> None:
    file.writelines(piece.data for piece in _pieces(arrays))
    file.write(_checksum(_pieces(arrays)))


def map_arrays(path: Path) -> dict[str, np.ndarray]:
    """Views of the file, which processes share. Writing to one changes only this process's copy."""
    with path.open("rb") as file:
        if not _is_intact(file):
            raise DamagedFile(f"{path} is damaged")
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    magic, length = PREFIX.unpack_from(pages)
    if magic != MAGIC:
        raise DamagedFile(f"{path} is not in version {VERSION} of its format")
    end = PREFIX.size + length
    return {
        name: np.frombuffer(pages, dtype, math.prod(shape), _padded(end) + offset).reshape(shape)
        for name, (dtype, shape, offset) in json.loads(pages[PREFIX.size : end]).items()
    }


def _is_intact(file: BinaryIO) -> bool:
    """It is read, not mapped, so that its pages do not become resident and a bad disk raises an error."""
    size = os.fstat(file.fileno()).st_size - CHECKSUM_BYTES
    if size <= 0 or size % BLOCK:
        return False
    pieces = (np.frombuffer(file.read(min(READ_BYTES, left)), np.uint8) for left in range(size, 0, -READ_BYTES))
    return _checksum(pieces) == file.read()
