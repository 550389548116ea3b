"""The GPU's memory, counted on the meta device with checkpoints of the released sizes."""

from functools import cache

import pytest
import torch

from tests.docs.manual import ROOT
from tests.upstream import empty
from xinference_tts_plugin import InvalidRequest, load
from xinference_tts_plugin.backends import Placement, memory
from xinference_tts_plugin.backends.pytorch import TorchRunner
from xinference_tts_plugin.modeling.kv_cache import KVCache

META = torch.device("meta")
CONTEXT = 0.5e9  # bytes that CUDA takes in each process
CARD_8, T4, H100 = 8.2e9, 15.6e9, 85e9  # the bytes that they report
LARGEST = "qwen3-1.7b-base"
MODELS = {
    "Qwen3-TTS 0.6B": "qwen3-0.6b-base",
    "Qwen3-TTS 1.7B": LARGEST,
    "Fish-Speech": "fish-1.5",
    "S1-mini": "fishaudio-s1",
    "S2-Pro": "fishaudio-s2",
    "Spark-TTS": "spark-0.5b",
    "CosyVoice3": "cosyvoice3-0.5b",
}


@pytest.fixture(scope="module")
def placed(tmp_path_factory):
    """(kind, dtype) -> the family on the meta device, and the bytes of its weights."""

    @cache
    def opened(kind):
        empty.write_checkpoint(kind, folder := tmp_path_factory.mktemp("empty"))
        with empty.LargeTensorsOnMeta():
            return empty.open_family(folder).optimize()

    def place(kind, dtype):
        family = opened(kind)
        modules = family.model.to(META, dtype), family.codec.to(META, torch.float32)
        return family, sum(tensor.nbytes for module in modules for tensor in [*module.parameters(), *module.buffers()])

    return place


@pytest.mark.parametrize(
    ("card", "dtype", "rows"), [(CARD_8, torch.bfloat16, 6), (T4, torch.float32, 9), (H100, torch.float32, 32)]
)
def test_the_largest_model_and_its_grown_cache_fit_the_card(placed, card, dtype, rows):
    family, weights = placed(LARGEST, dtype)
    assert memory.fit(family, card - CONTEXT - weights, None) == rows
    runner = TorchRunner(family, Placement("meta", str(dtype).removeprefix("torch."), "exact", "torch"), rows)
    runner.reserve(memory.PLANNED_POSITIONS, [])
    assert runner.cache.data.nbytes == memory.cache_bytes(family, rows)
    assert CONTEXT + weights + runner.cache.data.nbytes + memory.WORKSPACE <= card


def test_a_given_batch_size_is_kept_and_a_full_card_still_gets_one_row(placed):
    family, _ = placed(LARGEST, torch.bfloat16)
    assert (memory.fit(family, 3e9, 20), memory.fit(family, 1e9, None)) == (20, 1)


def test_the_flows_cache_takes_no_more_than_is_left(placed):
    family, weights = placed("cosyvoice3-0.5b", torch.bfloat16)
    flow, free = family.codec.flow, CARD_8 - CONTEXT - weights
    memory.fit(family, H100, None)
    assert flow.max_cached * flow.frame_bytes == pytest.approx(6e9, rel=0.01)
    left = free - memory.WORKSPACE - memory.cache_bytes(family, memory.fit(family, free, None))
    assert left - flow.frame_bytes < flow.max_cached * flow.frame_bytes <= left < 6e9


@pytest.mark.parametrize("name", MODELS)
def test_the_manual_gives_each_models_memory(placed, name):
    columns = []
    for dtype in (torch.bfloat16, torch.float32):
        family, weights = placed(MODELS[name], dtype)
        totals = (CONTEXT + weights + memory.WORKSPACE + memory.cache_bytes(family, rows) for rows in (1, 8, 32))
        columns.append([f"{size / 1e9:.1f}" for size in (weights, *totals)])
    row = " | ".join([name, *(f"{half} ({full})" for half, full in zip(*columns, strict=True))])
    assert f"| {row} |" in (ROOT / "docs/deployment.md").read_text(encoding="utf-8").splitlines()


def test_a_load_that_runs_out_of_memory_names_max_batch(checkpoint, monkeypatch):
    def exhausted(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(KVCache, "zeros", exhausted)
    with pytest.raises(InvalidRequest, match=r"does not fit.*lower max_batch.*bfloat16"):
        load(checkpoint("qwen3-customvoice"), device="cpu", quantization="exact")
