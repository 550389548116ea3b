"""What the API process and a replica say to each other: an order goes one way, and pieces come back."""

from __future__ import annotations

import pickle
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ...voices import Directory


@dataclass(frozen=True, repr=False)  # Xinference logs a call's arguments, and these are the caller's words
class Order:
    text: str
    options: Mapping[str, Any]
    directory: Directory  # the voices that it names, since a replica shares no disk with the library
    container: str
    live: bool
    dictated: bool = False  # the text is still being written, and comes as additions
    id: str = field(init=False, default_factory=lambda: uuid.uuid4().hex)  # a copy gets its own


@dataclass(frozen=True, repr=False)
class Addition:
    """More text for an order, once its first piece has come back."""

    order: str  # its id
    pieces: tuple[str, ...]
    directory: Directory | None  # the voices that they are the first to name
    last: bool


@dataclass(frozen=True)
class Piece:
    """The next part of a reply. A whole reply is one piece; a stream that stops before its last has failed."""

    audio: bytes = field(repr=False)  # in the order's container
    segments: tuple[Mapping[str, Any], ...] = field(repr=False)  # each newly finished `SpokenSegment`'s fields
    seed: int
    sample_rate: int
    timings: Mapping[str, Any] | None = None  # the fields of `Timings`, in the last piece only
    load: Mapping[str, int] | None = None  # how busy the engine is: "queued" and "batch"

    @property
    def last(self) -> bool:
        return self.timings is not None

    def pack(self) -> bytes:
        return _Packed(pickle.dumps(self))

    @staticmethod
    def unpack(packed: bytes) -> Piece:
        """Only for what a replica sent. Xinference's own calls between its processes are pickles too."""
        return pickle.loads(packed)


class _Packed(bytes):
    """Xinference streams only bytes, yet asks each chunk for its token usage and ends the stream if it cannot."""

    def get(self, key: str, default: object = None) -> object:
        return default
