"""Text files, read the same however they were saved."""

import re
import unicodedata
from os import PathLike
from pathlib import Path

import chardet
import regex
from loguru import logger

from ..errors import InvalidRequest

MAX_TEXT_BYTES = 32 * 2**20

_FIX = "Save it as UTF-8, or name its encoding with --encoding"

# UTF-32 comes first because its little-endian mark starts with that of UTF-16.
_BOMS = {"\ufeff".encode(name): name for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")}
_NOT_TEXT = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a ZIP archive, such as a DOCX or an EPUB",
    b"{\\rtf": "an RTF document",
    b"\xd0\xcf\x11\xe0": "a Word document",
    b"\x1f\x8b": "a gzip archive",
}
# Among all that chardet knows, a DOS code page often wins on English with one accent or a pound sign.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"),
    *("gb18030", "big5hkscs", "cp932", "euc_jis_2004", "iso2022_jp_2", "cp949", "cp874"),
    *(f"cp{number}" for number in range(1250, 1258)),
    *("iso8859-2", "koi8-r", "cp866", "mac-roman"),
)

# Control characters, and the colour codes of text copied from a terminal.
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f-\x9f]")
_LINE_END = re.compile(r"\r{1,3}\n|[\r\v\f\x85\u2028\u2029]")
_LONG_MARK_RUN = regex.compile(r"\p{M}{30}(?=\p{M})")


def read_text(path: str | PathLike[str], encoding: str | None = None, *, if_unsure: str | None = None) -> str:
    """The text of a file. See `decode_text`."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from None
    return decode_text(data, Path(path).name, encoding, if_unsure=if_unsure)


def decode_text(data: bytes, name: str, encoding: str | None = None, *, if_unsure: str | None = None) -> str:
    """`data` as NFC text with Unix line ends. `name` is for messages.

    A byte-order mark overrides `encoding`. With neither, the encoding is detected, and `if_unsure` replaces a guess.
    """
    if len(data) > MAX_TEXT_BYTES:
        raise InvalidRequest(f"{name} is over the limit of {MAX_TEXT_BYTES >> 20} MB for a text file. Split it.")
    for signature, kind in _NOT_TEXT.items():
        if data.startswith(signature):
            raise InvalidRequest(f"{name} is {kind}, which no --encoding can read. Export it as plain text.")
    if len(data) % 2:  # DOS tools append Ctrl-Z as one byte, even to UTF-16
        data = data.removesuffix(b"\x1a")
    marked = next((codec for mark, codec in _BOMS.items() if data.startswith(mark)), None)
    encoding = marked or encoding or _detect(data, name, if_unsure)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InvalidRequest(f"Unknown --encoding {encoding!r}. Use a name such as utf-8, gbk or big5.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InvalidRequest(f"{name} is not valid {encoding} at line {line}. {_FIX}.") from None
    if "\0" in text:
        raise InvalidRequest(f"{name} holds zero bytes, so it is not {encoding} text. {_FIX}.")
    text = _CONTROL.sub("", _LINE_END.sub("\n", text)).replace("\ufeff", "").replace("\xa0", " ")
    # NFC takes quadratic time on a long run of combining marks. Unicode's remedy is a joiner after every thirty.
    return unicodedata.normalize("NFC", _LONG_MARK_RUN.sub("\\g<0>\u034f", text))


def _detect(data: bytes, name: str, if_unsure: str | None) -> str:
    found = chardet.detect(
        data.removesuffix(b"\x1a"), max_bytes=MAX_TEXT_BYTES, include_encodings=_ENCODINGS, no_match_encoding=None
    )
    encoding = found["encoding"]
    if encoding and (found["confidence"] > chardet.MINIMUM_THRESHOLD or not data):
        return encoding
    if if_unsure:
        return if_unsure
    if encoding is None:
        raise InvalidRequest(f"{name} is binary, or text in an encoding that cannot be recognised. {_FIX}.")
    logger.warning("{!r} is read as {}, which is only a guess. {}.", name, encoding, _FIX)
    return encoding
