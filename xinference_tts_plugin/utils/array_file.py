"""A file of named arrays to map. Unlike safetensors it aligns each array and has a checksum, and it holds no pickle.

It is `MAGIC`, the header's length, a JSON header of each array's type, shape and offset, the arrays, and a CRC-32 of
all that.
"""

import json
import math
import mmap
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

VERSION = 1
MAGIC = b"TTSARRAY" + struct.pack("<I", VERSION)
NUMBER = struct.Struct("<I")
ALIGNMENT = 64  # a cache line
BLOCK = 1 << 20  # bytes read at a time


class DamagedFile(OSError):
    """The file is not as it was written."""


def _pieces(arrays: Mapping[str, np.ndarray]) -> Iterator[bytes | np.ndarray]:
    entries, offset = {}, 0
    for name, array in arrays.items():
        entries[name] = array.dtype.str, array.shape, offset
        offset += array.nbytes + -array.nbytes % ALIGNMENT
    header = json.dumps(entries).encode()
    header += b" " * (-(len(MAGIC) + NUMBER.size + len(header)) % ALIGNMENT)
    yield MAGIC + NUMBER.pack(len(header)) + header
    for array in arrays.values():
        yield np.ravel(array).view(np.uint8)
        yield bytes(-array.nbytes % ALIGNMENT)


def file_size(arrays: Mapping[str, np.ndarray]) -> int:
    return sum(map(len, _pieces(arrays))) + NUMBER.size


def write_arrays(file: BinaryIO, arrays: Mapping[str, np.ndarray]) -> None:
    checksum = 0
    for piece in map(memoryview, _pieces(arrays)):  # type: ignore[arg-type]
        file.write(piece)
        checksum = zlib.crc32(piece, checksum)
    file.write(NUMBER.pack(checksum))


def map_arrays(path: Path) -> dict[str, np.ndarray]:
    """Views of the file, which processes share. Writing to one changes only this process's copy."""
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC or not _is_intact(file):
            raise DamagedFile(f"{path} is damaged")
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    (length,), start = NUMBER.unpack_from(pages, len(MAGIC)), len(MAGIC) + NUMBER.size
    return {
        name: np.frombuffer(pages, dtype, math.prod(shape), start + length + offset).reshape(shape)
        for name, (dtype, shape, offset) in json.loads(pages[start : start + length]).items()
    }


def _is_intact(file: BinaryIO) -> bool:
    """It is read rather than mapped, so that its pages do not become resident and a bad disk raises an error."""
    checksum = 0
    file.seek(0)
    while block := file.read(BLOCK):
        checksum = zlib.crc32(block, checksum)
    return checksum == zlib.crc32(NUMBER.pack(0))  # the CRC of any bytes followed by their own CRC
