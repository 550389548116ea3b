"""What holds for every family's folder: a damaged file is named, and nothing in a file is run or followed."""

import json
import os
import re
import shutil
import weakref

import onnx
import onnx.parser
import pytest
import torch
from omegaconf import OmegaConf

from tests.support.signals import voiced
from tests.tiny.cosyvoice3 import HEADER
from xinference_tts_plugin import CheckpointError, catalog
from xinference_tts_plugin.checkpoints.files import read_yaml
from xinference_tts_plugin.checkpoints.onnx_sessions import cpu_session
from xinference_tts_plugin.modeling.family import Clip

MODELS = {
    "qwen3-base": "Qwen3-TTS-12Hz-0.6B-Base",
    "fish-1.4": "FishSpeech-1.4",
    "fish-1.5": "FishSpeech-1.5",
    "fishaudio-s1": "FishAudio-S1-mini",
    "fishaudio-s2": "FishAudio-S2-Pro",
    "spark-0.5b": "Spark-TTS-0.5B",
    "cosyvoice3-0.5b": "Fun-CosyVoice3-0.5B",
}
CLIP = Clip(voiced(0.5), 24000, "Oh.")
NUMBER = re.compile(r'(?<![\w."])\d[\d.]*(e[-+]?\d+)?(?![\w"])')


class Folder:
    """A copy of a tiny checkpoint."""

    def __init__(self, kind, source, path):
        self.kind, self.path = kind, shutil.copytree(source, path)

    def files(self, pattern=""):
        return sorted(file for file in self.path.rglob("*") if file.is_file() and re.search(pattern, file.name))

    def configs(self):
        return self.files(r"^(?!vocab|.*token|.*index).*\.(json|yaml)$")

    def open(self):
        """As far as a load goes before it speaks."""
        family = catalog.open_family(self.path)[1].optimize()
        if family.capabilities.clones:
            family.prepare_voice(CLIP)
        return family

    def error_with(self, file, data):
        """What opening says while the file holds `data`, or is gone."""
        original = file.rename(self.path.with_name("original"))
        try:
            if data is not None:
                file.write_bytes(data)
            self.open()
        except CheckpointError as error:
            return str(error)
        finally:
            original.replace(file)
        return "no error"


@pytest.fixture(params=MODELS)
def folder(request, checkpoint, tmp_path):
    return Folder(request.param, checkpoint(request.param), tmp_path / "${mark:folder}")


@pytest.fixture
def marker(tmp_path):
    """What a hostile file would create."""
    path = tmp_path / "ran"
    OmegaConf.register_new_resolver("mark", lambda _: path.mkdir())
    yield path
    OmegaConf.clear_resolver("mark")


def test_a_download_counts_as_complete_only_with_every_file_that_loading_reads(folder):
    names = {file.relative_to(folder.path).as_posix() for file in folder.files()} - {"codec.json"}
    assert names <= set(catalog.find(MODELS[folder.kind]).contents)


@pytest.mark.parametrize("damage", ["missing", "empty", "halved", "a web page"])
def test_any_damaged_file_is_named(folder, damage):
    for file in folder.files():
        whole = file.read_bytes()
        data = {"empty": b"", "halved": whole[: len(whole) // 2], "a web page": b"<html>403</html>"}.get(damage)
        if (file.name, damage) != ("codec.json", "missing"):  # that one is optional
            assert str(file) in folder.error_with(file, data)


def test_a_damaged_file_in_a_hubs_cache_is_named_where_it_is_stored(tmp_path):
    (tmp_path / "blob").write_text("[")
    (tmp_path / "config.yaml").symlink_to(tmp_path / "blob")
    with pytest.raises(CheckpointError, match=f"Delete {re.escape(str(tmp_path / 'blob'))} and"):
        read_yaml(tmp_path / "config.yaml")


def test_any_absurd_number_in_a_config_is_named(folder):
    unread = re.compile(r'sys\.exit \[$|"encoder_config".*"rms_norm_eps": $')
    for file in folder.configs():
        text = file.read_text()
        for number in NUMBER.finditer(text):
            if not unread.search(before := text[: number.start()]):
                absurd = f"{before}{10**12}{text[number.end() :]}"
                assert str(file) in folder.error_with(file, absurd.encode()), before[-60:]


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("folder", ["fish-1.5", "spark-0.5b", "cosyvoice3-0.5b"], indirect=True)
def test_no_pickle_runs(folder, marker, tmp_path, zipped):
    class Mark:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    torch.save({"weight": Mark()}, tmp_path / "hostile", _use_new_zipfile_serialization=zipped)
    errors = [folder.error_with(f, (tmp_path / "hostile").read_bytes()) for f in folder.files(r"\.(pt|pth|bin)$")]
    assert errors and all("other than tensors" in error for error in errors)
    assert not marker.exists()


def test_no_code_that_a_config_names_runs(folder, marker):
    (folder.path / "custom.py").write_text(f"import os; os.mkdir({str(marker)!r})")
    hostile = {
        "_target_": "os.mkdir",
        "_args_": [str(marker)],
        "note": "${mark:config}",
        "auto_map": {"AutoConfig": "custom.Config", "AutoModel": "custom.Model", "AutoTokenizer": ["custom.T", None]},
    }
    for file in folder.files(r"^(?!vocab|codec|.*token).*\.json$"):
        file.write_text(json.dumps(json.loads(file.read_text()) | hostile))
    for file in folder.files(r"\.yaml$"):
        lines = [f"{key}: {json.dumps(value)}" for key, value in (read_yaml(file) | hostile).items()]
        tags = [f"{tag}: !{tag}:os.mkdir [{json.dumps(str(marker))}]" for tag in ("apply", "new", "name")]
        file.write_text("\n".join([*lines, *tags, "included: !include:custom.py"]))
        assert str(file) in folder.error_with(file, f"a: !!python/object/apply:os.mkdir ['{marker}']".encode())
    folder.open()
    assert not marker.exists()


@pytest.mark.parametrize("folder", ["qwen3-base"], indirect=True)
def test_a_shard_index_cannot_lead_out_of_its_folder(folder, tmp_path):
    outside = (folder.path / "model.safetensors").rename(tmp_path / "outside.safetensors")
    index = {"weight_map": {"talker.model.norm.weight": str(outside)}}
    (folder.path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(CheckpointError, match=r"index\.json.*outside its folder"):
        folder.open()


@pytest.mark.parametrize("level", ["[{0}, {0}]", "{{<<: [{0}, {0}]}}"])
def test_yaml_aliases_are_read_but_cannot_multiply(tmp_path, level):
    def write(depth):
        lines = (f"a{i + 1}: &a{i + 1} {level.format(f'*a{i}')}" for i in range(depth))
        (tmp_path / "config.yaml").write_text("\n".join(["a0: &a0 {x: 1}", *lines]))
        return tmp_path / "config.yaml"

    assert read_yaml(write(1))["a1"] in ([{"x": 1}] * 2, {"x": 1})
    with pytest.raises(CheckpointError, match=r"config\.yaml.*expands"):
        read_yaml(write(18))


def network(body):
    imports = HEADER.replace('"": 13', '"": 13, "custom": 1')
    return onnx.parser.parse_model(f"{imports} g (float[400] x) => (float[400] y) {{ y = {body} }}")


@pytest.mark.parametrize("edited", [False, True])
@pytest.mark.parametrize("location", ["data", "../data", "{outside}/data", "secret"])
def test_an_onnx_file_reads_no_tensor_from_outside_its_folder(tmp_path, monkeypatch, location, edited):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "model" / "net.onnx").parent.mkdir()
    for name in ("data", "secret", "model/data"):
        (tmp_path / name).write_bytes(bytes(1600))
    model = network("Add(x, w)")
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[400], data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location.format(outside=tmp_path))
    path.write_bytes(data := model.SerializeToString())
    if location == "data":
        assert len(cpu_session(path, data if edited else None).get_inputs()) == 1
    else:
        with pytest.raises(CheckpointError, match=r"net\.onnx"):
            cpu_session(path, data if edited else None)


def test_an_onnx_file_gets_no_operator_of_its_own(tmp_path):
    onnx.save(network("custom.Mark(x)"), tmp_path / "net.onnx")
    with pytest.raises(CheckpointError, match=r"net\.onnx.*Mark"):
        cpu_session(tmp_path / "net.onnx")


def test_released_encoders_are_freed_and_come_back_the_same(folder):
    def voice():
        return [value.tolist() if hasattr(value, "tolist") else value for value in vars(prepare(CLIP)).values()]

    family = folder.open()
    if not family.capabilities.clones:
        pytest.skip("it has no encoders")
    prepare = family.prepare_voice
    before = voice()
    encoders = [weakref.ref(encoder) for encoder in family._encoders.values()]
    family.release_encoders()
    assert encoders and not any(encoder() for encoder in encoders)
    assert voice() == before
