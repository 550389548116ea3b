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
    rf"|^ {{0,20}}[\[{{](?<opening>{_KEY})[\]}}]:? +"
    r"|(?<=\S) ?\[(?<mark>\^[\w\-]{1,20}|\d{1,4})\](?!\()"
    rf"|(?<={_AFTER_WORD})[\[{{](?<mark>{_KEY})[\]}}](?![({{])"
    r"|(?<=\n\n)(?<opening>[*†])(?=\p{Lu})|"
    rf"(?<={_AFTER_WORD})(?<mark>[*†])(?=[\s—]|$)"
)
_NOTE_BODY = pattern(rf"(?s).*?(?=\n *[\[{{](?:{_KEY})[\]}}]:? |\n *\n(?! {{2,}}\S)|\Z)")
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
            body = _NOTE_BODY.match(text, done)
            assert body
            if (book.awaits(key) and not (key == "*" and key in body[0])) or key.startswith("^"):
                book.note(" ".join(body[0].split()), [key])
                done = body.end()
            else:
                kept.append(found[0])
        elif key := found["mark"]:
            is_emphasis = found[0] == "*" and "*" in text[max(0, found.start() - 500) : found.start()].split("\n\n")[-1]
            if not is_emphasis:
                book.mark(key)
            # The text front end tells a numbered mark from an index, such as a[1].
            kept.append(found[0] if is_emphasis or (key.isdigit() and found[0].endswith("]")) else "")
    return "".join(kept) + text[done:]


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
