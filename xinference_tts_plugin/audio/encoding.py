"""Samples to the bytes of an audio format, whole or as they arrive."""

import io
import os
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple, cast

import av
import numpy as np
from loguru import logger

from ..errors import InvalidRequest, unknown
from ..utils.files import write_file
from .effects import Resampler, audio_frame

UNKNOWN_SIZE = 0xFFFFFFFF  # Python's `wave` reads a header with this size, and refuses one with 0
BLOCK = 2**18  # samples that are converted at a time, since each step makes a copy
MAX_COVER_PIXELS = 6000 * 6000
TELEPHONE_RATE = 8000


@dataclass(frozen=True)
class Format:
    content_type: str
    muxer: str | None = None  # None is 16-bit PCM, which needs no FFmpeg
    codec: str = ""
    codec_options: Mapping[str, str] = field(default_factory=dict)
    live_options: Mapping[str, str] = field(default_factory=dict)  # the muxer's, when streaming
    file_options: Mapping[str, str] = field(default_factory=dict)  # the muxer's, for a whole file
    bitrates: Sequence[int] = ()  # those that may be asked for, in kbit/s
    rate: int | None = None  # what players assume, since it has no header

    @property
    def is_raw(self) -> bool:
        """Whether it is bare samples, which say nothing of their rate."""
        return self.rate is not None or self.content_type == "audio/pcm"


# Pages of 20 ms, where the default waits for a second of audio.
OGG_OPUS = Format("audio/ogg", "ogg", "libopus", {"b": "48k"}, {"page_duration": "20000"}, bitrates=range(6, 257))
MP3_BITRATES = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
AAC_BITRATES = range(16, 257)

FORMATS = {
    "mp3": Format(
        "audio/mpeg",
        "mp3",
        "libmp3lame",
        {"b": "96k"},
        {"id3v2_version": "0", "write_xing": "0"},
        bitrates=MP3_BITRATES,
    ),
    "wav": Format("audio/wav"),
    "flac": Format("audio/flac", "flac", "flac", {"frame_size": "1024"}, {"metadata_header_padding": "0"}),
    "ogg": OGG_OPUS,  # PyAV's wheels have no libvorbis
    "opus": OGG_OPUS,
    "aac": Format("audio/aac", "adts", "aac", {"b": "64k"}, bitrates=AAC_BITRATES),
    "pcm": Format("audio/pcm"),
    "mulaw": Format("audio/PCMU", "mulaw", "pcm_mulaw", rate=TELEPHONE_RATE),
    "alaw": Format("audio/PCMA", "alaw", "pcm_alaw", rate=TELEPHONE_RATE),
}
# An M4B's index is written last, so it cannot be streamed.
FILE_FORMATS = {
    "m4b": Format("audio/mp4", "mp4", "aac", {"b": "64k", "aac_coder": "fast"}, {}, {"brand": "M4B "}, AAC_BITRATES),
    **FORMATS,
}


class ChapterMark(NamedTuple):
    title: str
    start: float  # seconds
    end: float


def encode(samples: np.ndarray, sample_rate: int, format: str, *, keep_rate: bool = False) -> bytes:
    """A whole file, with its true length in the header. mulaw and alaw get 8 kHz, unless `keep_rate` is set."""
    _check_format(format)
    file = io.BytesIO()
    writer = FileWriter(file, format, sample_rate, keep_rate=keep_rate)
    for start in range(0, len(samples), BLOCK):
        writer.write(samples[start : start + BLOCK])
    writer.finish()
    return file.getvalue()


def save(path: str | os.PathLike[str], samples: np.ndarray, sample_rate: int, *, keep_rate: bool = False) -> None:
    """Write a file in the format that its extension names."""
    write_file(Path(path), encode(samples, sample_rate, format_of(path), keep_rate=keep_rate))


def format_of(path: str | os.PathLike[str], formats: Mapping[str, Format] = FORMATS) -> str:
    """The format that a file's extension names."""
    extension = Path(path).suffix.removeprefix(".").lower()
    if extension not in formats:
        raise unknown("file extension", extension, formats)
    return extension


def least_rate(format: str, bitrate: int) -> int:
    """The lowest sample rate at which the encoder keeps this bitrate. Below it, FFmpeg would quietly lower it."""
    spec = FILE_FORMATS[format]
    if not spec.bitrates:
        raise InvalidRequest(f"A {format} file has no bitrate to choose. Leave it out, or write mp3, m4b, aac or opus.")
    if bitrate not in spec.bitrates:
        choices = ", ".join(map(str, MP3_BITRATES)) if format == "mp3" else f"{spec.bitrates[0]} to {spec.bitrates[-1]}"
        raise InvalidRequest(f"Invalid bitrate {bitrate}: {format} takes {choices} kbit/s.")
    if format == "mp3":
        return 32000 if bitrate > 160 else 16000 if bitrate > 64 else 0
    return 1000 * bitrate // 6 if spec.codec == "aac" else 0


def is_picture(data: bytes) -> bool:
    """Whether this is a JPEG or PNG that a file can have as its cover."""
    with suppress(av.FFmpegError), _open_picture(data) as picture:
        return bool(picture.streams.video[0].width)
    return False


def _open_picture(data: bytes) -> av.container.InputContainer:
    options = {"format_whitelist": "jpeg_pipe,png_pipe", "max_pixels": str(MAX_COVER_PIXELS)}
    return av.open(io.BytesIO(data), "r", options=options)


class FileWriter:
    """Audio of any length, into a file that can seek unless it is `live`. An M4B and an MP3 take a cover."""

    def __init__(
        self,
        file: BinaryIO,
        format: str,
        sample_rate: int,
        tags: Mapping[str, str] | None = None,
        cover: bytes | None = None,
        live: bool = False,
        keep_rate: bool = False,
        bitrate: int | None = None,
    ) -> None:
        spec = replace(FILE_FORMATS[format], rate=None) if keep_rate else FILE_FORMATS[format]
        wanted_rate = sample_rate
        if bitrate is not None:
            wanted_rate = max(sample_rate, least_rate(format, bitrate))
            spec = replace(spec, codec_options={**spec.codec_options, "b": f"{bitrate}k"})
        self._writer = _FFmpegWriter(file, spec, sample_rate, wanted_rate, live) if spec.muxer else None
        if self._writer:
            self._writer.start(tags or {}, cover if format in ("m4b", "mp3") else None)
        self._file = file
        self._sample_rate = sample_rate
        self._header_needs_size = format == "wav" and not live
        self._pcm_size = 0
        if format == "wav":
            file.write(_wav_header(sample_rate, UNKNOWN_SIZE))

    def write(self, samples: np.ndarray) -> None:
        if self._writer:
            self._writer.write(samples)
            return
        self._file.write(np.rint(samples * 32768).clip(-32768, 32767).astype("<i2").tobytes())
        self._pcm_size += 2 * len(samples)
        if self._header_needs_size and self._pcm_size + 36 >= UNKNOWN_SIZE:
            raise InvalidRequest("A WAV file holds at most 4 GB. Choose another format, such as FLAC.")

    def finish(self, chapters: Sequence[ChapterMark] = ()) -> None:
        if self._writer:
            self._writer.close(chapters)
        elif self._header_needs_size:
            self._file.seek(0)
            self._file.write(_wav_header(self._sample_rate, self._pcm_size))


class Encoder:
    """One stream. Each call returns the bytes that are ready, which may be none; joined, they are one file."""

    def __init__(self, format: str, sample_rate: int, *, keep_rate: bool = False) -> None:
        _check_format(format)
        self._ready = bytearray()
        # It cannot seek, so no muxer goes back to bytes that have been sent.
        pipe = cast("BinaryIO", SimpleNamespace(write=self._ready.extend))
        self._writer = FileWriter(pipe, format, sample_rate, live=True, keep_rate=keep_rate)

    def write(self, samples: np.ndarray) -> bytes:
        self._writer.write(samples)
        return self._drain()

    def finish(self) -> bytes:
        self._writer.finish()
        return self._drain()

    def _drain(self) -> bytes:
        data = bytes(self._ready)
        self._ready.clear()
        return data


class _FFmpegWriter:
    """FFmpeg's encoder and muxer, at the codec's lowest rate that is not below `wanted_rate`."""

    def __init__(self, file: BinaryIO, spec: Format, sample_rate: int, wanted_rate: int, live: bool) -> None:
        rates = av.Codec(spec.codec, "w").audio_rates or [spec.rate or sample_rate]
        self._rate = min((rate for rate in rates if rate >= wanted_rate), default=max(rates))
        self._resampler = Resampler(sample_rate, self._rate)
        self._position = 0
        options = {"flush_packets": "1", **spec.live_options} if live else spec.file_options
        # bitexact: no random stream id and no version string, so the same samples give the same bytes.
        self._container = av.open(file, "w", spec.muxer, container_options={"fflags": "+bitexact", **options})
        stream = self._container.add_stream(spec.codec, self._rate, dict(spec.codec_options), layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.codec_context.thread_count = 1  # also of its filter graph: see `effects.ONE_THREAD`
        self._stream = stream

    def start(self, tags: Mapping[str, str], cover: bytes | None) -> None:
        self._container.metadata.update(tags)
        if cover and is_picture(cover):
            self._attach(cover)
        elif cover:
            logger.warning("The cover is left out: it is too large, or not a JPEG or PNG picture that can be read.")
        self._container.start_encoding()

    def write(self, samples: np.ndarray) -> None:
        self._encode(self._resampler.write(samples))

    def close(self, chapters: Sequence[ChapterMark]) -> None:
        self._encode(self._resampler.finish())
        self._container.mux(self._stream.encode(None))
        if chapters:
            self._container.set_chapters([_chapter(number, mark) for number, mark in enumerate(chapters)])
        self._container.close()

    def _attach(self, cover: bytes) -> None:
        with _open_picture(cover) as picture:
            packet = av.Packet(cover)
            packet.stream = self._container.add_stream_from_template(picture.streams.video[0])
        packet.stream.disposition = av.stream.Disposition.attached_pic
        packet.pts = packet.dts = 0
        self._container.mux(packet)

    def _encode(self, samples: np.ndarray) -> None:
        if len(samples):
            frame = audio_frame(samples.clip(-1, 1), self._rate, self._position)
            self._position += len(samples)
            self._container.mux(self._stream.encode(frame))


def _chapter(number: int, mark: ChapterMark) -> Any:
    start, end = round(mark.start * 1000), round(mark.end * 1000)
    return {"id": number, "start": start, "end": end, "time_base": Fraction(1, 1000), "metadata": {"title": mark.title}}


def _check_format(format: str) -> None:
    if format not in FORMATS:
        raise unknown("audio format", format, FORMATS)


def _wav_header(sample_rate: int, data_size: int) -> bytes:
    riff_size = min(36 + data_size, UNKNOWN_SIZE)
    mono_16_bit = struct.pack("<IHHIIHH", 16, 1, 1, sample_rate, 2 * sample_rate, 2, 16)
    return struct.pack("<4sI8s20s4sI", b"RIFF", riff_size, b"WAVEfmt ", mono_16_bit, b"data", data_size)
