"""The layouts that speech data sets come in, read into lines. No audio is opened here."""

import csv
import io
import json
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath

from ..errors import InvalidRequest
from ..text.files import read_text
from ..utils.labels import one_line

AUDIO_SUFFIXES = frozenset(
    {".wav", ".w64", ".aif", ".aiff", ".caf", ".au", ".flac", ".mp3", ".aac", ".m4a", ".mp4", ".mov"}
    | {".ogg", ".oga", ".opus", ".webm", ".mka", ".mkv", ".amr", ".3gp", ".wma"}
)
TRANSCRIPT_SUFFIXES = (".lab", ".txt")
LIST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".list")
# What data sets call each field, in order of preference.
FIELDS = {
    "audio": (
        "audio",
        "audio_path",
        "audio_filepath",
        "audio_file",
        "file_name",
        "filename",
        "file",
        "path",
        "wav",
        "id",
    ),
    "text": ("normalized_text", "normalised_text", "text", "transcript", "transcription", "sentence"),
    "speaker": ("speaker", "speaker_name", "speaker_id", "source"),
}
LAYOUTS = "Give a metadata.csv, a .jsonl or a .list file, or a folder of recordings with a .lab or .txt beside each."

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')

Row = tuple[int, Mapping[str, object] | str]  # a line's number, and its fields or else what is wrong with it


@dataclass(frozen=True)
class Line:
    source: str  # where the user finds it
    audio: Path | None = None
    text: str = ""
    speaker: str = ""
    problem: str | None = None

    def complaint(self) -> str:
        return one_line(f"Unusable: {self.source}: {self.problem}")


def read_lines(data: Path, encoding: str | None = None, *, confined: bool = False) -> list[Line]:
    """`data` is a list of recordings or a folder. If `confined`, a list can name only files below its own folder."""
    if not data.exists():
        raise InvalidRequest(f"{data} does not exist. {LAYOUTS}")
    if data.is_file() and data.suffix.lower() not in (*LIST_SUFFIXES, ".txt"):
        raise InvalidRequest(f"{data} is not a list of recordings. {LAYOUTS}")
    reader = _Reader(data if data.is_dir() else data.parent, encoding, confined)
    if not (lines := list(reader.folder(data) if data.is_dir() else reader.listed(data))):
        raise InvalidRequest(f"{data} holds no recordings. {LAYOUTS}")
    return lines


@dataclass(frozen=True)
class _Reader:
    root: Path
    encoding: str | None
    confined: bool

    def folder(self, folder: Path) -> Iterator[Line]:
        """Its list if it has one, or else its recordings. Each subfolder of the root is a speaker."""
        paths = _visible(folder)
        lists = [path for path in paths if path.suffix.lower() in LIST_SUFFIXES and path.is_file()]
        lists = [path for path in lists if path.stem.lower() == "metadata"] or lists
        if len(lists) > 1:
            raise InvalidRequest(f"{folder} has several lists: {', '.join(p.name for p in lists)}. Name one of them.")
        if lists:
            yield from self.listed(lists[0])
            return
        yield from self._beside([path for path in paths if not path.is_dir()])
        for inner in filter(Path.is_dir, paths):
            for line in self.folder(inner):
                yield replace(line, speaker=line.speaker or inner.name) if folder == self.root else line

    def listed(self, path: Path) -> Iterator[Line]:
        text = read_text(path, self.encoding)
        recordings = _Recordings(path.parent, self.confined)
        for number, row in _json_rows(text) if path.suffix.lower() == ".jsonl" else _table_rows(text, path):
            source = f"{path.relative_to(self.root)}, line {number}"
            if isinstance(row, str):
                yield Line(source, problem=row)
                continue
            name, words, speaker = (_field(row, names) for names in FIELDS.values())
            try:
                yield Line(source, recordings.find(name), words, speaker)
            except InvalidRequest as error:
                yield Line(source, None, words, speaker, str(error))

    def _beside(self, files: Sequence[Path]) -> Iterator[Line]:
        transcripts = {p.stem: p for suffix in TRANSCRIPT_SUFFIXES[::-1] for p in files if p.suffix.lower() == suffix}
        recordings = [path for path in files if _is_audio(path)]
        for path in recordings:
            line = Line(str(path.relative_to(self.root)), path)
            try:
                transcript = transcripts.get(path.stem) or transcripts.get(path.name)
                yield replace(line, text=read_text(transcript, self.encoding)) if transcript else line
            except InvalidRequest as error:
                yield replace(line, problem=str(error))
        names = {name for path in recordings for name in (path.stem, path.name)}
        for stem, path in transcripts.items():
            if stem not in names:
                yield Line(str(path.relative_to(self.root)), problem="No recording of this name lies beside it.")


class _Recordings:
    """Finds the file that a list names: by its path, or else by as much of the path's end as still holds."""

    def __init__(self, folder: Path, confined: bool) -> None:
        self._folder, self._confined = folder, confined

    def find(self, name: str) -> Path:
        if not name:
            raise InvalidRequest(f"It names no recording. Give one as {FIELDS['audio'][0]!r}, or in the first column.")
        written = PurePosixPath(name.replace("\\", "/"))
        if not self._confined and os.path.isfile(self._folder / written):  # noqa: PTH113 (never raises)
            return self._folder / written
        found = self._by_name.get(written.name) or self._by_name.get(written.stem if _is_audio(written) else "", [])
        if not found:
            raise InvalidRequest(f"The recording {name!r} was not found.")
        depths = [_shared_folders(path, written) for path in found]
        deepest = max(depths)
        best = [path for path, depth in zip(found, depths, strict=True) if depth == deepest]
        if len(best) > 1:
            choices = " or ".join(str(path.relative_to(self._folder)) for path in best[:3])
            raise InvalidRequest(f"{name!r} could be {choices}. Give its path.")
        return best[0]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for path in _recordings_below(self._folder):
            for name in (path.name, path.stem):
                by_name[unicodedata.normalize("NFC", name)].append(path)
        return by_name


def _recordings_below(folder: Path) -> Iterator[Path]:
    for path in _visible(folder):
        if path.is_dir():
            yield from _recordings_below(path)
        elif _is_audio(path):
            yield path


def _shared_folders(path: Path, written: PurePosixPath) -> int:
    pairs = zip(reversed(path.parent.parts), reversed(written.parent.parts), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _is_audio(path: Path | PurePosixPath) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def _visible(folder: Path) -> list[Path]:
    """Without what operating systems add, and without links that lead back up."""
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise InvalidRequest(f"Cannot read {folder}: {error.strerror}.") from None
    return [path for path in paths if not (path.is_symlink() and folder.resolve().is_relative_to(path.resolve()))]


def _field(row: Mapping[str, object], names: Sequence[str]) -> str:
    values = (row.get(name) for name in names)
    plain = (value.get("path") if isinstance(value, dict) else value for value in values)  # as the hub exports audio
    return next(filter(None, (str(value).strip() for value in plain if isinstance(value, str | int))), "")


def _key(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip().strip('"').lower())


def _json_rows(text: str) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            try:
                yield number, {_key(name): value for name, value in json.loads(line).items()}
            except (ValueError, AttributeError, RecursionError):
                yield number, "It is not a JSON object. Write one on each line."


def _table_rows(text: str, path: Path) -> Iterator[Row]:
    delimiter = _delimiter(text)
    literal = delimiter in "|\t"  # the quotes of LJSpeech and Common Voice are part of the text
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=csv.QUOTE_NONE if literal else 0)
    try:
        rows = [(reader.line_num, _unquoted(cells) if literal else cells) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise InvalidRequest(f"{path}, line {reader.line_num}: {error}. Look for a quote that is not closed.") from None
    for index, (_, cells) in enumerate(rows):
        columns = list(map(_key, cells))
        if all(set(columns) & set(FIELDS[field]) for field in ("audio", "text")):
            rows = rows[index + 1 :]
            break
    else:
        columns = _unnamed_columns([cells for _, cells in rows], delimiter, path) if rows else []
    for number, cells in rows:
        if "".join(cells[len(columns) :]).strip():
            yield number, f"It has {len(cells)} columns, not {len(columns)}. Take {delimiter!r} out of its text."
        else:
            yield number, dict(zip(columns, cells, strict=False))


def _unquoted(cells: list[str]) -> list[str]:
    """A CSV writer's quotes are known by being doubled inside a cell, or by being around the recording's name too."""
    all_quoted = cells[0].startswith('"')
    return [
        cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) and (all_quoted or '""' in cell) else cell
        for cell in cells
    ]


def _delimiter(text: str) -> str:
    """The one that most often ends a line's first column. A bar is never part of a name, unlike a comma."""
    firsts = (re.search(r"\|", line) or re.search(r"[\t;,]", line) for line in text.split("\n"))
    return next((mark for mark, _ in Counter(found[0] for found in firsts if found).most_common(1)), "|")


def _unnamed_columns(rows: Sequence[Sequence[str]], delimiter: str, path: Path) -> list[str]:
    widths = Counter(max(index for index, cell in enumerate(cells, start=1) if cell.strip()) for cells in rows)
    width = widths.most_common(1)[0][0]
    if delimiter == "|" and (width == 4 or (path.suffix.lower() == ".list" and width > 3)):
        return ["audio", "speaker", "language", "text"]
    if delimiter in ",;" and width <= 2:
        return ["audio", "text"]
    if delimiter in ",;" or width > 3:
        raise InvalidRequest(
            f"{path} has {width} columns and no header. Name them in its first line: audio, text, speaker."
        )
    # A column of speakers has short values that repeat, where transcripts seldom do.
    for column in (1, 2):
        values = [cells[column].strip() for cells in rows if len(cells) == 3]
        others = {cells[3 - column].strip() for cells in rows if len(cells) == 3}
        if len(set(values)) < len(others) and all(re.fullmatch(r"[\w-]+( [\w-]+){0,2}", value) for value in values):
            return ["audio", "speaker", "text"] if column == 1 else ["audio", "text", "speaker"]
    return ["audio", "text", "normalized_text"]
