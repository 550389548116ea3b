"""The real `openai` package against the real server."""

import asyncio
import base64
import io
import json
import wave

import httpx
import numpy as np
import openai
import pytest

from tests.support.whisper import transcribe, word_error_rate
from xinference_tts_plugin.audio import encode, read_clip

TYPES = {"mp3": "mpeg", "opus": "ogg", "ogg": "ogg", "aac": "aac", "flac": "flac", "wav": "wav", "pcm": "pcm"}
# One for each format, so that a single transcription cannot make up for a format by repeating another.
SENTENCES = [
    "The weather is lovely today.",
    "Please close the kitchen window.",
    "My brother plays the piano.",
    "We are going to the station.",
    "This coffee is very good.",
    "She found a yellow flower.",
    "Thank you for your letter.",
]
TWO = "Good morning, everyone.\n\nIt is time to begin."


@pytest.fixture
def speech(server, served_piper):
    with openai.OpenAI(base_url=f"{server.endpoint}/v1", api_key="unused", max_retries=0) as client:
        yield client.audio.speech


def asking(text=TWO, response_format="pcm", **extra):
    body = {"seed": 1, **extra}
    return {"model": "Piper", "voice": "alloy", "input": text, "response_format": response_format, "extra_body": body}


def events(speech, **asked):
    with speech.with_streaming_response.create(**asked, stream_format="sse") as reply:
        assert reply.headers["Content-Type"].startswith("text/event-stream")
        return [json.loads(line.removeprefix("data: ")) for line in reply.iter_lines() if line]


def test_the_words_survive_every_format(speech):
    clips = []
    for (container, kind), sentence in zip(TYPES.items(), SENTENCES, strict=True):
        reply = speech.create(**asking(sentence, container))
        assert reply.response.headers["Content-Type"] == f"audio/{kind}"
        data = reply.content
        if container == "pcm":
            data = encode(np.frombuffer(data, "<i2") / np.float32(32768), 24000, "wav")
        clips += [read_clip(data, 16000), np.zeros(4000, np.float32)]
    heard = transcribe(encode(np.concatenate(clips), 16000, "wav"))
    assert word_error_rate(" ".join(SENTENCES), heard) < 0.1, heard  # a lost sentence would be more


def test_streaming_async_and_events_carry_the_same_audio(server, speech):
    async def listen():
        async with (
            openai.AsyncOpenAI(base_url=f"{server.endpoint}/v1", api_key="unused") as client,
            client.audio.speech.with_streaming_response.create(**asking(), stream_format="audio") as reply,
        ):
            return b"".join([data async for data in reply.iter_bytes()])

    with speech.with_streaming_response.create(**asking()) as reply:
        assert reply.headers["Transfer-Encoding"] == "chunked"
        audio = b"".join(reply.iter_bytes())
    *deltas, done = events(speech, **asking())
    assert ({delta["type"] for delta in deltas}, done["type"]) == ({"speech.audio.delta"}, "speech.audio.done")
    assert len(deltas) > 1
    assert b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == audio == asyncio.run(listen())
    assert done["duration"] == pytest.approx(len(audio) / 2 / 24000, abs=0.01)


def test_a_streamed_wav_has_one_header_and_a_whole_one_has_true_sizes(speech):
    streamed, whole = (speech.create(**asking(TWO, "wav", **extra)).content for extra in ({}, {"stream": False}))
    assert streamed.count(b"RIFF") == 1
    with wave.open(io.BytesIO(streamed)) as live, wave.open(io.BytesIO(whole)) as file:
        assert file.getnframes() == len(file.readframes(10**6)) // 2 == len(live.readframes(10**6)) // 2


def test_pcm_names_a_rate_that_is_not_openai_s(speech):
    native = speech.create(**asking("Hi.", "wav")).response.headers["X-Sample-Rate"]
    for asked, rate in (8000, 8000), ("native", native):
        headers = speech.create(**asking("Hi.", sample_rate=asked)).response.headers
        assert headers["Content-Type"] == f"audio/pcm;rate={rate};channels=1"


def test_timestamps_come_as_events_or_in_a_document(speech):
    reply = speech.create(**asking(timestamps=True)).json()
    first, second = reply["segments"]
    assert [first["source"].strip(), second["source"].strip()] == TWO.split("\n\n")
    assert 0 <= first["start"] < first["end"] <= second["start"] < second["end"] <= reply["duration"]
    assert len(base64.b64decode(reply["audio"])) / 2 / reply["sample_rate"] == pytest.approx(reply["duration"])
    assert reply["srt"].count(" --> ") == reply["vtt"].count(" --> ") == 2
    live = [event for event in events(speech, **asking(timestamps=True)) if event["type"] == "speech.segment"]
    assert [(event["problem"], event["retries"]) for event in live] == [(None, 0)] * 2
    assert [event["end"] for event in live] == pytest.approx([first["end"], second["end"]], abs=0.02)


def test_every_way_to_give_an_option_means_the_same(server, speech):
    def post(**sent):
        return httpx.post(f"{server.endpoint}/v1/audio/speech", timeout=120, **sent).raise_for_status().content

    expected = speech.create(**asking("A dog.", sample_rate=16000) | {"voice": {"id": "alloy"}}).content
    fields = {"model": "Piper", "input": "A cat.", "voice": "alloy", "format": "pcm"}
    options = {"seed": 1, "sample_rate": 16000, "lexicon": '{"cat": "dog"}'}
    assert post(json=fields | options | {"user": "someone", "instructions": ""}) == expected
    assert post(json=fields | {"kwargs": options}) == expected
    assert post(files={name: (None, str(value)) for name, value in (fields | options).items()}) == expected


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"instructions": "Whisper."}, "does not follow instructions"),
        ({"instructions": "Whisper.", "stream_format": "sse"}, "does not follow instructions"),
        ({"voice": {"id": "nobody"}}, "Unknown voice"),
        ({"extra_body": {"sample_rat": 8000}}, "Did you mean 'sample_rate'"),
    ],
)
def test_a_refusal_names_its_cause(speech, asked, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        speech.create(**asking() | asked)


def test_the_sdk_creates_a_voice_that_speaks(server, served_cloner, clip):
    with openai.OpenAI(base_url=f"{server.endpoint}/v1", api_key="unused", max_retries=0) as client:
        voice = client.audio.voices.create(name="Made here", audio_sample=("me.wav", clip), consent="cons_1")
        try:
            assert (voice.id, voice.object, voice.type) == ("Made here", "audio.voice", "audio_sample")
            brief = {"max_new_tokens": 4}
            assert client.audio.speech.create(
                model="cloner", voice={"id": voice.id}, input="Hi.", extra_body=brief
            ).content
        finally:
            httpx.delete(f"{server.endpoint}/v1/audio/voices/{voice.id}")
