"""One XHTML file as paragraphs, each with its part in the book."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import NamedTuple

from ...text.characters import pattern
from . import mathml
from .paragraphs import is_unspaced, line_break

MAX_TAG_CHARACTERS = 100_000  # of one tag or comment, apart from the pictures in it
MAX_LINK_TITLE = 500
MAX_FORMULA = 480  # characters of LaTeX; the text front end takes 500
FORMULA = "\x02"  # stands on either side of one. No decoded text has this character.

HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_BLOCKS = HEADINGS | {"p", "div", "section", "article", "aside", "blockquote", "pre", "hr", "figure", "figcaption"}
_BLOCKS |= {"ul", "ol", "li", "dl", "dt", "dd", "table", "tr", "caption", "header", "footer", "address", "body"}
_VOID = {"br", "hr", "img", "meta", "link", "col", "input", "wbr", "area", "source"}
_SILENT_TAGS = {"head", "script", "style", "nav", "rt", "rp", "template", "annotation", "annotation-xml"}
_SILENT_ROLES = {"noteref", "backlink", "pagebreak", "pagenum", "toc", "landmarks", "page-list"}
_SILENT_CLASSES = {"pagenum", "noteref", "fnanchor", "lnum", "linenum", "lineno", "linenumber", "line-number"}
_NOTES = {"footnote", "footnotes", "endnote", "endnotes", "rearnote", "rearnotes"}
_IMPRINTS = {"imprint": "imprint", "colophon": "colophon", "copyright-page": "copyright page"}
_UNCLOSED = {("head", "body"), ("rt", "rp"), ("rp", "rt"), ("li", "li")}  # HTML lets the second close the first
_NOTE_MARK = re.compile(r"[\[(](?:\d{1,4}|[A-Z])[\])]|[*†‡↑↩\ufe0e]+")
_INLINE_PICTURE = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=\s]+(?=[\"')])")
_MARKUP_START = re.compile(r"<[A-Za-z!?/]")
_SPACES = re.compile(r"\s+")
_LINE_BREAK = re.compile(r"(?<=(.))\n(?=(.))")
_ACCENTED = pattern(r"\P{M}?\p{M}{1,30}")  # NFC sorts a longer run of marks in quadratic time


class BadXhtml(Exception):
    """The message says what is wrong with the markup."""


class Paragraph(NamedTuple):
    text: str
    heading: str  # the tag, if it is one
    kind: str  # "note", a value of `_IMPRINTS`, or "" for the book itself
    links: tuple[str, ...]
    ids: tuple[str, ...]


class XhtmlReader(HTMLParser):
    """An HTML parser reads the file, as many books are not well-formed XML."""

    def __init__(self, markup: str) -> None:
        super().__init__()
        self.paragraphs: list[Paragraph] = []
        self.anchors: dict[str, int] = {}  # the paragraph in which each id lies
        self.contents: list[tuple[str, str]] = []  # the (href, title) links of a table of contents
        self.long_formulas = 0  # which are left out
        self._draft = _Draft()
        self._open: list[_Element] = [_Element("")]
        self._open_tags: Counter[str] = Counter()
        self._link_characters = 0
        try:
            self._parse(_INLINE_PICTURE.sub("", markup))
        except (AssertionError, ValueError):  # a malformed declaration, or a very long character reference
            raise BadXhtml("is not valid XHTML") from None
        while len(self._open) > 1:
            self._close()
        self._flush()

    def is_mostly_links(self) -> bool:
        return 2 * self._link_characters > sum(len(paragraph.text) for paragraph in self.paragraphs)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        tag = tag.rpartition(":")[2]
        values = {key: value or "" for key, value in attrs}
        if (self._open[-1].tag, tag) in _UNCLOSED:
            self._close()
        parent = self._open[-1]
        if not parent.silent:
            self._separate(tag)
        element = _element(tag, values, parent)
        if element.kind != parent.kind and tag not in _BLOCKS:  # a note in the middle of its sentence
            element.interrupted, self._draft = self._draft, _Draft()
        element.start = len(self._draft.pieces)
        for anchor in filter(None, (values.get("id"), values.get("name"))):
            self.anchors.setdefault(anchor, len(self.paragraphs))
            self._draft.ids.append(anchor)
        if tag == "a" and "href" in values:
            self._draft.links.append(values["href"])
            if "contents" in element.within:
                self.contents.append((values["href"], ""))
        if tag == "li" and parent.numbering and not (element.silent or element.kind == "note"):
            self._draft.number = parent.numbering.next(values.get("value", ""))
        if tag not in _VOID:
            self._open.append(element)
            self._open_tags[tag] += 1

    def handle_endtag(self, tag: str) -> None:
        tag = tag.rpartition(":")[2]
        if self._open_tags[tag]:
            while self._close() != tag:
                pass

    def handle_data(self, data: str) -> None:
        element = self._open[-1]
        if {"contents", "link"} <= element.within and "rt" not in element.within and self.contents:
            href, title = self.contents[-1]
            if len(title) < MAX_LINK_TITLE:
                self.contents[-1] = href, _SPACES.sub(" ", title + data)[:MAX_LINK_TITLE]
        if element.silent or ({"sup", "link"} <= element.within and len(data.strip()) <= 6):
            return
        if "math" in element.within:
            element.formulas += filter(None, [mathml.token(element.tag, data)])
            return
        if "pre" not in element.within:
            data = _SPACES.sub(_collapse_space, data)
        if "link" in element.within:
            self._link_characters += len(data)
        self._draft.pieces.append(data)

    def unknown_decl(self, data: str) -> None:
        if data.startswith("CDATA["):
            self.handle_data(data.removeprefix("CDATA["))

    def _parse(self, markup: str) -> None:
        """HTMLParser needs 400 bytes for each attribute of a tag, and quadratic time for tags that never end."""
        for start in range(0, len(markup), MAX_TAG_CHARACTERS):
            self.feed(markup[start : start + MAX_TAG_CHARACTERS])
            if len(self._unfinished_tag()) > MAX_TAG_CHARACTERS:
                raise BadXhtml(f"has a tag or a comment of more than {MAX_TAG_CHARACTERS:,} characters")
        if self._unfinished_tag().count("<") > 1:
            raise BadXhtml("has a tag or a comment that never ends")
        self.close()

    def _unfinished_tag(self) -> str:
        return self.rawdata if _MARKUP_START.match(self.rawdata) else ""

    def _close(self) -> str:
        """Ends the innermost element, and returns its tag."""
        element = self._open[-1]
        pieces = self._draft.pieces
        if "math" in element.within and not element.silent:
            self._add_formula(element, self._open[-2])
        elif element.tag == "a" and "link" in element.within and len(pieces) - element.start < 8:
            inside = pieces[element.start :]
            if sum(map(len, inside)) < 40 and _NOTE_MARK.fullmatch("".join(inside).strip()):
                del pieces[element.start :]
        if element.interrupted or (element.tag in _BLOCKS and not element.silent):
            self._flush()
        if element.tag == "li":
            self._draft.number = ""
        self._draft = element.interrupted or self._draft
        self._open.pop()
        self._open_tags[element.tag] -= 1
        return element.tag

    def _add_formula(self, element: _Element, parent: _Element) -> None:
        latex = mathml.element(element.tag, element.formulas)[: MAX_FORMULA + 1]
        if "math" in parent.within:
            parent.formulas.append(latex)
        elif len(latex) > MAX_FORMULA:
            self.long_formulas += 1
        elif latex:
            self._draft.pieces.append(f" {FORMULA}{' '.join(latex.split())}{FORMULA}")

    def _separate(self, tag: str) -> None:
        pieces = self._draft.pieces
        if tag in _BLOCKS:
            self._flush()
        elif tag == "br":
            pieces.append("\n")
        elif tag in ("td", "th"):
            while pieces and not pieces[-1].strip():
                pieces.pop()
            if pieces:
                pieces[-1] = pieces[-1].rstrip()
                pieces.append(" " if pieces[-1][-1] in ".,;:!?。，；：！？" else "; ")

    def _flush(self) -> None:
        draft, element = self._draft, self._open[-1]
        lines = [" ".join(line.split()) for line in "".join(draft.pieces).replace("\xad", "").split("\n")]
        draft.pieces = []
        if text := "\n".join(filter(None, lines)):
            text = draft.number + _composed(_LINE_BREAK.sub(lambda seam: line_break(*seam.groups()), text))
            self.paragraphs.append(Paragraph(text, element.heading, element.kind, (*draft.links,), (*draft.ids,)))
            self._draft = _Draft()


@dataclass
class _Draft:
    """The paragraph that is being read."""

    pieces: list[str] = field(default_factory=list)
    number: str = ""  # of the list's item that it opens
    links: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)


class _Numbering:
    def __init__(self, values: dict[str, str]) -> None:
        self._lettered = values.get("type") in ("a", "A")
        self._step = -1 if "reversed" in values and "start" in values else 1
        self._next = _integer(values.get("start", ""), 1)

    def next(self, value: str) -> str:
        number = _integer(value, self._next)
        self._next = number + self._step
        return f"{chr(ord('A') + number - 1) if self._lettered and 0 < number <= 26 else number}. "


@dataclass(slots=True)
class _Element:
    """An open element, with what it inherits from those around it."""

    tag: str
    silent: bool = False
    within: frozenset[str] = frozenset()
    heading: str = ""
    kind: str = ""
    numbering: _Numbering | None = None
    start: int = 0  # where its text begins among the paragraph's pieces
    interrupted: _Draft | None = None
    formulas: list[str] = field(default_factory=list)  # its children, inside MathML


def _element(tag: str, values: dict[str, str], parent: _Element) -> _Element:
    roles = set(f"{values.get('epub:type', '')} {values.get('role', '')}".replace("doc-", "").split())
    classes = set(values.get("class", "").lower().split())
    if tag in _BLOCKS:
        roles |= classes & _NOTES
    silent = tag in _SILENT_TAGS or "hidden" in values or not _SILENT_ROLES.isdisjoint(roles)
    silent |= tag in ("a", "span", "sup", "div") and not _SILENT_CLASSES.isdisjoint(classes)
    within = parent.within
    if tag in ("sup", "pre", "rt", "math"):
        within |= {tag}
    elif tag == "a" and "href" in values:
        within |= {"link"}
    if "toc" in roles:
        within |= {"contents"}
    is_note = roles & _NOTES or ("note" in roles and tag == "aside" and "epub:type" in values)
    kind = parent.kind or ("note" if is_note else next((_IMPRINTS[role] for role in _IMPRINTS if role in roles), ""))
    numbering = _Numbering(values) if tag == "ol" and "none" not in values.get("style", "") else None
    return _Element(tag, parent.silent or silent, within, tag if tag in HEADINGS else parent.heading, kind, numbering)


def _integer(value: str, default: int) -> int:
    return int(value) if re.fullmatch(r"-?[0-9]{1,9}", value) else default


def _collapse_space(gap: re.Match[str]) -> str:
    text = gap.string
    seam = text[gap.start() - 1 : gap.start()] + text[gap.end() : gap.end() + 1]
    return "" if "\n" in gap[0] and len(seam) == 2 and is_unspaced(seam) else " "


def _composed(text: str) -> str:
    """An accent may have come as a character reference."""
    if unicodedata.is_normalized("NFC", text):
        return text
    return _ACCENTED.sub(lambda letter: unicodedata.normalize("NFC", letter[0]), text)
