"""A file as chapters to read aloud."""

import io
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO

from loguru import logger

from ...errors import InvalidRequest, unknown
from ...text.files import MAX_TEXT_BYTES, decode_text
from ...utils.labels import one_line
from .container import MAX_FILE_BYTES
from .docx import read_docx
from .epub import MAX_COVER_BYTES, read_epub
from .manuscript import Manuscript, Skipped
from .markdown import front_matter, read_markdown
from .pdf import read_pdf
from .plaintext import read_plain, refuse_other_kinds

MAX_LINES = 2_000_000
FOOTNOTES = ("skip", "end")
BEFORE_NOTES = "[pause 1.5s]"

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
    narrator: str | None = None
    skipped: tuple[Skipped, ...] = ()


def read_document(
    data: bytes,
    name: str,
    encoding: str | None = None,
    *,
    footnotes: str = "skip",
    keep_imprint: bool = False,
    heading_pattern: str | None = None,
) -> Document:
    """The book in a file called `name`. What is not EPUB, PDF, DOCX or Markdown is plain text."""
    book = _manuscript(name, footnotes, keep_imprint, heading_pattern)
    _read(io.BytesIO(data), encoding, book)
    return _document(book)


def open_document(
    path: Path,
    encoding: str | None = None,
    *,
    footnotes: str = "skip",
    keep_imprint: bool = False,
    heading_pattern: str | None = None,
) -> Document:
    """The same from a file on disk, whose front matter may name a cover. Only the parts that are needed are read."""
    book = _manuscript(path.name, footnotes, keep_imprint, heading_pattern)
    with path.open("rb") as file:
        _read(file if file.seekable() else io.BytesIO(file.read(MAX_FILE_BYTES + 1)), encoding, book)
    if cover := book.fields.get("cover"):
        try:
            book.cover = read_cover(path.parent / cover)
        except InvalidRequest as error:
            logger.warning("The cover is left out. {}", error)
    return _document(book)


def read_cover(path: Path) -> bytes:
    from ...audio.encoding import is_picture

    if not path.is_file():
        raise InvalidRequest(f"The cover {one_line(str(path))} is not a file. Give the path of a JPEG or PNG.")
    if path.stat().st_size > MAX_COVER_BYTES or not is_picture(picture := path.read_bytes()):
        raise InvalidRequest(f"{path} is no cover. Give a JPEG or PNG of up to {MAX_COVER_BYTES >> 20} MB.")
    return picture


def _manuscript(name: str, footnotes: str, keep_imprint: bool, heading_pattern: str | None) -> Manuscript:
    if footnotes not in FOOTNOTES:
        raise unknown("place for footnotes", footnotes, FOOTNOTES)
    return Manuscript(one_line(name), footnotes == "end", keep_imprint, heading_pattern)


def _read(file: IO[bytes], encoding: str | None, book: Manuscript) -> None:
    suffix = PurePath(book.name).suffix.lower()
    head = file.read(30 + len(_EPUB_SIGNATURE))
    file.seek(0)
    if head[30:] == _EPUB_SIGNATURE or suffix == ".epub":
        read_epub(file, book)
    elif head.startswith(b"%PDF-") or suffix == ".pdf":
        read_pdf(file, book)
    elif suffix == ".docx":
        read_docx(file, book)
    else:
        text = decode_text(file.read(MAX_TEXT_BYTES + 1), book.name, encoding)
        if text.count("\n") > MAX_LINES:
            raise InvalidRequest(f"{book.name} has more than the limit of {MAX_LINES:,} lines. Split it.")
        refuse_other_kinds(text, book.name)
        book.fields, text = front_matter(text, book.name)
        (read_markdown if suffix in (".md", ".markdown") else read_plain)(text, book)


def _document(book: Manuscript) -> Document:
    title, author, language, narrator = (
        book.fields.get(key) or None for key in ("title", "author", "lang", "narrator")
    )
    title = title or PurePath(book.name).stem
    chapters = [
        Chapter(part.title or title, "\n\n".join([*part.paragraphs, *[BEFORE_NOTES] * bool(part.notes), *part.notes]))
        for part in book.sections
        if part.paragraphs or part.notes
    ]
    if not chapters:
        raise InvalidRequest(f"{book.name} has no text to read. If its pages are pictures, run OCR on them first.")
    return Document(title, author, language, chapters, book.cover, narrator, tuple(book.skipped.values()))
