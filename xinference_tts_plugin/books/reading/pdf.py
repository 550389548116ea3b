"""A PDF's lines and bookmarks, from PDFium."""

import ctypes
import io
import math
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from statistics import median
from typing import IO, Any

from ...errors import InvalidRequest
from ...text.files import MAX_TEXT_BYTES
from ...utils.labels import shortened
from .container import MAX_FIELD, MAX_FILE_BYTES
from .manuscript import Manuscript
from .typesetting import Bookmark, Line, read_typeset

MAX_PAGES = 10_000
SCANNED = 100  # characters: a page with a picture and fewer has no text to speak of

# PDFium gives a hyphen that ends a line as one of these, in place of the line's end.
_HYPHENS = "\x02\ufffe"
_LINE = re.compile(f"[^\r\n{_HYPHENS}]+[{_HYPHENS}]?")
_MARK = re.compile(r"(?<=[^\d\s])(?:\d{1,3}|[*†‡])(?!\w)")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f]")

_lock = threading.Lock()  # PDFium is not thread-safe


def read_pdf(file: IO[bytes], book: Manuscript) -> None:
    import pypdfium2 as pdfium

    if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
        raise InvalidRequest(f"{book.name} is over the limit of {MAX_FILE_BYTES >> 20} MB for a PDF.")
    try:
        with _lock, closing(pdfium.PdfDocument(file)) as document:
            for name in ("Title", "Author"):
                book.fields[name.lower()] = shortened(document.get_metadata_value(name), MAX_FIELD)
            pages, bookmarks = _pages(document, book), _bookmarks(document)
    except (pdfium.PdfiumError, UnicodeError) as error:
        if "password" in str(error):
            raise InvalidRequest(f"{book.name} is protected by a password. Use an unprotected copy.") from None
        raise InvalidRequest(f"{book.name} is a damaged PDF. Download or export it again. ({error})") from None
    if re.search(r"(?i)^(?:untitled|anonymous)$|\.\w{3,4}$", book.fields["title"]):  # what a program fills in
        del book.fields["title"]
    read_typeset(pages, bookmarks, book)


def _pages(document: Any, book: Manuscript) -> list[list[Line]]:
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    if len(document) > MAX_PAGES:
        raise InvalidRequest(f"{book.name} has more than the limit of {MAX_PAGES:,} pages. Split it.")
    pages = []
    characters = pictures = 0
    for number, page in enumerate(document, 1):
        with closing(page), closing(page.get_textpage()) as text:
            if (characters := characters + text.count_chars()) > MAX_TEXT_BYTES:
                raise InvalidRequest(f"{book.name} has over {MAX_TEXT_BYTES >> 20} MB of text. Split it.")
            pages.append(list(_lines(text.raw)))
            if text.count_chars() < SCANNED and any(True for _ in page.get_objects([FPDF_PAGEOBJ_IMAGE])):
                pictures += 1
                book.skip("pictures of pages", f"page {number}")
    if 2 * pictures > len(pages):
        raise InvalidRequest(f"{book.name} is scanned: its pages are pictures, with no text. Run OCR on it first.")
    return pages


def _lines(page: Any) -> Iterator[Line]:
    from pypdfium2 import raw

    def size(at: int) -> float:
        raw.FPDFText_GetMatrix(page, at, matrix := raw.FS_MATRIX())
        return raw.FPDFText_GetFontSize(page, at) * math.hypot(matrix.c, matrix.d)

    def origin(at: int) -> tuple[float, float]:
        raw.FPDFText_GetCharOrigin(page, at, x := ctypes.c_double(), y := ctypes.c_double())
        return x.value, y.value

    codes = (raw.FPDFText_GetUnicode(page, at) for at in range(raw.FPDFText_CountChars(page)))
    text = "".join(chr(min(code, 0x10FFFF)) for code in codes)
    for found in _LINE.finditer(text):
        if not (inked := [at for at in range(*found.span()) if not text[at].isspace()]):
            continue
        samples = inked[:: max(1, len(inked) // 5)]
        usual, baseline = median(map(size, samples)), median(origin(at)[1] for at in samples)
        letters = list(found[0])
        for mark in reversed(list(_MARK.finditer(found[0]))):
            at = found.start() + mark.start()
            is_raised = size(at) < 0.85 * usual and origin(at)[1] > baseline + 0.2 * usual
            is_power = re.search(r"\b\w\w?$|\d\)?$", found[0][max(0, mark.start() - 3) : mark.start()])
            if is_raised:
                letters[slice(*mark.span())] = f"^{mark[0]}" if is_power and mark[0] in "23" else f"[^{mark[0]}]"
        yield Line(_printable("".join(letters)), origin(inked[0])[0], baseline, round(usual, 1))


def _printable(text: str) -> str:
    text = re.sub(f"[{_HYPHENS}]", "-", text).encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    text = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), _UNPRINTABLE.sub(" ", text))
    return " ".join(text.split())


def _bookmarks(document: Any) -> list[Bookmark]:
    """Those of the highest level that repeats."""
    found = [
        (entry.level, Bookmark(shortened(entry.get_title(), MAX_FIELD), page))
        for entry in document.get_toc()
        if (target := entry.get_dest()) and (page := target.get_index()) is not None and page < len(document)
    ]
    counts = Counter(level for level, _ in found)
    top = min((level for level in counts if counts[level] > 1), default=None)
    return [bookmark for level, bookmark in found if level == top]
