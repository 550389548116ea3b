"""The packed weights on disk change no result, and are never stale."""

import errno
import gc
import os
import shutil
import weakref

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save

from tests.tiny import SPEAKERS
from xinference_tts_plugin import InvalidRequest, catalog, load
from xinference_tts_plugin.backends import Placement, conversion_cache, place
from xinference_tts_plugin.backends.cpu import packing
from xinference_tts_plugin.backends.cpu.variants import available_variants
from xinference_tts_plugin.checkpoints import checkpoint as checkpoint_module
from xinference_tts_plugin.checkpoints import origin
from xinference_tts_plugin.checkpoints.lazy_weights import LazyWeight
from xinference_tts_plugin.utils import disk_cache

KIND = "qwen3-customvoice"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XINFERENCE_TTS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(checkpoint_module, "MAPPED_BYTES", 1)  # as if these tensors were large
    return tmp_path / "cache"


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint(KIND), tmp_path / "model")


@pytest.fixture
def settled(monkeypatch):
    """Files count as old enough for their stamps to be trusted."""
    monkeypatch.setattr(origin, "SETTLING_SECONDS", 0)


def spoken(folder, quantization="int8"):
    with load(folder, "cpu", quantization=quantization) as model:
        return model.synthesize("Hello there.", seed=1, max_new_tokens=6, normalize=False).audio


def uncached(folder, quantization="int8"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XINFERENCE_TTS_CACHE_GB", "0")
        return spoken(folder, quantization)


def placed(folder, quantization="int8"):
    """As far as `load` goes before it speaks."""
    family = catalog.open_family(folder)[1]
    family.unmodified = True
    return place(family, Placement("cpu", "float32", quantization, "cpu"), 1)


def models_in(cache):
    return sorted(cache.glob("*-model.*"))


def forbid(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_: pytest.fail(f"{name} was called"))


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def negate_in_place(path):
    """Other weights in the same inode, with the same size and time of modification."""
    before = path.stat()
    tensors = {name: -tensor for name, tensor in load_file(path).items()}
    data = save(tensors)
    with path.open("r+b") as file:
        file.seek(-(size := sum(tensor.nbytes for tensor in tensors.values())), os.SEEK_END)
        file.write(data[-size:])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, path.stat().st_ino) == (before.st_size, before.st_ino)


@pytest.mark.parametrize(
    ("kind", "quantization"), [*((kind, "int8") for kind in SPEAKERS), (KIND, "exact"), (KIND, "int4")]
)
def test_audio_is_the_same_with_no_cache_a_cold_one_and_a_warm_one(checkpoint, cache, monkeypatch, kind, quantization):
    expected = uncached(checkpoint(kind), quantization)
    assert expected.any()
    assert not cache.exists()
    assert np.array_equal(spoken(checkpoint(kind), quantization), expected)
    forbid(monkeypatch, packing, "_tiles")
    assert np.array_equal(spoken(checkpoint(kind), quantization), expected)


def test_a_later_load_neither_hashes_nor_rewrites_the_checkpoint(folder, settled, monkeypatch):
    expected = spoken(folder)
    forbid(monkeypatch, origin.Origin, "digest")
    monkeypatch.setattr(LazyWeight, "weight", property(lambda _: pytest.fail("a weight was computed")))
    assert np.array_equal(spoken(folder), expected)


@pytest.mark.parametrize("settling", [0, 1000], ids=["stamps trusted", "stamps too recent"])
def test_other_weights_of_the_same_size_and_time_miss(folder, monkeypatch, settling):
    monkeypatch.setattr(origin, "SETTLING_SECONDS", settling)
    before = spoken(folder)
    negate_in_place(folder / "model.safetensors")
    assert np.array_equal(after := spoken(folder), uncached(folder))
    assert not np.array_equal(after, before)


def test_a_first_load_trades_its_packed_matrices_for_the_mapped_ones(folder, monkeypatch):
    def recording(*shape):
        packed.append(weakref.ref(array := aligned(*shape)))
        return array

    aligned, packed = packing._aligned, []
    monkeypatch.setattr(packing, "_aligned", recording)
    gc.disable()
    try:
        runner = placed(folder)
        assert packed
        assert all(array() is None for array in packed)
    finally:
        gc.enable()
    assert runner.family.model.head.matrix.tiles.any()


def test_a_copy_of_a_checkpoint_hits(folder, checkpoint, cache, settled):
    placed(folder), placed(checkpoint(KIND))
    assert len(models_in(cache)) == 1


def test_a_cache_inside_the_checkpoints_folder_hits(folder, settled, monkeypatch):
    monkeypatch.setenv("XINFERENCE_TTS_CACHE_DIR", str(folder / "cache"))
    placed(folder), placed(folder)
    assert len(models_in(folder / "cache")) == 1


def test_configs_schemes_kernels_and_code_are_in_the_key(folder, cache, tmp_path, monkeypatch):
    for variant in available_variants():
        monkeypatch.setenv("XINFERENCE_TTS_KERNELS", variant)
        placed(folder)
    placed(folder, "int4")
    (folder / "config.json").write_text((folder / "config.json").read_text() + " ")
    placed(folder)
    monkeypatch.setattr(conversion_cache, "PACKAGE", tmp_path / "package")
    (source := tmp_path / "package/backends/cpu/packing.py").parent.mkdir(parents=True)
    for code in ("old", "new"):
        source.write_text(code)
        placed(folder)
    assert len(models_in(cache)) == len(available_variants()) + 4


def test_weights_that_were_changed_in_memory_bypass_the_cache(folder, cache):
    placed(folder)
    family = catalog.open_family(folder)[1]
    with torch.no_grad():
        family.model.head.weight.zero_()
    place(family, Placement("cpu", "float32", "int8", "cpu"), 1)
    assert not family.model.head(torch.ones(1, family.model.head.inputs)).any()
    assert placed(folder).family.model.head(torch.ones(1, family.model.head.inputs)).any()


def test_a_checkpoint_that_changes_while_it_loads_is_not_cached(folder, cache, monkeypatch, warnings):
    def changing(*arguments):
        os.utime(folder / "model.safetensors", ns=(0, 0))
        return tiles(*arguments)

    tiles = packing._tiles
    monkeypatch.setattr(packing, "_tiles", changing)
    placed(folder)
    assert not models_in(cache)
    assert ["changed while" in warning for warning in warnings] == [True]


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:9000] + b"?" + data[9001:]])
def test_damaged_files_are_rebuilt(folder, cache, settled, warnings, damage):
    expected = spoken(folder)
    intact = {path: path.read_bytes() for path in cache.glob("*.arrays")}
    for path, data in intact.items():
        path.unlink()
        path.write_bytes(damage(data))
    assert np.array_equal(spoken(folder), expected)
    assert ["damaged" in warning for warning in warnings] == [True] * 3
    assert {path: path.read_bytes() for path in cache.glob("*.arrays")} == intact


@pytest.mark.parametrize("fault", ["not a folder", "read-only", "full", "too small"])
def test_a_cache_that_cannot_be_written_gives_a_warning_and_the_same_audio(folder, cache, monkeypatch, warnings, fault):
    if fault == "not a folder":
        cache.touch()
    elif fault == "read-only":  # permissions would not stop root
        monkeypatch.setattr(disk_cache, "FileLock", failing(errno.EROFS))
    elif fault == "full":
        monkeypatch.setattr(disk_cache, "write_arrays", failing(errno.ENOSPC))
    else:
        monkeypatch.setenv("XINFERENCE_TTS_CACHE_GB", "1e-5")
    assert np.array_equal(spoken(folder), uncached(folder))
    assert sum("Cannot cache the packed weights" in warning for warning in warnings) == 1
    assert not [*models_in(cache), *cache.glob("*.partial")]


def test_a_read_only_cache_is_still_read(folder, checkpoint, settled, monkeypatch, warnings):
    expected = spoken(checkpoint(KIND))
    monkeypatch.setattr(disk_cache, "FileLock", failing(errno.EROFS))
    forbid(monkeypatch, packing, "_tiles")
    assert np.array_equal(spoken(folder), expected)
    assert ["digest" in warning for warning in warnings] == [True]


def test_a_models_parts_do_not_evict_each_other(folder, cache, monkeypatch, warnings):
    placed(folder)
    size = sum(path.stat().st_size for path in [*models_in(cache), *cache.glob("*-codec.*")])
    shutil.rmtree(cache)
    monkeypatch.setenv("XINFERENCE_TTS_CACHE_GB", str((size - 100) / 1e9))
    placed(folder)
    assert models_in(cache)
    assert ["XINFERENCE_TTS_CACHE_GB" in warning for warning in warnings] == [True]


@pytest.mark.parametrize("setting", ["much", "-1", "nan"])
def test_a_bad_limit_is_an_error(folder, monkeypatch, setting):
    monkeypatch.setenv("XINFERENCE_TTS_CACHE_GB", setting)
    with pytest.raises(InvalidRequest, match="XINFERENCE_TTS_CACHE_GB"):
        load(folder, "cpu")
