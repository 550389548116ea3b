"""Machines with a GPU that PyTorch counts but cannot use."""

import pytest
import torch
from loguru import logger

from xinference_tts_plugin import InvalidRequest, load
from xinference_tts_plugin.backends import Placement


@pytest.fixture
def warnings():
    lines = []
    sink = logger.add(lines.append, level="WARNING")
    yield lines
    logger.remove(sink)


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
        Placement.resolve("cuda", "auto", "auto")


def test_auto_passes_over_a_gpu_that_pytorch_has_no_kernels_for(gpus, warnings):
    gpus((6, 1), (8, 9))
    assert Placement.resolve("auto", "auto", "auto") == Placement("cuda:1", "bfloat16", "exact")
    assert len(warnings) == 1


def test_a_working_gpu_or_a_chosen_cpu_gives_no_warning(gpus, warnings):
    gpus((7, 5))
    assert Placement.resolve("auto", "auto", "auto") == Placement("cuda:0", "float32", "exact")
    gpus((7, 5), driver_works=False)
    assert Placement.resolve("cpu", "auto", "auto").device == "cpu"
    assert warnings == []
