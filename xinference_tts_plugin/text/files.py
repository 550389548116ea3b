"""Text files, read the same however they were saved.

Unicode is recognised by its structure. Any other file is decoded in every encoding that people still use, and the
reading that takes the fewest bits to spell in some language wins, if it wins clearly. Unlike the usual detectors,
this works on a file of three words, and it knows when it cannot tell.
"""

from __future__ import annotations

import codecs
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from os import PathLike
from pathlib import Path

import regex
from charset_normalizer.constant import COMMON_CJK_CHARACTERS, FREQUENCIES
from loguru import logger

from ..errors import InvalidRequest

MAX_TEXT_BYTES = 32 * 2**20

_SAMPLE_BYTES = 16_384
_CLEAR_LEAD, _SURE_LEAD = 4, 16  # bits by which the best reading must beat the next: at all, and without a warning
_UNUSUAL = 6  # the handicap, in bits, of encodings other than Windows-1252 and GBK
_GIBBERISH = 15  # bits per character outside ASCII
_FIX = "Save it as UTF-8, or name its encoding with --encoding"

# UTF-32 comes first because its little-endian mark starts with that of UTF-16.
_MARKS = {"\ufeff".encode(name): name for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")}
_NOT_TEXT = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a ZIP archive, such as a DOCX or an EPUB",
    b"{\\rtf": "an RTF document",
    b"\xd0\xcf\x11\xe0": "a Word document",
    b"\x1f\x8b": "a gzip archive",
}
# The letters outside ASCII of each language that a Latin code page serves.
_WESTERN = ("àâçéèêëîïôùûüœ", "äöüßé", "áéíóúñü¿¡", "áàâãçéêíóôõú", "àèéìòù", "æøåé", "åäöé", "áðéíóúýþæö")
_LATIN = {
    "windows-1252": _WESTERN,
    "windows-1250": ("ąćęłńóśźż", "áčďéěíňóřšťúůýžľô", "áéíóöőúüű", "ăâîşţ", "čćđšž"),
    "iso-8859-2": ("ąćęłńóśźż", "áčďéěíňóřšťúůýžľô"),
    "windows-1254": ("çğıİöşüâ",),
    "windows-1257": ("ąčęėįšųūž", "āčēģīķļņšūž"),
    "mac-roman": _WESTERN,
}
_ALPHABETIC = {
    "windows-1251": "Russian",
    "koi8-r": "Russian",
    "cp866": "Russian",
    "windows-1253": "Greek",
    "windows-1255": "Hebrew",
    "windows-1256": "Arabic",
    "cp874": "Thai",
}
# Each national standard lists its everyday characters first: (standard, first code, last code).
_EVERYDAY = {
    "gb18030": (("gb2312", 0xB0A1, 0xD7F9), ("big5", 0xA440, 0xC67E)),
    "cp950": (("big5", 0xA440, 0xC67E),),
    "cp932": (("euc-jp", 0xB0A1, 0xCFD3),),
    "euc-jp": (("euc-jp", 0xB0A1, 0xCFD3),),
    "cp949": (("euc-kr", 0xB0A1, 0xC8FE),),
}
_PUNCTUATION = "‘’“”–—…«»\xa0€£°©·•，。、！？：；（）《》「」\u3000"
_KANA = "".join(map(chr, [*range(0x3041, 0x3094), *range(0x30A1, 0x30F7), 0x30FC]))

# Control characters, and the colour codes of text copied from a terminal.
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f-\x9f]")
_LINE_END = re.compile(r"\r{1,3}\n|[\r\v\f\x85\u2028\u2029]")
_PILE_OF_MARKS = regex.compile(r"\p{M}{30}(?=\p{M})")
_FOREIGN_IN_WORD = re.compile(r"(?<=[A-Za-z])[^\W\x00-\u024f]|[^\W\x00-\u024f](?=[A-Za-z])")
_SYMBOL_IN_WORD = re.compile(r"(?<=\w)[\xa1-\xac\xae-\xbf×÷‘“”„‚](?=\w)")
_SPACED_HAN = re.compile(r"(?<=[\u4e00-\u9fff]) (?=[\u4e00-\u9fff])")
_ACCENT_RUN = re.compile(r"(?<=[\xa1-\u024f]{2})[\xa1-\u024f]")


def read_text(path: str | PathLike[str], encoding: str | None = None) -> str:
    """The text of a file. See `decode_text`."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from None
    return decode_text(data, Path(path).name, encoding)


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """`data` as NFC text with Unix line ends. A byte-order mark overrides `encoding`; `name` is for messages."""
    if len(data) > MAX_TEXT_BYTES:
        raise InvalidRequest(f"{name} is over the limit of {MAX_TEXT_BYTES >> 20} MB for a text file. Split it.")
    for signature, kind in _NOT_TEXT.items():
        if data.startswith(signature):
            raise InvalidRequest(f"{name} is {kind}, which no --encoding can read. Export it as plain text.")
    if len(data) % 2:  # DOS tools append Ctrl-Z as one byte, even to UTF-16
        data = data.removesuffix(b"\x1a")
    marked = next((codec for mark, codec in _MARKS.items() if data.startswith(mark)), None)
    encoding = marked or encoding or _detect(data, name)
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
    # NFC sorts a letter's marks in square time. Unicode's remedy is an invisible joiner after every thirty.
    return unicodedata.normalize("NFC", _PILE_OF_MARKS.sub("\\g<0>\u034f", text))


def _detect(data: bytes, name: str) -> str:
    head = data[:_SAMPLE_BYTES].rstrip(b"\x1a")
    if b"\x1b$B" in head:
        return "iso-2022-jp"
    if b"\0" in head or len(re.findall(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]", head)) > len(head) / 100:
        if readings := list(_wide_readings(data[:_SAMPLE_BYTES])):
            return _choose(readings, name)
        raise InvalidRequest(f"{name} holds zero or control bytes, so it is binary or damaged. {_FIX}.")
    text = data.decode("utf-8", "replace")
    broken = text.count("\ufffd") - data.count("\ufffd".encode())
    intact = len(text) - len(text.encode("ascii", "ignore")) - broken
    if not broken and not _is_gbk_by_chance(text):
        return "utf-8"
    if broken and intact >= 8 * broken:
        return "utf-8"  # damaged, and decoding it will say where
    # Only the lines with bytes outside ASCII tell encodings apart.
    sample = b"\n".join(line for line in data.splitlines() if not line.isascii())[:_SAMPLE_BYTES]
    readings = [*_legacy_readings(sample, complete=len(sample) < _SAMPLE_BYTES)]
    if len(data) % 2 == 0 and len(data.splitlines()) == 1:  # one line of CJK in UTF-16 needs no zero byte
        readings += _wide_readings(head)
    return _choose(readings, name)


def _is_gbk_by_chance(text: str) -> bool:
    """A few Chinese words in GBK can be valid UTF-8, which then changes alphabet from one letter to the next."""
    runs = re.findall(r"[^\x00-\x7f]+", text[:_SAMPLE_BYTES])
    if not runs or any(max(run) > "\u07ff" or len(run) < 2 for run in runs):
        return False
    scripts = [{unicodedata.name(char, "?").split()[0] for char in run} - {"COMBINING"} for run in runs]
    return all(len(found) > 1 for found in scripts) and all(
        char in _everyday("gb18030") for char in "".join(runs).encode().decode("gb18030", "replace")
    )


def _choose(readings: list[tuple[float, str, str]], name: str) -> str:
    """The encoding of the clearly best of the (bits, encoding, text) readings."""
    if not readings:
        raise InvalidRequest(f"{name} is binary, or text in an encoding that cannot be recognised. {_FIX}.")
    bits, encoding, text = min(readings)
    rival_bits, rival, _ = min((other for other in readings if other[2] != text), default=(math.inf, "", ""))
    if rival_bits < bits + _CLEAR_LEAD:
        raise InvalidRequest(f"{name} is not UTF-8, and could be {encoding} or {rival}. {_FIX}.")
    if rival_bits < bits + _SURE_LEAD:
        logger.warning("{!r} is read as {}, but it could also be {}. {}.", name, encoding, rival, _FIX)
    return encoding


def _wide_readings(sample: bytes) -> Iterator[tuple[float, str, str]]:
    for encoding in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        text = _decoded(sample, encoding, complete=len(sample) < _SAMPLE_BYTES)
        if text:
            costs = _unicode_costs()
            bits = sum(costs.get(char, 5 if char.isascii() else 8 if char < "\u1000" else 18) for char in text)
            if bits < 12.5 * len(text):
                yield bits, encoding, text


def _legacy_readings(sample: bytes, complete: bool) -> Iterator[tuple[float, str, str]]:
    for encoding in (*_LATIN, *_ALPHABETIC, *_EVERYDAY):
        if not (text := _decoded(sample, encoding, complete)):
            continue
        counts = Counter(char for char in text if not char.isascii())
        stranger = 22 if encoding in _EVERYDAY else 16
        bits = min(sum(costs.get(char, stranger) * n for char, n in counts.items()) for costs in _languages(encoding))
        oddities = sum(a.islower() and b.isupper() and not (a + b).isascii() for a, b in pairwise(text))
        oddities += len(_SYMBOL_IN_WORD.findall(text)) + len(_ACCENT_RUN.findall(text))
        bits += 8 * oddities + (4 if encoding in _EVERYDAY else 8) * len(_FOREIGN_IN_WORD.findall(text))
        bits += 3 * len(_SPACED_HAN.findall(text))  # Korean has spaces, Chinese has few
        if bits <= _GIBBERISH * counts.total() + 4:
            # A two-byte character may have swallowed an ASCII byte, so those are paid for too.
            bits += 5 * (len(text) - counts.total())
            yield bits + _UNUSUAL * (encoding not in ("windows-1252", "gb18030")), encoding, text


def _decoded(sample: bytes, encoding: str, complete: bool) -> str | None:
    with suppress(UnicodeError):
        text = codecs.getincrementaldecoder(encoding)().decode(sample, complete).rstrip("\x1a")
        if not _CONTROL.search(text):
            return text
    return None


@cache
def _languages(encoding: str) -> list[dict[str, float]]:
    """For each language that is written in `encoding`, roughly how many bits each of its characters takes."""
    marks: dict[str, float] = dict.fromkeys(_PUNCTUATION, 6) | dict.fromkeys("¢¥§®™±²³µ¼½¾×÷„‚‹›ªº\xad", 10)
    if encoding in _LATIN:
        borrowed = _with_capitals(dict.fromkeys("".join(_LATIN[encoding]), 9))
        return [marks | borrowed | _with_capitals(dict.fromkeys(letters, 5)) for letters in _LATIN[encoding]]
    if encoding in _ALPHABETIC:
        rare = dict.fromkeys(filter(str.isalpha, bytes(range(192, 256)).decode(encoding, "ignore").lower()), 9.0)
        ranked = {letter: 3.2 + rank / 7 for rank, letter in enumerate(FREQUENCIES[_ALPHABETIC[encoding]])}
        return [marks | _with_capitals(rare | ranked)]
    if encoding == "cp949":
        return [marks | dict.fromkeys(_everyday(encoding), 11) | dict.fromkeys(FREQUENCIES["Korean"], 7)]
    costs = {char: 9.0 if char in COMMON_CJK_CHARACTERS else 13.0 for char in _everyday(encoding)}
    return [marks | costs | dict.fromkeys(_KANA, 7 if encoding in ("cp932", "euc-jp") else 16)]


def _with_capitals(costs: dict[str, float]) -> dict[str, float]:
    return {letter.upper(): bits + 3 for letter, bits in costs.items()} | costs


@cache
def _unicode_costs() -> dict[str, float]:
    return _languages("gb18030")[0] | _languages("cp949")[0] | _languages("cp932")[0]


@cache
def _everyday(encoding: str) -> frozenset[str]:
    characters = set()
    for standard, first, last in _EVERYDAY[encoding]:
        for code in range(first, last + 1):
            with suppress(UnicodeError):
                characters.add(code.to_bytes(2).decode(standard))
    return frozenset(characters)
