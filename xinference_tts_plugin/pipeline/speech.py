"""What a request gives back: whole speech, or a stream of it."""

import asyncio
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from .. import audio
from ..audio.subtitles import SUBTITLES, Cue
from ..errors import unknown
from ..utils.files import write_file
from .request_pipeline import RequestPipeline, SpokenSegment, Timings


@dataclass(frozen=True)
class Speech:
    audio: np.ndarray  # float32 [samples]
    sample_rate: int
    codes: np.ndarray  # int64 [codebooks, frames]
    segments: tuple[SpokenSegment, ...]
    timings: Timings
    seed: int  # give it again to get the same speech

    @property
    def problems(self) -> tuple[SpokenSegment, ...]:
        """The segments that ran away or stayed silent in their last attempt."""
        return tuple(segment for segment in self.segments if segment.problem)

    def subtitles(self, format: str = "srt") -> str:
        if format not in SUBTITLES:
            raise unknown("subtitle format", format, SUBTITLES)
        return SUBTITLES[format](Cue(segment.source, segment.start, segment.end) for segment in self.segments)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the audio, or the subtitles, in the format that the extension names."""
        if (extension := Path(path).suffix[1:].lower()) in SUBTITLES:
            write_file(Path(path), self.subtitles(extension).encode())
        else:
            audio.save(path, self.audio, self.sample_rate)


class SpeechStream:
    """Chunks of float32 samples, for `for` or `async for`. Closing or dropping the stream cancels its work."""

    def __init__(self, pipeline: RequestPipeline, owner: object) -> None:
        self._pipeline = pipeline
        self._owner = owner  # a model that nothing refers to stops its engine
        self._chunks = pipeline.chunks()
        self._reader = ThreadPoolExecutor(1, "tts-reader")  # it starts its thread only for an async caller
        self._finalizer = weakref.finalize(self, pipeline.cancel)
        self.sample_rate, self.seed = pipeline.mixer.sample_rate, pipeline.request.seed

    @property
    def segments(self) -> tuple[SpokenSegment, ...]:
        """Those that have been read to their end."""
        return tuple(self._pipeline.segments)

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
        return Speech(samples, self.sample_rate, self._pipeline.codes(), self.segments, self.timings, self.seed)

    def close(self) -> None:
        """Stop the work within a step. Any thread may call this; a reader that is waiting sees the stream end."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
