"""Our own client against the real server."""

import json
from dataclasses import asdict

import pytest

from tests.voices.test_command import live_a_life, voices
from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.client import Server
from xinference_tts_plugin.synthesizers import ServedSynthesizer
from xinference_tts_plugin.voices import Library

SHORT = {"max_new_tokens": 6, "seed": 1}


@pytest.fixture
def remote(server):
    with Server(server.endpoint) as client:
        yield client


@pytest.fixture
def berta(remote, clip):
    yield remote.add_voice("Berta Ü.", clip, transcript="A recording.", attributes={"pitch": "low"}, model="m", seed=0)
    remote.delete_voice("Berta Ü.")


def test_a_model_s_abilities_are_those_that_it_has_in_python(remote, served_cloner, tiny):
    assert remote.models()["cloner"] == "Spark-TTS-0.5B"
    served, local = remote.abilities("cloner"), json.loads(json.dumps(asdict(tiny("spark-0.5b").info)))
    assert served.keys() == local.keys()
    assert {key for key in local if served[key] != local[key]} <= {"quantization", "backend"}
    assert served["sampling"].keys() == {"temperature", "top_k", "top_p", "repetition_penalty"}
    with pytest.raises(InvalidRequest, match="No model 'absent' is running"):
        remote.abilities("absent")


def test_a_voice_is_saved_spoken_renamed_and_replaced(remote, served_cloner, berta, clip):
    name, speaker = berta["name"], ServedSynthesizer(remote, "cloner")
    assert remote.voice(name) == berta
    assert (berta["attributes"], berta["model"], berta["seed"], berta["description"]) == (
        {"pitch": "low"},
        "m",
        0,
        None,
    )
    assert remote.recording(name) == clip
    cloned = remote.speak("cloner", "Hello.", {"prompt_speech": clip, "prompt_text": "A recording.", **SHORT})
    remote.rename_voice(name, "carla")
    assert remote.speak("cloner", "Hello.", {"voice": "carla", **SHORT}) == cloned
    with pytest.raises(InvalidRequest, match="Unknown voice"):
        remote.voice(name)
    remote.rename_voice("carla", name)

    before = speaker.voice_content(name)
    assert speaker.voice_content(name.upper()) == before
    remote.add_voice(name, remote.recording("clara"), transcript="A recording.", replace=True)
    assert speaker.voice_content(name) != before


def test_a_model_lists_the_names_that_it_can_speak_and_no_others(remote, served_cloner, served_presets, berta):
    presets = remote.abilities("presets")["voices"]
    Library().alias("Host", presets[1])
    Library().alias("Guest", berta["name"])
    try:
        menus = {uid: {voice["id"]: voice for voice in remote.voices(uid)} for uid in ("cloner", "presets", None)}
        assert [*menus["presets"]] == ["default", *presets, "Host"]
        assert [voice["kind"] for voice in menus["presets"].values()] == ["alias", *["preset"] * len(presets), "alias"]
        assert next(iter(menus["cloner"])) == "default"
        assert menus["cloner"]["Guest"].items() >= {"target": berta["name"], "transcript": "A recording."}.items()
        for uid in "cloner", "presets":
            for name in "Host", "Guest", berta["name"], "clara":
                assert name in menus[None]
                if name in menus[uid]:
                    assert remote.speak(uid, "Hello.", {"voice": name, **SHORT}).wav
                else:
                    with pytest.raises(InvalidRequest, match=r"cannot clone|is missing"):
                        remote.speak(uid, "Hello.", {"voice": name, **SHORT})
    finally:
        Library().unalias("Host")


def test_a_stream_tells_its_seed_and_rate(remote, served_cloner, clip):
    options = {"prompt_speech": clip, "sample_rate": 8000, **SHORT}
    with remote.stream("cloner", "Hello.", options) as stream:
        assert (stream.seed, stream.sample_rate) == (1, 8000)
        pcm = b"".join(stream)
    assert len(pcm) == len(remote.speak("cloner", "Hello.", options).wav.partition(b"data")[2][4:]) > 0
    with pytest.raises(InvalidRequest, match="Unknown voice"), remote.stream("cloner", "Hi.", {"voice": "nobody"}):
        pass


def test_the_voices_commands_use_a_servers_library(server, served_cloner, clip, tmp_path, monkeypatch):
    def served(*arguments):
        return voices(*arguments, "--endpoint", server.endpoint)

    shared = Library()
    monkeypatch.setenv("XINFERENCE_TTS_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    try:
        live_a_life(served, tmp_path, clip)
        served(
            "design", "bob", "--model", "cloner", "--gender", "male", "--max-new-tokens", 40, "--text", "[pause 1s] Hi."
        )
        assert shared.get("bob").transcript == "Hi." and not (tmp_path / "home").exists()
    finally:
        for name in {"Anna", "Anne", "bob"} & {voice.name for voice in shared.list()}:
            shared.remove(name)
