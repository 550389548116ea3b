"""Tables of contents in plain text: lines that name what comes again further on."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from .numbering import MAX_LINE, Heading, ends_in_page_number
from .paragraphs import SENTENCE_END

CAPTION = re.compile(r"(?i)\W*(?:(?:table of )?contents|inhalt(?:sverzeichnis)?|[ií]ndice|目\s*[录錄次]|차례|목차)\W*")
MAX_GAP = 6  # lines between two entries of a table that has a caption


def letters(title: str) -> str:
    """What two spellings of one title share."""
    return "".join(filter(str.isalpha, title.casefold()))


class Contents:
    def __init__(self, lines: Sequence[str], candidates: Mapping[int, Heading]) -> None:
        self._lines = lines
        self._candidates = candidates
        self._last = {
            key: row
            for row, (above, line) in enumerate(pairwise(["", *lines]))
            if row in candidates or (line and not above)
            for key in self.keys(row)
        }

    def keys(self, row: int) -> set[object]:
        """What a heading shares with its entry: its title's letters, or its label and number."""
        if len(line := self._lines[row]) > MAX_LINE:
            return set()
        heading = self._candidates.get(row)
        title = letters(heading.title if heading else line)
        keys: set[object] = {title} if title else set()
        return keys | {(heading.label, heading.number)} if heading else keys

    def tables(self) -> Iterator[range]:
        end = 0
        for row, line in enumerate(self._lines):
            has_caption = len(line) < 40 and bool(CAPTION.fullmatch(line))
            if row >= end and (has_caption or row in self._candidates):
                entries = list(self._entries(row + has_caption, MAX_GAP if has_caption else 0))
                if len(entries) >= (2 if has_caption else 3):
                    yield range(row, end := entries[-1] + 1)

    def is_confirmed(self, table: range, heading_keys: set[object]) -> bool:
        """Without a caption, it must name the book's headings. Or else it is a list that the text has twice."""
        entries = [row for row in table if self._lines[row]]
        named = sum(self._names(row, heading_keys) for row in entries)
        return bool(CAPTION.fullmatch(self._lines[table.start])) or 2 * named > len(entries)

    def _names(self, row: int, keys: set[object]) -> bool:
        own = self.keys(row)
        heading = self._candidates.get(row)
        if heading and heading.rank == "numbered" and heading.title:  # a number alone proves nothing
            own.discard((heading.label, heading.number))
        return ends_in_page_number(self._lines[row]) or bool(own & keys)

    def _entries(self, start: int, max_gap: int) -> Iterator[int]:
        first: set[object] = set()
        gap = 0
        for row in range(start, len(self._lines)):
            if not (line := self._lines[row]):
                continue
            keys = self.keys(row)
            has_page = ends_in_page_number(line) or (max_gap and re.search(r"\S {2,}\d+$", line[-MAX_LINE:]))
            if keys & first and not has_page:
                return  # the first heading itself
            is_prose = not max_gap and row not in self._candidates and SENTENCE_END.search(line)
            if has_page or (not is_prose and any(self._last.get(key, 0) > row for key in keys)):
                first = first or keys
                gap = 0
                yield row
            elif (gap := gap + 1) > max_gap or len(line) > 2 * MAX_LINE:
                return
