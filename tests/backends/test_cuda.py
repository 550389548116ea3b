"""The GPU path against the CPU's reference path, and what it needs of a family, which a CPU can prove."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.support.signals import snr_db
from tests.support.stacks import noise
from tests.support.timing import until
from tests.tiny import SPEAKERS
from xinference_tts_plugin import load
from xinference_tts_plugin.backends import pytorch
from xinference_tts_plugin.backends.cuda import graph
from xinference_tts_plugin.backends.cuda.runner import padded

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=SPEAKERS)
def speaker(request, clip):
    """A kind of checkpoint, and the options that it needs in order to speak."""
    return request.param, {"prompt_speech": clip, "prompt_text": "Words."} if SPEAKERS[request.param] else {}


def count_captures(monkeypatch):
    """A list of the graphs that are captured from now on."""
    captures, capture = [], graph.Graph.__init__
    monkeypatch.setattr(graph.Graph, "__init__", lambda *call: captures.append(call[0]) or capture(*call))
    return captures


def test_a_frame_traces_as_one_graph_and_padding_rows_change_nothing(tiny, speaker, monkeypatch):
    kind, options = speaker
    model, step, calls = tiny(kind), pytorch.TorchRunner.step, []
    monkeypatch.setattr(pytorch.TorchRunner, "step", lambda *call: calls.append(call) or step(*call))
    model.synthesize("Hello.", seed=1, max_new_tokens=2, **options)
    reference, x, batch = calls[-1]

    with torch.inference_mode():
        expected = step(reference, x, batch)
        wide = padded(batch, 4, reference.slots)
        frame = torch.compile(reference.frame, backend="eager", fullgraph=True, dynamic=False)
        x = torch.cat([x, noise(3, *x.shape[1:])])
        tokens, embeddings, _ = frame(x, wide.with_arrays([torch.from_numpy(array) for array in wide.arrays()]))
    torch.compiler.reset()
    assert tokens[:1].tolist() == expected.tokens
    assert snr_db(expected.embeddings, embeddings[:1]) > 100


@needs_gpu
def test_batched_streams_on_the_gpu_equal_single_requests_on_the_cpu(tiny, checkpoint, speaker, monkeypatch):
    kind, options = speaker
    requests = [{"text": "Hello there. " * n, "seed": n, "max_new_tokens": 20 + 7 * n, **options} for n in range(1, 6)]
    expected = [tiny(kind).stream(**request).collect() for request in requests]
    monkeypatch.setattr(pytorch, "FIRST_CAPACITY", 64)  # so that the cache grows
    with load(checkpoint(kind), dtype="float32") as model, ThreadPoolExecutor(5) as pool:
        assert (model.info.device, model.info.backend) == ("cuda:0", "cuda-graphs")
        captures = count_captures(monkeypatch)
        actual = list(pool.map(lambda request: model.stream(**request).collect(), requests))
    assert captures == []
    for cpu, gpu in zip(expected, actual, strict=True):
        assert np.array_equal(cpu.codes, gpu.codes)
        assert snr_db(cpu.audio, gpu.audio) > 40


@needs_gpu
def test_in_bfloat16_neither_the_batch_nor_a_cached_prefix_changes_a_code(checkpoint, speaker):
    kind, options = speaker
    requests = [{"text": "Hello there. " * n, "seed": n, "max_new_tokens": 30, **options} for n in range(1, 21)]
    with load(checkpoint(kind), dtype="bfloat16") as model, ThreadPoolExecutor(20) as pool:
        together = list(pool.map(lambda request: model.synthesize(**request).codes, requests))
        for request, codes in zip(requests, together, strict=True):
            assert np.array_equal(model.synthesize(**request).codes, codes)


@needs_gpu
def test_without_triton_a_grown_cache_gets_its_graphs_back_when_the_model_is_idle(tiny, checkpoint, monkeypatch):
    kind, request = "qwen3-customvoice", {"text": "Hello.", "seed": 1, "max_new_tokens": 90}
    monkeypatch.setitem(sys.modules, "xinference_tts_plugin.backends.cuda.kernels", None)
    monkeypatch.setattr(pytorch, "FIRST_CAPACITY", 64)
    with load(checkpoint(kind), dtype="float32") as model:
        assert model.info.backend == "cuda, without Triton kernels"
        captures = count_captures(monkeypatch)
        model.stream(**request).collect()
        until(lambda: captures)
        assert np.array_equal(model.synthesize(**request).codes, tiny(kind).synthesize(**request).codes)


@needs_gpu
def test_a_failed_capture_is_reported_and_the_model_runs_eagerly(checkpoint, monkeypatch):
    monkeypatch.setattr(graph.torch, "allclose", lambda *tensors, **tolerances: False)
    with load(checkpoint("qwen3-customvoice")) as model:
        assert model.info.backend == "cuda, without frame graphs and codec graphs"
        assert model.synthesize("Hello.", max_new_tokens=3).codes.shape[1] == 3
