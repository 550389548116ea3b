"""OpenVINO's CPU device against PyTorch. It also runs the float16 graphs of a GPU and the fixed shapes of an NPU."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from tests.support.signals import snr_db
from tests.support.stacks import CONFIGS, noise, optimized, run_in_pieces, seeded, seeded_transformer
from tests.tiny.gguf_files import write_qwen3
from xinference_tts_plugin import InvalidRequest, load
from xinference_tts_plugin.backends import Placement, resolve_placement, trial
from xinference_tts_plugin.backends.openvino import runner, runtime
from xinference_tts_plugin.backends.openvino.chain import OpenVinoChain
from xinference_tts_plugin.backends.openvino.graph import Precision
from xinference_tts_plugin.backends.openvino.part import Part
from xinference_tts_plugin.backends.openvino.transformer import OpenVinoTransformer
from xinference_tts_plugin.diagnostics.comparing import compare
from xinference_tts_plugin.diagnostics.findings import Reading
from xinference_tts_plugin.modeling.estimator import FlowEstimator
from xinference_tts_plugin.modeling.layers import SnakeBeta
from xinference_tts_plugin.modeling.streaming import Chain, Conv, ConvNeXt, Mean, Residual, StreamState, Upsample
from xinference_tts_plugin.modeling.transformer import Transformer

GREEDY = {"text": "The ferry leaves at nine.", "temperature": 0, "max_new_tokens": 30, "voice": "default"}
EXACT = {"device": "cpu", "quantization": "exact", "backend": "openvino"}


@pytest.fixture(params=[(), ("cpu",)], ids=["any shapes", "fixed shapes"])
def converted(request, monkeypatch):
    monkeypatch.setattr(runtime, "FIXED_SHAPES", request.param)

    def convert(kind, source, *examples):
        return kind(source, runtime.Network(runtime.as_arrays(kind.graph(source, Precision(), examples)), "cpu"))

    return convert


@pytest.mark.parametrize("name", CONFIGS)
def test_a_transformer_in_pieces(converted, name):
    reference, x = seeded_transformer(name), noise(3, 21, CONFIGS[name].width)
    capacity = 11 if CONFIGS[name].window else None  # a ring
    actual = run_in_pieces(converted(OpenVinoTransformer, reference), x, [7, 1, 1, 5, 7], capacity)
    assert snr_db(reference(x), actual) > 100


def test_rows_of_different_lengths_share_a_step(converted):
    reference, x = seeded_transformer("qwen3"), noise(2, 9, 96)
    fast, lengths = converted(OpenVinoTransformer, reference), torch.tensor([3, 8])
    cache, slots = fast.new_cache(3, 16), torch.tensor([2, 0])
    cache.data.normal_()  # what earlier requests left
    for row in range(2):
        fast(x[row, None, : lengths[row]], cache, slots[row, None], torch.tensor([0]))
    actual = fast(x[range(2), lengths, None], cache, slots, lengths)
    assert snr_db(reference(x)[range(2), lengths], actual[:, 0]) > 100


def branch(kernel):
    return Residual(SnakeBeta(4), Conv(4, 4, kernel, dilation=2, padding="same"), nn.SiLU(), Conv(4, 4, 1))


CHAINS = {
    "causal": lambda: Chain(nn.Linear(6, 8), ConvNeXt(8, 12), Upsample(8, 4, 6, 3), nn.LeakyReLU(0.1), Conv(4, 1, 7)),
    "looking ahead": lambda: Chain(
        Conv(6, 8, 4, padding="ahead"),
        Upsample(8, 4, 11, 5, trim=3),
        branch(7),
        Upsample(4, 4, 4, 2, trim=3),
        branch(3),
    ),
    "branches": lambda: Chain(Conv(6, 4, 3), Mean([branch(3), branch(3)])),
    "trimmed": lambda: Chain(nn.Linear(6, 8), Upsample(8, 3, 4, 2, trim=1)),
    "no memory": lambda: Chain(nn.Linear(6, 8), nn.GELU(), Upsample(8, 3, 2, 2)),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_gives_the_same_samples_at_the_same_times(converted, name):
    reference = optimized(seeded(CHAINS[name]()))
    fast = converted(OpenVinoChain, reference, noise(1, 6))
    for cuts in ([23], [1], [0, 1, 1, 0, 2, 12, 7], [20, 3, 0]):
        states, pieces = (StreamState(), StreamState()), noise(sum(cuts), 6).split(cuts)
        for number, piece in enumerate(pieces, start=1):
            states[0].last = states[1].last = number == len(pieces)
            torch.testing.assert_close(fast(piece, states[1]), reference(piece, states[0]), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["qwen3-base", "fish-1.5", "fishaudio-s2", "spark-0.5b", "cosyvoice3-0.5b"])
def test_each_family_speaks_as_in_pytorch_and_is_converted_once(checkpoint, tiny, kind, monkeypatch):
    with load(checkpoint(kind), **EXACT) as model, ThreadPoolExecutor(3) as pool:
        assert (model.info.backend, model.info.dtype) == ("openvino-cpu", "float32")
        left = {type(layer) for part in (model._family.model, model._family.codec) for layer in part.modules()}
        assert not [
            kind for kind in left if issubclass(kind, Transformer | FlowEstimator | nn.Linear | Upsample | Mean)
        ]
        assert any(issubclass(kind, Part) for kind in left)
        texts = ["One.", "A longer text than that.", GREEDY["text"]]
        for text, speech in zip(
            texts, pool.map(lambda t: model.synthesize(**GREEDY | {"text": t}), texts), strict=True
        ):
            expected = tiny(kind).synthesize(**GREEDY | {"text": text})
            assert np.array_equal(expected.codes, speech.codes) and snr_db(expected.audio, speech.audio) > 55

    monkeypatch.setattr(runner, "run_trial", lambda *_: pytest.fail("It was converted again."))
    with load(checkpoint(kind), **EXACT) as model:
        assert snr_db(tiny(kind).stream(**GREEDY).collect().audio, model.stream(**GREEDY).collect().audio) > 40


def test_int8_and_a_gguf_file_pass_the_check(checkpoint, tmp_path):
    settings = {"device": "cpu", "dtype": "auto", "quantization": "auto", "backend": "openvino"}
    for model in (checkpoint("qwen3-customvoice"), write_qwen3(checkpoint("qwen3-customvoice"), tmp_path, "Q8_0")):
        findings = compare(model, Reading(), 4, **settings).findings
        assert all(finding.passed for finding in findings) and any(finding.value < 1 - 1e-6 for finding in findings)


@pytest.fixture
def overflowing(checkpoint, tmp_path):
    """A Spark-TTS whose first MLP has activations in the millions, and an output of the usual size."""
    folder = shutil.copytree(checkpoint("spark-0.5b"), tmp_path / "spark")
    tensors = load_file(folder / "LLM/model.safetensors")
    for layer, factor in ("gate", 2e3), ("up", 2e3), ("down", 2.5e-7):
        tensors[f"model.layers.0.mlp.{layer}_proj.weight"] *= factor
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, tmp_path / "changed")
    (tmp_path / "changed").replace(folder / "LLM/model.safetensors")
    return folder


def test_in_float16_only_the_overflowing_layers_stay_float32(overflowing):
    with load(overflowing, dtype="float16", **EXACT) as model, load(overflowing, "cpu", quantization="exact") as exact:
        assert model.info.dtype == "float16"
        operations = model._family.model.backbone.network.model.get_ordered_ops()
        types = [each.get_element_type().get_type_name() for each in operations if each.get_type_name() == "MatMul"]
        assert types[3] == "f32" and types[4:] == ["f16"] * 4
        assert np.array_equal(*(each.synthesize(**GREEDY | {"max_new_tokens": 6}).codes for each in (model, exact)))


def test_a_model_that_still_differs_is_refused_at_every_load(overflowing, monkeypatch, tmp_path):
    monkeypatch.setenv("XINFERENCE_TTS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(trial, "FLOAT16_SAFE", np.inf)  # as on a device that makes every layer float16
    for _ in range(2):
        with pytest.raises(InvalidRequest, match=r'model\.backbone differs from PyTorch: .*Try dtype "float32"'):
            load(overflowing, dtype="float16", **EXACT)


@pytest.mark.parametrize(
    ("present", "settings", "expected"),
    [
        ("CPU", ("auto", "auto", "auto"), ("cpu", "float32", "int8")),
        ("CPU NPU", ("auto", "auto", "exact"), ("cpu", "float32", "exact")),
        ("CPU GPU NPU", ("auto", "auto", "auto"), ("gpu", "float16", "int8")),
        ("CPU GPU.0 GPU.1", ("GPU", "float32", "exact"), ("gpu.0", "float32", "exact")),
        ("CPU GPU.0 GPU.1", ("gpu.1", "auto", "auto"), ("gpu.1", "float16", "int8")),
        ("CPU NPU", ("npu", "auto", "auto"), ("npu", "float16", "int8")),
        ("CPU", ("gpu", "auto", "auto"), "finds no device 'gpu'. Choose from: auto, cpu. .*driver"),
        ("CPU GPU", ("cuda", "auto", "auto"), "finds no device 'cuda'"),
        ("CPU NPU", ("npu", "float32", "auto"), "NPU computes only in float16"),
        ("CPU", ("cpu", "auto", "int4"), "backend openvino runs int8 or exact"),
        ("CPU", ("cpu", "bfloat16", "auto"), "backend openvino runs .* float32 or float16"),
    ],
)
def test_the_choice_of_device(monkeypatch, present, settings, expected):
    monkeypatch.setattr(runtime, "core", lambda: SimpleNamespace(available_devices=present.split()))
    if isinstance(expected, str):
        with pytest.raises(InvalidRequest, match=expected):
            resolve_placement(*settings, "openvino")
    else:
        assert resolve_placement(*settings, "openvino") == Placement(*expected, "openvino")


def test_a_missing_package_is_named_before_any_download(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(InvalidRequest, match=r'backend openvino needs .* pip install "\.\[openvino\]"'):
        load("Spark-TTS-0.5B", backend="openvino")


# It stops short of importing the telemetry, which would report at once.
IMPORTS = """
import os, sys
sys.addaudithook(lambda event, names: event == "import" and names[0] == "openvino_telemetry" and os._exit(3))
import xinference_tts_plugin.backends.openvino.runtime as runtime
print(runtime.core().available_devices)
"""


def test_openvinos_telemetry_is_never_imported():
    assert "CPU" in subprocess.check_output([sys.executable, "-c", IMPORTS], text=True)
