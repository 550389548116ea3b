"""The messages between the API process and a replica."""

from __future__ import annotations

import pickle
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ...audio.subtitles import Cue
    from ...voices import Directory

IDLE_SECONDS = 120  # without a `TextChunk`, after which an incremental request fails


@dataclass(frozen=True, repr=False)  # Xinference logs a call's arguments, and these are the caller's words
class ReplicaRequest:
    text: str
    options: Mapping[str, Any]
    directory: Directory  # the voices that it names, since a replica shares no disk with the library
    container: str
    live: bool  # streamed
    incremental: bool = False  # the text is still being written, and comes as `TextChunk`s
    id: str = field(init=False, default_factory=lambda: uuid.uuid4().hex)  # a copy gets its own


@dataclass(frozen=True, repr=False)
class TextChunk:
    """More text for an incremental request, once its first `AudioChunk` has come back."""

    request_id: str
    parts: tuple[str, ...]
    directory: Directory | None  # the voices that this text is the first to name
    last: bool


@dataclass(frozen=True)
class AudioChunk:
    """The next part of a reply. A whole reply is one chunk; a stream that stops before its last has failed."""

    audio: bytes = field(repr=False)  # in the request's container
    segments: tuple[Mapping[str, Any], ...] = field(repr=False)  # each newly finished `SpokenSegment`'s fields
    seed: int
    sample_rate: int
    timings: Mapping[str, Any] | None = None  # the fields of `Timings`, in the last chunk only
    load: Mapping[str, int] | None = None  # how busy the engine is: "queued" and "batch"
    begun: tuple[Cue, ...] = field(default=(), repr=False)  # segments whose audio starts here, with estimated times
    cues: tuple[Cue, ...] = field(default=(), repr=False)  # segments whose words now have their last times
    marks: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)  # the fields of each `Mark`
    has_words: bool = False  # the caller asked for them
    ends_audio: bool = False  # only words are still to come

    @property
    def last(self) -> bool:
        return self.timings is not None

    @property
    def words(self) -> list[dict[str, Any]]:
        return [asdict(word) for cue in self.cues for word in cue.words] if self.has_words else []

    def pack(self) -> bytes:
        return _Packed(pickle.dumps(self))

    @staticmethod
    def unpack(packed: bytes) -> AudioChunk:
        """Only for what a replica sent. Xinference's own calls between its processes are pickles too."""
        return pickle.loads(packed)


@dataclass(frozen=True)
class ModelDetails:
    info: Mapping[str, Any]  # the fields of `ModelInfo`, whose module would load PyTorch in the API process
    voices: Mapping[str, tuple[str, bool]]  # a name that the model can speak -> (where its aliases end, is a preset)


class _Packed(bytes):
    """Xinference streams only bytes, but calls `.get("usage")` on each chunk and ends the stream if that fails."""

    def get(self, key: str, default: object = None) -> object:
        return default
