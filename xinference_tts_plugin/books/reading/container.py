"""The files in an EPUB or a DOCX, within limits on their size. Nothing is unpacked to disk or read from outside it."""

import codecs
import html
import io
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import IO
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ...errors import InvalidRequest
from ...text.files import MAX_TEXT_BYTES, decode_text
from ...utils.labels import shortened
from ...utils.zips import BadZip, BoundedZip, Encrypted, TooManyMembers, read_cost

MAX_FILE_BYTES = 512 * 2**20
MAX_MEMBERS = 50_000
MAX_EXPANDED_BYTES = 64 * 2**20  # of the files that are read: text, tables of contents and the cover
MAX_TAGS = 2_000_000  # in those files
MAX_XML_BYTES = 8 * 2**20  # of the package file, or of an EPUB 2's table of contents
MAX_XML_DEPTH = 100
MAX_PATH = 1000
MAX_FIELD = 500  # characters of a title or an author

_DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=[\"']([\w-]+)")
_SUPERSETS = {"iso-8859-1": "cp1252", "gb2312": "gb18030", "utf-16": None}  # as browsers read these labels
_NO_CHARSETS = {"idna", "punycode", "raw-unicode-escape", "unicode-escape", "utf-7"}  # though Python would decode them
_DECLARATION = re.compile(r"<!(?:ENTITY|ATTLIST)")


class Container:
    def __init__(self, file: IO[bytes], name: str, kind: str) -> None:
        self._name = name
        self._kind = kind
        self._bytes = self._tags = 0
        if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
            raise InvalidRequest(f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MB for one {kind}.")
        with self._unzipping():
            self._zip = BoundedZip(file, MAX_MEMBERS)
        self._members = {member.filename: member for member in self._zip.members if len(member.filename) < MAX_PATH}
        # Books made on Windows and macOS are careless about the case and the accents of file names.
        self._spellings = {_folded(path): path for path in self._members}

    def __contains__(self, path: str) -> bool:
        return path in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    @staticmethod
    def dublin_core(root: Element) -> dict[str, str]:
        """A manuscript's fields. Several creators are joined."""
        fields = {}
        for name, key in (("title", "title"), ("creator", "author"), ("language", "lang")):
            values = filter(None, map(words_in, islice(root.iter(name), 100)))
            fields[key] = ", ".join(values if name == "creator" else islice(values, 1))
        return {key: value for key, value in fields.items() if value}

    def resolve(self, href: str, base: str = "") -> str:
        """The file that a link in the file `base` leads to, spelt as the archive spells it."""
        link = unquote(href.partition("#")[0][: 9 * MAX_PATH])[:MAX_PATH]
        path = posixpath.normpath(posixpath.join(posixpath.dirname(base), link)).lstrip("/") if link else base
        return path if path in self._members else self._spellings.get(_folded(path), path)

    def size(self, path: str) -> int:
        if path not in self._members:
            raise self.damaged(f"{path[:200]!r} is missing")
        return read_cost(self._members[path])

    def read(self, path: str) -> bytes:
        self._bytes += self.size(path)
        if self._bytes > MAX_EXPANDED_BYTES:
            raise self.too_large(f"expands past the limit of {MAX_EXPANDED_BYTES >> 20} MB")
        with self._unzipping():
            return self._zip.read(self._members[path])

    def markup(self, path: str, limit: int = MAX_TEXT_BYTES) -> str:
        if self.size(path) > limit:
            raise self.too_large(f"expands past the limit of {limit >> 20} MB in {path!r}")
        data = self.read(path)
        self._tags += data.count(b"<")
        if self._tags > MAX_TAGS:
            raise self.too_large(f"has more than the limit of {MAX_TAGS:,} tags")
        text = decode_text(data, f"{path!r} in {self._name}", self._encoding(data, path))
        if _DECLARATION.search(text):
            raise self.damaged(f"{path!r} declares XML entities or attributes, which are never expanded")
        return text

    def xml(self, path: str) -> Element:
        try:
            return _parse_xml(self.markup(path, MAX_XML_BYTES).lstrip())
        except expat.ExpatError as error:
            raise self.damaged(f"{path!r} is not valid XML ({error})") from None

    def damaged(self, cause: str) -> InvalidRequest:
        return InvalidRequest(f"{self._name} is a damaged {self._kind}: {cause}. Download or export it again.")

    def protected(self) -> InvalidRequest:
        return InvalidRequest(f"{self._name} is protected by DRM or a password. Use an unprotected copy.")

    def too_large(self, cause: str) -> InvalidRequest:
        return InvalidRequest(f"{self._name} {cause}. Split it.")

    def _encoding(self, data: bytes, path: str) -> str | None:
        if not (declared := _DECLARED_ENCODING.match(data[:200])):
            return None
        label = declared[1].decode().lower()
        with suppress(LookupError):
            if codecs.lookup(label).name not in _NO_CHARSETS:
                return _SUPERSETS.get(label, label)
        raise self.damaged(f"{path!r} declares the unknown encoding {label!r}")

    @contextmanager
    def _unzipping(self) -> Iterator[None]:
        try:
            yield
        except Encrypted:
            raise self.protected() from None
        except TooManyMembers:
            raise self.too_large(f"holds more than the limit of {MAX_MEMBERS:,} files") from None
        except BadZip as error:
            raise self.damaged(str(error)) from None


def _parse_xml(text: str) -> Element:
    """Parses XML and drops the tags' prefixes. ElementTree would copy a namespace, of any length, into each tag."""
    parser = expat.ParserCreate()
    builder = TreeBuilder()
    depth = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_XML_DEPTH:
            raise expat.ExpatError(f"it nests more than {MAX_XML_DEPTH} deep")
        builder.start(tag.rpartition(":")[2], attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.rpartition(":")[2])

    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = builder.data
    # A DTD is never fetched. The entities that books use from one are HTML's.
    parser.SkippedEntityHandler = lambda name, _: builder.data(html.unescape(f"&{name};"))
    parser.buffer_text = True
    parser.Parse(text, True)
    return builder.close()


def words_in(node: Element) -> str:
    return shortened("".join(node.itertext()), MAX_FIELD)


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).lower()
