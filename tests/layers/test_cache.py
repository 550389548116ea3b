import sys

import psutil
import pytest
import torch

from xinference_tts_plugin.thirdparty.layers.cache import LAZY_BYTES, KVCache
from xinference_tts_plugin.thirdparty.layers.transformer import TransformerConfig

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
