"""Mastered files, as FFmpeg's own filters measure them."""

from contextlib import suppress

import av
import numpy as np
import pytest

from tests.books.humming import Hummer
from tests.support.signals import voiced, wav_bytes
from xinference_tts_plugin.books import Chapter, Document, Output, narrate
from xinference_tts_plugin.client import Reply

BOOK = Document("B", None, None, [Chapter("One", "[pause 9s] Go.\n\nStay. [pause 9s]"), Chapter("Two", "Go.")])


class Speaker(Hummer):
    """Has a voice at this gain, with clicks at full scale."""

    def __init__(self, gain):
        super().__init__()
        self.gain = gain

    def speak(self, text, options, stop):
        samples = self.gain * voiced()
        samples[5000::9000] = 0.99
        return Reply(wav_bytes(samples), None)


def statistics(path, trim="start=0"):
    """The RMS and the peak in dB, from astats."""
    with av.open(path) as file:
        graph = av.filter.Graph()
        filters = [graph.add("atrim", trim), graph.add("astats", "metadata=1"), graph.add("abuffersink")]
        graph.link_nodes(graph.add_abuffer(template=file.streams.audio[0]), *filters).configure()
        with suppress(EOFError):
            for frame in [*file.decode(audio=0), None]:
                graph.push(frame)
        with suppress(EOFError):
            while True:
                found = graph.pull().metadata
    return [float(found[f"lavfi.astats.Overall.{name}_level"]) for name in ("RMS", "Peak")]


@pytest.mark.parametrize("gain", [0.05, 2])
def test_acx_files_meet_the_rules_and_nothing_is_spoken_again(tmp_path, gain):
    narrate(BOOK, Speaker(gain), Output(tmp_path / "b.wav"), tmp_path / "work", {})
    report = narrate(BOOK, Speaker(gain), Output(tmp_path / "b.mp3", master="acx"), tmp_path / "work", {})
    assert report.spoken == 0 and [one.file.name for one in report.measurements] == ["01 One.mp3", "02 Two.mp3"]
    for path, levels, faults in report.measurements:
        with av.open(path) as file:
            assert (file.streams.audio[0].rate, file.streams.audio[0].bit_rate) == (44100, 192000)
            assert {packet.size for packet in file.demux() if packet.size} <= {626, 627}  # a constant rate
            seconds = file.duration / av.time_base
        rms, peak = statistics(path)
        assert -23 < rms < -18 and peak < -3 and not faults
        assert levels.rms == pytest.approx(rms, abs=0.1) and levels.peak >= peak - 0.01
        for tone, with_speech in (("end=1", "end=5"), (f"start={seconds - 1}", f"start={seconds - 5}")):
            assert -90 < statistics(path, tone)[0] < -60 < statistics(path, with_speech)[0]
    assert "00:00:01,500 -->" in (tmp_path / "b/01 One.srt").read_text()


def test_a_file_that_cannot_meet_the_rules_is_reported(tmp_path):
    class Mute(Hummer):
        def speak(self, text, options, stop):
            return Reply(wav_bytes(np.zeros(8000)), None)

    report = narrate(BOOK, Mute(), Output(tmp_path / "b.mp3", master="acx"), tmp_path / "work", {})
    assert all("RMS" in one.faults for one in report.measurements) and report.measurements


@pytest.mark.parametrize(("name", "bitrate"), [("b.mp3", 256), ("b.m4b", 32), ("b.opus", 24), ("b.wav", None)])
def test_a_peak_limit_and_a_bitrate_work_alone(tmp_path, name, bitrate):
    def write(**settings):
        output = Output(tmp_path / name, bitrate=bitrate, **settings)
        return narrate(BOOK, Speaker(0.3), output, tmp_path / "work", {}).seconds, *statistics(output.path)

    (seconds, rms, peak), (same_seconds, same_rms, limited) = write(), write(peak_limit=-9)
    assert limited < -9 < peak and seconds == same_seconds and same_rms == pytest.approx(rms, abs=1.5)
    if name == "b.mp3":
        assert (tmp_path / name).stat().st_size * 8 / seconds == pytest.approx(256_000, rel=0.02)
