import sys
import weakref
from contextlib import nullcontext

import psutil
import pytest
import torch

from xinference_tts_plugin.modeling.kv_cache import LAZY_BYTES, KVCache, _zeros
from xinference_tts_plugin.modeling.transformer import TransformerConfig

CONFIG = TransformerConfig(64, 2, 2, 2, 32, 64, 1e-6, 1e4)
LAZY = LAZY_BYTES // 1024  # positions that make one slot as large


def filled(capacity):
    cache = KVCache.zeros(CONFIG, 3, capacity, torch.float32, torch.device("cpu"))
    cache.data.fill_(1)
    return cache


@pytest.mark.parametrize("capacity", [8, LAZY, LAZY + 1])
def test_a_slot_is_cleared_alone(capacity):
    cache = filled(capacity)
    cache.clear(1)
    assert not cache.data[:, :, 1].any() and cache.data[:, :, ::2].all()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives fresh pages back")
def test_clearing_a_large_slot_makes_none_of_it_resident():
    cache, process = filled(LAZY), psutil.Process()
    before = process.memory_info().rss
    cache.clear(2)
    assert before - process.memory_info().rss > 0.9 * LAZY_BYTES


@pytest.mark.parametrize("has_room", [True, False])
def test_growing_frees_the_old_cache_first_and_loses_nothing(monkeypatch, has_room):
    cache = filled(8)
    expected, old = cache.data.normal_().clone(), weakref.ref(cache.data.untyped_storage())

    def allocate(shape, dtype, device):
        assert old() is None
        if shape[4] > 8 and not has_room:
            raise torch.OutOfMemoryError
        return _zeros(shape, dtype, device)

    monkeypatch.setattr(f"{KVCache.__module__}._zeros", allocate)
    with nullcontext() if has_room else pytest.raises(torch.OutOfMemoryError):
        cache.resize(16, [8, 0, 3])
    assert cache.capacity == (16 if has_room else 8)
    assert torch.equal(cache.data[:, :, 0, :, :8], expected[:, :, 0])
    assert torch.equal(cache.data[:, :, 2, :, :3], expected[:, :, 2, :, :3])
