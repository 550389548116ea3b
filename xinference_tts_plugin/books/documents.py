"""A text, Markdown or EPUB file as chapters to read aloud."""

import io
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO

from ..errors import InvalidRequest
from ..text.files import MAX_TEXT_BYTES, decode_text
from ..utils.labels import one_line
from .container import MAX_EPUB_BYTES
from .epub import Epub
from .markdown import read_markdown
from .plaintext import plain_chapters

MAX_LINES = 2_000_000
MAX_CHAPTERS = 20_000

_EPUB_SIGNATURE = b"mimetypeapplication/epub+zip"  # after a ZIP's first header, of 30 bytes


@dataclass(frozen=True)
class Chapter:
    title: str
    text: str  # all that is read aloud, the heading included


@dataclass(frozen=True)
class Document:
    title: str
    author: str | None
    language: str | None
    chapters: list[Chapter]
    cover: bytes | None = None


def read_document(data: bytes, name: str, encoding: str | None = None) -> Document:
    """The book in a file called `name`. Anything that is not named as EPUB or Markdown is plain text."""
    return _read(io.BytesIO(data), name, encoding)


def open_document(path: Path, encoding: str | None = None) -> Document:
    """The same from a file on disk. Only the parts that are needed are read."""
    with path.open("rb") as file:
        return _read(file if file.seekable() else io.BytesIO(file.read(MAX_EPUB_BYTES + 1)), path.name, encoding)


def _read(file: IO[bytes], name: str, encoding: str | None) -> Document:
    name = one_line(name)
    path = PurePath(name)
    has_signature = file.read(30 + len(_EPUB_SIGNATURE))[30:] == _EPUB_SIGNATURE
    file.seek(0)
    author = language = title = cover = None
    if has_signature or path.suffix.lower() == ".epub":
        book = Epub(file, name)
        title, author, language = map(book.metadata, ("title", "creator", "language"))
        chapters = book.chapters()
        cover = book.cover()
    else:
        text = decode_text(file.read(MAX_TEXT_BYTES + 1), name, encoding)
        if text.count("\n") > MAX_LINES:
            raise InvalidRequest(f"{name} has more than the limit of {MAX_LINES:,} lines. Split it.")
        if path.suffix.lower() in (".md", ".markdown"):
            fields, chapters = read_markdown(text, name)
            title, author, language = map(fields.get, ("title", "author", "lang"))
        else:
            chapters = plain_chapters(text)
    if not chapters:
        raise InvalidRequest(f"{name} has no text to read. If its pages are pictures, run OCR on them first.")
    if len(chapters) > MAX_CHAPTERS:
        raise InvalidRequest(f"{name} has more than the limit of {MAX_CHAPTERS:,} chapters. Split it.")
    title = title or path.stem
    return Document(title, author, language, [Chapter(heading or title, text) for heading, text in chapters], cover)
