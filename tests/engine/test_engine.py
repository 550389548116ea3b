"""The engine through the public model object, on tiny checkpoints."""

import asyncio
import gc
import queue
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.support.signals import snr_db
from tests.support.timing import ENDLESS_FRAMES, until
from xinference_tts_plugin import Overloaded, SynthesisFailed, load
from xinference_tts_plugin.backends import pytorch
from xinference_tts_plugin.backends.cpu import runner as cpu_runner
from xinference_tts_plugin.engine import loop

KIND = "qwen3-customvoice"
ENDLESS = {"max_new_tokens": ENDLESS_FRAMES}  # more than the engine makes ahead of a reader
REQUESTS = [
    {"text": "One.", "seed": 1, "max_new_tokens": 30},
    {"text": "A much longer sentence, with a prompt to match. " * 3, "seed": 2, "top_p": 0.7, "max_new_tokens": 12},
    {"text": "你好。", "language": "chinese", "temperature": 0, "max_new_tokens": 21},
    {"text": "One.", "seed": 4, "repetition_penalty": 1.8, "non_streaming_mode": False, "max_new_tokens": 25},
] * 4


@pytest.fixture
def fresh(checkpoint):
    """A model of this test's own, with room for one row and so two cache slots."""
    with load(checkpoint(KIND), device="cpu", quantization="exact", max_batch=1, max_requests=3) as model:
        yield model


@pytest.mark.parametrize("quantization", ["exact", "int8"])
def test_batching_and_chunking_leave_a_result_alone(tiny, quantization, batch_sizes):
    model = tiny(KIND, quantization)
    alone = [model.synthesize(**request) for request in REQUESTS[:4]] * 4
    sizes = batch_sizes(model, len(REQUESTS))
    streams = [model.stream(**request) for request in REQUESTS]
    with ThreadPoolExecutor(len(streams)) as pool:
        together = list(pool.map(lambda stream: stream.collect(), streams))
    assert max(sizes) > 3
    for expected, actual in zip(alone, together, strict=True):
        assert np.array_equal(expected.codes, actual.codes)
        assert snr_db(expected.audio, actual.audio) > 100


def test_a_codec_beside_the_frames_holds_none_of_them_up(tiny, checkpoint, monkeypatch):
    expected = [tiny(KIND).synthesize(**request) for request in REQUESTS[:4]]
    monkeypatch.setattr(pytorch.TorchRunner, "concurrent_codec", True)
    with load(checkpoint(KIND), device="cpu", quantization="exact") as model:
        step, decode, far_ahead = pytorch.TorchRunner.step, pytorch.TorchRunner.decode, threading.Event()

        def stepping(self, x, batch):
            if batch.steps.max() > 20:
                far_ahead.set()
            return step(self, x, batch)

        monkeypatch.setattr(pytorch.TorchRunner, "step", stepping)
        monkeypatch.setattr(pytorch.TorchRunner, "decode", lambda *call: far_ahead.wait(120) and decode(*call))
        for alone, stream in zip(expected, [model.stream(**request) for request in REQUESTS[:4]], strict=True):
            assert snr_db(alone.audio, stream.collect().audio) > 100
        monkeypatch.setattr(pytorch.TorchRunner, "decode", lambda *call: np.full(9, np.nan))
        with pytest.raises(SynthesisFailed, match="NaN"):
            model.synthesize(**REQUESTS[0])
    assert "tts-codec" not in {thread.name for thread in threading.enumerate()}


@pytest.mark.parametrize("kind", [KIND, "cosyvoice3-0.5b"])
def test_a_cpu_that_overlaps_its_codec_gives_the_same_speech(tiny, checkpoint, clip, monkeypatch, kind):
    voice = {} if kind == KIND else {"prompt_speech": clip, "prompt_text": "Words."}
    requests = [({"seed": n, "max_new_tokens": 12 + n, **voice}, n % 2 == 0) for n in range(4)]
    expected = [tiny(kind, "int8").start("Hello.", options, live=live).collect() for options, live in requests]
    monkeypatch.setattr(cpu_runner, "overlap_pays", lambda *_: True)
    with load(checkpoint(kind), device="cpu") as model:
        assert "tts-codec" in {thread.name for thread in threading.enumerate()}
        streams = [model.start("Hello.", options, live=live) for options, live in requests]
        for alone, speech in zip(expected, [stream.collect() for stream in streams], strict=True):
            assert np.array_equal(alone.codes, speech.codes)
            assert snr_db(alone.audio, speech.audio) > (100 if kind == KIND else 50)


def test_the_int8_path_follows_the_reference(tiny):
    exact, fast = (
        np.stack([tiny(KIND, q).synthesize("Hello.", seed=n, max_new_tokens=1).codes[:3, 0] for n in range(16)])
        for q in ("exact", "int8")
    )
    assert tiny(KIND, "int8").info.backend.startswith("numba")
    assert (exact == fast).mean() > 0.7


def test_a_cpu_gets_the_fast_path_by_default_and_torch_keeps_its_threads(checkpoint):
    before = torch.get_num_threads()
    with load(checkpoint(KIND), device="cpu") as model, ThreadPoolExecutor(1) as new_thread:
        assert model.info.quantization == "int8"
        assert torch.get_num_threads() == new_thread.submit(torch.get_num_threads).result() == before


def test_the_seed_decides_the_speech_and_is_reported(tiny):
    first, other = (tiny(KIND).synthesize("Hello.", max_new_tokens=6) for _ in range(2))
    assert not np.array_equal(first.codes, other.codes)
    assert np.array_equal(first.codes, tiny(KIND).synthesize("Hello.", max_new_tokens=6, seed=first.seed).codes)


def test_a_stream_starts_with_one_frame_and_its_chunks_grow(tiny):
    sizes = [len(chunk) // 1920 for chunk in tiny(KIND).stream("Hello.", max_new_tokens=150)]
    assert (sizes[0], sum(sizes)) == (1, 150)
    assert max(sizes) > 1


def test_async_callers_get_the_same_audio(tiny):
    async def listen(request):
        return np.concatenate([chunk async for chunk in tiny(KIND).stream(**request)])

    async def all_at_once():
        return await asyncio.gather(*map(listen, REQUESTS[:4]))

    for request, audio in zip(REQUESTS, asyncio.run(all_at_once()), strict=False):
        assert snr_db(tiny(KIND).synthesize(**request).audio, audio) > 100


def test_a_full_queue_refuses_and_closing_or_dropping_a_stream_makes_room(fresh):
    closed, dropped, waiting = (fresh.stream("Hello.", **ENDLESS) for _ in range(3))
    with pytest.raises(Overloaded, match="3 requests"):
        fresh.stream("One too many.")
    closed.close()
    del dropped
    assert len(next(waiting)) > 0
    assert fresh.synthesize("Hello.", max_new_tokens=3).codes.shape[1] == 3
    assert list(closed) == []


def test_closing_from_another_thread_ends_a_waiting_reader(fresh, monkeypatch):
    ended, step = threading.Event(), pytorch.TorchRunner.step
    monkeypatch.setattr(pytorch.TorchRunner, "step", lambda *arguments: ended.wait(60) and step(*arguments))
    stream = fresh.start("Hello.", ENDLESS, live=False)
    threading.Timer(0.05, stream.close).start()
    assert sum(map(len, stream)) == 0
    ended.set()


def test_streams_that_nobody_reads_give_up_their_slots(fresh, monkeypatch):
    monkeypatch.setattr(loop, "MAX_UNREAD", 0.5)
    monkeypatch.setattr(loop, "MAX_SILENCE", 0.3)
    unread = [fresh.stream("Hello.", **ENDLESS) for _ in range(2)]
    for stream in unread:
        next(stream)  # so it has a slot
    assert fresh.synthesize("Hello.", max_new_tokens=3).codes.shape[1] == 3
    until(lambda: unread[0].load["queued"] == 0)  # reading sooner would save a stream
    for stream in unread:
        with pytest.raises(SynthesisFailed, match="nobody read"):
            stream.collect()


def test_an_idle_request_gives_up_its_place_and_takes_it_back_when_it_goes_on(fresh, monkeypatch):
    words = queue.SimpleQueue()
    idle = fresh.stream(iter(words.get, None), **ENDLESS)
    with monkeypatch.context() as later:
        later.setattr(loop, "MAX_SILENCE", 0)
        first = fresh.stream("Hello.", **ENDLESS)
        next(first)
    others = [fresh.stream("Hello.", **ENDLESS) for _ in range(2)]
    words.put("Hello.")
    words.put(None)
    until(lambda: idle.load["queued"] == 4)
    others.pop().close()
    with pytest.raises(Overloaded):
        fresh.stream("One too many.")


def test_an_idle_model_gives_memory_back_and_then_speaks(fresh, monkeypatch):
    rests = queue.SimpleQueue()
    monkeypatch.setattr(loop, "REST_AFTER", 0.01)
    monkeypatch.setattr(loop, "return_freed_memory", lambda: rests.put(threading.current_thread()))
    for _ in range(2):
        assert len(fresh.synthesize("Hello.", max_new_tokens=2).audio)
        until(lambda: rests.get(timeout=60) is fresh._engine._thread)


def test_running_out_of_memory_while_encoding_a_voice_fails_that_request_alone(tiny, clip, monkeypatch):
    model = tiny("qwen3-base")

    def exhausted(voice):
        raise torch.OutOfMemoryError("No room\nfor \x1b[2Jit")

    with monkeypatch.context() as patch:
        patch.setattr(model._family, "prepare_voice", exhausted)
        with pytest.raises(SynthesisFailed, match=r"OutOfMemoryError: No room\\nfor \\x1b"):
            model.synthesize("Hello.", prompt_speech=clip, prompt_text="Too much.")
    assert len(model.synthesize("Hello.", prompt_speech=clip, prompt_text="Too much.", max_new_tokens=2).audio)


@pytest.mark.parametrize("quantization", ["exact", "int8"])
@pytest.mark.parametrize(("fault", "message"), [("memory", "MemoryError.*lower max_batch"), ("nan", "NaN")])
def test_a_fault_in_one_row_fails_that_request_alone(tiny, monkeypatch, quantization, fault, message):
    model, step = tiny(KIND, quantization), pytorch.TorchRunner.step
    expected = model.synthesize(**REQUESTS[0])

    def faulty(self, x, batch):
        doomed = torch.from_numpy((batch.seeds == 13) & (batch.steps == 4))
        if fault == "memory" and doomed.any():
            raise MemoryError
        return step(self, x.masked_fill(doomed[:, None, None], torch.nan), batch)

    monkeypatch.setattr(pytorch.TorchRunner, "step", faulty)
    doomed, bystander = model.stream("Hello.", seed=13, max_new_tokens=30), model.stream(**REQUESTS[0])
    with pytest.raises(SynthesisFailed, match=message):
        doomed.collect()
    assert np.array_equal(bystander.collect().codes, expected.codes)
    assert np.array_equal(model.synthesize(**REQUESTS[0]).codes, expected.codes)  # in the slot that was spoiled


@pytest.mark.parametrize("quantization", ["exact", "int8"])
def test_the_cache_grows_under_a_running_segment(tiny, checkpoint, monkeypatch, quantization):
    expected = tiny(KIND, quantization).synthesize("Hi.", seed=1, max_new_tokens=60)
    monkeypatch.setattr(pytorch, "FIRST_CAPACITY", 4)
    with load(checkpoint(KIND), device="cpu", quantization=quantization) as model:
        assert np.array_equal(model.synthesize("Hi.", seed=1, max_new_tokens=60).codes, expected.codes)


def test_a_voice_prefix_is_computed_once(tiny, monkeypatch):
    model, starts, step = tiny(KIND, "int8"), [], pytorch.TorchRunner.step
    monkeypatch.setattr(
        pytorch.TorchRunner, "step", lambda self, x, batch: starts.append(batch.starts[0]) or step(self, x, batch)
    )
    for text in ("First.", "Second."):
        model.synthesize(text, instruct="Whisper this, as slowly and as softly as you can.", max_new_tokens=1)
    assert starts[1] - starts[0] > 30


def test_closing_a_model_ends_its_streams_and_frees_it(checkpoint):
    model = load(checkpoint(KIND), device="cpu", quantization="exact")
    stream, weights = model.stream("Hello.", **ENDLESS), weakref.ref(model._family.model)
    model.close()
    with pytest.raises(SynthesisFailed, match="closed"):
        stream.collect()
    with pytest.raises(SynthesisFailed, match="closed"):
        model.synthesize("Hello.")
    del stream

    def freed():
        gc.collect()
        return weights() is None

    assert until(freed)  # the thread that fed the stream its text may still be ending
