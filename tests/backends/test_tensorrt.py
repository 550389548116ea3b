"""The engine itself needs a GPU. `test_exported_estimator.py` checks its graph anywhere."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from tests.support.signals import snr_db
from xinference_tts_plugin import InvalidRequest, load
from xinference_tts_plugin.diagnostics.comparing import compare
from xinference_tts_plugin.diagnostics.findings import Reading

needs_gpu = pytest.mark.skipif(not (torch.cuda.is_available() and find_spec("tensorrt")), reason="needs TensorRT")
KIND, REQUEST = "cosyvoice3-0.5b", {"text": "The ferry leaves at nine.", "temperature": 0, "max_new_tokens": 40}


def test_a_missing_package_is_named_before_any_download(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(InvalidRequest, match=r'backend tensorrt needs .* pip install "\.\[tensorrt\]"'):
        load("Fun-CosyVoice3-0.5B", backend="tensorrt")


def test_a_missing_gpu_is_named_before_any_download(monkeypatch):
    monkeypatch.setattr("xinference_tts_plugin.backends.placement.missing_extra", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InvalidRequest, match=r"backend tensorrt needs an NVIDIA GPU.*no device 'cuda:0'"):
        load("Fun-CosyVoice3-0.5B", backend="tensorrt")


@needs_gpu
def test_the_engine_speaks_as_the_cuda_backend_and_is_built_once(checkpoint, monkeypatch):
    from xinference_tts_plugin.backends.tensorrt import runner

    def speeches(backend):
        with load(checkpoint(KIND), dtype="float32", backend=backend) as model:
            assert model.info.backend.startswith(backend)
            return model.synthesize(**REQUEST), model.stream(**REQUEST).collect()

    expected, built = speeches("cuda"), speeches("tensorrt")
    monkeypatch.setattr(runner, "build_plan", lambda *_, **__: pytest.fail("The engine was built again."))
    monkeypatch.setattr(runner, "LARGEST", (2048, 60))  # so that a stream goes on in PyTorch
    for wanted, got in zip(2 * expected, built + speeches("tensorrt"), strict=True):
        assert np.array_equal(wanted.codes, got.codes) and snr_db(wanted.audio, got.audio) > 30


@needs_gpu
def test_mixed_precision_passes_the_check(checkpoint):
    settings = {"device": "auto", "dtype": "bfloat16", "quantization": "auto", "backend": "tensorrt"}
    assert all(finding.passed for finding in compare(checkpoint(KIND), Reading(), 16, **settings).findings)


@needs_gpu
def test_a_model_with_no_flow_is_refused(checkpoint):
    with pytest.raises(InvalidRequest, match="flow estimator, which this model does not have"):
        load(checkpoint("qwen3-customvoice"), backend="tensorrt")
