"""What an editor adds to a plain text: notes and their marks, line numbers, and the places of pictures and pages."""

import re

from ...text.characters import pattern
from .manuscript import Manuscript

_KINDS = {"illustration": "illustrations", "sidenote": "sidenotes", "transcriber": "transcriber's notes"}
_INSIDE = r"(?:[^\[\]]{1,5000}+|\[[^\[\]]{0,500}+\]){0,50}+"
_KEY = r"\^[\w\-]{1,20}|\d{1,4}|[A-Z*†‡]"
_AFTER_WORD = r"(?<![\\\w])\p{L}{2,30}|[.,;:!?”’\")]"  # and not after a variable or a command of LaTeX
_ITEM = pattern(
    rf"(?m)\[(?<kind>(?i:{'|'.join(_KINDS)})){_INSIDE}\](?!\()"
    r"|(?<page> ?[\[{](?:Pg|Page|[Pp]\.) ?[\dxvi]{1,6}[\]}])"
    rf"|\[Footnote ?(?<key>{_KEY})?[:.]\s*(?<note>{_INSIDE})\]"
    r"|^ {0,20}(?<caption>(?:FOOTNOTES?|Footnotes?|NOTES|Notes)[:.]?\s{1,20}(?=\[)|FOOTNOTES?:$)"
    rf"|^[ \u3000]{{0,20}}[\[{{](?<opening>{_KEY})[\]}}]:? +"
    r"|(?<=\S) ?\[(?<mark>\^[\w\-]{1,20}|\d{1,4})\](?!\()"
    rf"|(?<={_AFTER_WORD})[\[{{](?<mark>{_KEY})[\]}}](?![({{])"
    r"|(?<=\n\n)(?<opening>[*†])(?=\p{Lu})|"
    rf"(?<={_AFTER_WORD})(?<mark>[*†])(?=[\s—]|$)"
)
_NEXT_LINE = pattern(rf"\n(?<blank>(?: *\n)*+)(?<indent> *+)(?![\[{{](?:{_KEY})[\]}}]:? )(?<words>[^\n]+)")
_WRAPPED = range(45, 101)  # the widths of a line that was broken to fit
_LINE_NUMBER = re.compile(r"(?<=\S) {3,}(\d{0,4}[05])$|^ *(\d{0,4}[05]) {2,}(?=\D)")
_HAS_COLUMN = re.compile(r"\d$|^ *\d")


def without_apparatus(text: str, book: Manuscript) -> str:
    """The notes go to `book`. A paragraph that starts with a mark is a note only if the text has had that mark."""
    kept = []
    done = 0
    while found := _ITEM.search(text, done):
        kept.append(text[done : found.start()])
        done = found.end()
        if found["kind"]:
            book.skip(_KINDS[found["kind"].lower()], found[0])
        elif found["note"] is not None:
            book.note(" ".join(found["note"].split()), [found["key"]])
        elif key := found["opening"]:
            is_note = book.awaits(key) or key.startswith("^")
            body = text[done : _note_end(text, found.start(), key)] if is_note else ""
            if is_note and not (key == "*" and key in body):
                book.note(" ".join(body.split()), [key])
                done += len(body)
            else:
                kept.append(found[0])
        elif key := found["mark"]:
            is_emphasis = found[0] == "*" and "*" in text[max(0, found.start() - 500) : found.start()].split("\n\n")[-1]
            if not is_emphasis:
                book.mark(key)
            # The text front end tells a numbered mark from an index, such as a[1].
            kept.append(found[0] if is_emphasis or (key.isdigit() and found[0].endswith("]")) else "")
    return "".join(kept) + text[done:]


def _note_end(text: str, start: int, key: str) -> int:
    """A note goes on through lines that hang under it or are wrapped. In doubt it ends, so that no story is lost."""
    end = text.find("\n", start) % (len(text) + 1)
    above = text[start:end]
    margin = len(above) - len(above.lstrip(" "))
    hanging = margin + 2 if key.startswith("^") else None  # the indent of its further paragraphs
    has_blank_lines = text.find("\n\n", end, end + 5000) >= 0
    while line := _NEXT_LINE.match(text, end):
        indent = len(line["indent"])
        if line["blank"]:
            goes_on = hanging is not None and indent >= hanging
        elif indent > margin:
            goes_on, hanging = True, hanging or indent
        else:
            goes_on = line["words"][0].islower() or (has_blank_lines and len(above) in _WRAPPED)
        if not goes_on:
            break
        above, end = line["indent"] + line["words"], line.end()
    return end


def without_line_numbers(lines: list[str], book: Manuscript) -> list[str]:
    """They stand in the margin of every fifth or tenth line. A table's numbers have neighbours."""
    numbered = [
        row
        for row, line in enumerate(lines)
        if len(line) < 200
        and _LINE_NUMBER.search(line.rstrip())
        and len(around := [other.rstrip() for other in lines[max(0, row - 1) : row] + lines[row + 1 : row + 2]]) > 1
        and any(around)
        and not any(map(_HAS_COLUMN.search, around))
    ]
    if len(numbered) < 2:
        return lines
    lines = lines.copy()
    for row in numbered:
        book.skip("line numbers", lines[row].split("   ")[-1])
        lines[row] = _LINE_NUMBER.sub("", lines[row].rstrip())
    return lines
