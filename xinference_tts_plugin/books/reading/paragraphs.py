"""Paragraphs from lines that may have been hard-wrapped."""

import re
from itertools import groupby, pairwise

from ...utils.labels import display_width

CJK = "\u2e80-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
SENTENCE_END = re.compile(r"[.!?…。！？][\s\"'”’»」』）)*_]{0,4}$")

_CJK_INDENT = "\u3000"
_WRAP_COLUMNS = range(30, 161)
_ITEM = re.compile(r"\s*(?:[-*+•]\s|\d{1,3}[.)]\s|\d{1,3}、|[>|]|#{1,6}\s|\[voice\s|[-=*_]{3,}\s*$)")
_ONE_LINE_BLOCK = re.compile(r"\s*(?:\||#{1,6}\s|[-=*_]{3,}\s*$)")
_WORD = re.compile(r"\w+(?:-\w+){0,20}")
_FIRST_WORD = re.compile(rf"[^\s{CJK}]+|.")


class Layout:
    """How a document was typed: where its lines were wrapped, if at all, and what separates its paragraphs."""

    def __init__(self, text: str) -> None:
        blocks = _blocks(text)
        inner = [line for block in blocks if not _is_verse(block) for line in block[:-1]]
        widths = sorted(map(display_width, inner))
        self._columns = widths[len(widths) * 9 // 10] if widths else 0
        full = [line for line in inner if display_width(line) > 0.7 * self._columns]
        unfinished = sum(not SENTENCE_END.search(line) for line in full)
        self._wrapped = self._columns in _WRAP_COLUMNS and 3 * unfinished >= len(full)
        self._uses_blank_lines = sum(bool(SENTENCE_END.search(block[-1])) for block in blocks) > max(1, len(inner) / 30)
        self._words = {word[0] for word in _WORD.finditer(text.lower())}
        splits = [head + tail for head, tail in re.findall(r"\b(\w+)-\n *(\w+)", text.lower())]
        self._hyphenated = 3 * sum(word in self._words for word in splits) > len(splits)

    def paragraphs(self, text: str) -> str:
        """A part of the document, unwrapped, with one blank line between paragraphs."""
        return "\n\n".join(map(self._unwrap, _blocks(text)))

    def _unwrap(self, block: list[str]) -> str:
        verse = _is_verse(block)
        pieces = [block[0].strip()]
        for above, line in pairwise(block):
            ended = bool(SENTENCE_END.search(above))
            if verse or _ITEM.match(line) or _ONE_LINE_BLOCK.match(above):
                pieces.append("\n")
            elif line.startswith(_CJK_INDENT) or (ended and _indent(line) > _indent(above) and not _ITEM.match(above)):
                pieces.append("\n\n")
            elif self._continues(above, line, ended):
                pieces[-1] = self._joinable(pieces[-1], line.strip())
            else:
                pieces.append("\n\n" if ended else line_break(above[-1], line.lstrip()[0]))
            pieces.append(line.strip())
        return "".join(pieces)

    def _continues(self, above: str, line: str, ended: bool) -> bool:
        word = _FIRST_WORD.findall(line.strip()[:80])[0]
        reach = display_width(above) + 1 + display_width(word)
        if not ended and word[0].islower() and reach >= _WRAP_COLUMNS.start:
            return True
        # Without blank lines, room left for the next word is the only sign that a paragraph has ended.
        share = 1 if ended and not self._uses_blank_lines else 0.7
        return self._wrapped and reach > share * self._columns and display_width(above) in range(_WRAP_COLUMNS.stop)

    def _joinable(self, above: str, line: str) -> str:
        """`above` with a space added or a hyphen removed, as needed before `line` is appended."""
        if above.endswith("\xad"):
            return above[:-1]
        if not (broken := re.search(r"(\w+)-$", above[-60:])):
            closed_dash = above.endswith("—") and not above.endswith(" —")
            return above if closed_dash or is_unspaced(above[-1] + line[0]) else above + " "
        head = broken[1].lower()
        tail = re.split(r"\W", line, maxsplit=1)[0]
        if not (head.isalpha() and tail.islower()) or f"{head}-{tail}" in self._words:
            return above
        # In typeset text most hyphens at line ends split a word. Otherwise they belong to it.
        return above[:-1] if self._hyphenated or head + tail in self._words else above


def is_unspaced(seam: str) -> bool:
    """Whether two characters on either side of a line break belong to writing that has no spaces."""
    return bool(re.fullmatch(rf"[{CJK}“”‘’…—]+", seam) and re.search(rf"[{CJK}]", seam))


def line_break(before: str, after: str) -> str:
    """Between these characters. Where words have no spaces, a single one would be read as no break at all."""
    return "\n\n" if before.isalpha() and is_unspaced(before + after) else "\n"


def _blocks(text: str) -> list[list[str]]:
    lines = map(str.rstrip, text.expandtabs(4).split("\n"))
    return [list(run) for has_text, run in groupby(lines, bool) if has_text]


def _is_verse(block: list[str]) -> bool:
    """Short lines that all start with a capital, and are not simply a sentence each."""
    return (
        len(block) > 2
        and all(display_width(line) < 64 and line.lstrip(" \"'“‘")[:1].isupper() for line in block)
        and sum(not SENTENCE_END.search(line) for line in block) * 2 >= len(block)
    )


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
