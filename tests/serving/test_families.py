"""The families that clone, each launched from the command line and used through the client and the web UI."""

import subprocess

import pytest

from tests.support.server import SCRIPTS
from xinference_tts_plugin.voices import Library

SHORT = {"response_format": "pcm", "max_new_tokens": 6, "seed": 1}
FAMILIES = {
    # The keyword arguments of the platform's own Fish engine, and Spark's attributes.
    "fish": (
        {"temperature": 0.7, "top_p": 0.7, "repetition_penalty": 1.2, "chunk_length": 200, "normalize": True},
        {"chunk_length": 5},
    ),
    "cloner": ({"gender": "male", "pitch": "low", "pace": "high"}, {"pitch": "loud"}),
}


@pytest.fixture(scope="module", params=FAMILIES)
def uid(request, server, launch_tiny):
    if request.param == "cloner":
        request.getfixturevalue("served_cloner")
        yield "cloner"
    else:
        launch_tiny("FishAudio-S2-Pro", "fishaudio-s2", "fish")
        yield "fish"
        server.client.terminate_model("fish")


def test_it_speaks_and_clones_through_the_client(server, uid, clip):
    model, (own, bad) = server.client.get_model(uid), FAMILIES[uid]
    with pytest.raises(RuntimeError, match=next(iter(bad))):
        model.speech("Hello.", **SHORT, **bad)
    plain = model.speech("Hello.", **SHORT, **own)
    cloning = {"prompt_speech": clip, "prompt_text": "A recording.", **SHORT}
    cloned = model.speech("Hello.", **cloning)
    assert len(plain) > 0
    assert cloned != plain
    assert len(b"".join(model.speech("Hello.", stream=True, **cloning))) == len(cloned)


@pytest.fixture
def anna(uid, clip, tmp_path):
    """Saved from the command line, once the model is running."""
    (tmp_path / "anna.wav").write_bytes(clip)
    command = [
        SCRIPTS / "xinference-tts",
        "voices",
        "add",
        "anna",
        tmp_path / "anna.wav",
        "--transcript",
        "A recording.",
    ]
    saved = subprocess.run(command, capture_output=True, text=True)
    assert saved.returncode == 0, saved.stderr
    yield
    Library().remove("anna")


def test_a_saved_voice_works_by_name_in_a_tag_and_through_an_alias(server, uid, anna, clip):
    def speak(text="Hello.", **options):
        return server.client.get_model(uid).speech(text, **SHORT, **options)

    saved, default = speak(voice="anna"), speak()
    assert saved == speak(prompt_speech=clip, prompt_text="A recording.") != default
    assert speak("[voice anna] Hello.") == saved
    with pytest.raises(RuntimeError, match=r"Unknown voice 'ana'. Did you mean 'anna'\? Choose from: default.*anna"):
        speak(voice="ana")

    Library().alias("alloy", "anna", model=server.client.describe_model(uid)["model_name"])
    assert speak(voice="alloy") == saved
    assert speak() == default
    Library().alias("default", "anna")
    assert speak() == saved


def test_no_voice_is_the_default_and_the_names_that_clients_send_work(server, uid):
    def speak(voice):
        return server.client.get_model(uid).speech("Hello.", voice, **SHORT)

    assert speak(None) == speak("") == speak("default") == speak("alloy")
    assert speak("nova") == speak("中文女") != speak("onyx") == speak("中文男")


def test_it_clones_in_the_web_ui(tab, server, uid, clip):
    tab.goto(f"{server.endpoint}/running-model/{uid}")
    tab.get_by_role("textbox", name="Text", exact=False).first.fill("Hi.")
    tab.locator("input[type=file]").set_input_files({"name": "me.wav", "mimeType": "audio/wav", "buffer": clip})
    with tab.expect_response("**/v1/audio/speech") as reply:
        tab.get_by_role("button", name="Generate", exact=True).click()
    assert reply.value.status == 200, reply.value.text()
    assert reply.value.request.headers["content-type"].startswith("multipart/form-data")
    tab.wait_for_function("[...document.querySelectorAll('audio')].some(player => player.duration > 4)")
