"""Word times, SSML, telephone formats and interruptions on the real server."""

import asyncio
import base64
import io
import json
from pathlib import Path

import av
import httpx
import numpy as np
import pytest
from huggingface_hub import snapshot_download

from tests.serving.api.test_websocket import dial  # noqa: F401
from tests.support.signals import snr_db
from xinference_tts_plugin.agent import connect
from xinference_tts_plugin.alignment.aligner import DEFAULT_MODEL
from xinference_tts_plugin.utils.wire import SPEECH

TEXT = 'Good morning. Your **total** is <mark name="price"/>$24.90, thank you.'
WORDS = ["Good", "morning", "Your", "total", "is", "$24.90", "thank", "you"]


@pytest.fixture
def post(server, served_piper):
    return lambda **fields: httpx.post(
        server.endpoint + SPEECH, json={"model": "Piper", "input": TEXT, **fields}, timeout=120
    )


def test_every_route_gives_the_same_words_and_marks(post, served_piper, dial):  # noqa: F811
    whole = post(word_timestamps=True).json()
    assert [TEXT[word["source_start"] : word["source_end"]] for word in whole["words"]] == WORDS
    assert whole["marks"] == [{"name": "price", "time": whole["words"][5]["start"], "estimated": False}]
    assert json.loads(served_piper.speech(TEXT, word_timestamps=True))["words"] == whole["words"]

    lines = post(word_timestamps=True, stream_format="sse").text.split("data: ")[1:]
    socket = dial()
    socket.send("settings", word_timestamps=True, sample_rate=22050)
    socket.say(*TEXT)
    for events in map(json.loads, lines), socket.until()[1]:
        events = list(events)
        assert [word for event in events for word in event.get("words", ())] == whole["words"]
        assert [event["time"] for event in events if event["type"].endswith("mark")] == [whole["marks"][0]["time"]]
    assert "stream_format" in post(word_timestamps=True, stream=True).json()["detail"]


def test_malformed_ssml_is_refused_before_any_audio(post):
    reply = post(input="<speak>" + "A fine sentence. " * 50 + "\n<s>Oh.</speak>")
    assert reply.status_code == 400 and "line 2, column 9" in reply.json()["detail"]


@pytest.mark.parametrize(("container", "kind"), [("mulaw", "audio/PCMU"), ("alaw", "audio/PCMA")])
def test_telephone_formats(post, dial, container, kind):  # noqa: F811
    expected = np.frombuffer(post(response_format="pcm", sample_rate=8000).content, "<i2")
    reply = post(response_format=container)
    assert (reply.headers["content-type"], reply.headers["x-sample-rate"]) == (kind, "8000")
    with av.open(io.BytesIO(reply.content), format=container) as file:
        decoded = np.concatenate([frame.to_ndarray()[0] for frame in file.decode()])
    assert snr_db(expected / 32768, decoded / 32768) > 30
    assert len(post(response_format=container, sample_rate=16000, stream=False).content) == pytest.approx(
        2 * len(expected), abs=9
    )
    assert base64.b64decode(post(response_format=container, timestamps=True).json()["audio"]) == reply.content
    socket = dial()
    socket.send("settings", response_format=container)
    assert socket.next("settings")["sample_rate"] == 8000
    socket.say(TEXT)
    assert socket.until()[0] == reply.content


def test_a_sentence_is_announced_before_its_audio(dial):  # noqa: F811
    socket = dial()
    socket.send("settings", timestamps=True)
    socket.say(TEXT)
    audio, events = socket.until("sentence_started")
    assert not audio and events[-1]["source"] == "Good morning."
    audio, events = socket.until("sentence_started")
    assert events[-1]["start"] == pytest.approx(len(audio) / 48000)
    assert TEXT[events[-1]["source_start"] :].startswith("Your")


def test_an_interrupt_gives_what_was_heard_of_a_turn_that_is_done(server, served_piper):
    async def talk():
        async with connect(server.endpoint, "Piper", word_timestamps=True) as speech:
            events = [event async for event in speech.speak(TEXT) if isinstance(event, dict)]
            words = [word for event in events for word in event.get("words", ())]
            [event async for event in speech.speak("Another turn.")]
            answers = []
            for played, turn in (0, 1), (words[3]["end"], 1), (words[5]["start"] + 0.1, 1), (99, 1), (99, None), (1, 7):
                await speech.interrupt(played, turn)
                answers.append(await speech.receive())
            return [(answer["turn"], answer["heard"], answer["estimated"]) for answer in answers]

    heard = ["", "Good morning. Your **total**", "Good morning. Your **total** is", TEXT]
    assert asyncio.run(talk()) == [
        *((1, text, False) for text in heard),
        (2, "Another turn.", False),
        (None, "", False),
    ]


def test_without_the_aligner_what_was_heard_is_an_estimate(dial, served_presets):  # noqa: F811
    socket = dial("presets")
    socket.send("settings", max_new_tokens=25)
    socket.send("text", text="Aa bb cc dd ee fff. And then")
    sentence = socket.next("sentence")
    socket.send("interrupt", played=sentence["end"] * 0.45)
    assert socket.next() == {"type": "interrupted", "turns": [1], "turn": 1, "heard": "Aa bb cc", "estimated": True}
    socket.send("interrupt", played=-1)
    assert socket.next()["status"] == 400


@pytest.mark.download
def test_the_aligner_is_downloaded_and_its_words_come_while_the_turn_is_open(dial, served_presets, fake_hub):  # noqa: F811
    fake_hub.repositories[DEFAULT_MODEL] = Path(
        snapshot_download(DEFAULT_MODEL, allow_patterns=["*.json", "*.safetensors"])
    )
    socket = dial("presets")
    socket.send("settings", max_new_tokens=25, word_timestamps=True)
    socket.say("One.")
    socket.send("text", text="Good day. And then")
    events = socket.until()[1] + socket.until("words")[1]
    assert [[word["text"] for word in event["words"]] for event in events if "words" in event] == [
        ["One"],
        ["Good", "day"],
    ]
    order = [(event["type"], event.get("turn")) for event in events]
    assert order.index(("started", 2)) < order.index(("words", 1))  # the next turn did not wait for the download
    socket.send("interrupt", played=0.01)
    assert socket.next()["estimated"] is False
