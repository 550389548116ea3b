import asyncio
import json
import shutil
import sys
from types import SimpleNamespace

import httpx
import pytest
from xinference.client import AsyncClient

from tests.support.timing import ENDLESS_FRAMES, ENDLESS_TEXT
from tests.tiny.gguf_files import write_qwen3
from xinference_tts_plugin import InvalidRequest, catalog
from xinference_tts_plugin.client import DownloadFailed, LaunchFailed, Server, ServerError
from xinference_tts_plugin.serving.launcher import LocalServer
from xinference_tts_plugin.serving.xinference.launch import downloading, load_arguments

QWEN = "Qwen3-TTS-12Hz-0.6B-CustomVoice"
SHORT = {"response_format": "pcm", "max_new_tokens": 4, "seed": 1}


def test_every_model_is_listed_with_its_hubs_and_quantizations(server):
    listing = httpx.get(f"{server.endpoint}/v1/model_registrations/audio?detailed=true", timeout=60).json()
    specs = {model["model_name"]: model["model_specs"] for model in listing}
    for name, entry in catalog.entries().items():
        ours = [(s["model_hub"], s["quantization"]) for s in specs[name] if s["model_engine"] == "tts-plugin"]
        expected = [(hub, quantization) for hub in entry.hubs for quantization in ("none", *entry.quantizations)]
        gguf = ("F32", "BF16", "Q8_0", "Q4_K_M") if name.startswith("Qwen3") else ()
        assert ours == expected + [("huggingface", quantization) for quantization in gguf]


def test_the_built_in_engine_stays_reachable_and_the_default(server, checkpoint):
    """Its own package is not installed here, and only that engine asks for it."""
    with pytest.raises(RuntimeError, match=r"qwen[-_]tts"):
        server.client.launch_model(
            QWEN, "audio", model_path=str(checkpoint("qwen3-customvoice")), enable_virtual_env=False
        )


def test_the_command_line_launches_a_folder_with_a_quantization(server, served_presets):
    described = server.client.describe_model("presets")
    assert (described["model_engine"], described["quantization"]) == ("tts-plugin", "int8")
    assert served_presets.speech("Hello.", **SHORT)


def test_a_registered_fine_tune_launches_and_clones_with_both_clients(server, xinference, checkpoint, clip, tmp_path):
    description = {
        "version": 2,
        "model_name": "my-voice",
        "model_family": "qwen3_tts",
        "engine": "tts-plugin",
        "model_uri": checkpoint("qwen3-base").as_uri(),
        "model_ability": ["text2audio", "text2audio_voice_cloning"],
        "multilingual": True,
    }
    (tmp_path / "my-voice.json").write_text(json.dumps(description))
    registered = xinference("register", "--model-type", "audio", "--file", tmp_path / "my-voice.json", "--persist")
    assert registered.returncode == 0, registered.stderr
    with pytest.raises(LaunchFailed, match=r"Unknown quantization 'int3'.*exact"):
        server.launch("my-voice", quantization="int3")
    request = {"input": "Hello.", "prompt_speech": clip, "prompt_text": "A recording.", **SHORT}

    async def launch_and_speak():
        client = AsyncClient(server.endpoint)
        model = await client.get_model(await client.launch_model("my-voice", "audio", quantization="exact"))
        try:
            pieces = [piece async for piece in await model.speech(**request, stream=True)]
            return await model.speech(**request), b"".join(pieces)
        finally:
            await model.close()
            await client.close()

    whole, streamed = asyncio.run(launch_and_speak())
    model = server.client.get_model("my-voice")
    assert server.client.describe_model("my-voice")["quantization"] == "exact"
    assert len(whole) == len(streamed) > 0
    assert model.speech(**request) == whole
    assert model.speech(**request | {"prompt_text": None}) != whole
    unreadable = httpx.post(
        f"{server.endpoint}/v1/audio/speech",
        data={"model": "my-voice", "input": "Hello.", "stream": "true"},
        files={"prompt_speech": b"not a recording"},
        timeout=60,
    )
    assert unreadable.status_code == 400

    # The model has to go anyway, so it goes in the middle of a stream, which must not look complete.
    endless = {"model": "my-voice", "input": ENDLESS_TEXT, "max_new_tokens": ENDLESS_FRAMES, "stream": True}
    with httpx.stream("POST", f"{server.endpoint}/v1/audio/speech", json=endless, timeout=120) as reply:
        assert reply.status_code == 200
        server.client.terminate_model("my-voice")
        with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
            reply.read()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_bach": 2}, "Unknown launch option 'max_bach'. Did you mean 'max_batch'"),
        ({"max-batch": "many"}, "'max-batch' must be a whole number"),
        ({"backend": 1}, "'backend' must be text"),
        ({"quantization": "int3"}, "quantization.*int3"),
    ],
)
def test_a_bad_launch_option_is_refused(server, checkpoint, options, message):
    with pytest.raises(LaunchFailed, match=message):
        server.launch(QWEN, model_path=checkpoint("qwen3-customvoice"), **options)


def test_a_backend_goes_to_load_only_if_it_is_given():
    spec = SimpleNamespace(quantization=None)
    assert load_arguments(spec, {"backend": "torch"}) == {"quantization": "auto", "backend": "torch"}
    assert load_arguments(spec, {"backend": None}) == {"quantization": "auto"}
    spec.engine = "tts-plugin-openvino"
    assert load_arguments(spec, {}) == {"quantization": "auto", "backend": "openvino"}
    with pytest.raises(InvalidRequest, match="has its own backend"):
        load_arguments(spec, {"backend": "torch"})


@pytest.mark.parametrize(
    ("engine", "quantization", "extra"), [("tts-plugin", "Q8_0", "gguf"), ("tts-plugin-openvino", "none", "openvino")]
)
def test_a_missing_extra_is_named_before_the_download(monkeypatch, engine, quantization, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(InvalidRequest, match=f"needs the optional '{extra}' extra"):
        downloading(SimpleNamespace(engine=engine, quantization=quantization), manager=None).__enter__()


def test_a_damaged_checkpoint_fails_the_launch_with_the_file_s_name(server, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("qwen3-customvoice"), tmp_path / "damaged")
    weights = folder / "speech_tokenizer/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(LaunchFailed, match=r"speech_tokenizer/model\.safetensors"):
        server.launch(QWEN, model_path=folder, model_uid="damaged")
    assert "damaged" not in server.client.list_models()


def test_a_folder_is_not_served_under_the_name_of_another_family(server, checkpoint):
    with pytest.raises(LaunchFailed, match=r"holds a spark_tts model, but Piper is a piper model.*Spark-TTS-0\.5B"):
        server.launch("Piper", model_path=checkpoint("spark-0.5b"), model_uid="mistaken")
    assert "mistaken" not in server.client.list_models()


def test_an_interrupted_download_is_completed_by_a_later_launch(server, server_home, fake_hub, checkpoint, tmp_path):
    entry = catalog.find("Qwen3-TTS-12Hz-1.7B-CustomVoice")
    repository = shutil.copytree(checkpoint("qwen3-customvoice"), tmp_path / "repository")
    for name in entry.contents:  # the real repository also has files that we do not read
        (repository / name).touch()
    fake_hub.repositories[entry.hubs["huggingface"].id] = repository
    fake_hub.withheld = {"model.safetensors"}
    with pytest.raises(DownloadFailed):
        server.launch(entry.name)

    # What a worker leaves if it is killed while it fills its download folder, which Xinference would then trust.
    folder = server_home / "cache/v2" / entry.name.replace(".", "_")
    folder.mkdir(parents=True)
    (folder / "config.json").symlink_to(checkpoint("qwen3-customvoice") / "config.json")
    with pytest.raises(DownloadFailed, match="Could not download"):
        server.launch(entry.name)

    fake_hub.withheld = set()
    with Server(server.endpoint) as remote:
        shares = []
        uid = remote.launch(entry.name, progress=shares.append, quantization="exact")
        assert shares[0] < shares[-1] == 1
        assert server.client.get_model(uid).speech("Hello.", **SHORT)
        remote.terminate(uid)
        assert uid not in remote.models()


def test_a_gated_model_says_how_to_get_access(server):
    with pytest.raises(DownloadFailed, match=r"huggingface\.co/fishaudio/s1-mini and accept its terms.*HF_TOKEN"):
        server.launch("FishAudio-S1-mini")


def test_a_gguf_quantization_downloads_only_its_own_files_and_streams(server, fake_hub, checkpoint, tmp_path):
    write_qwen3(checkpoint("qwen3-customvoice"), tmp_path, "Q8_0")
    write_qwen3(checkpoint("qwen3-customvoice"), tmp_path, "F32")
    fake_hub.repositories["Serveurperso/Qwen3-TTS-GGUF"] = tmp_path
    fake_hub.withheld = {path.name for path in tmp_path.glob("*F32*")}
    model = server.launch(QWEN, quantization="Q8_0", model_uid="gguf")
    fake_hub.withheld = set()
    assert server.client.describe_model("gguf")["quantization"] == "Q8_0"
    assert len(b"".join(model.speech("Hello.", stream=True, **SHORT))) == len(model.speech("Hello.", **SHORT)) > 0
    server.client.terminate_model("gguf")


def test_a_second_server_does_not_mistake_the_first_for_itself(server):
    with pytest.raises(ServerError, match=f"Cannot listen on 127.0.0.1:{server.port}"), LocalServer(port=server.port):
        pass
