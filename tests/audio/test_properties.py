"""Audio that comes in chunks gives what the whole of it gives, wherever it is cut."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from xinference_tts_plugin.audio import FORMATS, Encoder
from xinference_tts_plugin.audio.effects import NOTHING
from xinference_tts_plugin.audio.loudness import LoudnessMeter
from xinference_tts_plugin.audio.mixing import AudioOptions, Mixer

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)

rates = st.sampled_from([8000, 22050, 24000, 44100, 48000]) | st.integers(8000, 48000)
speeds = st.just(1.0) | st.floats(0.25, 4)


@st.composite
def chunked(draw):
    """Stretches of silence and of noise, in chunks of any length, even none."""
    stretches = draw(st.lists(st.tuples(st.sampled_from([0, 0.001, 0.3, 1.5]), st.integers(0, 6000)), max_size=4))
    noise = np.random.default_rng(0)
    samples = np.concatenate([NOTHING, *(level * noise.uniform(-1, 1, size) for level, size in stretches)])
    return np.split(samples.astype(np.float32), sorted(draw(st.lists(st.integers(0, len(samples)), max_size=8))))


def joined(chunks):
    return np.concatenate([NOTHING, *chunks])


def mixed(segments, rate, options, trim):
    mixer = Mixer(rate, options)
    samples = joined(piece for chunks in segments for piece in (mixer.gap(False), *mixer.speech(chunks, trim)))
    assert (samples.dtype, mixer.seconds) == (np.float32, len(samples) / mixer.sample_rate)
    return samples


@seeded
@given(
    st.lists(chunked(), min_size=1, max_size=3), rates, rates, speeds, st.sampled_from([None, 0, 0.001]), st.booleans()
)
def test_the_mixer(segments, rate, sample_rate, speed, pause, trim):
    options = AudioOptions(speed=speed, sample_rate=sample_rate, sentence_pause=pause)
    whole = mixed([[joined(chunks)] for chunks in segments], rate, options, trim)
    np.testing.assert_array_equal(mixed(segments, rate, options, trim), whole)


@seeded
@given(chunked(), rates, speeds, st.floats(-60, -6))
def test_levelling_keeps_the_length_and_never_clips(chunks, rate, speed, loudness):
    samples = mixed([chunks], rate, AudioOptions(speed=speed, loudness=loudness), trim=False)
    assert len(samples) == round(len(joined(chunks)) / speed)
    assert np.abs(samples).max(initial=0) <= 1 + 1e-6


@seeded
@given(chunked(), rates)
def test_the_meter(chunks, rate):
    piecewise, whole = LoudnessMeter(rate), LoudnessMeter(rate)
    for chunk in chunks:
        piecewise.write(chunk)
    whole.write(joined(chunks))
    assert piecewise.loudness() == whole.loudness()


@seeded
@given(chunked(), rates, st.sampled_from(list(FORMATS)))
def test_the_encoders(chunks, rate, format):
    def streamed(chunks):
        encoder = Encoder(format, rate)
        return b"".join([*map(encoder.write, chunks), encoder.finish()])

    assert streamed(chunks) == streamed([joined(chunks)])
