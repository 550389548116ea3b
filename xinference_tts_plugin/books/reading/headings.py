"""The headings that start chapters. Where a text does not mark them, they are found by shape and sequence."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from ...utils.labels import display_width
from .contents import Contents
from .numbering import ends_in_page_number, parse_heading
from .paragraphs import SENTENCE_END

SHORT = 45  # columns: a line this short was not wrapped
MAX_WRAPPED = 3  # lines of one heading
MIN_COVERAGE = 0.3  # of the text that a sequence would span if its sections were equal
MIN_SHARE = 0.1  # of a usual chapter's length, for the sections of a second sequence


class Outline(NamedTuple):
    titles: dict[int, str]  # by the row that a heading starts in
    rows: set[int]  # all that the headings fill
    contents: set[int]  # the rows of tables of contents


def chapter_level(tags: Iterable[str]) -> str:
    """Among a text's marked headings, h1 to h6, the highest level that repeats. Failing that, the highest."""
    counts = Counter(tags)
    return min((tag for tag in counts if counts[tag] > 1), default=min(counts, default=""))


def find_headings(lines: Sequence[str]) -> Outline:
    return _Finder([line.strip() for line in lines]).outline()


class _Finder:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._offsets = [0, *accumulate(map(len, lines))]
        self._candidates = {row: found for row, line in enumerate(lines) if line and (found := parse_heading(line))}
        self._contents = Contents(lines, self._candidates)

    def outline(self) -> Outline:
        tables = list(self._contents.tables())
        listed = {row for table in tables for row in table}
        possible = [row for row in self._candidates if row not in listed and self._stands_apart(row)]
        labelled = [row for row in possible if self._candidates[row].rank != "numbered"]
        rows = sorted([*labelled, *self._numbered(possible, labelled)])
        subtitles = self._subtitles(rows)
        keys = {key for row in (*rows, *subtitles.values()) for key in self._contents.keys(row)}
        listed = {row for table in tables if self._contents.is_confirmed(table, keys) for row in table}
        titles = {row: self._lines[row] for row in rows} | self._named_in_contents(listed, rows, keys)
        filled = set(titles)
        for row in rows:
            if wrapped := self._wrapped(row):
                titles[row] = " ".join([titles[row], *(self._lines[at] for at in wrapped)])
                filled.update(wrapped)
        for row, below in subtitles.items():
            titles.pop(below, None)
            filled.add(below)
            titles[row] += (" " if titles[row].endswith((".", ":")) else ": ") + self._lines[below]
        return Outline({row: " ".join(titles[row].split()) for row in sorted(titles)}, filled, listed)

    def _line(self, row: int) -> str:
        return self._lines[row] if 0 <= row < len(self._lines) else ""

    def _nearest(self, row: int, step: int) -> int:
        """The row of the next or the previous line with text."""
        row += step
        while 0 <= row < len(self._lines) and not self._lines[row]:
            row += step
        return row

    def _is_alone(self, row: int) -> bool:
        return not (self._line(row - 1) or self._line(row + 1))

    def _stands_apart(self, row: int) -> bool:
        line, above = self._lines[row], self._line(row - 1)
        mid_sentence = len(above) > 30 and not SENTENCE_END.search(above) and row - 1 not in self._candidates
        if ends_in_page_number(line):
            return False
        if self._candidates[row].rank != "numbered":
            opens_paragraph = len(line) > SHORT and all(map(self._line, range(row, row + MAX_WRAPPED + 1)))
            opens_paragraph &= not SENTENCE_END.search(line) and self._line(row + 1)[:1].islower()
            return not (opens_paragraph or (mid_sentence and SENTENCE_END.search(line)))
        # A page's number interrupts a sentence, and a numbered paragraph runs on into the next line.
        interrupts = self._line(self._nearest(row, 1))[:1].islower()
        return not (mid_sentence or interrupts or (self._line(row + 1) and display_width(line) > SHORT))

    def _numbered(self, possible: list[int], labelled: list[int]) -> list[int]:
        """Lines that count upwards through the text. Those inside a chapter number its sections or a list."""
        rows = [row for row in possible if self._candidates[row].rank == "numbered"]
        chapters = [row for row in labelled if self._candidates[row].rank == "chapter"]
        if len(chapters) > 1:
            rows = [row for row in rows if row < chapters[0]]
        runs = sorted(self._runs(rows), key=self._span, reverse=True)
        if not runs:
            return []
        main = chapters if len(chapters) > 1 else runs[0]
        taken: list[list[int]] = []
        for run in runs:
            place = bisect_right(taken, run)
            overlaps = any(run[0] < other[-1] and other[0] < run[-1] for other in taken[max(0, place - 1) : place + 1])
            is_alike = main is chapters or self._style(run[0]) == self._style(main[0])
            if is_alike and not overlaps and self._spacing(run) >= MIN_SHARE * self._spacing(main):
                taken.insert(place, run)
        covered = sum(self._spacing(run) * len(run) for run in taken)
        if main is not chapters and covered < MIN_COVERAGE * self._offsets[-1]:
            return []
        return [row for run in taken for row in run]

    def _runs(self, rows: list[int]) -> list[list[int]]:
        runs: list[list[int]] = []
        expecting: dict[tuple[object, int], list[list[int]]] = {}
        for row in rows:
            style, number = self._style(row), self._candidates[row].number or 0
            # The innermost sequence continues first. After its third heading, one may be missing.
            waiting = expecting.get((style, number))
            if not waiting and (behind := expecting.get((style, number - 1))) and len(behind[-1]) > 2:
                waiting = behind
            if waiting:
                run = waiting.pop()
            else:
                runs.append(run := [])
            run.append(row)
            expecting.setdefault((style, number + 1), []).append(run)
        return [run for run in runs if self._is_sequence(run)]

    def _is_sequence(self, run: list[int]) -> bool:
        """The items of a list have no prose between them."""
        starts_at_one = self._candidates[run[0]].number in (0, 1)
        with_prose = sum(self._has_prose(start + 1, end) for start, end in pairwise(run))
        return len(run) >= (2 if starts_at_one else 4) and with_prose >= 0.75 * (len(run) - 1)

    def _has_prose(self, start: int, end: int) -> bool:
        if self._offsets[end] - self._offsets[start] > 200:
            return True
        return any(SENTENCE_END.search(self._lines[row]) for row in range(start, min(end, start + 50)))

    def _style(self, row: int) -> object:
        """A label in Latin letters is no part of it, since some books drop theirs halfway."""
        heading = self._candidates[row]
        script = "roman" if heading.is_roman else "digits" if heading.numeral.isdigit() else "words"
        return script, bool(heading.title), "" if heading.label.isascii() else heading.label

    def _span(self, run: list[int]) -> int:
        return self._offsets[run[-1]] - self._offsets[run[0]]

    def _spacing(self, run: list[int]) -> float:
        return self._span(run) / (len(run) - 1)

    def _named_in_contents(self, listed: set[int], headings: list[int], taken: set[object]) -> dict[int, str]:
        """Headings without a number, before and after those that have one."""
        numbered = [row for row in headings if self._candidates[row].number]
        wanted = {key for row in listed for key in self._contents.keys(row) - taken if isinstance(key, str)}
        found = {}
        for row in range(min(listed, default=len(self._lines)), len(self._lines)):
            outside = not numbered or not numbered[0] <= row <= self._nearest(numbered[-1], 1)
            if outside and row not in listed and self._is_alone(row) and (keys := self._contents.keys(row) & wanted):
                wanted -= keys
                found[row] = self._lines[row]
        return found

    def _wrapped(self, row: int) -> range:
        """The further lines of a long heading."""
        end = next((at for at in range(row + 1, row + MAX_WRAPPED + 1) if not self._line(at)), row + 1)
        is_long = display_width(self._lines[row]) > SHORT and not self._line(row - 1)
        fits = all(len(self._lines[at]) <= len(self._lines[row]) + 15 for at in range(row + 1, end))
        return range(row + 1, end if is_long and fits and end < len(self._lines) - 1 else row + 1)

    def _subtitles(self, rows: list[int]) -> dict[int, int]:
        """The row of each title that stands below its number, if that is the book's habit."""
        numbered = {row for row in rows if self._candidates[row].number}
        bare = [row for row in numbered if not self._candidates[row].title]
        found = {}
        for row in bare:
            line = self._line(below := self._nearest(row, 1))
            is_title = 0 < display_width(line) < 80 and not self._line(below + 1) and below not in numbered
            is_sentence = re.search(r"[,:;，。！？”\"」]$", line) or (SENTENCE_END.search(line) and not line.isupper())
            if is_title and not is_sentence and line[0].isalnum() and self._line(self._nearest(below, 1)):
                found[row] = below
        return found if len(found) > max(1, len(bare) / 2) else {}
