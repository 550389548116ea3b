"""Users' recordings, recognised by their content."""

import io
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import av
import numpy as np
import soxr

from ..errors import InvalidRequest
from ..utils.files import read_at_most
from .effects import ONE_THREAD

MAX_CLIP_BYTES = 64 * 2**20
MIN_SECONDS = 0.5
MIN_RATE, MAX_RATE = 4_000, 384_000
MAX_CHANNELS = MAX_STREAMS = 32
MAX_CPU_SECONDS = 8.0  # seconds of CPU time for each minute that is allowed; an ordinary minute takes about one
SILENCE = 1e-4  # peak to peak: the last two bits of 16
SPEECH_RANGE = 6.0  # dB between loud and quiet moments. Speech has several times as much.
STRAY_PACKETS = 2  # a tag or a cut-off frame at the end of a file does not make it unreadable

# No playlists or scripts (hls, concat, dash): FFmpeg would open the files and URLs in them.
CONTAINERS = "wav,w64,aiff,caf,au,flac,mp3,aac,ogg,mov,matroska,amr,asf"
MP4_PACKET_COUNT = re.compile(rb"(?s)(?:stsz|stz2)\0{4}.{4}(.{4})")
# Before version 19, PyAV has to be told not to refuse a file whose tags are not UTF-8.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
ADVICE = "Send the bytes of a WAV, MP3, FLAC, Ogg, M4A or WebM file."
UNREADABLE = f"The recording is not audio that can be read, is damaged, or has over {MAX_STREAMS} tracks. {ADVICE}"


def read_clip_file(path: Path) -> bytes:
    data = read_at_most(path, MAX_CLIP_BYTES + 1)
    if len(data) > MAX_CLIP_BYTES:
        raise InvalidRequest(f"{path} is over the limit of {MAX_CLIP_BYTES >> 20} MB. Cut it, or compress it.")
    return data


def is_steady_noise(samples: np.ndarray, sample_rate: int) -> bool:
    """Whether a clip keeps one level, as hiss and hum do and speech never does."""
    window = sample_rate // 10
    power = np.square(samples[: len(samples) // window * window]).reshape(-1, window).mean(axis=1)
    quiet, loud = np.percentile(power, [10, 98])
    return bool(loud < quiet * 10 ** (SPEECH_RANGE / 10))


def read_clip(data: bytes, sample_rate: int) -> np.ndarray:
    """The bytes of any ordinary recording of 0.5 to 60 seconds, as mono float32 at `sample_rate`."""
    if sample_rate <= 0:
        raise InvalidRequest(f"sample_rate must be positive, not {sample_rate}.")
    samples, own_rate = decode_clip(data)
    return samples if own_rate == sample_rate else soxr.resample(samples, own_rate, sample_rate)


def decode_clip(data: bytes, max_seconds: float = 60.0) -> tuple[np.ndarray, int]:
    """A recording as mono float32 with its own rate. Channels are averaged and no gain is applied."""
    if not data:
        raise InvalidRequest(f"The recording is empty. {ADVICE}")
    if _is_mp4_bomb(data, max_seconds):
        raise InvalidRequest(UNREADABLE)
    file = _TimeLimitedFile(data, MAX_CPU_SECONDS * max(1, max_seconds / 60))
    try:
        with av.open(file, "r", container_options=_container_options(), **ANY_TAGS) as container:
            samples, rate = _to_mono(_frames(container, file), max_seconds)
    except InvalidRequest:
        raise
    except (av.FFmpegError, OSError, ValueError) as error:
        raise InvalidRequest(UNREADABLE) from error

    if len(samples) < MIN_SECONDS * rate:
        raise InvalidRequest(f"The recording is too short: {len(samples) / rate:.2f} s, of at least {MIN_SECONDS} s.")
    if not np.isfinite(samples).all():
        raise InvalidRequest("The recording has samples that are not finite (NaN or infinity). Export it again.")
    if float(samples.max()) - float(samples.min()) < SILENCE:
        raise InvalidRequest("The recording is silent. Send one in which somebody speaks.")
    return samples, rate


def _is_mp4_bomb(data: bytes, max_seconds: float) -> bool:
    """Whether a small MP4 header would take gigabytes to open: it is compressed, or claims millions of packets."""
    packets = sum(int.from_bytes(found[1]) for found in MP4_PACKET_COUNT.finditer(data))
    return b"dcomzlib" in data or packets > min(4 * len(data), max_seconds * MAX_RATE)


class _TimeLimitedFile(io.BytesIO):
    """Reports its end once the thread has used too much CPU time, as it would on junk or on countless tiny frames."""

    def __init__(self, data: bytes, seconds: float) -> None:
        super().__init__(data)
        self._deadline = time.thread_time() + seconds

    @property
    def expired(self) -> bool:
        return time.thread_time() > self._deadline

    def read(self, size: int | None = -1) -> bytes:
        return b"" if self.expired else super().read(size)


@cache
def _container_options() -> dict[str, str]:
    decoders = []  # without a list, FFmpeg decodes every picture in a file just to describe it
    for name in av.codecs_available:
        with suppress(ValueError):
            if av.Codec(name, "r").type == "audio":
                decoders.append(name)
    return {
        "format_whitelist": CONTAINERS,
        "protocol_whitelist": "none",
        "codec_whitelist": ",".join(decoders),
        "max_streams": str(MAX_STREAMS + 1),  # Matroska drops further tracks without an error
    }


def _frames(container: av.container.InputContainer, file: _TimeLimitedFile) -> Iterator[av.AudioFrame]:
    if len(container.streams) > MAX_STREAMS:
        raise InvalidRequest(UNREADABLE)
    if not container.streams.audio:
        raise InvalidRequest(f"The recording has no audio track. {ADVICE}")
    unreadable = 0
    for packet in container.demux(container.streams.audio[0]):
        if file.expired:  # demux always ends with an empty packet, so this is checked after the last read too
            raise InvalidRequest(f"The recording is damaged or unusual: it takes too long to decode. {ADVICE}")
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            unreadable += 1
            if unreadable > STRAY_PACKETS:
                raise


def _to_mono(frames: Iterator[av.AudioFrame], max_seconds: float) -> tuple[np.ndarray, int]:
    to_float = av.AudioResampler("flt", **ONE_THREAD)  # it keeps the channels, since FFmpeg's downmix has a gain
    pieces = []
    length = rate = 0
    for frame in frames:
        rate = frame.sample_rate
        if not MIN_RATE <= rate <= MAX_RATE:
            raise InvalidRequest(f"The recording's rate is {rate} Hz. It must be from {MIN_RATE} to {MAX_RATE} Hz.")
        if (count := frame.layout.nb_channels) > MAX_CHANNELS:
            raise InvalidRequest(f"The recording has {count} channels, of at most {MAX_CHANNELS}. Mix it down.")
        length += frame.samples
        if length > max_seconds * rate:
            raise InvalidRequest(f"The recording is too long. Cut it to {max_seconds:g} s or less.")
        for converted in to_float.resample(frame):
            channels = converted.to_ndarray().reshape(converted.samples, -1)
            pieces.append(channels.mean(axis=1, dtype=np.float64).astype(np.float32))
    if not pieces:
        raise InvalidRequest(f"The recording is empty: it has a header but no samples. {ADVICE}")
    return np.concatenate(pieces), rate
