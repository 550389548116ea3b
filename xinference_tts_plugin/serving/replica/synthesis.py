"""The replica's end of an order: speech in progress as packed pieces, made without blocking the event loop.

Each order has a thread of its own. The loop's shared pool has only a few, which every stream's chunks pass through.
"""

from __future__ import annotations

import asyncio
import io
import weakref
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from typing import ParamSpec, TypeVar

from ...audio.encoding import Encoder, FileWriter
from ...errors import InvalidRequest
from ...pipeline.speech import SpeechStream
from .incremental import Dictation
from .messages import Piece

P = ParamSpec("P")
T = TypeVar("T")

MAX_FILE_BYTES = 2**30


async def aside(work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    thread = ThreadPoolExecutor(1, "tts-reply")
    try:
        return await asyncio.wrap_future(thread.submit(work, *arguments, **options))
    finally:
        thread.shutdown(wait=False)


async def whole(speech: SpeechStream, container: str) -> bytes:
    with closing(speech):
        return await aside(lambda: _piece(speech, _file(speech, container), 0, last=True).pack())


class Stream:
    """Xinference only drops a stream's generator, and a cancelled call can keep that alive. So this can be closed."""

    def __init__(self, speech: SpeechStream, container: str, dictation: Dictation | None) -> None:
        self.dictation, self._speech, self._container = dictation, speech, container
        self._thread = ThreadPoolExecutor(1, "tts-reply")
        self.close = weakref.finalize(self, _end, speech, dictation, self._thread)

    async def packed(self) -> AsyncGenerator[bytes, None]:
        pieces = _pieces(self._speech, self._container)
        with closing(self):
            if self.dictation is not None:
                yield _piece(self._speech, b"").pack()  # which says that the text may come
            while self.close.alive and (piece := await asyncio.wrap_future(self._thread.submit(next, pieces, None))):
                yield piece.pack()


def _end(speech: SpeechStream, dictation: Dictation | None, thread: ThreadPoolExecutor) -> None:
    speech.close()
    if dictation is not None:
        dictation.close()
    thread.shutdown(wait=False)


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
