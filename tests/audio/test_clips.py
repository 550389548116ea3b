import threading
import tracemalloc
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from tests.audio.recordings import blank_png, overstated_mp4, recorded, tone, wav, with_pictures
from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.audio import clips, decode_clip, encode, read_clip


@pytest.mark.parametrize("channels", [1, 2, 6, 8])
def test_channels_are_averaged_exactly(channels):
    pcm = np.random.default_rng(0).integers(-32768, 32768, (16000, channels), dtype=np.int16)
    samples, rate = decode_clip(wav(pcm))
    assert (samples.dtype, rate) == (np.float32, 16000)
    np.testing.assert_array_equal(samples, (pcm / 32768).mean(axis=1).astype(np.float32))


@pytest.mark.parametrize(
    ("muxer", "codec", "rate"),
    [
        ("wav", "pcm_s24le", 44100),
        ("wav", "pcm_mulaw", 8000),
        ("wav", "pcm_u8", 11025),
        ("aiff", "pcm_s16be", 22050),
        ("ipod", "aac", 44100),
        ("ipod", "alac", 44100),
        ("mov", "pcm_s16le", 48000),
        ("webm", "libopus", 48000),
        ("mp3", "libmp3lame", 32000),
        ("flac", "flac", 96000),
    ],
)
def test_ordinary_recordings_keep_length_pitch_and_level(muxer, codec, rate):
    samples = read_clip(recorded(muxer, codec, rate), 24000)
    assert len(samples) == pytest.approx(24000, abs=600)
    assert np.abs(np.fft.rfft(samples[:24000], 24000)).argmax() == 440
    assert samples.std() == pytest.approx(tone().std(), rel=0.07)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (encode(tone(0), 16000, "wav"), "empty|not audio"),
        (b"<html>Not found</html>" * 99, "not audio"),
        (np.random.default_rng(0).bytes(50_000), "not audio"),
        (wav(tone())[:30], "not audio"),
        (wav(0 * tone()), "silent"),
        (wav(0 * tone() + 0.5), "silent"),
        (wav(np.append(tone(), np.float32("nan"))), "not finite"),
        (wav(tone(0.3)), r"too short.*0\.5 s"),
        (wav(tone(61)), "too long.*60 s"),
        (wav(tone(0.01), rate=10), "10 Hz"),
        (wav(tone(), rate=10**8), "100000000 Hz"),
        (wav(np.stack([tone(0.1)] * 33, axis=1)), "33 channels"),
        (recorded("matroska", "pcm_u8", tracks=40), "32 tracks"),
        (recorded("mov", "pcm_u8", tracks=40), "32 tracks"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_recording_is_refused_with_its_cause(data, cause):
    with pytest.raises(InvalidRequest, match=cause):
        decode_clip(data)


def test_a_long_recording_is_refused_before_it_is_decoded():
    ten_minutes = encode(np.zeros(600 * 8000, np.float32), 8000, "flac")
    tracemalloc.start()
    with pytest.raises(InvalidRequest, match="2 s or less"):
        decode_clip(ten_minutes, max_seconds=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000  # whole, it is 19 MB


def test_a_recording_that_takes_too_long_to_decode_is_refused_and_not_cut_short(monkeypatch):
    data = wav(tone(20))
    monkeypatch.setattr(clips._TimeLimitedFile, "expired", property(lambda file: file.tell() > len(data) // 2))
    with pytest.raises(InvalidRequest, match="too long to decode"):
        decode_clip(data)


def test_a_header_that_would_swell_is_never_opened(monkeypatch):
    honest = recorded("mov", "aac")
    monkeypatch.setattr(clips.av, "open", None)
    for data in (overstated_mp4(honest, 10**7), honest.replace(b"moov", b"moov\0\0\0\0cmov\0\0\0\x0cdcomzlib")):
        with pytest.raises(InvalidRequest, match="damaged"):
            decode_clip(data)


def test_pictures_and_further_tracks_are_passed_over():
    mp3 = recorded("mp3", "libmp3lame")
    np.testing.assert_array_equal(decode_clip(with_pictures(mp3, blank_png(50), 2))[0], decode_clip(mp3)[0])
    assert len(decode_clip(recorded("matroska", "flac", tracks=clips.MAX_STREAMS))[0]) == 16000


@pytest.fixture(scope="module")
def web_server():
    """The address of a server on this machine, and a list of the connections that were made to it."""
    connections = []

    class Counting(BaseHTTPRequestHandler):
        def handle(self):
            connections.append(self.client_address)

    with HTTPServer(("127.0.0.1", 0), Counting) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", connections
        server.shutdown()


PLAYLISTS = {
    "ffconcat": "ffconcat version 1.0\nfile {target}\n",
    "hls": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
    "hls-master": "#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\n{target}\n",
    "dash": '<?xml version="1.0"?><MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" type="static"><Period>'
    '<AdaptationSet mimeType="audio/mp4"><Representation><BaseURL>{target}</BaseURL></Representation>'
    "</AdaptationSet></Period></MPD>",
    "sdp": "v=0\no=- 0 0 IN IP4 127.0.0.1\ns=a\nc=IN IP4 127.0.0.1\nm=audio {port} RTP/AVP 0\na=control:{target}\n",
    "pls": "[playlist]\nFile1={target}\nNumberOfEntries=1\n",
    "address": "{target}",
}


@pytest.mark.parametrize("playlist", PLAYLISTS.values(), ids=PLAYLISTS)
def test_a_playlist_opens_nothing(playlist, tmp_path, monkeypatch, web_server):
    address, connections = web_server
    (tmp_path / "a.mp3").write_bytes(encode(tone(), 16000, "mp3"))
    monkeypatch.chdir(tmp_path)
    for target in ("a.mp3", tmp_path / "a.mp3", (tmp_path / "a.mp3").as_uri(), f"http://{address}/a.mp3"):
        with pytest.raises(InvalidRequest, match="not audio"):
            decode_clip(playlist.format(target=target, port=address.partition(":")[2]).encode())
    assert not connections


@pytest.mark.parametrize("format", ["wav", "mp3", "flac", "opus", "aac"])
def test_damage_gives_samples_or_a_clear_error(format):
    random, whole = np.random.default_rng(0), np.frombuffer(encode(tone(), 16000, format), np.uint8)
    for _ in range(40):
        data = whole[: random.integers(200, 2 * len(whole))].copy()
        data[random.integers(0, 200, 3)] = random.integers(0, 256, 3)
        try:
            samples, rate = decode_clip(data.tobytes())
        except InvalidRequest:
            continue
        assert np.isfinite(samples).all() and len(samples) >= rate / 2
