"""Real words on the int8 path, through a real Xinference."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.trained import OPTIONS
from tests.support.whisper import transcribe, word_error_rate
from xinference_tts_plugin.agent import connect
from xinference_tts_plugin.audio import encode

UID, RATE = "trained", 24000


@pytest.fixture(scope="module")
def served(trained_checkpoint, server):
    options = {"model_path": trained_checkpoint, "model_uid": UID, "device": "cpu", "quantization": "int8"}
    yield server.launch("Qwen3-TTS-12Hz-0.6B-CustomVoice", **options)
    server.client.terminate_model(UID)


def assert_heard(text, pcm):
    heard = transcribe(encode(np.frombuffer(pcm, "<i2") / np.float32(32768), RATE, "wav"))
    assert word_error_rate(text, heard) <= 0.2, heard


def test_four_callers_stream_at_once_and_each_gets_its_own_sentence(served, sentences):
    together = threading.Barrier(len(sentences), timeout=60)

    def call(text):
        together.wait()
        pieces = served.speech(text, response_format="pcm", stream=True, **OPTIONS)
        first = next(pieces)
        together.wait()  # all four streams are open
        return first + b"".join(pieces)

    with ThreadPoolExecutor(len(sentences)) as pool:
        for text, pcm in zip(sentences, pool.map(call, sentences), strict=True):
            assert_heard(text, pcm)


def test_the_websocket_gives_each_sentence_between_the_times_that_it_reports(server, served, sentences):
    async def words():
        for word in "\n\n".join(sentences).split(" "):
            yield f"{word} "

    async def turn():
        async with connect(server.endpoint, UID, **OPTIONS) as speech:
            return [event async for event in speech.speak(words())]

    events = asyncio.run(turn())
    pcm = b"".join(event for event in events if isinstance(event, bytes))
    reported = [event for event in events if isinstance(event, dict) and event["type"] == "sentence"]
    assert [(event["source"], event["problem"]) for event in reported] == [(text, None) for text in sentences]
    for event in reported:
        assert_heard(event["source"], pcm[2 * round(event["start"] * RATE) : 2 * round(event["end"] * RATE)])
