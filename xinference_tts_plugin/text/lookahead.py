"""Look-ahead over text that arrives in pieces.

The next piece is read only when a match needs it, and no result depends on where the pieces were cut.
So a parser built on this is lazy, and treats whole and streamed text alike.
"""

from collections.abc import Iterable

import regex

MAX_LOOKAHEAD = 2048  # characters that a pattern may examine, which keeps the work linear


class Lookahead:
    def __init__(self, pieces: Iterable[str], position: int = 0) -> None:
        self.position = position  # of the next character, in the whole text
        self._pieces = iter(pieces)
        self._text = ""
        self._at = 0

    def _pull(self) -> bool:
        piece = next(self._pieces, None)
        if piece is not None:
            self._text = self._text[self._at :] + piece
            self._at = 0
        return piece is not None

    def _holds(self, count: int) -> bool:
        return len(self._text) - self._at >= count

    def peek(self, count: int = 1, offset: int = 0) -> str:
        while not self._holds(offset + count) and self._pull():
            pass
        return self._text[self._at + offset : self._at + offset + count]

    def take(self, count: int) -> str:
        taken = self.peek(count)
        self._at += len(taken)
        self.position += len(taken)
        return taken

    def take_ready(self, pattern: regex.Pattern[str]) -> str:
        """What `pattern` matches in the text that has already arrived, or else one character."""
        found = pattern.match(self._text, self._at, self._at + MAX_LOOKAHEAD)
        return self.take(len(found[0]) if found else 1)

    def match(self, pattern: regex.Pattern[str], offset: int = 0, *, closed: bool = False) -> regex.Match[str] | None:
        """The match at `offset`, left unread. A `closed` pattern is one that more text cannot lengthen."""
        while True:
            start = self._at + offset
            found = pattern.match(self._text, start, start + MAX_LOOKAHEAD, partial=True)
            if found is None or (not found.partial and (closed or found.end() < len(self._text))):
                return found
            if self._holds(offset + MAX_LOOKAHEAD) or not self._pull():
                return pattern.match(self._text, start, start + MAX_LOOKAHEAD)

    def accept(self, pattern: regex.Pattern[str], *, closed: bool = False) -> str:
        found = self.match(pattern, closed=closed)
        return self.take(len(found[0])) if found else ""

    def find(self, character: regex.Pattern[str], offset: int, limit: int) -> int | None:
        """The offset of the first such character before `limit`."""
        while offset < limit:
            if found := character.search(self._text, self._at + offset, self._at + limit):
                return found.start() - self._at
            offset = max(offset, len(self._text) - self._at)
            if offset < limit and not self._pull():
                break
        return None
