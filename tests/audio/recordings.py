"""Recordings, ordinary and otherwise."""

import io
import struct
import zlib

import av
import numpy as np


def tone(seconds=1.0, rate=16000):
    return (0.4 * np.sin(2 * np.pi * 440 * np.arange(int(seconds * rate)) / rate)).astype(np.float32)


def wav(samples, rate=16000):
    """[samples] or [samples, channels], stored as they are."""
    channels, width, data = samples.size // len(samples), samples.itemsize, samples.tobytes()
    kind = 3 if samples.dtype.kind == "f" else 1
    form = struct.pack("<IHHIIHH", 16, kind, channels, rate, rate * channels * width, channels * width, 8 * width)
    return (
        b"RIFF" + struct.pack("<I", 36 + len(data)) + b"WAVEfmt " + form + b"data" + struct.pack("<I", len(data)) + data
    )


def recorded(muxer, codec, rate=16000, *, seconds=1.0, tracks=1, **codec_options):
    """A tone in stereo."""
    file = io.BytesIO()
    with av.open(file, "w", muxer) as container:
        for stream in [container.add_stream(codec, rate, codec_options, layout="stereo") for _ in range(tracks)]:
            frame = av.AudioFrame.from_ndarray(np.stack([tone(seconds, rate)] * 2), format="fltp", layout="stereo")
            frame.sample_rate, frame.pts = rate, 0
            container.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def overstated_mp4(honest, packets):
    """With a header that claims so many packets of two bytes."""
    data = bytearray(honest)
    struct.pack_into(">II", data, data.rfind(b"stsz") + 8, 2, packets)
    struct.pack_into(">I", data, data.rfind(b"stsc") + 16, packets)
    struct.pack_into(">I", data, data.rfind(b"stts") + 12, packets)
    return bytes(data)


def blank_png(side):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = struct.pack(">II5B", side, side, 8, 0, 0, 0, 0), zlib.compress(bytes((1 + side) * side), 1)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def with_pictures(mp3, png, count):
    picture = b"\0image/png\0\3\0" + png
    frames = (b"APIC" + struct.pack(">IH", len(picture), 0) + picture) * count
    return b"ID3\3\0\0" + bytes(len(frames) >> shift & 127 for shift in (21, 14, 7, 0)) + frames + mp3
