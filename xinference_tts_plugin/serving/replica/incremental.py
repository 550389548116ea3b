"""The replica's end of a text that is still being written."""

from __future__ import annotations

import queue
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from ...errors import SynthesisFailed
from .messages import Addition

if TYPE_CHECKING:
    from ...voices import Directory

IDLE_SECONDS = 120  # without text, after which a turn fails


class Dictation:
    """The pieces of the text, for a thread to wait on, and a directory that grows as they name more voices."""

    def __init__(self, directory: Directory) -> None:
        self.aliases, self.voices, self.known = dict(directory.aliases), dict(directory.voices), directory.known
        self._pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    @property
    def directory(self) -> Directory:
        return cast("Directory", self)

    def __iter__(self) -> Iterator[str]:
        try:
            while (piece := self._pieces.get(timeout=2 * IDLE_SECONDS)) is not None:
                yield piece
        except queue.Empty:  # the API process would have ended the turn by now, so it has gone
            raise SynthesisFailed("The rest of the text never came.") from None

    def add(self, addition: Addition) -> None:
        if (more := addition.directory) is not None:
            self.aliases |= more.aliases
            self.voices |= more.voices
            self.known = more.known or self.known
        for piece in addition.pieces:
            self._pieces.put(piece)
        if addition.last:
            self.close()

    def close(self) -> None:
        self._pieces.put(None)
