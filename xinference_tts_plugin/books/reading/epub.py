"""The metadata and the spoken text of an EPUB 2 or 3."""

from collections import defaultdict
from collections.abc import Iterator
from typing import IO, NamedTuple
from urllib.parse import unquote

from loguru import logger

from .container import Container, words_in
from .manuscript import Manuscript
from .pages import Placed, read_pages, repeated_headings, title_of
from .xhtml import BadXhtml, XhtmlReader

MAX_COVER_BYTES = 16 * 2**20

# The pages that an EPUB 2's guide marks, by their type there.
_GUIDE = {"toc": "contents", "copyright-page": "copyright page", "colophon": "colophon", "notes": "note"}


def read_epub(file: IO[bytes], book: Manuscript) -> None:
    _Epub(file, book.name).read(book)


class _Item(NamedTuple):
    """A file in the package's manifest."""

    path: str
    media_type: str
    properties: str


class _Epub:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._files = files = Container(file, name, "EPUB")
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

    def read(self, book: Manuscript) -> None:
        book.fields |= self._files.dublin_core(self._package)
        spine = self._spine()
        # Every file is read before any is parsed, which is slow, so that a book past a limit is refused at once.
        markups = {path: self._files.markup(path) for path in spine if spine[path] or book.reads_notes}
        book.cover = self._cover()
        guide = self._guide()
        contents = defaultdict(list)
        for base, href, title in self._contents():
            path, anchor = self._target(href, base)
            contents[path].append((anchor, title))
        has_contents = sum(len(contents[path]) for path in spine if spine[path]) > 1

        placed: list[Placed] = []
        starts: dict[int, str] = {}
        for path, markup in markups.items():
            page = self._page(path, markup)
            paragraphs = page.paragraphs
            if (kind := guide.get(path)) == "contents":
                if page.is_mostly_links():
                    book.skip(kind, " ".join(map(title_of, paragraphs[:20])))
                    continue
            elif kind and len(spine) > 1:
                paragraphs = [paragraph._replace(kind=kind) for paragraph in paragraphs]
            if not spine[path]:
                paragraphs, found = [paragraph for paragraph in paragraphs if paragraph.kind == "note"], {}
            elif has_contents:
                found = {page.anchors.get(anchor, 0): title for anchor, title in reversed(contents[path])}
            else:
                found = {0: next((title_of(one) for one in paragraphs if one.heading), "")}
                found |= headings if len(headings := repeated_headings(paragraphs)) > 1 else {}
            starts |= {len(placed) + index: title for index, title in found.items()}
            placed += (Placed(path, paragraph) for paragraph in paragraphs)
            for _ in range(page.long_formulas):
                book.skip("long formulas", path)
        read_pages(placed, starts, book, self._target)

    def _target(self, href: str, base: str) -> tuple[str, str]:
        return self._files.resolve(href, base), unquote(href.partition("#")[2])

    def _cover(self) -> bytes | None:
        meta = self._package.find(".//meta[@name='cover']")
        for key, item in self._items.items():
            chosen = "cover-image" in item.properties or (meta is not None and key == meta.get("content"))
            if chosen and item.media_type in ("image/jpeg", "image/png") and item.path in self._files:
                if self._files.size(item.path) <= MAX_COVER_BYTES:
                    return self._files.read(item.path)
                logger.warning("The cover is left out: it is over the limit of {} MB.", MAX_COVER_BYTES >> 20)
                break
        return None

    def _spine(self) -> dict[str, bool]:
        """Its files, each once, and whether they are part of the reading order."""
        files = self._files
        paths: dict[str, bool] = {}
        for reference in self._package.iter("itemref"):
            if (item := self._items.get(reference.get("idref"))) is None:
                raise files.damaged(f"its spine names an unknown item {reference.get('idref', '')[:80]!r}")
            is_linear = reference.get("linear") != "no"
            if not item.media_type.startswith("image/") and (is_linear or item.path in files):
                paths[item.path] = is_linear or paths.get(item.path, False)
        if (encryption := files.resolve("META-INF/encryption.xml")) in files:  # it may also just list obfuscated fonts
            locked = files.xml(encryption).iter("CipherReference")
            if any(files.resolve(node.get("URI", "")) in paths for node in locked):
                raise files.protected()
        return paths

    def _guide(self) -> dict[str, str]:
        """The kind of each whole file that the guide marks."""
        return {
            self._files.resolve(link.attrib["href"], self._path): _GUIDE[link.attrib["type"]]
            for link in self._package.iterfind(".//reference[@href][@type]")
            if link.attrib["type"] in _GUIDE and "#" not in link.attrib["href"]
        }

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
                    yield ncx, target.get("src", ""), words_in(label)

    def _page(self, path: str, markup: str) -> XhtmlReader:
        try:
            return XhtmlReader(markup)
        except BadXhtml as error:
            raise self._files.damaged(f"{path!r} {error}") from None
