import io
import struct
import wave

import av
import numpy as np
import pytest

from tests.audio.recordings import blank_png
from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.audio import FORMATS, Encoder, decode_clip, encode, read_clip, save
from xinference_tts_plugin.audio.encoding import FileWriter


def two_notes(rate):
    """A second of 300 Hz whose last 30 ms are 1500 Hz, so that a lost ending shows."""
    time = np.arange(rate) / rate
    return (0.5 * np.sin(2 * np.pi * np.where(time < 0.97, 300, 1500) * time)).astype(np.float32)


def streamed(samples, rate, format, chunks=12):
    encoder = Encoder(format, rate)
    return [*map(encoder.write, np.array_split(samples, chunks)), encoder.finish()]


def energy(samples, hertz):
    power = np.abs(np.fft.rfft(samples)) ** 2
    return power[np.abs(np.fft.rfftfreq(len(samples), 1 / 8000) - hertz) < 150].sum() / len(samples)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("rate", [8000, 11111, 22050, 24000, 44100, 48000])
@pytest.mark.parametrize("format", [name for name in FORMATS if name not in ("pcm", "mulaw", "alaw")])
def test_every_format_keeps_length_pitch_and_ending(format, rate, live):
    samples = two_notes(rate)
    heard = read_clip(b"".join(streamed(samples, rate, format)) if live else encode(samples, rate, format), 8000)
    padded = format == "aac" or (format == "mp3" and live)  # they have no field for the codec's delay
    lead = 529 * 8000 // rate if format == "mp3" else 0  # below 32 kHz, FFmpeg 9 leaves the decoder's delay in
    assert 7998 <= len(heard) <= (10000 if padded else 8002 + lead)
    for hertz in (300, 1500):
        assert energy(heard, hertz) == pytest.approx(energy(two_notes(8000), hertz), rel=0.25)


@pytest.mark.parametrize("format", ["mulaw", "alaw"])
def test_a_telephone_format_has_8_khz_unless_the_rate_is_kept(format, tmp_path):
    save(tmp_path / f"a.{format}", two_notes(22050), 22050)
    assert (tmp_path / f"a.{format}").read_bytes() == b"".join(streamed(two_notes(22050), 22050, format))
    with av.open(tmp_path / f"a.{format}", format=format) as file:
        heard = np.concatenate([frame.to_ndarray()[0] for frame in file.decode()]) / 32768
    assert len(heard) == 8000
    for hertz in (300, 1500):
        assert energy(heard, hertz) == pytest.approx(energy(two_notes(8000), hertz), rel=0.1)
    assert len(encode(two_notes(16000), 16000, format, keep_rate=True)) == 16000


@pytest.mark.parametrize("format", FORMATS)
def test_bytes_leave_while_the_samples_arrive(format):
    hiss = np.random.default_rng(0).uniform(-0.3, 0.3, 12 * 1920).astype(np.float32)
    pieces = streamed(hiss, 24000, format)
    assert all(len(piece) > 200 for piece in pieces[1:-1])
    assert b"".join(pieces) == b"".join(streamed(hiss, 24000, format, chunks=1))


def test_a_huge_cover_is_left_out():
    def pictures(side):
        file = io.BytesIO()
        writer = FileWriter(file, "m4b", 8000, cover=blank_png(side))
        writer.write(two_notes(8000))
        writer.finish()
        with av.open(io.BytesIO(file.getvalue())) as container:
            return [stream.width for stream in container.streams.video]

    assert (pictures(3000), pictures(6100)) == ([3000], [])


@pytest.mark.parametrize("format", ["wav", "flac", "mp3", "opus"])
def test_a_whole_file_states_its_length(format):
    with av.open(io.BytesIO(encode(two_notes(24000), 24000, format))) as container:
        assert container.duration / av.time_base == pytest.approx(1, abs=0.08)


def test_wav_has_one_header_and_then_pcm():
    samples = two_notes(24000)
    live, whole = b"".join(streamed(samples, 24000, "wav")), encode(samples, 24000, "wav")
    assert live[44:] == whole[44:] == encode(samples, 24000, "pcm") == b"".join(streamed(samples, 24000, "pcm"))
    assert live[4:8] == live[40:44] == b"\xff" * 4
    assert struct.unpack("<I", whole[4:8]) == (len(whole) - 8,)
    with wave.open(io.BytesIO(whole)) as file:
        assert file.getparams()[:4] == (1, 2, 24000, 24000)


def test_loud_samples_clip_and_do_not_wrap():
    assert np.frombuffer(encode(np.float32([1, 3, -1, -3]), 8000, "pcm"), "<i2").tolist() == [32767] * 2 + [-32768] * 2


def test_save_goes_by_the_extension(tmp_path):
    save(tmp_path / "a.FLAC", two_notes(16000), 16000)
    samples, rate = decode_clip((tmp_path / "a.FLAC").read_bytes())
    assert (tmp_path / "a.FLAC").read_bytes().startswith(b"fLaC") and rate == 16000
    np.testing.assert_allclose(samples, two_notes(16000), atol=1 / 32768)


def test_an_unknown_format_names_the_choices(tmp_path):
    for attempt in (
        lambda: encode(two_notes(8000), 8000, "wma"),
        lambda: Encoder("wma", 8000),
        lambda: save(tmp_path / "a.wma", two_notes(8000), 8000),
    ):
        with pytest.raises(InvalidRequest, match=r"'wma'.*mp3, wav, flac, ogg, opus, aac, pcm"):
            attempt()
    assert not list(tmp_path.iterdir())
