"""What a listener hears when the engine runs at a given pace. The clock is simulated, so no result depends on load."""

import time
from collections import Counter

import pytest

from xinference_tts_plugin import load
from xinference_tts_plugin.audio.mixing import LEAD
from xinference_tts_plugin.backends.pytorch import TorchRunner
from xinference_tts_plugin.engine import decoding, frames, job, loop
from xinference_tts_plugin.pipeline import request_pipeline

RATE, FRAME = 24000, 0.08
STEP, CODEC = 0.03, 0.01  # seconds for a frame: together, twice real time
SILENCES = [ms / 1000 for ms in range(0, 801, 20)]


class PacedModel:
    """A model whose segments start with `silence`, and on whose clock only steps and decoding take time."""

    def __init__(self, model, patch):
        self.model, self.now, self.stream = model, time.monotonic(), None
        self.silence, self.step_seconds, self.call_seconds, self.decoded = 0.0, STEP, 0.0, Counter()
        step, decode = TorchRunner.step, TorchRunner.decode

        def paced_step(runner, x, batch):
            self.advance(self.step_seconds)
            return step(runner, x, batch)

        def paced_decode(runner, codes, state):
            self.advance(self.call_seconds + CODEC * len(codes))
            samples = decode(runner, codes, state).copy()
            samples[: max(0, round(self.silence * RATE) - self.decoded[state])] = 0
            self.decoded[state] += len(samples)
            return samples

        patch.setattr(TorchRunner, "step", paced_step)
        patch.setattr(TorchRunner, "decode", paced_decode)
        for module in (decoding, frames, job, loop, request_pipeline):
            patch.setattr(module, "time", self)

    def monotonic(self):
        return self.now

    perf_counter = monotonic

    def advance(self, seconds):
        """Time stands still until the caller has read all there is, and waits for more."""
        while not (self.stream and self.stream._pipeline.listener.changed._waiters):
            time.sleep(0.0002)
        self.now += seconds

    def listen(self, silence, text="Hello.", frames=24, **options):
        """Plays from the first chunk on. Returns the seconds until that chunk, each gap's length, and the timings."""
        self.silence, self.stream, start = silence, None, self.now
        self.stream = self.model.stream(text, seed=1, max_new_tokens=frames, **options)
        arrivals = [(self.now, len(chunk) / self.stream.sample_rate) for chunk in self.stream]
        gaps, played_until = [], arrivals[0][0]
        for arrived, seconds in arrivals:
            if arrived > played_until + 1e-6:
                gaps.append(arrived - played_until)
            played_until = max(played_until, arrived) + seconds
        return arrivals[0][0] - start, gaps, self.stream.timings


@pytest.fixture
def paced(checkpoint, monkeypatch):
    with load(checkpoint("qwen3-customvoice"), device="cpu", quantization="int8") as model:
        paced = PacedModel(model, monkeypatch)
        paced.listen(0)  # so that the engine knows its pace
        yield paced


@pytest.mark.parametrize(
    "options", [{}, {"speed": 1.3}, {"speed": 0.7}, {"sample_rate": 16000}, {"loudness": -20}], ids=str
)
def test_no_leading_silence_causes_a_gap(paced, options):
    # Downwards, so that the engine also comes to expect a longer silence than there is.
    for silence in SILENCES[:: -3 if options else -1]:
        first_audio, gaps, timings = paced.listen(silence, **options)
        assert (gaps, timings.underruns) == ([], 0), silence
        assert timings.first_audio == pytest.approx(first_audio)


def test_there_is_no_gap_between_segments_either(paced):
    for silence in (0.1, 0.46, 0.8):
        assert paced.listen(silence, "Hello.\n\nGood morning.\n\nGoodbye.", paragraph_pause=0.1)[1] == []


def test_the_first_sound_leaves_within_a_frame_of_being_made(paced):
    for silence in SILENCES:
        first_audio, _, _ = paced.listen(silence)
        frames_to_sound = silence // FRAME + 1
        assert frames_to_sound * STEP <= first_audio <= (frames_to_sound + 1) * (STEP + CODEC) + 1e-6


def test_a_silence_that_always_comes_is_decoded_with_the_first_sound(paced, monkeypatch):
    for _ in range(frames.RECENT_SEGMENTS):
        paced.listen(4 * FRAME + LEAD)
    sizes, decode = [], TorchRunner.decode
    monkeypatch.setattr(TorchRunner, "decode", lambda *call: sizes.append(len(call[1])) or decode(*call))
    paced.listen(4 * FRAME + LEAD)
    assert sizes[0] == 5


@pytest.mark.parametrize("silence", [0, 0.46])
def test_underruns_are_the_gaps_that_the_listener_hears(paced, silence):
    paced.step_seconds = 2 * FRAME
    _, gaps, timings = paced.listen(silence)
    assert timings.underruns == len(gaps) > 0


@pytest.mark.parametrize("call_seconds", [0.002, 0.015, 0.03])
@pytest.mark.parametrize("whole", [0.7, 0.8, 0.89])
def test_a_stream_keeps_up_wherever_a_whole_file_does(paced, whole, call_seconds):
    """Each call of the codec reads all its weights, so in chunks of one frame some of these run at over 1."""
    paced.call_seconds, paced.step_seconds = call_seconds, whole * FRAME - CODEC - call_seconds / 16
    paced.listen(0)
    for silence in (0, 0.3):
        _, gaps, timings = paced.listen(silence, frames=120)
        assert gaps == []
        assert timings.total < 120 * max(1.05 * whole * FRAME, whole * FRAME + call_seconds / 4)
