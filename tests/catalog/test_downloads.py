"""Downloads by name: what an interrupted one leaves is no checkpoint, and a complete one needs no network."""

import socket
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import huggingface_hub
import pytest

from tests.support.hub import COMMIT, Hub
from xinference_tts_plugin import CheckpointError, InvalidRequest, catalog, load

NAME, WEIGHTS = "Qwen3-TTS-12Hz-0.6B-CustomVoice", "speech_tokenizer/model.safetensors"


@pytest.fixture(params=[COMMIT, "main"], ids=["pinned", "branch"])
def hub(request, checkpoint, tmp_path, monkeypatch):
    """It has the catalog's model as a tiny one, and cuts the file `hub.cut` off half way."""
    folder, entry = checkpoint("qwen3-customvoice"), catalog.find(NAME)
    contents = tuple(name for name in entry.contents if (folder / name).exists())
    entry = replace(entry, contents=contents, hubs={"huggingface": catalog.Source("tiny/model", request.param)})
    monkeypatch.setattr(catalog.families, "find", lambda name: entry)
    with Hub() as hub:

        class Unreliable(hub.RequestHandlerClass):
            def _body(self, path):
                body = super()._body(path)
                return body[: len(body) // 2] if self.command == "GET" and path.endswith(hub.cut) else body

        hub.RequestHandlerClass, hub.cut = Unreliable, ()
        hub.repositories["tiny/model"] = folder
        local = partial(huggingface_hub.snapshot_download, endpoint=hub.endpoint, cache_dir=tmp_path, token=False)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", local)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("XINFERENCE_MODEL_SRC", "huggingface")
        yield hub


@pytest.fixture
def unplug(monkeypatch):
    """Takes the network away, and gives the list of attempts to use it."""
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise OSError("unplugged")

    def unplug():
        monkeypatch.setattr(socket, "getaddrinfo", refuse)
        monkeypatch.setattr(socket.socket, "connect", refuse)
        return attempts

    return unplug


def test_an_interrupted_download_is_refused_then_completed_then_needs_no_network(hub, unplug, tmp_path):
    def refused():
        with pytest.raises(CheckpointError, match=f"Could not download {NAME}"):
            load(NAME, "cpu", quantization="exact")
        assert list(tmp_path.rglob("config.json"))

    hub.cut = WEIGHTS
    refused()
    repositories, hub.repositories = hub.repositories, {}  # the hub is down, and the client falls back on its cache
    refused()
    hub.repositories, hub.cut = repositories, ()
    load(NAME, "cpu", quantization="exact").close()
    (fetched,) = tmp_path.rglob(WEIGHTS)
    assert fetched.read_bytes() == (repositories["tiny/model"] / WEIGHTS).read_bytes()

    attempts = unplug()
    with load(NAME, "cpu", quantization="exact") as model:
        assert len(model.synthesize("Hello.", max_new_tokens=1).audio)
    assert attempts == []


@pytest.mark.parametrize("hub", ["main"], indirect=True)
@pytest.mark.parametrize(("name", "is_gated"), [("FishAudio-S1-mini", True), ("FishSpeech-1.5", False)])
def test_only_a_gated_models_refusal_says_how_to_get_access(hub, checkpoint, name, is_gated):
    entry = catalog.find(name)
    hub.repositories[entry.hubs["huggingface"].id], hub.withheld = checkpoint("fishaudio-s1"), {"model.pth"}
    with pytest.raises(CheckpointError, match=f"Could not download {name}") as refusal:
        catalog.download(entry)
    assert ("accept its terms" in str(refusal.value)) == ("HF_TOKEN" in str(refusal.value)) == is_gated


def test_modelscope_is_asked_only_once_its_cache_proves_empty(monkeypatch, unplug, tmp_path):
    import modelscope

    real, attempts = modelscope.snapshot_download, unplug()

    def snapshot_download(*arguments, local_files_only, **options):
        if not local_files_only:
            raise ConnectionError("no route")
        return real(*arguments, local_files_only=True, cache_dir=tmp_path, **options)

    monkeypatch.setattr(modelscope, "snapshot_download", snapshot_download)
    with pytest.raises(CheckpointError, match=r"from modelscope: no route.*MODEL_SRC=huggingface"):
        catalog.download(catalog.find(NAME), "modelscope")
    assert attempts == []


@pytest.mark.server
@pytest.mark.parametrize("holder", catalog.HUBS)
@pytest.mark.parametrize("chosen", catalog.HUBS)
def test_a_complete_copy_in_either_cache_serves_load_and_a_launch(monkeypatch, unplug, tmp_path, holder, chosen):
    from xinference.model.audio import core
    from xinference.model.cache_manager import CacheManager

    entry = catalog.find(NAME)
    source = entry.hubs[holder]
    layout = {"huggingface": "models--", "modelscope": "models/"}[holder] + source.id.replace("/", "--")
    snapshot = tmp_path / holder / layout / "snapshots" / source.revision
    for name in entry.contents:
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).write_text(holder)
    for hub, library in (("huggingface", huggingface_hub), ("modelscope", import_module("modelscope"))):
        monkeypatch.setattr(library, "snapshot_download", partial(library.snapshot_download, cache_dir=tmp_path / hub))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "huggingface"))
    attempts = unplug()

    assert catalog.download(entry, chosen) == snapshot
    manager = CacheManager(core.match_audio(NAME, chosen, "tts-plugin"))
    manager._cache_dir = str(tmp_path / "launch")
    assert {Path(manager.cache(), name).read_text() for name in entry.contents} == {holder}
    assert attempts == []


def test_the_hub_is_never_switched(monkeypatch):
    monkeypatch.setenv("XINFERENCE_MODEL_SRC", "modelscope")
    with pytest.raises(CheckpointError, match=r"Piper is not on modelscope\. Use the hub huggingface"):
        catalog.download(catalog.find("Piper"))
    with pytest.raises(InvalidRequest, match="Did you mean 'huggingface'"):
        catalog.download(catalog.find(NAME), "hugginface")
