"""Array files notice damage, and their folder stays bounded and tidy."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from xinference_tts_plugin.utils import array_file
from xinference_tts_plugin.utils.array_file import DamagedFile, file_size, map_arrays, write_arrays
from xinference_tts_plugin.utils.disk_cache import DiskCache

ARRAYS = {
    "odd": np.arange(5, dtype=np.uint8),
    "empty": np.empty((3, 0, 2), np.int16),
    "transposed": np.arange(1200, dtype=np.float32).reshape(30, 40).T,
    "scalar": np.array(7),
}
SIZE = file_size(ARRAYS)
KILLED_WRITER = """
import os, pathlib, sys, numpy
from xinference_tts_plugin.utils import disk_cache
disk_cache.write_arrays = lambda *_: os._exit(9)
disk_cache.DiskCache(pathlib.Path(sys.argv[1]), 1e9).put("killed", {"x": numpy.ones(1)})
"""


@pytest.fixture
def path(tmp_path):
    with (tmp_path / "file").open("wb") as file:
        write_arrays(file, ARRAYS)
    return tmp_path / "file"


def keys_in(folder):
    return sorted(path.name.partition(".")[0] for path in folder.glob("*.arrays"))


def test_arrays_come_back_aligned_and_private(path):
    assert path.stat().st_size == SIZE
    map_arrays(path)["odd"][:] = 0
    for (name, expected), (stored_name, array) in zip(ARRAYS.items(), map_arrays(path).items(), strict=True):
        np.testing.assert_array_equal(array, expected, strict=True)
        assert stored_name == name
        assert array.ctypes.data % 64 == 0


def test_every_flipped_byte_is_noticed(path, monkeypatch):
    monkeypatch.setattr(array_file, "READ_BYTES", 2 * array_file.BLOCK)
    with path.open("r+b", buffering=0) as file:
        for position, byte in enumerate(path.read_bytes()):
            file.seek(position)
            file.write(bytes([byte ^ 1 << position % 8]))
            with pytest.raises(DamagedFile):
                map_arrays(path)
            file.seek(position)
            file.write(bytes([byte]))
    assert map_arrays(path).keys() == ARRAYS.keys()


@pytest.mark.parametrize("size", [0, 32, SIZE - array_file.BLOCK, SIZE - 1, SIZE + array_file.BLOCK])
def test_another_length_is_noticed(path, size):
    os.truncate(path, size)
    with pytest.raises(DamagedFile):
        map_arrays(path)


def test_another_version_is_refused(path, monkeypatch):
    monkeypatch.setattr(array_file, "MAGIC", array_file.MAGIC[:-1] + b"\1")
    with pytest.raises(DamagedFile, match="version"):
        map_arrays(path)


def test_the_least_recently_used_goes_first_and_its_views_live_on(tmp_path):
    cache, views = DiskCache(tmp_path, 3.5 * SIZE), {}
    for seconds, key in enumerate("abc"):
        views[key] = cache.put(key, ARRAYS)
        os.utime(next(tmp_path.glob(f"{key}.*")), (seconds, seconds))
    cache.get("a")
    cache.put("d", ARRAYS)
    assert keys_in(tmp_path) == ["a", "c", "d"]
    assert np.array_equal(views["b"]["odd"], ARRAYS["odd"])
    DiskCache(tmp_path, 2.5 * SIZE).get("d")
    assert keys_in(tmp_path) == ["a", "d"]


def test_writers_of_one_key_share_one_file(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: DiskCache(tmp_path, 1e9).put("a", {"x": np.full(100_000, n)}), range(4))
    assert len({array["x"].tobytes() for array in results}) == 1
    assert keys_in(tmp_path) == ["a"]


def test_what_a_killed_writer_left_goes_with_the_next_use(tmp_path):
    cache = DiskCache(tmp_path, 1e9)
    cache.put("a", ARRAYS)
    assert subprocess.call([sys.executable, "-c", KILLED_WRITER, tmp_path]) == 9
    assert list(tmp_path.glob("*.partial"))
    assert cache.get("killed") is None
    assert cache.get("a")
    assert not list(tmp_path.glob("*.partial"))
