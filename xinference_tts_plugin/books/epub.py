"""The metadata and the spoken text of an EPUB 2 or 3."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import IO, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from loguru import logger

from ..utils.labels import shortened
from .container import EpubContainer
from .xhtml import BadXhtml, XhtmlReader

MAX_COVER_BYTES = 16 * 2**20
MAX_FIELD = 500  # characters of a title or an author

_TAG = re.compile(r"(\[(?:pause|voice)\b[^\[\]]{0,200}\])", re.IGNORECASE)
# The places where a backslash keeps a character from being read as Markdown.
_MARKDOWN = re.compile(r"(?=[\\`*_<|~$]|(?<=\])\(|^[#>+-])", re.MULTILINE)
_LIST_NUMBER = re.compile(r"^(\d+)(?=[.)](?: |$))", re.MULTILINE)


class _Item(NamedTuple):
    """A file in the package's manifest."""

    path: str
    media_type: str
    properties: str


class Epub:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._files = files = EpubContainer(file, name)
        root = files.xml(files.resolve("META-INF/container.xml")).find(".//rootfile[@full-path]")
        if root is None:
            raise files.damaged("container.xml names no package")
        self._path = files.resolve(root.attrib["full-path"])
        self._package = files.xml(self._path)
        self._items = {
            item.get("id"): _Item(
                files.resolve(item.attrib["href"], self._path), item.get("media-type", ""), item.get("properties", "")
            )
            for item in self._package.iterfind(".//item[@href]")
        }

    def metadata(self, name: str) -> str | None:
        """A Dublin Core field. Several creators are joined."""
        values = filter(None, map(_words, islice(self._package.iter(name), 100)))
        return ", ".join(values if name == "creator" else islice(values, 1)) or None

    def cover(self) -> bytes | None:
        meta = self._package.find(".//meta[@name='cover']")
        for key, item in self._items.items():
            chosen = "cover-image" in item.properties or (meta is not None and key == meta.get("content"))
            if chosen and item.media_type in ("image/jpeg", "image/png") and item.path in self._files:
                if self._files.size(item.path) <= MAX_COVER_BYTES:
                    return self._files.read(item.path)
                logger.warning("The cover is left out: it is over the limit of {} MB.", MAX_COVER_BYTES >> 20)
                break
        return None

    def chapters(self) -> list[tuple[str, str]]:
        """(title, text) in reading order. Text before the first entry of the contents has no title."""
        # Every file is read before any is parsed, which is slow, so that a book past a limit is refused at once.
        markups = {path: self._files.markup(path) for path in self._spine()}
        for path in self._guide_contents() & markups.keys():
            if self._page(path, markups[path]).is_mostly_links():
                del markups[path]
        contents = defaultdict(list)
        for base, href, title in self._contents():
            contents[self._files.resolve(href, base)].append((unquote(href.partition("#")[2]), title))
        has_contents = sum(len(contents[path]) for path in markups) > 1

        chapters: list[tuple[str, list[str]]] = [("", [])]
        for path, markup in markups.items():
            page = self._page(path, markup)
            if has_contents:
                starts = {page.anchors.get(anchor, 0): title for anchor, title in reversed(contents[path])}
            else:
                starts = {0: page.first_heading()} | page.repeated_headings()
            for index, paragraph in enumerate([*page.paragraphs, ""]):
                if index in starts:
                    chapters.append((starts[index], []))
                if paragraph:
                    chapters[-1][1].append(_escaped(paragraph))
        return [(title, "\n\n".join(paragraphs)) for title, paragraphs in chapters if paragraphs]

    def _spine(self) -> list[str]:
        """The files to read, each once."""
        files = self._files
        paths: dict[str, None] = {}
        for reference in self._package.iter("itemref"):
            if (item := self._items.get(reference.get("idref"))) is None:
                raise files.damaged(f"its spine names an unknown item {reference.get('idref', '')[:80]!r}")
            if reference.get("linear") != "no" and not item.media_type.startswith("image/"):
                paths[item.path] = None
        if (encryption := files.resolve("META-INF/encryption.xml")) in files:  # it may also just list obfuscated fonts
            locked = files.xml(encryption).iter("CipherReference")
            if any(files.resolve(node.get("URI", "")) in paths for node in locked):
                raise files.protected()
        return [*paths]

    def _guide_contents(self) -> set[str]:
        """The pages that an EPUB 2's guide marks as a table of contents."""
        links = (link.get("href", "") for link in self._package.iterfind(".//reference[@type='toc']"))
        return {self._files.resolve(href, self._path) for href in links if "#" not in href}

    def _contents(self) -> Iterator[tuple[str, str, str]]:
        """The entries of the table of contents, as (the file that links, href, title)."""
        items = self._items.values()
        if nav := next((item.path for item in items if "nav" in item.properties.split()), None):
            links = self._page(nav, self._files.markup(nav)).contents
            yield from ((nav, href, title.strip()) for href, title in links)
            if links:
                return
        if ncx := next((item.path for item in items if item.media_type == "application/x-dtbncx+xml"), None):
            for point in self._files.xml(ncx).iter("navPoint"):
                target, label = point.find("content"), point.find("navLabel")
                if target is not None and label is not None:
                    yield ncx, target.get("src", ""), _words(label)

    def _page(self, path: str, markup: str) -> XhtmlReader:
        try:
            return XhtmlReader(markup)
        except BadXhtml as error:
            raise self._files.damaged(f"{path!r} {error}") from None


def _escaped(text: str) -> str:
    """Escapes what would be read as Markdown. Our own tags stay as they are."""
    parts = _TAG.split(re.sub(r"&(?=#?\w+;)", "&amp;", text))
    parts[::2] = [_MARKDOWN.sub(r"\\", part) for part in parts[::2]]
    return _LIST_NUMBER.sub(r"\1\\", "".join(parts))


def _words(node: Element) -> str:
    return shortened("".join(node.itertext()), MAX_FIELD)
