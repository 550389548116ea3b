"""The model object as a replica calls it, in this process."""

import asyncio
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support.timing import ENDLESS_TEXT, until
from xinference_tts_plugin import InvalidRequest, Overloaded, SynthesisFailed, load
from xinference_tts_plugin.audio import FORMATS, encode
from xinference_tts_plugin.engine.frames import FrameWorker
from xinference_tts_plugin.errors import ModelLost
from xinference_tts_plugin.pipeline.voice_resolver import VoiceResolver
from xinference_tts_plugin.serving.replica import adapter, synthesis
from xinference_tts_plugin.serving.replica.messages import AudioChunk, ReplicaRequest
from xinference_tts_plugin.voices import Directory


@pytest.fixture
def replica(checkpoint):
    replica = adapter.SpeechModel.__new__(adapter.SpeechModel)
    replica._streams = weakref.WeakValueDictionary()
    with load(checkpoint("qwen3-customvoice"), "cpu", max_requests=3) as replica._model:
        yield replica


def replica_request(text="Hello.", voice="default", **fields):
    return ReplicaRequest(text, {"voice": voice, "max_new_tokens": 3}, Directory(), "pcm", **{"live": True} | fields)


@pytest.mark.parametrize("started", [True, False])
def test_a_dropped_stream_frees_the_thread_that_waits_for_its_text(replica, started):
    async def drop():
        before = set(threading.enumerate())
        stream = await replica.speech(tts_request=replica_request("", incremental=True))
        (feeder,) = (thread for thread in set(threading.enumerate()) - before if thread.name == "tts-feeder")
        if started:
            await anext(stream)
        del stream
        await asyncio.to_thread(feeder.join, 30)
        return feeder

    assert not asyncio.run(drop()).is_alive()
    assert not replica._streams


@pytest.mark.parametrize("incremental", [False, True])
def test_hanging_up_ends_a_stream_s_threads_though_its_generator_is_kept(replica, incremental):
    async def leave():
        before, asked = set(threading.enumerate()), replica_request(ENDLESS_TEXT, incremental=incremental)
        stream = await replica.speech(tts_request=asked)
        await anext(stream)
        waiting = asyncio.ensure_future(anext(stream))
        await asyncio.sleep(0)
        ours = [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("tts-")]
        await replica.cancel_stream(asked.id)
        await asyncio.wait_for(waiting, 60)
        assert len(ours) >= 2
        await asyncio.to_thread(until, lambda: not any(thread.is_alive() for thread in ours))

    asyncio.run(leave())


def test_a_turn_whose_server_has_gone_does_not_wait_for_ever(replica, monkeypatch):
    async def wait():
        return [packed async for packed in await replica.speech(tts_request=replica_request("", incremental=True))]

    monkeypatch.setattr(synthesis, "IDLE_SECONDS", 0.01)
    with pytest.raises(SynthesisFailed, match="never came"):
        asyncio.run(wait())


def test_voices_that_are_slow_to_prepare_delay_no_stream_and_no_refusal(replica, monkeypatch):
    preparing, prepared, speaker = threading.Semaphore(0), threading.Event(), VoiceResolver.speaker

    def slowly(resolver, asked, name, *arguments, **options):
        if name == "ryan":
            preparing.release()
            assert prepared.wait(60)
        return speaker(resolver, asked, name, *arguments, **options)

    async def crowd():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        slow = [
            asyncio.create_task(replica.speech(tts_request=replica_request(voice="ryan", live=False))) for _ in range(2)
        ]
        for _ in slow:
            await asyncio.to_thread(preparing.acquire)
        stream = await replica.speech(tts_request=replica_request())
        with pytest.raises(Overloaded):
            await replica.speech(tts_request=replica_request())
        assert [AudioChunk.unpack(packed) async for packed in stream][-1].last
        prepared.set()
        assert all(AudioChunk.unpack(packed).audio for packed in await asyncio.gather(*slow))

    monkeypatch.setattr(VoiceResolver, "speaker", slowly)
    asyncio.run(crowd())


@pytest.mark.parametrize("container", FORMATS)
def test_a_whole_reply_is_the_file_that_python_would_write(replica, container):
    asked = replace(replica_request("Hello. [pause 1] Again.", live=False), container=container)
    reply = AudioChunk.unpack(asyncio.run(replica.speech(tts_request=asked)))
    speech = replica._model.synthesize(asked.text, seed=reply.seed, **asked.options)
    assert reply.audio == encode(speech.audio, speech.sample_rate, container, keep_rate=True)


def test_a_whole_reply_that_outgrows_its_limit_is_refused_and_a_stream_is_not(replica, monkeypatch):
    async def ask():
        with pytest.raises(InvalidRequest, match=r"at most 1 MB\. Ask for a stream"):
            await replica.speech(tts_request=replica_request("[pause 60]", live=False))
        return [
            AudioChunk.unpack(packed).audio
            async for packed in await replica.speech(tts_request=replica_request("[pause 60]"))
        ]

    monkeypatch.setattr(synthesis, "MAX_FILE_BYTES", 2**20)
    assert len(b"".join(asyncio.run(ask()))) == 60 * 24000 * 2


def test_a_replica_whose_engine_has_stopped_ends_its_process_to_be_replaced(replica, monkeypatch):
    async def speak_twice():
        exits = asyncio.Queue()
        monkeypatch.setattr(os, "_exit", exits.put_nowait)
        for _ in range(2):
            with pytest.raises(ModelLost, match="ZeroDivisionError"):
                await replica.speech(tts_request=replica_request(live=False))
        return await asyncio.wait_for(exits.get(), 60)

    monkeypatch.setattr(adapter, "_EXIT_DELAY", 0)
    monkeypatch.setattr(FrameWorker, "step", lambda *arguments: 1 / 0)
    assert asyncio.run(speak_twice()) == 1
