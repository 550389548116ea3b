"""A book while its file is being read: chapters, their notes, and what is left out."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from ...errors import InvalidRequest
from ...utils.labels import shortened

MAX_CHAPTERS = 20_000
MAX_HEADING = 250  # characters
PATTERN_SECONDS = 1.0  # for a user's pattern, on one line


class Skipped(NamedTuple):
    """All that is left out of one kind."""

    kind: str
    passages: int
    opening: str  # of the first


@dataclass
class Section:
    title: str
    paragraphs: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Manuscript:
    def __init__(self, name: str, reads_notes: bool, keeps_imprint: bool, heading_pattern: str | None) -> None:
        self.name = name
        self.reads_notes = reads_notes
        self.keeps_imprint = keeps_imprint
        self.fields: dict[str, str] = {}  # title, author, narrator, lang, and the path of a cover
        self.cover: bytes | None = None
        self.sections = [Section("")]
        self.skipped: dict[str, Skipped] = {}
        self._marks: dict[Hashable, Section] = {}
        self._annotated: Section | None = None  # where the note before this one went
        try:
            self._pattern = regex.compile(heading_pattern) if heading_pattern else None
        except regex.error as error:
            raise InvalidRequest(f"The heading pattern is not a regular expression: {error}.") from None

    def headings_by_pattern(self, lines: Iterable[str]) -> dict[int, str] | None:
        """The lines that start with the user's pattern, by row. None if there is no pattern."""
        if not (pattern := self._pattern):
            return None
        short = ((row, " ".join(line.split())) for row, line in enumerate(lines) if len(line) <= MAX_HEADING)
        try:
            found = {row: line for row, line in short if line and pattern.match(line, timeout=PATTERN_SECONDS)}
        except TimeoutError:
            raise InvalidRequest("The heading pattern takes too long to match. Make it simpler.") from None
        if not found:
            raise InvalidRequest(f"No line of {self.name} starts with the heading pattern {pattern.pattern!r}.")
        return found

    def begin(self, title: str) -> None:
        if not self.sections[-1].paragraphs:
            self.sections[-1].title = title
        elif len(self.sections) < MAX_CHAPTERS:
            self.sections.append(Section(title))
        else:
            raise InvalidRequest(f"{self.name} has more than the limit of {MAX_CHAPTERS:,} chapters. Split it.")

    def add(self, markdown: str) -> None:
        if markdown:
            self.sections[-1].paragraphs.append(markdown)
            self._annotated = None

    def mark(self, key: Hashable) -> None:
        """The current chapter refers to a note."""
        self._marks[key] = self.sections[-1]

    def awaits(self, key: Hashable) -> bool:
        return key in self._marks

    def note(self, markdown: str, keys: Iterable[Hashable] = ()) -> None:
        """A note belongs to the chapter with its mark. One without a mark goes with the note or text before it."""
        marked = [self._marks.pop(key) for key in keys if key in self._marks]
        self._annotated = marked[0] if marked else self._annotated or self.sections[-1]
        if self.reads_notes:
            self._annotated.notes.append(markdown)
        else:
            self.skip("notes", markdown)

    def skip(self, kind: str, text: str) -> None:
        earlier = self.skipped.get(kind) or Skipped(kind, 0, shortened(text, 60))
        self.skipped[kind] = earlier._replace(passages=earlier.passages + 1)
