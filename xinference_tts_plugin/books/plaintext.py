"""The chapters of a text whose headings are lines like any other."""

import re
from itertools import pairwise

from .paragraphs import SENTENCE_END, Layout

_NUMBER_WORD = (
    "(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    "|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|first|second|third|last|premier|un|deux|trois)"
)
_HEADING = re.compile(
    rf"""(?P<label>(?i:
        (?:chapter|chapitre|cap[ií]tulo|capitolo|kapitel|глава|part|partie|book|livre)\s+
        (?:\d+|(?=[ivxlc])c{{0,3}}(?:xc|xl|l?x{{0,3}})(?:ix|iv|v?i{{0,3}})|(?:the\s)?{_NUMBER_WORD}(?:[-\s]{_NUMBER_WORD})*)
        |prologue|[eé]pilogue|pr[eé]face|foreword|afterword|introduction
    ))\b(?:\s*[.:–—-]+\s*(?P<title>.*)|\s+(?P<bare>.+))?
    |(?P<cjk>第\s*[\d〇零一二两三四五六七八九十百千]+\s*[章回卷部]|序章|序言|楔子|引子|前言|尾声|后记)(?P<rest>.*)""",
    re.VERBOSE,
)
_PAGE_NUMBER = re.compile(r"(?:[.…·] ?){3}\s*\d+$")


def plain_chapters(text: str) -> list[tuple[str, str]]:
    """(title, text). Text before the first heading has no title."""
    lines = text.split("\n")
    headings = _headings(lines)
    layout = Layout("\n".join("" if row in headings else line for row, line in enumerate(lines)))
    for row in headings:
        lines[row] = f"\n{headings[row]}\n"
    chapters = []
    start = 0
    for row, end in pairwise(sorted({0, *headings, len(lines)})):
        # A heading with nothing under it, such as that of a part, opens the next chapter.
        if "".join(lines[row + (row in headings) : end]).strip() or end == len(lines):
            chapters.append((headings.get(row, ""), layout.paragraphs("\n".join(lines[start:end]))))
            start = end
    return [(title, text) for title, text in chapters if text]


def _headings(lines: list[str]) -> dict[int, str]:
    """The lines that open a chapter, by row."""
    labels: dict[int, str] = {}
    for row, line in enumerate(lines):
        above = lines[row - 1].strip() if row else ""
        mid_sentence = len(above) > 30 and not SENTENCE_END.search(above) and row - 1 not in labels
        if (label := heading_label(line.strip())) and not (mid_sentence and SENTENCE_END.search(line)):
            labels[row] = label
    # A table of contents is a run of headings with no prose between them, each of which comes again.
    last = {label: row for row, label in labels.items()}
    headings = {}
    listed: set[str] = set()
    for row, end in pairwise([*labels, len(lines)]):
        body = "\n".join(lines[row + 1 : end]).strip()
        empty = len(body) < 80 and not SENTENCE_END.search(body)
        label = labels[row]
        in_contents = last[label] > row and (empty or (listed and label not in listed))
        if not in_contents:
            headings[row] = " ".join(lines[row].split())
        if in_contents and empty:
            listed.add(label)
        else:
            listed.clear()
    return headings


def heading_label(line: str) -> str | None:
    """The "chapter3" of "Chapter 3: Rain", or None if the line is no heading."""
    found = _HEADING.fullmatch(line) if len(line) <= 100 else None
    if not found or line[0].islower() or _PAGE_NUMBER.search(line):
        return None
    if found["cjk"]:
        rest = found["rest"]
        set_apart = not rest or rest[0] in " \t\u3000：:、"
        is_heading = "。" not in rest and (set_apart or (found["cjk"][-1] == "章" and not re.search("[，！？]", rest)))
    elif bare := found["bare"]:
        is_heading = not bare[0].islower() and not bare.endswith((".", ",")) and len(found["label"].split()) > 1
    else:
        is_heading = not (found["title"] or "")[:1].islower() or ":" in line
    return "".join((found["cjk"] or found["label"]).lower().split()) if is_heading else None
