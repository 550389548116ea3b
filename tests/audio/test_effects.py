import gc

import numpy as np
import psutil
import pytest

from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.audio import decode_clip, encode
from xinference_tts_plugin.audio.effects import Resampler, Tempo

RATE = 24000
TONE = (0.5 * np.sin(2 * np.pi * 440 * np.arange(RATE) / RATE)).astype(np.float32)


def through(effect, *chunks):
    return np.concatenate([*map(effect.write, chunks), effect.finish()])


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


@pytest.mark.parametrize("speed", [0.25, 0.4, 0.5, 0.9, 1, 1.25, 2, 3, 4])
def test_tempo_changes_the_length_and_keeps_the_pitch(speed):
    samples = through(Tempo(speed, RATE), TONE)
    assert (len(samples), samples.dtype) == (round(RATE / speed), np.float32)
    assert pitch(samples, RATE) == pytest.approx(440, abs=4)
    assert samples[-len(samples) // 10 :].std() > 0.25  # the length is speech, not padding


@pytest.mark.parametrize("speed", [0.25, 0.5, 0.8, 1.5, 2, 4])
def test_tempo_keeps_the_ending(speed):
    last_word = np.concatenate([np.zeros(RATE, np.float32), TONE[: RATE // 5]])
    assert np.square(through(Tempo(speed, RATE), last_word)).sum() * speed > 0.8 * np.square(last_word).sum()


@pytest.mark.parametrize("rate", [8000, 22050, 24000, 48000])
def test_resampling_keeps_length_and_pitch(rate):
    samples = through(Resampler(RATE, rate), TONE)
    assert (len(samples), pitch(samples, rate)) == (rate, 440)


@pytest.mark.parametrize(
    ("effect", "arguments"),
    [
        (Tempo, (0.3, RATE)),
        (Tempo, (1.3, RATE)),
        (Tempo, (4, RATE)),
        (Resampler, (RATE, 8000)),
        (Resampler, (RATE, 44100)),
    ],
)
def test_chunking_changes_nothing(effect, arguments):
    random = np.random.default_rng(0)
    samples = TONE + random.normal(0, 0.1, RATE).astype(np.float32)
    chunks = np.split(samples, [0, 1, *sorted(random.integers(1, RATE, 30))])
    np.testing.assert_array_equal(through(effect(*arguments), *chunks), through(effect(*arguments), samples))
    assert len(effect(*arguments).write(samples)) > 0.7 * len(through(effect(*arguments), samples))
    assert len(through(effect(*arguments))) == 0


def test_no_threads_wait_for_the_garbage_collector():
    gc.disable()
    try:
        before = {thread.id for thread in psutil.Process().threads()}
        for _ in range(5):
            decode_clip(encode(through(Tempo(1.5, RATE), TONE), RATE, "flac"))
        started = {thread.id for thread in psutil.Process().threads()} - before
    finally:
        gc.enable()
    assert len(started) < 5  # a shared model may start one meanwhile


@pytest.mark.parametrize("speed", [0, 0.2, 4.1, float("nan")])
def test_a_speed_out_of_range_is_refused(speed):
    with pytest.raises(InvalidRequest, match=r"0\.25 and 4"):
        Tempo(speed, RATE)
