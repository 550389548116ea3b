"""Xinference's own web UI, in headless Chromium. Screenshots are left in each test's temporary folder."""

import re

import pytest

from tests.tiny.gguf_files import write_qwen3
from xinference_tts_plugin.client import Server

DESIGNER = "Qwen3-TTS-12Hz-1.7B-VoiceDesign"
HAS_SOUND = "document.querySelector('audio')?.buffered.length && document.querySelector('audio').buffered.end(0) > {}"


def generate(tab, seconds):
    """Press the button, wait until the player has decoded that much, and return what the page sent."""
    with tab.expect_response("**/v1/audio/speech") as reply:
        tab.get_by_role("button", name="Generate", exact=True).click()
    assert reply.value.status == 200, reply.value.text()
    tab.wait_for_function(HAS_SOUND.format(seconds))
    return reply.value.request.post_data_json


def launch(tab, server, engine, quantization, model_path, screenshot):
    tab.goto(f"{server.endpoint}/launch-model/audio")
    tab.get_by_placeholder("Search for model name").fill(DESIGNER)
    with tab.expect_response(f"**/v1/engines/audio/{DESIGNER}*"):
        tab.get_by_role("button", name=DESIGNER).get_by_role("button", name="Launch", exact=True).click()
    form = tab.get_by_role("dialog")
    for shown, choice in (r"Model Engine|tts-plugin.*", engine), (r"Quantization|none|exact|Q8_0", quantization):
        form.get_by_text(re.compile(f"^({shown})$")).last.click()
        tab.get_by_text(choice, exact=True).last.click()
    form.get_by_placeholder("provide the model directory").fill(str(model_path))
    tab.screenshot(path=screenshot)
    form.get_by_role("button", name="Deploy").click()
    tab.wait_for_url("**/running-model", timeout=300_000)


def test_the_launch_form_starts_a_model_that_takes_an_instruction(tab, server, checkpoint, tmp_path):
    launch(tab, server, "tts-plugin", "exact", checkpoint("qwen3-voicedesign"), tmp_path / "launch.png")
    described = server.client.describe_model(DESIGNER)
    assert (described["model_engine"], described["quantization"]) == ("tts-plugin", "exact")

    tab.goto(f"{server.endpoint}/running-model/{DESIGNER}")
    tab.get_by_role("textbox", name="Text").fill("Hello.")
    tab.get_by_role("textbox", name="Voice instruction").fill("A calm narrator.")
    assert "A calm narrator." in generate(tab, seconds=0.05)["kwargs"]
    server.client.terminate_model(DESIGNER)


def test_the_launch_form_offers_openvino_and_gguf(tab, server, checkpoint, tmp_path):
    talker = write_qwen3(checkpoint("qwen3-voicedesign"), tmp_path, "Q8_0")
    launch(tab, server, "tts-plugin-openvino", "Q8_0", talker, tmp_path / "launch.png")
    with Server(server.endpoint) as remote:
        info = remote.abilities(DESIGNER)
        assert (info["backend"].partition("-")[0], info["quantization"]) == ("openvino", "Q8_0")
    request = {"instruct": "Calm.", "max_new_tokens": 4, "response_format": "pcm"}
    assert b"".join(server.client.get_model(DESIGNER).speech("Hello.", stream=True, **request))
    server.client.terminate_model(DESIGNER)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_the_speech_page_plays_speech(tab, server, served_piper, tmp_path, stream):
    tab.goto(f"{server.endpoint}/running-model/Piper")
    tab.get_by_role("textbox", name="Text").fill("The quick brown fox jumps over the lazy dog.")
    tab.get_by_role("switch").set_checked(stream)
    assert bool(generate(tab, seconds=2).get("stream")) == stream
    tab.screenshot(path=tmp_path / "speech.png")
