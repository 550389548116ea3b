import av
import numpy as np
import pytest

from tests.support.signals import voiced
from xinference_tts_plugin.audio.effects import audio_frame
from xinference_tts_plugin.audio.loudness import LoudnessMeter
from xinference_tts_plugin.audio.mixing import LEAD, TAIL, AudioOptions, Mixer

RATE = 24000


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def mixed(samples, size=None, **options):
    chunks = np.split(samples, range(size, len(samples), size)) if size else [samples]
    return np.concatenate([silence(0), *Mixer(RATE, AudioOptions(**options)).speech(chunks)])


def ffmpeg_lufs(samples, rate):
    graph = av.filter.Graph()
    source = graph.add_abuffer(
        sample_rate=rate, format="flt", layout="mono", time_base=audio_frame(samples, rate, 0).time_base
    )
    graph.link_nodes(source, graph.add("ebur128", "metadata=1"), graph.add("abuffersink")).configure()
    graph.push(audio_frame(samples, rate, 0))
    graph.push(None)
    readings = []
    try:
        while True:
            readings.append(graph.pull().metadata.get("lavfi.r128.I"))
    except av.EOFError:
        return float([reading for reading in readings if reading][-1])


@pytest.mark.parametrize("rate", [8000, 22050, 48000])
def test_the_meter_reads_the_standards_reference_tone(rate):
    meter = LoudnessMeter(rate)
    meter.write(np.sin(2 * np.pi * 997 * np.arange(3 * rate) / rate))
    assert meter.loudness() == pytest.approx(-3.01, abs=0.25)


@pytest.mark.parametrize(("size", "tolerance"), [(None, 0.2), (1920, 1.0)], ids=["whole", "streamed"])
@pytest.mark.parametrize(("level", "target", "rate"), [(0.1, -16, 24000), (2.0, -30, 8000), (1.0, -23, 44100)])
def test_loudness_is_reached(size, tolerance, level, target, rate):
    speech = level * np.concatenate([voiced(2), silence(1), voiced(2)])
    assert ffmpeg_lufs(mixed(speech, size, loudness=target, sample_rate=rate), rate) == pytest.approx(
        target, abs=tolerance
    )


def test_loud_speech_is_not_clipped_and_a_short_word_is_levelled_too():
    assert 0.8 < np.abs(mixed(voiced(), loudness=-6)).max() <= 1
    assert np.allclose(mixed(voiced(0.2), loudness=-20)[-999:], mixed(voiced(0.2) / 4, loudness=-20)[-999:], atol=1e-4)


@pytest.mark.parametrize("size", [None, 100, 1920, 7001])
def test_edge_silence_is_bounded_and_inner_silence_stays(size):
    word = np.full(3000, 0.1, np.float32)
    inner = np.concatenate([word, silence(0.9), word])
    trimmed = mixed(np.concatenate([silence(1.3), inner, silence(2)]), size)
    assert np.array_equal(trimmed, np.concatenate([silence(LEAD), inner, silence(TAIL)]))
    assert np.array_equal(mixed(inner, size), inner)
    assert len(mixed(silence(1), size)) == 0


def test_an_exact_pause_replaces_the_gap_and_ignores_the_speed():
    mixer = Mixer(RATE, AudioOptions(speed=2, paragraph_pause=1.0))
    lengths = [len(mixer.gap(False))]
    for pause in (lambda: mixer.gap(False), lambda: mixer.gap(True), lambda: mixer.pause(1.5)):
        list(mixer.speech([voiced(1)]))
        lengths += [len(pause()), len(mixer.gap(False))]
    assert [length / RATE for length in lengths] == [0, 0.125, 0, 1.0, 0, 1.5, 0]
    assert mixer.seconds == pytest.approx(1.5 + 2.625)


@pytest.mark.parametrize("pause", [0, 0.3])
def test_no_join_has_a_step(pause):
    mixer = Mixer(RATE, AudioOptions(sentence_pause=pause))
    high = np.full(500, 0.5, np.float32)
    pieces = [*mixer.speech([high]), mixer.gap(False), *mixer.speech(np.split(-high, 50)), mixer.pause(0.1)]
    assert np.abs(np.diff(np.concatenate(pieces))).max() < 0.02


@pytest.mark.parametrize("size", [None, 5, 1920])
def test_a_faint_click_does_not_end_the_leading_silence(size):
    samples = np.concatenate([silence(0.32), voiced(0.5)])
    clicked = samples.copy()
    clicked[6:8] = 0.004
    assert np.array_equal(mixed(clicked, size), mixed(samples))
