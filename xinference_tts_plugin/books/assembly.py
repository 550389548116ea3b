"""Joins takes into audio files and subtitles, with one take in memory at a time."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..alignment.aligner import align
from ..alignment.times import timed
from ..audio.encoding import FILE_FORMATS, ChapterMark, FileWriter, format_of
from ..audio.mixing import AudioOptions, Mixer
from ..audio.subtitles import SUBTITLES, Cue, fitted
from ..errors import InvalidRequest, unknown
from ..text.segments import TextSettings, with_words
from ..utils.files import check_writable, replacing, write_file
from ..utils.labels import shortened
from ..utils.progress import ProgressTracker
from .documents import Document
from .plan import ChapterPlan, SegmentRequest
from .workfolder import WorkFolder

CHAPTER_PAUSE = 1.5  # seconds, at normal speed
NAME_BYTES = 120
TAG_CHARACTERS = 500  # an M4B stores a chapter title's length in 16 bits


@dataclass(frozen=True)
class Output:
    path: Path  # its extension is the format
    per_chapter: bool = False  # `book.mp3` then stands for `book/01 Title.mp3` and so on
    subtitles: str | None = "srt"

    def __post_init__(self) -> None:
        format_of(self.path, FILE_FORMATS)
        if self.subtitles is not None and self.subtitles not in SUBTITLES:
            raise unknown("subtitle format", self.subtitles, SUBTITLES)
        check_writable(self.path)
        if self.per_chapter and self.folder.is_file():
            raise InvalidRequest(f"The chapters would go into {self.folder}, which is a file. Name another output.")

    @property
    def folder(self) -> Path:
        return self.path.with_suffix("")


class Flaw(NamedTuple):
    """A segment that stayed runaway or silent, and where to hear it."""

    problem: str
    source: str
    file: Path
    start: float


@dataclass
class Assembler:
    work: WorkFolder
    output: Output
    options: AudioOptions
    tracker: ProgressTracker
    text: TextSettings
    aligns: bool = False  # or else a subtitle that ends inside a segment has an estimated time
    files: list[Path] = field(default_factory=list)
    flaws: list[Flaw] = field(default_factory=list)
    seconds: float = 0.0

    def write(self, document: Document, chapters: Sequence[ChapterPlan]) -> None:
        total = sum(request.size for chapter in chapters for request in chapter.requests)
        self.tracker.begin("assembling", total, total)
        output = self.output
        tags = {"album": document.title, "artist": document.author, "genre": "Audiobook"}
        if not output.per_chapter:
            self._write_file(output.path, chapters, tags | {"title": document.title}, document.cover)
            return
        digits = max(2, len(str(len(chapters))))
        paths = [
            output.folder / (f"{number:0{digits}} {_file_name(chapter.title)}".strip() + output.path.suffix)
            for number, chapter in enumerate(chapters, 1)
        ]
        output.folder.mkdir(exist_ok=True)
        names = [file.name for path in paths for file in self._files_of(path)]
        with self.work.replacing_chapter_files(output.folder, names):
            for number, (path, chapter) in enumerate(zip(paths, chapters, strict=True), 1):
                track = {"title": chapter.title, "track": f"{number}/{len(chapters)}"}
                self._write_file(path, [chapter], tags | track, document.cover)

    def _files_of(self, path: Path) -> list[Path]:
        """An audio file, and its subtitles if there are any."""
        return [path, path.with_suffix(f".{self.output.subtitles}")] if self.output.subtitles else [path]

    def _write_file(
        self, path: Path, chapters: Sequence[ChapterPlan], tags: Mapping[str, str | None], cover: bytes | None
    ) -> None:
        mixer = Mixer(self.work.read(chapters[0].requests[0].key)[1], self.options)
        format = format_of(path, FILE_FORMATS)
        cues: list[Cue] = []
        marks = []
        with replacing(path) as file:
            known = {name: shortened(tag, TAG_CHARACTERS) for name, tag in tags.items() if tag}
            writer = FileWriter(
                file, format, mixer.sample_rate, known, cover, keep_rate=self.options.sample_rate is not None
            )
            for chapter in chapters:
                start = mixer.seconds
                for part in chapter.parts:
                    if isinstance(part, SegmentRequest):
                        cues += self._write_segment(part, mixer, writer, path)
                    else:
                        writer.write(mixer.pause(part.seconds))
                writer.write(mixer.pause(CHAPTER_PAUSE / self.options.speed))
                marks.append(ChapterMark(shortened(chapter.title, TAG_CHARACTERS), start, mixer.seconds))
            writer.finish(marks if format == "m4b" else ())
            if kind := self.output.subtitles:
                file.flush()  # neither file is replaced unless there is room for both
                write_file(self._files_of(path)[1], SUBTITLES[kind](cues).encode())
        self.files += self._files_of(path)
        self.seconds += mixer.seconds

    def _write_segment(self, request: SegmentRequest, mixer: Mixer, writer: FileWriter, path: Path) -> list[Cue]:
        segment = request.segment
        writer.write(mixer.gap(segment.starts_paragraph))
        start = mixer.seconds
        chunks = list(mixer.speech([self.work.read(request.key)[0]], speed=segment.speed, gain=segment.gain))
        for samples in chunks:
            writer.write(samples)
        if (take := self.work.find(request.key)) and take.problem:
            self.flaws.append(Flaw(take.problem, segment.source, path, start))
        self.tracker.advance(request.size)
        if not self.output.subtitles:
            return []
        segment = with_words(segment, self.text)
        cues = list(fitted(timed(segment, start, mixer.seconds)))
        if self.aligns and chunks and len(cues) > 1:
            spans = align(np.concatenate(chunks), mixer.sample_rate, [word.spoken for word in segment.words]).result()
            cues = list(fitted(timed(segment, start, mixer.seconds, spans)))
        return [cue._replace(words=()) for cue in cues]


def _file_name(title: str) -> str:
    """A title that is safe on every file system. The number in front rules out Windows' device names, such as CON."""
    words = re.sub(r'[<>:"/\\|?*]', " ", shortened(title, TAG_CHARACTERS)).split()
    return " ".join(words).encode()[:NAME_BYTES].decode(errors="ignore").strip(" .")
