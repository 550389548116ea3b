"""A user's own replacements, applied before numbers are read."""

from __future__ import annotations

import csv
import io
import itertools
import json
import unicodedata
from collections.abc import Callable, Iterator, Mapping

from ..errors import InvalidRequest
from .characters import SPACED, pattern, well_formed
from .pronunciation import is_pronunciation, sounds

MAX_ENTRIES = 20_000
MAX_WORD = 100  # characters
MAX_REPLACEMENT = 300
MAX_WRITTEN = 4_000_000  # characters, as one string
MAX_LINES = 5 * MAX_ENTRIES  # with comments and blank ones

# Whole words where the script has words, single characters elsewhere.
_TOKEN = pattern(rf"(?s)(?:{SPACED}|(?<=\d)[.,](?=\d))+|\s+|.")
_JSON = pattern(r"""\s*(?:\{\s*["'}]|\[\s*["{\[\]])""")
_HEADER = ["word", "replacement"]
_EQUATION = pattern(r"""[^"\t]* = [^\t]*|[^"=\t,;]*=(?:[^\t,;]|[,;](?![^\s\d]))*""")  # not E=mc2,E equals...
_QUOTED_CELL = pattern(r"""(?:"(?:[^"]|"")*"|[^",;]*)([,;]) *"|"(?:[^"]|"")*" *([,;])""")
_TITLE_ROWS = 10  # a spreadsheet's header may be in any of these, and a lone cell above it is a title


def _key(token: str) -> str:
    return " " if token.isspace() else unicodedata.normalize("NFC", token).replace("’", "'")


class Lexicon:
    """Replaces whole words and phrases, longest first and once only.

    An entry in lower case matches in any case. An entry with a capital matches only as written.
    """

    def __init__(self, mapping: Mapping[str, str]) -> None:
        if len(mapping) > MAX_ENTRIES:
            raise InvalidRequest(f"The lexicon has {len(mapping):,} entries. Keep it to {MAX_ENTRIES:,}.")
        self.entries: dict[str, str] = {}
        self._lengths: dict[str, set[int]] = {}  # in tokens, by an entry's first token
        for word, replacement in mapping.items():
            if problem := _problem(word, replacement):
                raise InvalidRequest(f"Invalid lexicon entry {repr(word)[:60]}: {problem}.")
            tokens = [_key(token) for token in _TOKEN.findall(well_formed(word).strip())]
            self.entries["".join(tokens)] = well_formed(replacement)
            self._lengths.setdefault(tokens[0].lower(), set()).add(len(tokens))

    @classmethod
    def parse(cls, value: object) -> Lexicon:
        """The lexicon in a mapping, or in a string of JSON or of two-column lines. A string is never a path."""
        if isinstance(value, Lexicon):
            return value
        if isinstance(value, str):
            if len(value) > MAX_WRITTEN:
                raise InvalidRequest(f"The lexicon has {len(value):,} characters. Keep it to {MAX_WRITTEN:,}.")
            value = value.removeprefix("\ufeff")
            value = _from_json(value) if _JSON.match(value) else dict(_from_lines(value))
        if not isinstance(value, Mapping):
            raise InvalidRequest(
                f"A lexicon maps words to replacements, but this is of type {type(value).__name__}. "
                'Send {"word": "replacement"} or lines of word = replacement.'
            )
        return cls(value)

    def __len__(self) -> int:
        return len(self.entries)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lexicon) and self.entries == other.entries

    def matches(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The start, end and replacement of each entry in `text`."""
        tokens = list(_TOKEN.finditer(text))
        keys = [_key(token[0]) for token in tokens]
        at = 0
        while at < len(keys):
            lengths = (n for n in self._lengths.get(keys[at].lower(), ()) if at + n <= len(keys))
            for length in sorted(lengths, reverse=True):
                word = "".join(keys[at : at + length])
                if (replacement := self.entries.get(word, self.entries.get(word.lower()))) is not None:
                    yield tokens[at].start(), tokens[at + length - 1].end(), replacement
                    at += length
                    break
            else:
                at += 1

    def apply(self, text: str, choose: Callable[[str, str], str]) -> str:
        """`choose` gets what is written and its replacement, and gives what is said."""
        parts: list[str] = []
        done = 0
        for start, end, replacement in self.matches(text):
            parts += text[done:start], choose(text[start:end], replacement)
            done = end
        return "".join(parts) + text[done:]


def _problem(word: object, replacement: object) -> str | None:
    if not isinstance(word, str) or not isinstance(replacement, str):
        return "the word and its replacement must both be strings"
    if not 0 < len(well_formed(word).strip()) <= MAX_WORD:
        return f"the word must have 1 to {MAX_WORD} characters"
    if len(replacement) > MAX_REPLACEMENT:
        return f"the replacement may have at most {MAX_REPLACEMENT} characters"
    if is_pronunciation(replacement):
        try:
            sounds(replacement)
        except InvalidRequest as error:
            return f"t{str(error)[1:-1]}"
    return None


def _from_json(text: str) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InvalidRequest(f"Line {error.lineno} of the lexicon is not valid JSON: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise InvalidRequest("The lexicon's JSON must be one flat object of strings.") from None


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _columns(line: str) -> list[str]:
    """One line of a lexicon that has no header to tell its delimiter."""
    quoted = _QUOTED_CELL.match(line)
    if not (quoted and "=" not in quoted[0]) and _EQUATION.fullmatch(line):
        word, _, replacement = line.partition(" = " if " = " in line else "=")
        return [word.strip(), replacement.strip()]
    for delimiter in (
        "\t"
        if "\t" in line
        else quoted[1] or quoted[2]
        if quoted
        else sorted(";,", key=lambda mark: f"{mark} " in line)
    ):
        cells = _cells(line, delimiter)
        # A third cell after a space is the rest of a replacement that should have been quoted.
        if len(cells) >= 2 and not (any(cells[2:]) and f"{delimiter} {cells[2]}" in line):
            return cells[:2]
    return []


def _is_blank(line: str) -> bool:
    return not line.strip(" \t,;") or line.lstrip().startswith("#") or line in ("sep=,", "sep=;")


def _rows(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """The index of each entry's line, and its cells."""
    filled = [index for index, line in enumerate(lines) if not _is_blank(line)]
    for index, delimiter in itertools.product(filled[:_TITLE_ROWS], "\t;,"):
        if set(_HEADER) <= set(names := _cells(lines[index].lower(), delimiter)):
            above = ((number, _columns(lines[number])) for number in filled if number < index)
            yield from ((number, cells) for number, cells in above if cells[1:] not in ([], [""]))
            yield from _table(lines, index + 1, delimiter, [names.index(name) for name in _HEADER])
            return
    yield from ((index, _columns(lines[index].strip(" "))) for index in filled)


def _table(lines: list[str], start: int, delimiter: str, columns: list[int]) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO("\n".join(lines[start:])), delimiter=delimiter, skipinitialspace=True, strict=True)
    index = start
    try:
        for cells in reader:
            if len(cells) > max(columns) and any(map(str.strip, cells)) and not cells[0].startswith("# "):
                yield index, [" ".join(cells[column].split()) for column in columns]
            elif not _is_blank(lines[index]):
                yield index, _columns(lines[index])
            index = start + reader.line_num
    except csv.Error:
        raise InvalidRequest(f"Line {index + 1} of the lexicon has a stray quote. Close it, or double it.") from None


def _from_lines(text: str) -> Iterator[tuple[str, str]]:
    if len(lines := text.splitlines()) > MAX_LINES:
        raise InvalidRequest(f"The lexicon has {len(lines):,} lines. Keep it to {MAX_ENTRIES:,} entries.")
    for index, cells in _rows(lines):
        problem = _problem(*cells) if cells else "write word = replacement, or two columns (a path is not read)"
        if problem:
            raise InvalidRequest(f"Line {index + 1} of the lexicon, {lines[index][:60]!r}: {problem}.")
        if [cell.lower() for cell in cells] != _HEADER:
            yield cells[0], cells[1]
