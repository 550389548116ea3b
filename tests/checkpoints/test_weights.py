"""Checkpoints are read strictly, and every fault names its file."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

from xinference_tts_plugin.checkpoints.files import read_json, reading
from xinference_tts_plugin.checkpoints.weights import Weights, linear
from xinference_tts_plugin.errors import CheckpointError
from xinference_tts_plugin.modeling.encoders import deferred

WEIGHT, BIAS = torch.arange(6.0).view(2, 3).bfloat16(), torch.ones(2).bfloat16()


@pytest.fixture(params=["model.safetensors", "model.pt"])
def path(request, tmp_path):
    path = tmp_path / request.param
    (save_file if path.suffix == ".safetensors" else torch.save)({"fc.0.weight": WEIGHT, "fc.0.bias": BIAS}, path)
    return path


def test_tensors_come_as_stored(path):
    weights = Weights.open(path)
    assert_close(linear(weights / "fc" / 0, 3, 2).state_dict(), {"weight": WEIGHT, "bias": BIAS})
    weights.finish()


def test_missing_and_misshapen_tensors_are_named(path):
    with pytest.raises(CheckpointError, match=rf"{path.name} lacks the tensor fc\.1\.weight"):
        linear(Weights.open(path) / "fc.1", 3, 2)
    with pytest.raises(CheckpointError, match=rf"{path.name}.*fc\.0\.weight has shape \[2, 3\].*\[2, 4\]"):
        linear(Weights.open(path) / "fc.0", 4, 2)


def test_an_extra_tensor_is_refused_unless_it_is_declared(path):
    weights = Weights.open(path)
    linear(weights / "fc.0", 3, 2, bias=False)
    weights.finish(r".*\.bias")
    with pytest.raises(CheckpointError, match=rf"{path.name} holds the tensor fc\.0\.bias"):
        weights.finish("fc")


def test_truncated_and_missing_files_are_named(path):
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(CheckpointError, match=f"{path.name} is damaged"):
        Weights.open(path)
    path.unlink()
    with pytest.raises(CheckpointError, match=f"{path.name} is missing"):
        Weights.open(path)


@pytest.mark.parametrize(
    ("stored", "cause"),
    [(torch.zeros(1).expand(2, 3), "larger than its data"), (WEIGHT.long(), "type torch.int64"), ("text", "damaged")],
)
def test_what_only_poses_as_a_weight_is_refused(tmp_path, stored, cause):
    torch.save({"weight": stored}, tmp_path / "model.pt")
    with pytest.raises(CheckpointError, match=rf"model\.pt.*{cause}"):
        Weights.open(tmp_path / "model.pt").take("weight", 2, 3)


def test_no_pickle_is_opened_by_a_pytorch_that_would_run_it(path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.5.1+cu121"))
    with pytest.raises(CheckpointError, match="Upgrade") if path.suffix == ".pt" else nullcontext():
        Weights.open(path)


@pytest.mark.parametrize("old_names", [False, True])
def test_weight_norm_is_folded(tmp_path, old_names):
    torch.manual_seed(0)
    layer = nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 5, bias=False)).requires_grad_(False)
    layer.parametrizations.weight.original0.uniform_(1, 2)
    stored = layer.state_dict()
    if old_names:
        stored = dict(zip(("weight_g", "weight_v"), stored.values(), strict=True))
    torch.save({"state_dict": stored}, tmp_path / "model.pt")
    assert_close(Weights.open(tmp_path / "model.pt").weight(4, 3, 5), layer.weight)


def test_a_module_for_later_is_checked_now_and_read_once(path):
    with pytest.raises(CheckpointError, match="has shape"):
        deferred(lambda weights: linear(weights, 9, 2), Weights.open(path) / "fc.0")

    built, weights = [], Weights.open(path)

    def build(weights):
        built.append(linear(weights, 3, 2))
        return built[-1]

    later = deferred(build, weights / "fc.0")
    weights.finish()
    assert [module.weight.is_meta for module in built] == [True]
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(later.on, [torch.device("cpu")] * 4)) == {built[1]}
    assert_close(built[1].weight.data, WEIGHT.float())


def test_a_missing_key_is_blamed_on_its_file(tmp_path):
    path = tmp_path / "config.json"
    path.write_text("{}")
    with pytest.raises(CheckpointError, match=r"config\.json.*lacks 'width'"), reading(path):
        read_json(path)["width"]
