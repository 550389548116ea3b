"""Several segments in one request, and segments that go wrong."""

import threading

import numpy as np
import pytest

from xinference_tts_plugin.backends.pytorch import TorchRunner
from xinference_tts_plugin.engine import guard

KIND = "qwen3-customvoice"
SENTENCES = [f"This is sentence {word}, and it is long enough to be a segment of its own." for word in "ABCDEFGHIJKL"]


def test_segments_run_side_by_side_and_arrive_in_order(tiny, batch_sizes):
    options = {"temperature": 0, "max_new_tokens": 12}
    alone = [tiny(KIND).synthesize(sentence, **options).codes for sentence in SENTENCES]
    sizes = batch_sizes(tiny(KIND), len(SENTENCES))
    speech = tiny(KIND).synthesize(" ".join(SENTENCES), **options)
    assert max(sizes) > 3
    assert [segment.source for segment in speech.segments] == SENTENCES
    assert np.array_equal(speech.codes, np.concatenate(alone, axis=1))


def test_a_repeated_sentence_gets_a_seed_of_its_own(tiny):
    first, second = np.split(tiny(KIND).synthesize(f"{SENTENCES[0]} " * 2, seed=1, max_new_tokens=5).codes, 2, axis=1)
    assert not np.array_equal(first, second)


def test_reaching_the_callers_own_limit_is_a_normal_end(tiny):
    (segment,) = tiny(KIND).synthesize("Hi.", max_new_tokens=5).segments
    assert (segment.problem, segment.retries) == (None, 0)


@pytest.mark.parametrize(
    ("live", "options", "retries"),
    [(False, {}, guard.RETRIES), (False, {"temperature": 0}, 0), (True, {}, 0)],
    ids=["whole", "greedy, where a seed changes nothing", "already heard"],
)
def test_a_runaway_segment_is_cut_at_its_budget_and_reported(tiny, monkeypatch, live, options, retries):
    model, heard, step = tiny(KIND), threading.Event(), TorchRunner.step

    def paced(self, x, batch):
        if live and batch.steps[0] == 10:  # or it could end, and be tried again, before its reader has woken
            assert heard.wait(60)
        return step(self, x, batch)

    monkeypatch.setattr(TorchRunner, "step", paced)
    stream = model.start("Hi.", {"seed": 1, **options}, live=live)
    next(stream)
    heard.set()
    speech = stream.collect()
    assert speech.codes.shape[1] == guard.frame_budget("Hi.", 0.08)
    assert [(segment.problem, segment.retries) for segment in speech.segments] == [("runaway", retries)]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(("silent_attempts", "problem"), [(1, None), (9, "silent")])
def test_a_silent_segment_is_tried_again_before_any_of_it_is_sent(tiny, monkeypatch, live, silent_attempts, problem):
    model, decode, attempts = tiny("qwen3-ending"), TorchRunner.decode, []

    def muted(self, codes, state):
        if state not in attempts:
            attempts.append(state)
        return decode(self, codes, state) * (len(attempts) > silent_attempts)

    monkeypatch.setattr(TorchRunner, "decode", muted)
    speech = model.start("Hello.", {"seed": 0, "normalize": False}, live=live).collect()
    assert [(s.problem, s.retries) for s in speech.segments] == [(problem, min(silent_attempts, guard.RETRIES))]
    assert len(speech.audio) == 1920 * speech.codes.shape[1]
    assert speech.audio.any() == (problem is None)


@pytest.mark.parametrize("kind", ["fish-1.4", "fish-1.5", "fishaudio-s1", "spark-0.5b"])
@pytest.mark.parametrize("live", [False, True])
def test_an_invented_speaker_holds_across_segments(tiny, monkeypatch, kind, live):
    model, voices = tiny(kind), []
    begin = model._family.begin
    monkeypatch.setattr(model._family, "begin", lambda segment: voices.append(segment.voice) or begin(segment))
    model.start(" ".join(SENTENCES[:3]), {"max_new_tokens": 8}, live=live).collect()
    first, second, third = voices
    assert first is None
    assert second is not None
    assert third is second


def test_chunk_length_sets_the_size_of_fish_segments(tiny):
    speech = tiny("fish-1.5").synthesize(" ".join(SENTENCES[:4]), chunk_length=150, max_new_tokens=2, normalize=False)
    assert [segment.source for segment in speech.segments] == [" ".join(SENTENCES[:2]), " ".join(SENTENCES[2:4])]
