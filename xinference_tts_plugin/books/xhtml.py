"""The spoken text of one XHTML file in an EPUB."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from html.parser import HTMLParser
from typing import NamedTuple

from ..text.characters import pattern
from .paragraphs import is_unspaced

MAX_TAG_CHARACTERS = 100_000  # of one tag or comment, apart from the pictures in it
MAX_LINK_TITLE = 500

_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_BLOCKS = _HEADINGS | {"p", "div", "section", "article", "aside", "blockquote", "pre", "hr", "figure", "figcaption"}
_BLOCKS |= {"ul", "ol", "dl", "table", "caption", "header", "footer", "address", "body"}
_LINES = {"br", "li", "dt", "dd", "tr"}
_VOID = {"br", "hr", "img", "meta", "link", "col", "input", "wbr", "area", "source"}
_SILENT_TAGS = {"head", "script", "style", "nav", "rt", "rp", "template", "annotation", "annotation-xml"}
_SILENT_ROLES = {"noteref", "backlink", "pagebreak", "pagenum", "toc", "landmarks", "page-list"}
_NOTE_MARK = re.compile(r"[\[(]\d{1,4}[\])]|[*†‡]+")
_INLINE_PICTURE = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=\s]+(?=[\"')])")
_MARKUP_START = re.compile(r"<[A-Za-z!?/]")
_SPACES = re.compile(r"\s+")
_ACCENTED = pattern(r"\P{M}?\p{M}{1,30}")  # NFC sorts a longer run of marks in quadratic time


class BadXhtml(Exception):
    """The message says what is wrong with the markup."""


class XhtmlReader(HTMLParser):
    """One XHTML file as paragraphs. An HTML parser reads it, as many books are not well-formed XML."""

    def __init__(self, markup: str) -> None:
        super().__init__()
        self.paragraphs: list[str] = []
        self.anchors: dict[str, int] = {}  # the paragraph in which each id lies
        self.contents: list[tuple[str, str]] = []  # the (href, title) links of a table of contents
        self._headings: dict[int, str] = {}
        self._pieces: list[str] = []
        self._open: list[_Element] = [_Element("")]
        self._open_tags: Counter[str] = Counter()
        self._link_characters = 0
        try:
            self._parse(_INLINE_PICTURE.sub("", markup))
        except (AssertionError, ValueError):  # a malformed declaration, or a very long character reference
            raise BadXhtml("is not valid XHTML") from None
        self._flush()

    def first_heading(self) -> str:
        return " ".join(self.paragraphs[min(self._headings)].split()) if self._headings else ""

    def repeated_headings(self) -> dict[int, str]:
        tags = list(self._headings.values())
        top = min((tag for tag in _HEADINGS if tags.count(tag) > 1), default="")
        return {at: " ".join(self.paragraphs[at].split()) for at, tag in self._headings.items() if tag == top}

    def is_mostly_links(self) -> bool:
        return 2 * self._link_characters > sum(map(len, self.paragraphs))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {key: value or "" for key, value in attrs}
        roles = f"{values.get('epub:type', '')} {values.get('role', '')}".replace("doc-", "").split()
        if tag in ("a", "span"):
            roles += {"pagenum", "noteref"} & set(values.get("class", "").split())
        if (self._open[-1].tag, tag) in (("head", "body"), ("rt", "rp"), ("rp", "rt")):
            self._pop()  # HTML lets these go unclosed
        parent = self._open[-1]
        self._separate(tag)
        for anchor in filter(None, (values.get("id"), values.get("name"))):
            self.anchors.setdefault(anchor, len(self.paragraphs))
        if tag in _VOID:
            return
        in_contents = parent.in_contents or "toc" in roles
        is_link = tag == "a" and "href" in values
        if in_contents and is_link:
            self.contents.append((values["href"], ""))
        silent = parent.silent or tag in _SILENT_TAGS or "hidden" in values or not _SILENT_ROLES.isdisjoint(roles)
        within = parent.within
        if tag in ("sup", "pre", "rt"):
            within |= {tag}
        elif is_link:
            within |= {"link"}
        self._open.append(_Element(tag, silent, in_contents, within, len(self._pieces)))
        self._open_tags[tag] += 1

    def handle_endtag(self, tag: str) -> None:
        if not self._open_tags[tag]:
            return
        while (element := self._pop()).tag != tag:
            pass
        if tag == "a" and "link" in element.within and len(self._pieces) - element.start < 8:
            pieces = self._pieces[element.start :]
            if sum(map(len, pieces)) < 40 and _NOTE_MARK.fullmatch("".join(pieces).strip()):
                del self._pieces[element.start :]
        before = len(self.paragraphs)
        if tag not in _LINES:
            self._separate(tag)
        if tag in _HEADINGS and len(self.paragraphs) > before:
            self._headings[before] = tag

    def handle_data(self, data: str) -> None:
        element = self._open[-1]
        if element.in_contents and "link" in element.within and "rt" not in element.within and self.contents:
            href, title = self.contents[-1]
            if len(title) < MAX_LINK_TITLE:
                self.contents[-1] = href, _SPACES.sub(" ", title + data)[:MAX_LINK_TITLE]
        if element.silent or ({"sup", "link"} <= element.within and len(data.strip()) <= 6):
            return
        if "pre" not in element.within:
            data = _SPACES.sub(_collapse_space, data)
        if "link" in element.within:
            self._link_characters += len(data)
        self._pieces.append(data)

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

    def _pop(self) -> _Element:
        element = self._open.pop()
        self._open_tags[element.tag] -= 1
        return element

    def _separate(self, tag: str) -> None:
        if self._open[-1].silent:
            return
        if tag in _BLOCKS:
            self._flush()
        elif tag in _LINES:
            self._pieces.append("\n")
        elif tag in ("td", "th"):
            self._pieces.append(" ")

    def _flush(self) -> None:
        lines = [" ".join(line.split()) for line in "".join(self._pieces).replace("\xad", "").split("\n")]
        self._pieces = []
        if any(lines):
            self.paragraphs.append(_composed("\n".join(filter(None, lines))))


class _Element(NamedTuple):
    """An open element, with what it inherits from those around it."""

    tag: str
    silent: bool = False
    in_contents: bool = False
    within: frozenset[str] = frozenset()
    start: int = 0  # where its text begins among the paragraph's pieces


def _collapse_space(gap: re.Match[str]) -> str:
    text = gap.string
    seam = text[gap.start() - 1 : gap.start()] + text[gap.end() : gap.end() + 1]
    return "" if "\n" in gap[0] and len(seam) == 2 and is_unspaced(seam) else " "


def _composed(text: str) -> str:
    """An accent may have come as a character reference."""
    if unicodedata.is_normalized("NFC", text):
        return text
    return _ACCENTED.sub(lambda letter: unicodedata.normalize("NFC", letter[0]), text)
