"""Typeset pages as plain text: without running heads and page numbers, and with paragraphs and notes set apart."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from .contents import letters
from .gutenberg import unwrap
from .headings import find_headings
from .manuscript import Manuscript
from .numbering import parse_heading
from .paragraphs import SENTENCE_END
from .plaintext import read_lines

LARGER, SMALLER = 1.1, 0.93  # than the body's type
GAP = 1.3  # times the usual distance between lines

_PAGE_NUMBER = re.compile(
    r"(?i)\W*(?:(?:page|seite|página|p\.|第) ?)?(?:\d{1,5}|[ivxl]{1,6})(?: ?(?:of|von|de|/) ?\d+|\s?页)?\W*"
)
_NOTE = re.compile(r"(\d{1,3}|[*†‡])[.)]? ?(?=\D)")


class Line(NamedTuple):
    text: str
    left: float  # in points
    baseline: float  # from the bottom of the page
    size: float


class Bookmark(NamedTuple):
    title: str
    page: int


def read_typeset(pages: list[list[Line]], bookmarks: Sequence[Bookmark], book: Manuscript) -> None:
    body_size = _commonest(line.size for page in pages for line in page for _ in line.text[::10])
    gaps = (round(above.baseline - line.baseline) for page in pages for above, line in pairwise(page))
    leading = min(_commonest(gap for gap in gaps if gap > 0) or body_size, 2.5 * body_size)
    for _ in range(2):  # a head or a foot may have two lines
        pages = _without_margins(pages, body_size, leading, book)
    starts = {
        (mark.page, _heading_index(mark, pages[mark.page])): mark.title
        for mark in reversed(bookmarks)
        if pages[mark.page]
    }

    rows: list[str] = []
    titles, sizes = {}, {}
    notes: list[str] = []  # held until the paragraph ends, which may be on the next page
    above: Line | None = None
    for number, page in enumerate(pages):
        body, page_notes = _split_notes(page, body_size)
        margin = _commonest(round(line.left) for line in body)
        for index, line in enumerate(body):
            if (number, index) in starts or (above and _starts_paragraph(above, line, index, leading, margin)):
                rows += ["", *notes]
                notes = []
            if (number, index) in starts:
                titles[len(rows)] = starts[number, index]
            if line.size > LARGER * body_size and not (rows and rows[-1]):
                sizes[len(rows)] = line.size, number
            rows.append(line.text)
            above = line
        notes += page_notes
    rows += ["", *notes]
    kept = range(len(rows))[unwrap(rows, book)]
    rows = [text if row in kept else "" for row, text in enumerate(rows)]
    if not titles and len(find_headings(rows).titles) < 2:
        pages_with = Counter(size for size, _ in set(sizes.values()))
        top = max((size for size, count in pages_with.items() if count > 1), default=None)
        titles = {row: rows[row] for row, (size, _) in sizes.items() if size == top and rows[row]}
    read_lines(rows, book, titles)


def _commonest(values: Iterable[float]) -> float:
    return next((value for value, _ in Counter(values).most_common(1)), 0)


def _without_margins(pages: list[list[Line]], body_size: float, leading: float, book: Manuscript) -> list[list[Line]]:
    """A running head stands at one height, apart from the text, and mostly repeats that of a nearby page."""
    edges = [[line for line in _edges(page, leading) if line.size <= LARGER * body_size] for page in pages]
    repeated = {
        (number, line)
        for number, lines in enumerate(edges)
        for line in lines
        if any(
            _repeats(line, other)
            for near in (number - 2, number - 1, number + 1, number + 2)
            for other in (edges[near] if 0 <= near < len(edges) else ())
        )
    }
    heights = Counter(round(line.baseline) for lines in edges for line in lines)
    repeats = Counter(round(line.baseline) for _, line in repeated)
    kept = []
    for number, page in enumerate(pages):
        foot = min((line.baseline for line in page), default=0)
        running = [
            line
            for line in edges[number]
            if (number, line) in repeated
            or 2 * repeats[round(line.baseline)] > heights[round(line.baseline)]
            or (line.baseline == foot and _PAGE_NUMBER.fullmatch(line.text))
        ]
        for line in running:
            book.skip("running heads and page numbers", line.text)
        kept.append([line for line in page if line not in running])
    return kept


def _edges(page: Sequence[Line], leading: float) -> Iterator[Line]:
    """The top and the bottom line, unless they are as close to the next as lines of text are."""
    heights = sorted({round(line.baseline) for line in page})
    for line in page:
        for edge, inner in ((heights[0], heights[1:2]), (heights[-1], heights[-2:-1])):
            is_apart = not inner or abs(edge - inner[0]) > GAP * leading or line.size < 0.8 * leading
            if round(line.baseline) == edge and (is_apart or _PAGE_NUMBER.fullmatch(line.text)):
                yield line
                break


def _repeats(line: Line, other: Line) -> bool:
    if abs(line.baseline - other.baseline) > 2 or len(line.text) > 200:
        return False
    if _PAGE_NUMBER.fullmatch(line.text):
        return bool(_PAGE_NUMBER.fullmatch(other.text))
    heading = parse_heading(line.text)
    if heading and heading.label and heading.number != getattr(parse_heading(other.text), "number", None):
        return False
    # Only a number at either end, or one that counts pages, may differ.
    words = [re.sub(r"(?i)^\W*\d+|\d+\W*$|\b(?:page|seite|página) \d+", "", one.text).strip() for one in (line, other)]
    return words[0] == words[1] and not (SENTENCE_END.search(line.text) and words[0] != line.text)


def _split_notes(page: list[Line], body_size: float) -> tuple[list[Line], list[str]]:
    """Footnotes are in smaller type, at the foot of a page that has their marks."""
    small = len(page)
    while small and page[small - 1].size < SMALLER * body_size:
        small -= 1
    text = " ".join(line.text for line in page[:small])
    notes: list[str] = []
    end = len(page)
    for index in range(small, len(page)):
        line = page[index].text
        number = _NOTE.match(line + " ")
        if number and f"^{number[1]}" in text:
            end = min(end, index)
            notes += [f"[^{number[1]}]: {line[number.end() :]}", ""]
            mark = re.compile(rf"(?<!\[)\^({re.escape(number[1])})\b")  # it was taken for a power
            page = [one._replace(text=mark.sub(r"[^\1]", one.text)) for one in page]
        elif notes:
            notes[-2] += f" {line}"
    return page[:end], notes


def _starts_paragraph(above: Line, line: Line, index: int, leading: float, margin: float) -> bool:
    if max(above.size, line.size) > LARGER * min(above.size, line.size):
        return True
    if index and above.baseline - line.baseline > GAP * max(leading, line.size):
        return True
    edges = (margin, above.left) if index else (margin,)  # a second column has a margin of its own
    is_indented = any(0.5 * line.size < line.left - edge < 6 * line.size for edge in edges)
    ending = re.sub(r"\[\^\S+\]$", "", above.text)
    return is_indented and bool(SENTENCE_END.search(ending) or ending.endswith((":", "”", "’", '"')))


def _heading_index(bookmark: Bookmark, page: Sequence[Line]) -> int:
    """The line at which a bookmark's title starts, with any large type above it. Failing that, the first line."""
    title = letters(bookmark.title)
    fitting = [
        index
        for index, line in enumerate(page)
        if (words := letters(line.text))
        and title
        and (words == title or title.endswith(words) or title.startswith(words))
    ]
    index = max(fitting, key=lambda at: page[at].size, default=0)
    while index and (heading := parse_heading(page[index - 1].text)) and not heading.title:
        index -= 1
    return index
