"""The choice of a backend, and machines with a GPU that PyTorch counts but cannot use."""

import numpy as np
import pytest
import torch

from tests.support.signals import snr_db
from xinference_tts_plugin import InvalidRequest, load
from xinference_tts_plugin.backends import Placement, resolve_placement


@pytest.fixture
def gpus(monkeypatch):
    def install(*capabilities, driver_works=True):
        def capability(device):
            assert driver_works, "PyTorch raises here"
            return capabilities[getattr(device, "index", device)]

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver_works)
        monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return install


@pytest.mark.parametrize("name", ["qwen3-customvoice", pytest.param("Piper", marks=pytest.mark.download)])
def test_with_an_old_driver_auto_warns_once_and_speaks_on_the_cpu(gpus, warnings, checkpoint, name):
    gpus((8, 6), driver_works=False)
    with load(name if name == "Piper" else checkpoint(name)) as model:
        assert model.info.device == "cpu"
        assert model.info.quantization == ("exact" if name == "Piper" else "int8")
        assert model.synthesize("Hello.", max_new_tokens=None if name == "Piper" else 3).audio.any()
    (warning,) = warnings
    assert "Running on cpu" in warning and "Update the driver" in warning


@pytest.mark.parametrize(("driver_works", "cause"), [(False, "its driver"), (True, "compute capability 6.1")])
def test_asking_for_an_unusable_gpu_is_an_error_with_the_cause(gpus, driver_works, cause):
    gpus((6, 1), driver_works=driver_works)
    with pytest.raises(InvalidRequest, match=f"cuda:0 cannot be used: .*{cause}"):
        resolve_placement("cuda", "auto", "auto", "auto")


def test_auto_passes_over_a_gpu_that_pytorch_has_no_kernels_for(gpus, warnings):
    gpus((6, 1), (8, 9))
    assert resolve_placement("auto", "auto", "auto", "auto") == Placement("cuda:1", "bfloat16", "exact", "cuda")
    assert len(warnings) == 1


def test_a_working_gpu_or_a_chosen_cpu_gives_no_warning(gpus, warnings):
    gpus((7, 5))
    assert resolve_placement("auto", "auto", "auto", "auto") == Placement("cuda:0", "float32", "exact", "cuda")
    gpus((7, 5), driver_works=False)
    assert resolve_placement("cpu", "auto", "auto", "auto").device == "cpu"
    assert warnings == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (("cpu", "auto", "auto", "auto"), ("cpu", "float32", "int8", "cpu")),
        (("cpu", "auto", "exact", "auto"), ("cpu", "float32", "exact", "torch")),
        (("cpu", "bfloat16", "auto", "auto"), ("cpu", "bfloat16", "exact", "torch")),
        (("cpu", "auto", "auto", "torch"), ("cpu", "float32", "exact", "torch")),
        (("auto", "auto", "auto", "torch"), ("cuda:0", "bfloat16", "exact", "torch")),
        (("auto", "auto", "auto", "cuda"), ("cuda:0", "bfloat16", "exact", "cuda")),
        (("auto", "auto", "auto", "cpu"), ("cpu", "float32", "int8", "cpu")),
        (("auto", "auto", "exact", "cpu"), ("cpu", "float32", "exact", "cpu")),
    ],
)
def test_a_backend_resolves_the_settings_that_are_left_open(gpus, settings, expected):
    gpus((9, 0))
    assert resolve_placement(*settings) == Placement(*expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backend": "pytorch"}, "Unknown backend 'pytorch'. Did you mean 'torch'"),
        ({"backend": "torch", "quantization": "int8"}, "backend cpu runs int8"),
        ({"backend": "cpu", "dtype": "bfloat16"}, "backend cpu runs .* dtype float32"),
        ({"backend": "cuda", "device": "cpu"}, "backend cuda runs exact on cuda"),
        ({"backend": "cuda"}, "no device 'cuda:0'"),
    ],
)
def test_a_backend_that_cannot_run_is_refused_before_any_download(gpus, settings, message):
    gpus()
    with pytest.raises(InvalidRequest, match=message):
        load("FishSpeech-1.5", **settings)


@pytest.mark.download
def test_piper_has_no_choice_of_backend():
    with pytest.raises(InvalidRequest, match="as stored"):
        load("Piper", backend="torch")


@pytest.mark.parametrize(("backend", "name"), [("torch", "pytorch"), ("cpu", "numba")])
def test_either_cpu_backend_runs_a_model_unquantised(checkpoint, tiny, backend, name):
    request = {"text": "Hello there.", "temperature": 0, "max_new_tokens": 8}
    expected = tiny("qwen3-customvoice").synthesize(**request)
    with load(checkpoint("qwen3-customvoice"), "cpu", quantization="exact", backend=backend) as model:
        assert model.info.backend.startswith(name)
        speech = model.synthesize(**request)
    assert np.array_equal(speech.codes, expected.codes) and snr_db(expected.audio, speech.audio) > 80
