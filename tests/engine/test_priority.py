"""A live stream goes before whole files, and the files still get done."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.signals import voiced
from tests.support.timing import until
from xinference_tts_plugin.backends.pytorch import TorchRunner
from xinference_tts_plugin.engine import Job, Listener, SegmentWorker, scheduler, segments
from xinference_tts_plugin.thirdparty.cosyvoice3.flow import STEPS

RATE = 24000


class SlowSegments:
    """A model like Piper, on a simulated clock. Each segment takes a second, and gives half a second of speech."""

    def __init__(self, patch):
        self.now, self.jobs, self.spoken = 0.0, [], []
        self.worker = SegmentWorker(self)
        patch.setattr(segments, "time", SimpleNamespace(monotonic=lambda: self.now))

    def submit(self, name, listener):
        self.jobs.append(job := Job(name, listener, max_frames=1, submitted=self.now))
        listener.jobs.append(job)

    def speak(self, name):
        self.now += 1
        self.spoken.append(name)
        return voiced(0.5)

    def step(self):
        self.worker.step([job for job in self.jobs if not job.done])
        return self.spoken[-1]


@pytest.fixture
def busy(monkeypatch):
    """Six files of ten segments each, most of which have waited long."""
    model = SlowSegments(monkeypatch)
    for listener in [Listener(live=False, sample_rate=RATE) for _ in range(6)]:
        for _ in range(10):
            model.submit("file", listener)
    for _ in range(10):
        model.step()
    return model


def test_a_stream_is_next_after_the_segment_in_hand(busy):
    for _ in range(5):
        busy.submit("stream", Listener(live=True, sample_rate=RATE))
        assert [busy.step() for _ in range(4)] == ["stream", "file", "file", "file"]


def test_files_progress_while_streams_keep_arriving(busy):
    for _ in range(60):
        busy.submit("stream", Listener(live=True, sample_rate=RATE))
        busy.step()
    assert 60 / (2 * scheduler.PATIENCE + 3) <= busy.spoken[10:].count("file") <= 60 / scheduler.PATIENCE


def test_a_stream_starts_while_cosyvoice3_decodes_a_whole_segment(tiny, monkeypatch):
    model, options = tiny("cosyvoice3-0.5b"), {"seed": 1, "max_new_tokens": 30}
    alone = model.synthesize("A whole file.", **options)
    stepwise, decode, events, decoding = TorchRunner.decode_stepwise, TorchRunner.decode, [], threading.Event()

    def file_steps(*call):
        for samples in stepwise(*call):
            events.append("file")
            if not decoding.is_set():
                decoding.set()
                until(lambda: model._engine.load()["queued"] == 2)
            yield samples

    def chunk(runner, codes, state):
        if len(samples := decode(runner, codes, state)):
            events.append("stream")
        return samples

    monkeypatch.setattr(TorchRunner, "decode_stepwise", file_steps)
    monkeypatch.setattr(TorchRunner, "decode", chunk)
    monkeypatch.setattr(scheduler, "PATIENCE", np.inf)  # or a slow machine would give the file a turn
    with ThreadPoolExecutor(1) as pool:
        whole = pool.submit(model.synthesize, "A whole file.", **options)
        assert decoding.wait(60)
        model.stream("Live.", **options).collect()
    assert events[:2] == ["file", "stream"]
    assert events.count("file") > STEPS
    assert np.array_equal(whole.result().audio, alone.audio)
