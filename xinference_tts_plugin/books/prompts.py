"""A spreadsheet of prompts, each with the name of its file."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..audio.encoding import FORMATS
from ..audio.mixing import AudioOptions
from ..errors import InvalidRequest, unknown, validated
from ..text.files import read_text
from ..text.segments import voice_names
from ..utils.tags import ANY_DIRECTION

NAME_COLUMNS = ("name", "file", "filename", "file_name", "id")
TEXT_COLUMNS = ("text", "prompt")
IGNORED_COLUMNS = ("note", "notes", "comment", "comments")
TITLE_ROWS = 10  # the header may be any of the first rows
MAX_NAME_BYTES = 200

_UNPORTABLE = re.compile(r'[<>:"|?*\x00-\x1f\x7f]|^[. ]|[. ]$|^(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)', re.IGNORECASE)


class Prompt(NamedTuple):
    place: str  # in the spreadsheet, for messages
    name: PurePosixPath  # below the output folder
    text: str
    options: dict[str, str]


@contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except InvalidRequest as error:
        raise InvalidRequest(f"{place}: {error}") from None


def read_prompts(path: Path, format: str = "wav", encoding: str | None = None) -> list[Prompt]:
    """`format` is for names that end in none."""
    if format not in FORMATS:
        raise unknown("audio format", format, FORMATS)
    prompts: dict[str, Prompt] = {}
    for line, row in _rows(read_text(path, encoding), path.name):
        place = f"{path.name}, line {line}"
        with blaming(place):
            prompt = _prompt(place, row, format)
        # Many file systems ignore case.
        if (earlier := prompts.setdefault(str(prompt.name).casefold(), prompt)) is not prompt:
            raise InvalidRequest(f"{place}: {str(prompt.name)!r} is also the name in {earlier.place}. Rename one.")
    if not prompts:
        raise InvalidRequest(f"{path.name} has a header and no prompts.")
    return list(prompts.values())


def _prompt(place: str, row: dict[str, str], format: str) -> Prompt:
    name, text = (next(row[column] for column in columns if column in row) for columns in (NAME_COLUMNS, TEXT_COLUMNS))
    if not (name and text):
        raise InvalidRequest(f"It has no {'text' if name else 'name'}. Fill that in, or delete the row.")
    voice_names(text, keep=[ANY_DIRECTION])  # refuses markup that is bad for every model
    options = {
        column: re.sub(r"^(-?\d+),(\d{1,2})$", r"\1.\2", value)  # a decimal comma
        for column, value in row.items()
        if value and column not in (*NAME_COLUMNS, *TEXT_COLUMNS, *IGNORED_COLUMNS)
    }
    if "prompt_speech" in options:
        raise InvalidRequest("A cell cannot hold a recording. Save it with `xinference-tts voices add`, and name it.")
    validated(AudioOptions, {column: options[column] for column in AudioOptions.model_fields if column in options})
    return Prompt(place, _file_name(name, format), text, options)


def _file_name(written: str, format: str) -> PurePosixPath:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", written))
    if any(not part or _UNPORTABLE.search(part) or len(part.encode()) > MAX_NAME_BYTES for part in parts):
        raise InvalidRequest(
            f"{written[:80]!r} cannot name a file in the folder. Write a name such as welcome or menu/main, "
            'without < > : " | ? * and with no dot at either end.'
        )
    name = PurePosixPath(*parts)
    return name if name.suffix[1:].lower() in FORMATS else name.with_name(f"{name.name}.{format}")


def _rows(text: str, name: str) -> Iterator[tuple[int, dict[str, str]]]:
    """The line on which each row starts, and its cells by column."""
    file = io.StringIO(text)
    skipped, delimiter, columns = _header(file, name)
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * (len(columns) - len(row))
            if any(cell for index, cell in enumerate(cells) if index >= len(columns) or (index and not columns[index])):
                raise InvalidRequest(
                    f"{name}, line {line}: a cell has no heading. Quote a text that has {delimiter!r}."
                )
            if any(cells) and list(map(_column, cells[: len(columns)])) != columns:
                yield line, {column: cell for column, cell in zip(columns, cells, strict=False) if column}
            line = skipped + reader.line_num + 1
    except csv.Error:
        raise InvalidRequest(f"{name}, line {line} has a stray quote. Close it, or double it.") from None


def _header(file: io.StringIO, name: str) -> tuple[int, str, list[str]]:
    for number, line in enumerate(islice(file, TITLE_ROWS), 1):
        for delimiter in ",;\t|":
            columns = list(map(_column, next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))))
            if set(columns) & set(NAME_COLUMNS) and set(columns) & set(TEXT_COLUMNS):
                if twice := [column for column in columns if column and columns.count(column) > 1]:
                    raise InvalidRequest(f"{name} has two columns called {twice[0]!r}. Delete one.")
                return number, delimiter, columns
    raise InvalidRequest(f"{name} has no header. Start it with a row that names the columns: name, text.")


def _column(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())
