"""The header and the licence that Project Gutenberg puts around a book."""

import re
from collections.abc import Sequence

from ...text.characters import pattern
from .manuscript import Manuscript

_START = re.compile(r"\*{3} ?START OF (?:TH(?:E|IS) )?PROJECT GUTENBERG|\*END\*.{0,5}THE SMALL PRINT", re.IGNORECASE)
_END = re.compile(r"(?:\*{3} ?)?END OF (?:TH(?:E|IS) )?PROJECT GUTENBERG", re.IGNORECASE)
_CREDIT = re.compile(
    r"(?:(?:this )?(?:e-?text|e-?book|text file|html file) (?:was )?(?:produced|prepared)|produced"
    r"|transcribed from .*) by\s|note: project gutenberg",
    re.IGNORECASE,
)
# A marker is a paragraph of its own even where no blank line sets it off.
_BOUNDARY = pattern(r"(?<=\n)(?:(?<=\n[ \t]{0,80}\n|\*\*\*\n)(?=[ \t]{0,80}\S)|(?=\*{3}))")
_FIELD = re.compile(r"^ *(Title|Authors?|Language) ?: *(\S.{0,499})", re.MULTILINE)
_NAMES = {"Title": "title", "Author": "author", "Authors": "author", "Language": "lang"}


def unwrap(paragraphs: Sequence[str], book: Manuscript) -> slice:
    """The paragraphs of the book itself. The header's fields are kept where the book has none of its own."""
    openings = [paragraph.lstrip()[:300].replace("\n", " ") for paragraph in paragraphs]
    start = next((at + 1 for at, opening in enumerate(openings) if _START.match(opening)), 0)
    end = next((at for at in range(start, len(openings)) if _END.match(openings[at])), len(openings))
    for name, value in _FIELD.findall("\n".join(paragraphs[:start])):
        book.fields.setdefault(_NAMES[name], value.strip())
    if book.keeps_imprint:
        return slice(0, len(paragraphs))
    if start:
        book.skip("Gutenberg's header", openings[0])
        while start < end and _CREDIT.match(openings[start]):
            start += 1
    if end < len(paragraphs):
        book.skip("Gutenberg's licence", openings[end])
    return slice(start, end)


def unwrap_text(text: str, book: Manuscript) -> str:
    pieces = _BOUNDARY.split(text)
    return "".join(pieces[unwrap(pieces, book)])
