import io
import json
import re
import runpy
import select
import sys
import wave
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

import av
import httpx
import numpy as np
import pytest

from tests.support.server import MAX_REQUESTS, assert_every_place_comes_free, logged
from tests.support.timing import ENDLESS_FRAMES, ENDLESS_TEXT
from xinference_tts_plugin.audio import FORMATS

CODECS = {"mp3": "mp3", "wav": "pcm_s16le", "flac": "flac", "ogg": "opus", "opus": "opus", "aac": "aac"}
SENTENCE = "The quick brown fox jumps over the lazy dog."
ENDLESS = {"input": ENDLESS_TEXT, "max_new_tokens": ENDLESS_FRAMES, "stream": True, "response_format": "pcm"}


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.endpoint, timeout=120) as client:
        yield client


def request(http, model="presets", files=None, **given):
    """As Xinference's own client sends it: options travel as JSON text in `kwargs`."""
    fields = {
        name: given.pop(name) for name in ("input", "voice", "response_format", "speed", "stream") if name in given
    }
    kwargs = json.dumps({"max_new_tokens": 4} | given)
    body = {"model": model, "input": "Hello.", "stream": False, **fields, "kwargs": kwargs}
    return http.build_request(
        "POST", "/v1/audio/speech", **({"data": body, "files": files} if files else {"json": body})
    )


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("container", FORMATS)
def test_every_format_decodes_to_the_full_length(served_piper, container, stream):
    options = {"input": SENTENCE, "sample_rate": 24000, "seed": 1}
    seconds = len(served_piper.speech(**options, response_format="pcm")) / 2 / 24000
    reply = served_piper.speech(**options, response_format=container, stream=stream)
    data = b"".join(reply) if stream else reply
    if width := {"pcm": 2, "mulaw": 1, "alaw": 1}.get(container):
        decoded = len(data) / width / 24000
    else:
        with av.open(io.BytesIO(data)) as file:
            assert file.streams.audio[0].codec.canonical_name == CODECS[container]
            decoded = sum(frame.samples / frame.sample_rate for frame in file.decode(audio=0))
    assert seconds > 2
    assert decoded == pytest.approx(seconds, abs=0.15)


def test_options_reach_the_model(served_presets):
    def speak(**options):
        return served_presets.speech("Hello.", response_format="wav", **{"max_new_tokens": 6, "seed": 1} | options)

    assert speak() == speak() != speak(seed=2)
    assert speak(language="English") == speak(language="en")
    assert len(speak(speed=2.0)) < 0.7 * len(speak())
    with wave.open(io.BytesIO(speak(sample_rate=16000))) as wav:
        assert wav.getframerate() == 16000
        assert wav.getnframes() == len(wav.readframes(10**6)) // 2


def test_four_callers_hear_audio_at_once_and_hanging_up_frees_their_places(server, served_presets, http):
    with ExitStack() as calls:
        listeners = []
        for _ in range(MAX_REQUESTS):
            reply = http.send(request(http, **ENDLESS), stream=True)
            calls.callback(reply.close)
            assert reply.status_code == 200
            listeners.append(reply.iter_bytes())
        assert all(next(listener) for listener in listeners)
        # The model is full, so none of the four has finished.
        refused = http.send(request(http))
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert_every_place_comes_free(server)


def test_hanging_up_on_whole_replies_frees_their_places(server, served_presets, http):
    body = request(http, **ENDLESS | {"stream": False}).content
    with ExitStack() as stack:
        calls = [
            stack.enter_context(closing(HTTPConnection(server.host, server.port))) for _ in range(MAX_REQUESTS + 1)
        ]
        for call in calls:
            call.request("POST", "/v1/audio/speech", body, {"Content-Type": "application/json"})
        # Whichever came last is refused, which shows that all the others are in hand.
        answered, _, _ = select.select([call.sock for call in calls], [], [], 60)
        assert [call.getresponse().status for call in calls if call.sock in answered] == [429]
    assert_every_place_comes_free(server)


def test_a_reply_names_its_type_and_a_seed_that_repeats_it(served_presets, http):
    for stream in (False, True):
        # A longer stream is cut into chunks by the clock, and the cuts can move a sample's last bit.
        asked = {"stream": stream, "max_new_tokens": 2}
        reply = http.send(request(http, **asked, seed=-1))
        assert reply.headers["Content-Type"] == "audio/mpeg"
        assert "X-Speech-Problems" not in reply.headers
        seed = int(reply.headers["X-Speech-Seed"])
        same, other = (http.send(request(http, **asked, seed=given)).content for given in (seed, seed + 1))
        assert same == reply.content != other


def test_runaway_speech_is_reported(served_presets, http, server_home):
    """Seeded weights never say that they have finished."""
    runaway = {"input": "Hi.", "max_new_tokens": None, "temperature": 0, "seed": 77}
    assert http.send(request(http, **runaway)).headers["X-Speech-Problems"] == "runaway=1, silent=0"
    assert http.send(request(http, **runaway | {"seed": 78}, stream=True)).status_code == 200
    assert logged(server_home, "problems=runaway seed=78")


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("text", ["", " ", "。", "..."])
def test_nothing_to_say_is_a_short_silence(served_presets, http, text, stream):
    reply = http.send(request(http, input=text, stream=stream, response_format="pcm"))
    assert reply.status_code == 200, reply.text
    assert 0 < len(reply.content) < 48000
    assert not any(reply.content)


def test_text_and_audio_options_reach_the_model(served_piper):
    def speak(text, **options):
        return served_piper.speech(text, response_format="pcm", sample_rate=16000, seed=1, **options)

    assert speak("A cat.", lexicon={"cat": "dog"}) == speak("A dog.")
    quiet, loud = (np.frombuffer(speak(SENTENCE, loudness=level), "<i2").std() for level in (-36, -24))
    assert loud / quiet == pytest.approx(4, rel=0.2)
    short, long = (len(speak("One.\n\nTwo.", paragraph_pause=pause)) / 32000 for pause in (0.5, 1.5))
    assert long - short == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"voice": "nobody"}, "Unknown voice 'nobody'.*Choose from"),
        ({"language": "Klingon"}, "Unknown language 'Klingon'.*Choose from"),
        ({"temprature": 0.5}, "Did you mean 'temperature'"),
        ({"text": "Hello."}, "Unknown option 'text'"),
        ({"response_format": "midi"}, "Unknown format 'midi'.*mp3"),
        ({"speed": 100}, "speed"),
        ({"top_p": 2}, "top_p"),
        ({"seed": -7}, "Invalid seed -7"),
        ({"seed": "seven"}, "Invalid seed 'seven'"),
        ({"input": None}, "needs the field 'input'"),
        ({"input": "Hello. [voice nobody] Hello."}, "Unknown voice 'nobody'.*Choose from"),
        ({"voice": ["anna"]}, "Invalid voice"),
        ({"loudness": 40}, "Invalid loudness"),
        ({"prompt_speech": "clip.wav"}, "uploaded file"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_bad_input_gets_400_and_the_next_request_is_served(served_presets, http, bad, message, stream):
    reply = http.send(request(http, **bad, stream=stream))
    assert reply.status_code == 400, reply.text
    assert re.search(message, reply.json()["detail"])
    assert http.send(request(http, stream=stream)).status_code == 200


def test_cloning_is_refused_by_a_model_that_cannot_clone(served_presets, http, clip):
    reply = http.send(request(http, files={"prompt_speech": clip}))
    assert reply.status_code == 400
    assert "clon" in reply.json()["detail"]


def test_the_client_example_runs(server, served_piper, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "--endpoint", server.endpoint, "--model", "Piper", "--folder", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[3] / "examples/xinference_client.py"), run_name="__main__")
    assert [file.stat().st_size > 5000 for file in tmp_path.iterdir()] == [True] * 6
