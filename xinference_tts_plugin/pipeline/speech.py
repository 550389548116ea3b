"""What a request gives back: whole speech, or a stream of it."""

import asyncio
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from .. import audio
from ..audio.subtitles import SUBTITLES, Cue, Word, subtitles
from ..errors import unknown
from ..utils.files import write_file
from .request_pipeline import RequestPipeline, SpokenSegment, Timings
from .timeline import Mark


@dataclass(frozen=True)
class Speech:
    audio: np.ndarray  # float32 [samples]
    sample_rate: int
    codes: np.ndarray  # int64 [codebooks, frames]
    segments: tuple[SpokenSegment, ...]
    timings: Timings
    seed: int  # give it again to get the same speech
    words: tuple[Word, ...] = ()  # with `word_timestamps`
    marks: tuple[Mark, ...] = ()  # SSML's
    _cues: tuple[Cue, ...] = field(default=(), repr=False)
    _keep_rate: bool = field(default=False, repr=False)  # the caller chose it

    @property
    def problems(self) -> tuple[SpokenSegment, ...]:
        """The segments that ran away or stayed silent in their last attempt."""
        return tuple(segment for segment in self.segments if segment.problem)

    def subtitles(self, format: str = "srt") -> str:
        if format not in SUBTITLES:
            raise unknown("subtitle format", format, SUBTITLES)
        return subtitles(format, self._cues)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the audio, or the subtitles, in the format that the extension names."""
        if (extension := Path(path).suffix[1:].lower()) in SUBTITLES:
            write_file(Path(path), self.subtitles(extension).encode())
        else:
            audio.save(path, self.audio, self.sample_rate, keep_rate=self._keep_rate)


class SpeechStream:
    """Chunks of float32 samples, for `for` or `async for`. Closing or dropping the stream cancels its work."""

    def __init__(self, pipeline: RequestPipeline, owner: object) -> None:
        self._pipeline = pipeline
        self._owner = owner  # a model that nothing refers to stops its engine
        self._chunks = pipeline.chunks()
        self._reader = ThreadPoolExecutor(1, "tts-reader")  # it starts its thread only for an async caller
        self._finalizer = weakref.finalize(self, pipeline.cancel)
        self.sample_rate, self.seed = pipeline.mixer.sample_rate, pipeline.request.seed
        self.timeline = pipeline.timeline  # for a server, which passes each part on as it comes

    @property
    def segments(self) -> tuple[SpokenSegment, ...]:
        """Those that have been read to their end."""
        return tuple(self._pipeline.segments)

    @property
    def words(self) -> tuple[Word, ...]:
        """Those that have their times by now. After the last chunk, this waits for the rest."""
        self.timeline.settle(block=self._pipeline.has_ended)
        return self.timeline.words()

    @property
    def marks(self) -> tuple[Mark, ...]:
        self.timeline.settle(block=self._pipeline.has_ended)
        return tuple(self.timeline.marks)

    @property
    def timings(self) -> Timings:
        return self._pipeline.timings()

    @property
    def load(self) -> dict[str, int]:
        """How busy the model is with all its requests: segments "queued" or running, and rows in its latest "batch"."""
        return self._pipeline.engine.load()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> np.ndarray:
        return next(self._chunks)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> np.ndarray:
        try:
            chunk = await asyncio.wrap_future(self._reader.submit(next, self._chunks, None))
        except asyncio.CancelledError:
            self.close()
            raise
        if chunk is None:
            raise StopAsyncIteration
        return chunk

    def collect(self) -> Speech:
        """Wait for all that has not been read yet."""
        buffer = bytearray()  # it grows in place, where joining the chunks would hold them twice
        with self:
            for chunk in self:
                buffer += chunk.astype(np.float32, copy=False).tobytes()
        samples = np.frombuffer(buffer, np.float32)
        parts = self._pipeline.codes(), self.segments, self.timings, self.seed, self.words, self.marks
        keep_rate = self._pipeline.request.shared.sample_rate is not None
        return Speech(samples, self.sample_rate, *parts, tuple(self.timeline.cues), keep_rate)

    def close(self) -> None:
        """Stop the work within a step. Any thread may call this; a reader that is waiting sees the stream end."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
