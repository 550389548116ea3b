"""What operators see of a request: the series and the log line."""

import asyncio
import re
from contextlib import aclosing
from dataclasses import asdict

import httpx
import pytest
from aioprometheus import REGISTRY, render
from loguru import logger

from tests.support.server import logged
from tests.support.timing import ENDLESS_FRAMES
from xinference_tts_plugin.engine import Engine, Job, Listener, SegmentWorker
from xinference_tts_plugin.errors import InvalidRequest, Overloaded, SynthesisFailed
from xinference_tts_plugin.pipeline.request_pipeline import SpokenSegment, Timings
from xinference_tts_plugin.serving.api.metrics import LOG_TEXT, measured
from xinference_tts_plugin.serving.replica.messages import AudioChunk

SECRET = "The password is marmalade."


def total(name, scraped=None, **labels):
    """The sum of the samples that have these labels, in a scrape or else in this process."""
    scraped = scraped or render(REGISTRY, [])[0].decode()
    samples = re.findall(rf"^xinference:tts_{name}{{(.*)}} (\S+)$", scraped, re.MULTILINE)
    wanted = [f'{label}="{value}"' for label, value in labels.items()]
    return sum(float(value) for found, value in samples if all(label in found for label in wanted))


@pytest.fixture
def uid(request):
    return re.sub(r"\W", "_", request.node.name)


@pytest.fixture
def lines():
    written = []
    sink = logger.add(written.append, format="{level} {message}", diagnose=True)
    yield written
    logger.remove(sink)


def reply(text=SECRET):
    segment = asdict(SpokenSegment(text, text, 0.0, 2.0, "runaway", retries=2))
    timings = asdict(Timings(0.1, 0.5, 2.0, {"queue": 0.25, "frames": 0.125}, underruns=3))
    return [
        AudioChunk(b"audio", (), 7, 24000, load={"queued": 5, "batch": 4}),
        AudioChunk(b"", (segment,), 7, 24000, timings, load={"queued": 0, "batch": 2}),
    ]


async def replica(*events):
    for event in events:
        if isinstance(event, BaseException):
            raise event
        yield event


def listen(uid, *events):
    async def read():
        return [chunk async for chunk in measured(uid, replica(*events), route="http")]

    return asyncio.run(read())


def test_a_reply_passes_through_and_is_recorded(uid, lines):
    assert listen(uid, *reply()) == reply()
    expected = {
        "requests_in_progress": 0,
        "real_time_factor_sum": 0.25,
        "queue_depth_sum": 5,
        "batch_size_sum": 6,
        "underruns_total": 3,
        "retries_total": 2,
    }
    assert {name: total(name, model=uid) for name in expected} == expected
    assert total("requests_total", model=uid, route="http", outcome="done") == 1
    assert total("first_audio_seconds_count", model=uid, reply="streamed") == 1
    assert total("bad_segments_total", model=uid, problem="runaway") == 1
    [line] = lines
    assert {"WARNING", "queue_s=0.250", "frames_s=0.125", "audio_s=2.000", "seed=7"} <= set(line.split())
    assert "marmalade" not in line


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (InvalidRequest(SECRET), "refused"),
        (Overloaded(), "overloaded"),
        (RuntimeError("Rate limit reached for the model"), "overloaded"),
        (SynthesisFailed(SECRET), "failed"),
        (asyncio.CancelledError(), "cancelled"),
    ],
)
def test_an_error_passes_through_and_names_the_outcome(uid, lines, error, outcome):
    with pytest.raises(type(error)):
        listen(uid, error)
    assert total("requests_total", model=uid, outcome=outcome) == total("requests_total", model=uid) == 1
    assert total("requests_in_progress", model=uid) == 0
    [line] = lines
    assert f"outcome={outcome}" in line and "marmalade" not in line


@pytest.mark.parametrize(("read", "outcome"), [(1, "cancelled"), (2, "done")])
def test_closing_closes_the_chunks(uid, read, outcome):
    async def hang_up():
        chunks = replica(*reply())
        async with aclosing(measured(uid, chunks, route="websocket")) as chunks:
            for _ in range(read):
                await anext(chunks)
            assert total("requests_in_progress", model=uid) == 1
        assert chunks.ag_frame is None

    asyncio.run(hang_up())
    assert total("requests_total", model=uid, outcome=outcome) == 1
    assert total("requests_in_progress", model=uid) == 0


def test_text_is_logged_on_request_and_stays_on_one_line(uid, lines, monkeypatch):
    monkeypatch.setenv(LOG_TEXT, "1")
    listen(uid, *reply('你好\n"{x}"\u2028\x1b[2J'))
    [line] = lines
    assert line.endswith(r'text="你好\n\"{x}\"\u2028\u001b[2J"' + "\n")


def test_an_engine_that_breaks_logs_where_but_not_the_text(lines):
    class Broken(SegmentWorker):
        def step(self, jobs):
            text = jobs[0].segment
            return int(len(text) / 0)

    engine, listener = Engine(Broken(None), 1), Listener(live=True, sample_rate=8000)
    engine.submit(job := Job(SECRET, listener, 1))
    listener.wait_for(job)
    [line] = lines
    assert "ZeroDivisionError" in line and "in step" in line and "marmalade" not in line


def test_a_stream_tells_its_stages_and_the_load_of_its_model(tiny):
    model = tiny("qwen3-customvoice")
    with model.stream("A long one.", voice="default", max_new_tokens=ENDLESS_FRAMES, temperature=0) as busy:
        while busy.timings.audio < 1:  # a step's figures are recorded after its audio has gone out
            next(busy)
        assert busy.load == {"queued": 1, "batch": 1}
    assert busy.load["queued"] == 0
    assert {"queue", "prompt", "small_stack", "codec"} <= set(busy.timings.stages)


def test_a_real_server_shows_the_series_and_the_line_but_never_the_text(server, server_home, served_piper):
    before = httpx.get(f"{server.endpoint}/metrics", timeout=60).text
    body = {"model": "Piper", "input": SECRET, "response_format": "pcm", "stream": True, "seed": 271828}
    httpx.post(f"{server.endpoint}/v1/audio/speech", json=body, timeout=60).raise_for_status()
    line = logged(server_home, "seed=271828")
    assert all(field in line for field in ("outcome=done", "queue_s=", "model_s=", "first_audio_s=", "audio_s="))

    after = httpx.get(f"{server.endpoint}/metrics", timeout=60).text
    for name in ("first_audio_seconds", "real_time_factor", "queue_depth", "batch_size"):
        assert total(f"{name}_count", after, model="Piper") > total(f"{name}_count", before, model="Piper"), name
    for name in ("underruns_total", "retries_total"):
        assert f'xinference:tts_{name}{{model="Piper"}}' in after
    assert not [path for path in server_home.rglob("*.log") if b"marmalade" in path.read_bytes()]
