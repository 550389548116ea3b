"""A text whose headings are lines like any other."""

import re
from itertools import pairwise
from pathlib import PurePath

from ...errors import InvalidRequest
from .apparatus import without_apparatus, without_line_numbers
from .gutenberg import unwrap_text
from .headings import Outline, find_headings
from .manuscript import Manuscript
from .paragraphs import Layout

_CUE = re.compile(r"^ *(?:\d+:)?\d\d:\d\d[.,]\d{3} *--> *\d|^\[Script Info\]", re.MULTILINE)


def refuse_other_kinds(text: str, name: str) -> None:
    suffix = PurePath(name).suffix.lower()
    if suffix in (".srt", ".vtt", ".ass", ".ssa", ".sbv") or (suffix != ".md" and _CUE.search(text[:200])):
        raise InvalidRequest(f"{name} is a subtitle file, whose times would be read aloud. Export its words as text.")
    if suffix in (".csv", ".tsv"):
        raise InvalidRequest(f"{name} is a CSV table, not a book. `xinference-tts batch` speaks each of its rows.")


def read_plain(text: str, book: Manuscript) -> None:
    read_lines(unwrap_text(text, book).split("\n"), book)


def read_lines(lines: list[str], book: Manuscript, titles: dict[int, str] | None = None) -> None:
    """`titles` are the chapters that the file itself names, by row."""
    outline = find_headings(lines)
    if chosen := book.headings_by_pattern("" if row in outline.contents else line for row, line in enumerate(lines)):
        outline = Outline(chosen, set(chosen), outline.contents)
    elif titles:
        outline = Outline(titles, outline.rows | set(titles), outline.contents - set(titles))
    if outline.contents:
        book.skip("contents", " ".join(lines[row] for row in sorted(outline.contents)[:20]))
    lines = without_line_numbers(["" if row in outline.contents else line for row, line in enumerate(lines)], book)
    prose = ["" if row in outline.rows else line for row, line in enumerate(lines)]
    layout = Layout("\n".join(prose))
    for row in outline.rows:
        continues = row + 1 in outline.rows and lines[row + 1].lstrip()[:1].islower()
        lines[row] = "\n" * (row in outline.titles) + lines[row].strip() + "\n" * (not continues)
    start = 0
    for row, end in pairwise(sorted({0, *outline.titles, len(lines)})):
        # A heading with nothing under it, such as that of a part, opens the next chapter.
        if "".join(prose[row:end]).strip() or end == len(lines):
            book.begin(outline.titles.get(row, ""))
            book.add(layout.paragraphs(without_apparatus("\n".join(lines[start:end]), book)))
            start = end
