"""The replica's end of an order: speech in progress as packed pieces, made without blocking the event loop.

Each order has a thread of its own. The loop's shared pool has only a few, which every stream's chunks pass through.
"""

from __future__ import annotations

import asyncio
import io
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing, contextmanager
from dataclasses import asdict
from typing import ParamSpec, TypeVar

from ..audio.encoding import Encoder, FileWriter
from ..errors import InvalidRequest
from ..speech import SpeechStream
from .messages import Piece

P = ParamSpec("P")
T = TypeVar("T")

MAX_FILE_BYTES = 2**30


@contextmanager
def _own_thread() -> Iterator[ThreadPoolExecutor]:
    thread = ThreadPoolExecutor(1, "tts-reply")
    try:
        yield thread
    finally:
        thread.shutdown(wait=False)


async def aside(work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    with _own_thread() as thread:
        return await asyncio.wrap_future(thread.submit(work, *arguments, **options))


async def whole(speech: SpeechStream, container: str) -> bytes:
    with closing(speech):
        return await aside(lambda: _piece(speech, _file(speech, container), 0, last=True).pack())


async def streamed(speech: SpeechStream, container: str) -> AsyncGenerator[bytes, None]:
    pieces = _pieces(speech, container)
    with closing(speech), _own_thread() as thread:
        while (piece := await asyncio.wrap_future(thread.submit(next, pieces, None))) is not None:
            yield piece.pack()


async def dictated(
    speech: SpeechStream, container: str, afterwards: Callable[[], object]
) -> AsyncGenerator[bytes, None]:
    """For a text that is still to come. The first piece is empty, and says that it may."""
    try:
        yield _piece(speech, b"", 0).pack()
        async with aclosing(streamed(speech, container)) as reply:
            async for packed in reply:
                yield packed
    finally:
        speech.close()
        afterwards()


def _file(speech: SpeechStream, container: str) -> bytes:
    """Encoded as it comes, so that only the file is held. Pauses can make a short text a long one."""
    file = io.BytesIO()
    writer = FileWriter(file, container, speech.sample_rate)
    for samples in filter(len, speech):
        writer.write(samples)
        if file.tell() > MAX_FILE_BYTES:
            raise InvalidRequest(
                f"A whole reply has at most {MAX_FILE_BYTES >> 20} MB. Ask for a stream, or for a compressed format."
            )
    writer.finish()
    return file.getvalue()


def _pieces(speech: SpeechStream, container: str) -> Iterator[Piece]:
    """The speech marks the end of each segment with an empty chunk."""
    encoder, reported = Encoder(container, speech.sample_rate), 0
    for samples in speech:
        piece = _piece(speech, encoder.write(samples)) if len(samples) else _piece(speech, b"", reported)
        reported += len(piece.segments)
        if piece.audio or piece.segments:
            yield piece
    yield _piece(speech, encoder.finish(), reported, last=True)


def _piece(speech: SpeechStream, audio: bytes, reported: int | None = None, *, last: bool = False) -> Piece:
    """With the segments after the first `reported`, if that is given."""
    segments = () if reported is None else tuple(map(asdict, speech.segments[reported:]))
    timings = asdict(speech.timings) if last else None
    return Piece(audio, segments, speech.seed, speech.sample_rate, timings, speech.load)
