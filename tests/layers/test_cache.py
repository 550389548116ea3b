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
def test_a_released_slot_keeps_its_start_and_costs_no_more():
    cache, process = filled(LAZY), psutil.Process()
    before = process.memory_info().rss
    cache.release(1, 45)
    cache.clear(2)
    assert before - process.memory_info().rss > 1.8 * LAZY_BYTES
    assert cache.data[:, :, 0].all() and cache.data[:, :, 1, :, :45].all()
