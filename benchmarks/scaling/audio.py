"""Clips, effects and encoders. Sizes are in seconds, but that of subtitles is in characters."""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace

import numpy as np

from tests.audio.recordings import blank_png, overstated_mp4, recorded, tone, wav, with_pictures
from xinference_tts_plugin.audio import Encoder, decode_clip, encode
from xinference_tts_plugin.audio.clips import MAX_CPU_SECONDS
from xinference_tts_plugin.audio.mixing import AudioOptions, Mixer
from xinference_tts_plugin.audio.subtitles import srt

from . import Case

RATE, FRAME = 24000, 1920
OUT_OF_TIME = MAX_CPU_SECONDS + 1


def speech(seconds: int) -> np.ndarray:
    return tone(seconds, RATE)


def hours_in_a_small_file() -> bytes:
    encoder = Encoder("flac", 8000)
    return b"".join([*(encoder.write(np.zeros(60 * 8000, np.float32)) for _ in range(120)), encoder.finish()])


def mix(samples: np.ndarray) -> None:
    """Streamed segments of six seconds, through every effect at its most costly."""
    mixer = Mixer(RATE, AudioOptions(speed=0.25, sample_rate=48000, loudness=-16))
    for start in range(0, len(samples), 6 * RATE):
        segment = samples[start : start + 6 * RATE]
        mixer.gap(paragraph=False)
        for _ in mixer.speech(np.split(segment, range(FRAME, len(segment), FRAME))):
            pass


def clip(name: str, muxer: str, codec: str, **beyond: object) -> Case:
    return Case(
        f"clip-{name}", decode_clip, lambda seconds: recorded(muxer, codec, 48000, seconds=seconds), 5, **beyond
    )


CASES = [
    clip("wav", "wav", "pcm_s24le", beyond=lambda: wav(tone(1000))),
    clip("flac", "flac", "flac", beyond=hours_in_a_small_file),
    clip("mp3", "mp3", "libmp3lame"),
    clip("m4a", "ipod", "aac", beyond=lambda: overstated_mp4(recorded("mov", "aac"), 80_000_000)),
    Case("clip-rate", decode_clip, beyond=lambda: wav(tone(), rate=10**8)),
    Case("clip-channels", decode_clip, beyond=lambda: wav(np.ones((16000, 500), np.int16))),
    Case("clip-tracks", decode_clip, beyond=lambda: recorded("matroska", "pcm_u8", tracks=900)),
    Case(
        "clip-pictures",
        decode_clip,
        beyond=lambda: with_pictures(recorded("mp3", "libmp3lame", seconds=61), blank_png(15_000), 4),
    ),
    Case(
        "clip-junk",
        decode_clip,
        beyond=lambda: recorded("ogg", "libopus") + b"OggS" * 15_000_000,
        refusal_seconds=OUT_OF_TIME,
    ),
    Case(
        "clip-tiny-frames",
        decode_clip,
        beyond=lambda: recorded("flac", "flac", 384_000, seconds=20, frame_size="16"),
        refusal_seconds=OUT_OF_TIME,
    ),
    Case("mixer", mix, speech, 6),
    Case("encode-wav", partial(encode, sample_rate=RATE, format="wav"), speech, 360),
    *(Case(f"encode-{name}", partial(encode, sample_rate=RATE, format=name), speech, 20) for name in ("mp3", "opus")),
    Case("subtitles", srt, lambda size: [SimpleNamespace(source="< 字" * (size // 3), start=0, end=1)], 4000),
]
