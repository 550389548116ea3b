"""Speech in progress as packed `AudioChunk`s, made without blocking the event loop.

Each request has a thread of its own, because the loop's shared pool is small and every stream needs it.
"""

import asyncio
import io
import queue
import weakref
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, replace
from typing import ParamSpec, TypeVar, cast

from ...audio.encoding import Encoder, FileWriter
from ...errors import InvalidRequest, SynthesisFailed
from ...pipeline.speech import SpeechStream
from ...voices import Directory
from .messages import IDLE_SECONDS, AudioChunk, TextChunk

P = ParamSpec("P")
T = TypeVar("T")

MAX_FILE_BYTES = 2**30


async def in_own_thread(work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    thread = ThreadPoolExecutor(1, "tts-reply")
    try:
        return await asyncio.wrap_future(thread.submit(work, *arguments, **options))
    finally:
        thread.shutdown(wait=False)


async def whole_file(speech: SpeechStream, container: str) -> bytes:
    try:
        return await in_own_thread(lambda: _Reporter(speech).chunk(_file(speech, container), last=True).pack())
    finally:
        speech.close()
        speech.timeline.cancel()


class IncrementalText:
    """Iterating blocks until more text comes. It also serves as a `Directory` that grows as the text names voices."""

    def __init__(self, directory: Directory) -> None:
        self.aliases = dict(directory.aliases)
        self.voices = dict(directory.voices)
        self.known = directory.known
        self._parts: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    @property
    def directory(self) -> Directory:
        return cast(Directory, self)

    def __iter__(self) -> Iterator[str]:
        try:
            while (part := self._parts.get(timeout=2 * IDLE_SECONDS)) is not None:
                yield part
        except queue.Empty:  # the API process would have ended the turn by now, so it must have died
            raise SynthesisFailed("The rest of the text never came.") from None

    def add(self, chunk: TextChunk) -> None:
        if (more := chunk.directory) is not None:
            self.aliases |= more.aliases
            self.voices |= more.voices
            self.known = more.known or self.known
        for part in chunk.parts:
            self._parts.put(part)
        if chunk.last:
            self.close()

    def close(self) -> None:
        self._parts.put(None)


class ChunkStream:
    """Closable, because Xinference only drops a stream's generator, which a cancelled call can keep alive."""

    def __init__(self, speech: SpeechStream, container: str, text: IncrementalText | None) -> None:
        self.text = text
        self._speech = speech
        self._container = container
        self._thread = ThreadPoolExecutor(1, "tts-reply")
        self.close = weakref.finalize(self, _close, speech, text, self._thread)

    async def packed(self) -> AsyncGenerator[bytes]:
        chunks = _chunks(self._speech, self._container)
        with closing(self):
            if self.text is not None:
                yield _Reporter(self._speech).chunk(b"").pack()  # tells the API process that it may send text
            while self.close.alive and (chunk := await asyncio.wrap_future(self._thread.submit(next, chunks, None))):
                yield chunk.pack()


def _close(speech: SpeechStream, text: IncrementalText | None, thread: ThreadPoolExecutor) -> None:
    speech.close()
    speech.timeline.cancel()
    if text is not None:
        text.close()
    thread.shutdown(wait=False)


def _file(speech: SpeechStream, container: str) -> bytes:
    """Encoded as it comes, to save memory. The size is checked because pause tags can make a short text long."""
    file = io.BytesIO()
    writer = FileWriter(file, container, speech.sample_rate, keep_rate=True)
    for samples in filter(len, speech):
        writer.write(samples)
        if file.tell() > MAX_FILE_BYTES:
            raise InvalidRequest(
                f"A whole reply has at most {MAX_FILE_BYTES >> 20} MB. Ask for a stream, or for a compressed format."
            )
    writer.finish()
    return file.getvalue()


def _chunks(speech: SpeechStream, container: str) -> Iterator[AudioChunk]:
    """The speech gives an empty array when a segment has ended, and when more words have their times."""
    encoder = Encoder(container, speech.sample_rate, keep_rate=True)
    reporter = _Reporter(speech)
    for samples in speech:
        chunk = reporter.chunk(encoder.write(samples) if len(samples) else b"", ends=not len(samples))
        if chunk.audio or chunk.segments or chunk.begun or chunk.cues or chunk.marks:
            yield chunk
    rest = encoder.finish()
    if speech.timeline.is_waiting:  # the audio does not wait for the aligner
        yield replace(reporter.chunk(rest), ends_audio=True)
        rest = b""
    yield reporter.chunk(rest, last=True)


class _Reporter:
    """Each chunk has what has become known since the one before."""

    def __init__(self, speech: SpeechStream) -> None:
        self._speech = speech
        self._segments = self._cues = self._marks = 0

    def chunk(self, audio: bytes, *, ends: bool = False, last: bool = False) -> AudioChunk:
        speech, timeline = self._speech, self._speech.timeline
        timeline.settle(block=last)
        segments = tuple(map(asdict, speech.segments[self._segments :])) if ends or last else ()
        begun = tuple(timeline.begun.popleft() for _ in range(len(timeline.begun)))
        cues, marks = tuple(timeline.cues[self._cues :]), tuple(map(asdict, timeline.marks[self._marks :]))
        self._segments += len(segments)
        self._cues += len(cues)
        self._marks += len(marks)
        timings = asdict(speech.timings) if last else None
        reports = speech.load, begun, cues, marks, timeline.has_words
        return AudioChunk(audio, segments, speech.seed, speech.sample_rate, timings, *reports)
