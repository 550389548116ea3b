"""From the paragraphs of XHTML files to a book's chapters and notes."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .apparatus import without_apparatus
from .gutenberg import unwrap
from .headings import chapter_level, find_headings
from .manuscript import Manuscript
from .xhtml import FORMULA, Paragraph

_TAG = re.compile(r"(\[(?:pause|voice)\b[^\[\]]{0,200}\])", re.IGNORECASE)
# The places where a backslash keeps a character from being read as Markdown.
_MARKDOWN = re.compile(r"(?=[\\`*_<|~$]|(?<=\])\(|^[#>+-])", re.MULTILINE)
_LIST_NUMBER = re.compile(r"^(\d+)(?=[.)](?: |$))", re.MULTILINE)


class Placed(NamedTuple):
    path: str  # of its file
    paragraph: Paragraph


def repeated_headings(paragraphs: Sequence[Paragraph]) -> dict[int, str]:
    """Those of the highest level that repeats, and any above it."""
    headings = {at: one for at, one in enumerate(paragraphs) if one.heading and not one.kind}
    level = chapter_level(one.heading for one in headings.values())
    return {at: title_of(one) for at, one in headings.items() if one.heading <= level}


def title_of(paragraph: Paragraph) -> str:
    return " ".join(paragraph.text.replace(FORMULA, "").split())


def read_pages(
    placed: Sequence[Placed], starts: Mapping[int, str], book: Manuscript, resolve: Callable[[str, str], object]
) -> None:
    """`starts` are the chapters that the file names, by index. `resolve` gives (path, id) for a link in a file."""
    texts = [paragraph.text for _, paragraph in placed]
    body = range(len(placed))[unwrap(texts, book)]
    prose = [text if at in body and not placed[at].paragraph.kind else "" for at, text in enumerate(texts)]
    contents: set[int] = set()
    if chosen := book.headings_by_pattern(prose):
        starts = chosen
    elif len(starts) < 2 and (outline := find_headings([line for text in prose for line in (text, "")])).titles:
        starts = {row // 2: title for row, title in outline.titles.items()}
        if contents := {row // 2 for row in outline.contents}:
            book.skip("contents", " ".join(texts[at] for at in sorted(contents)[:20]))
    previous = ""
    for at in body:
        path, paragraph = placed[at]
        if at in starts:
            book.begin(starts[at])
        elif previous and path != placed[at - 1].path and not book.sections[-1].paragraphs:
            book.begin("")  # the last title was that of a page that is left out
        if paragraph.kind == "note":
            if not paragraph.heading:
                book.note(_escaped(paragraph.text), [(path, anchor) for anchor in paragraph.ids])
        elif paragraph.kind and not book.keeps_imprint:
            if paragraph.kind != previous:
                opening = (one.paragraph.text for one in placed[at : at + 3] if one.paragraph.kind == paragraph.kind)
                book.skip(paragraph.kind, " ".join(opening))
        elif at not in contents:
            for href in paragraph.links:
                book.mark(resolve(href, path))
            book.add(_escaped(without_apparatus(paragraph.text, book).strip()))
        previous = paragraph.kind


def _escaped(text: str) -> str:
    """Escapes what would be read as Markdown. Our own tags and formulas stay as they are."""
    parts = text.split(FORMULA)
    parts[::2] = map(_escaped_prose, parts[::2])
    parts[1::2] = (rf"$$\,{latex}$$" for latex in parts[1::2])  # with a command in it, it is never taken for prices
    return _LIST_NUMBER.sub(r"\1\\", "".join(parts))


def _escaped_prose(text: str) -> str:
    parts = _TAG.split(re.sub(r"&(?=#?\w+;)", "&amp;", text))
    parts[::2] = [_MARKDOWN.sub(r"\\", part) for part in parts[::2]]
    return "".join(parts)
