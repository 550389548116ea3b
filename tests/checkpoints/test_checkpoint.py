"""Checkpoints are read strictly, and every fault names its file."""

import json
from contextlib import nullcontext

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

from tests.tiny.seeded import save_tensors
from xinference_tts_plugin.checkpoints.checkpoint import Checkpoint, without_weights
from xinference_tts_plugin.checkpoints.files import read_json, reading
from xinference_tts_plugin.checkpoints.names import WeightFile, under
from xinference_tts_plugin.checkpoints.tensors import open_tensors, write_tensors
from xinference_tts_plugin.checkpoints.weight_norm import weight_norm
from xinference_tts_plugin.errors import CheckpointError

WEIGHT, BIAS = torch.arange(6.0).view(2, 3).bfloat16(), torch.ones(2).bfloat16()
TENSORS = {"fc.0.weight": WEIGHT, "fc.0.bias": BIAS}


@pytest.fixture(params=["model.safetensors", "model.pt"])
def path(request, tmp_path):
    save_tensors(tmp_path / request.param, TENSORS)
    return tmp_path / request.param


def load(path, build=lambda: nn.Linear(3, 2), stored="fc.0", check_only=(), **options):
    with without_weights():
        modules = nn.ModuleDict({"layer": build()})
    Checkpoint(path.parent, [WeightFile(path.name, {"layer": stored}, **options)]).load(modules, check_only)
    return modules["layer"]


def test_tensors_come_as_stored_and_can_be_trained(path):
    layer = load(path)
    assert_close(layer.state_dict(), {"weight": WEIGHT, "bias": BIAS})
    assert layer.weight.requires_grad


def test_training_a_mapped_weight_changes_neither_its_file_nor_a_weight_stored_with_it(path):
    weight = torch.ones(300, 300)
    save = torch.save if path.suffix == ".pt" else save_file
    save({"fc.0.weight": weight, "fc.1.weight": weight if path.suffix == ".pt" else weight.clone()}, path)
    stored = path.read_bytes()
    first, second = load(path, lambda: nn.Sequential(*(nn.Linear(300, 300, bias=False) for _ in range(2))), "fc")
    first.weight.data += 1
    assert_close(second.weight, weight)
    del second
    assert_close(first.weight, weight + 1)
    assert path.read_bytes() == stored


@pytest.mark.parametrize("check_only", [(), ("layer",)])
def test_missing_and_misshapen_tensors_are_named(path, check_only):
    assert load(path, check_only=check_only).weight.is_meta == bool(check_only)
    with pytest.raises(CheckpointError, match=rf"{path.name} lacks the tensor fc\.1\.weight"):
        load(path, stored="fc.1", check_only=check_only)
    with pytest.raises(CheckpointError, match=rf"{path.name}.*fc\.0\.weight has shape \[2, 3\].*\[2, 4\]"):
        load(path, lambda: nn.Linear(4, 2), check_only=check_only)


def test_an_extra_tensor_is_refused_unless_it_is_declared(path):
    load(path, lambda: nn.Linear(3, 2, bias=False), unused=(r".*\.bias",))
    with pytest.raises(CheckpointError, match=rf"{path.name} holds the tensor fc\.0\.bias"):
        load(path, lambda: nn.Linear(3, 2, bias=False), unused=("fc",))


def test_a_tensor_that_the_table_forgets_is_an_error(path):
    with without_weights():
        modules = nn.ModuleDict({"layer": nn.Linear(3, 2), "forgotten": nn.Linear(1, 1)})
    with pytest.raises(LookupError, match=r"forgotten\.weight"):
        Checkpoint(path.parent, [WeightFile(path.name, {"layer": "fc.0"})]).load(modules)


def test_truncated_and_missing_files_are_named(path):
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(CheckpointError, match=f"{path.name} is damaged"):
        load(path)
    path.unlink()
    with pytest.raises(CheckpointError, match=f"{path.name} is missing"):
        load(path)


@pytest.mark.parametrize(
    ("stored", "cause"),
    [(torch.zeros(1).expand(2, 3), "larger than its data"), (WEIGHT.long(), "type torch.int64"), ("text", "damaged")],
)
def test_what_only_poses_as_a_weight_is_refused(tmp_path, stored, cause):
    torch.save(TENSORS | {"fc.0.weight": stored}, tmp_path / "model.pt")
    with pytest.raises(CheckpointError, match=rf"model\.pt.*{cause}"):
        load(tmp_path / "model.pt")


def test_no_pickle_is_opened_by_a_pytorch_that_would_run_it(path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.5.1+cu121"))
    with pytest.raises(CheckpointError, match="Upgrade") if path.suffix == ".pt" else nullcontext():
        load(path)


@pytest.fixture
def sharded(tmp_path):
    shards = {name: f"model-0000{number}-of-00002.safetensors" for number, name in enumerate(TENSORS, start=1)}
    for name, shard in shards.items():
        save_tensors(tmp_path / "sharded" / shard, {name: TENSORS[name]})
    (tmp_path / "sharded/model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return tmp_path / "sharded/model.safetensors"


def test_shards_load_and_are_saved_as_one_file(sharded, tmp_path):
    modules = nn.ModuleDict({"layer": load(sharded)})
    Checkpoint(sharded.parent, [WeightFile(sharded.name, {"layer": "fc.0"})]).save(modules, tmp_path / "saved")
    assert [file.name for file in (tmp_path / "saved").iterdir()] == ["model.safetensors"]
    assert_close(load_file(tmp_path / "saved/model.safetensors"), TENSORS)


def test_tied_and_transposed_tensors_are_written_whole_and_a_view_without_the_rest(path):
    large = torch.arange(100_000.0)
    tensors = {"embedding": WEIGHT, "head": WEIGHT, "transposed": WEIGHT.T, "view": large[5:10]}
    write_tensors(path, tensors)
    stored = open_tensors(path)
    assert_close({name: stored.read(name) for name in stored.names()}, tensors)
    assert path.stat().st_size < large.nbytes / 10


def test_written_weights_have_the_permissions_of_any_new_file(path):
    (other := path.with_name("config.json")).touch()
    path.unlink()
    write_tensors(path, TENSORS)
    assert path.stat().st_mode == other.stat().st_mode


def test_a_missing_shard_is_named(sharded):
    sharded.with_name("model-00002-of-00002.safetensors").unlink()
    with pytest.raises(CheckpointError, match=r"model-00002-of-00002\.safetensors is missing"):
        load(sharded)


@pytest.mark.parametrize("defined_with_it", [False, True])
@pytest.mark.parametrize("spelling", ["new", "old", "folded"])
def test_weight_norm_loads_in_any_spelling(tmp_path, spelling, defined_with_it):
    torch.manual_seed(0)
    layer = nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 5, bias=False)).requires_grad_(False)
    layer.parametrizations.weight.original0.uniform_(1, 2)
    stored = {
        "new": layer.state_dict(),
        "old": dict(zip(("weight_g", "weight_v"), layer.state_dict().values(), strict=True)),
        "folded": {"weight": layer.weight},
    }[spelling]
    save_file({f"fc.0.{name}": tensor for name, tensor in stored.items()}, path := tmp_path / "model.safetensors")
    wrap = weight_norm if defined_with_it else lambda conv: conv
    assert_close(load(path, lambda: wrap(nn.Conv1d(3, 4, 5, bias=False))).weight, layer.weight)


@pytest.mark.parametrize(
    ("own", "stored"),
    [
        ("net.norm.weight", "model.norm.weight"),
        ("net.blocks.12.mlp.0.bias", "model.layers.12.fc1.bias"),
        ("net.blocks.3.weight", "model.layers.3.conv.weight"),
        ("net.blocks.3.alpha", "model.blocks.3.alpha"),
    ],
)
def test_the_longest_row_maps_a_name_both_ways(own, stored):
    rows = {"blocks.{i}.mlp.0": "layers.{i}.fc1", "blocks.{i}.{param}": "layers.{i}.conv.{param}"}
    file = WeightFile("", under("net", "model", rows))
    assert (file.stored_name(own), file.own_name(stored)) == (stored, own)
    assert file.stored_name("network.weight") is None


def test_a_missing_key_is_blamed_on_its_file(tmp_path):
    path = tmp_path / "config.json"
    path.write_text("{}")
    with pytest.raises(CheckpointError, match=r"config\.json.*lacks 'width'"), reading(path):
        read_json(path)["width"]
