"""Joins takes into audio files and subtitles, with one take in memory at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ..alignment.aligner import align
from ..alignment.times import timed
from ..audio.effects import Limiter
from ..audio.encoding import FILE_FORMATS, ChapterMark, FileWriter
from ..audio.mastering import Levels, measure, rms, with_room_tone
from ..audio.mixing import AudioOptions, Mixer, through
from ..audio.subtitles import SUBTITLES, Cue, fitted
from ..text.segments import Pause, TextSettings, with_words
from ..utils.files import replacing, write_file
from ..utils.labels import shortened
from ..utils.progress import ProgressTracker
from .output import Output
from .plan import ChapterPlan, SegmentRequest
from .reading.documents import Document
from .workfolder import WorkFolder

CHAPTER_PAUSE = 1.5  # seconds, at normal speed
MASTERED_HEAD, MASTERED_TAIL = 1.5, 3.0
TAG_CHARACTERS = 500  # an M4B stores a chapter title's length in 16 bits
HEADROOM = 0.7  # dB under a peak limit, since an encoder overshoots
LOWEST_CEILING = -24.0  # dB, of FFmpeg's limiter
MAX_ENCODINGS = 4


class Placement(NamedTuple):
    """Where to hear a segment."""

    file: Path
    start: float
    end: float


class Measurement(NamedTuple):
    file: Path
    levels: Levels
    faults: list[str]  # the rules that it breaks


@dataclass
class _Timeline:
    """Fills while a file is mixed."""

    mixer: Mixer
    spans: dict[int, tuple[float, float]] = field(default_factory=dict)  # by the segment's number
    marks: list[ChapterMark] = field(default_factory=list)
    cues: list[Cue] = field(default_factory=list)


@dataclass
class Assembler:
    work: WorkFolder
    output: Output
    options: AudioOptions
    tracker: ProgressTracker
    text: TextSettings
    aligns: bool = False  # or else a subtitle that ends inside a segment has an estimated time
    files: list[Path] = field(default_factory=list)
    placements: dict[int, Placement] = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)
    seconds: float = 0.0

    def write(self, document: Document, book: Sequence[ChapterPlan], chosen: Sequence[ChapterPlan]) -> None:
        total = sum(request.size for chapter in chosen for request in chapter.requests)
        self.tracker.begin("assembling", total, total)
        output = self.output
        tags = {"album": document.title, "artist": document.author, "composer": document.narrator, "genre": "Audiobook"}
        if not output.is_split:
            self._write_file(output.path, chosen, tags | {"title": document.title}, document.cover)
            return
        paths = {chapter.number: output.chapter_path(chapter.number, len(book), chapter.title) for chapter in book}
        output.folder.mkdir(exist_ok=True)
        names = [file.name for path in paths.values() for file in output.files_of(path)]
        cover = None if output.master else document.cover  # a shop takes it as a file of its own
        with self.work.replacing_chapter_files(output.folder, names):
            for chapter in chosen:
                track = {"title": chapter.title, "track": f"{chapter.number}/{len(book)}"}
                self._write_file(paths[chapter.number], [chapter], tags | track, cover)

    def _write_file(
        self, path: Path, chapters: Sequence[ChapterPlan], tags: Mapping[str, str | None], cover: bytes | None
    ) -> None:
        output = self.output
        known = {name: shortened(tag, TAG_CHARACTERS) for name, tag in tags.items() if tag}
        timeline = self._timeline(chapters)
        keep_rate = self.options.sample_rate is not None
        bitrate = output.standard.bitrate if output.standard else output.bitrate

        def encode(file: BinaryIO, chunks: Iterator[np.ndarray]) -> None:
            rate = timeline.mixer.sample_rate
            writer = FileWriter(file, output.format, rate, known, cover, keep_rate=keep_rate, bitrate=bitrate)
            for samples in chunks:
                writer.write(samples)
            writer.finish(timeline.marks if output.format == "m4b" else ())

        with replacing(path) as file:
            mix = self._mix(chapters, timeline, self._subtitle)
            if output.standard or output.peak_limit is not None:
                self._master(file, path, chapters, rms(mix), encode)
            else:
                encode(file, mix)
            if kind := output.subtitles:
                file.flush()  # neither file is replaced unless there is room for both
                write_file(output.files_of(path)[1], SUBTITLES[kind](timeline.cues).encode())
        self.files += output.files_of(path)
        self.placements |= {number: Placement(path, *span) for number, span in timeline.spans.items()}
        self.seconds += timeline.mixer.seconds

    def _master(
        self,
        file: BinaryIO,
        path: Path,
        chapters: Sequence[ChapterPlan],
        level: float,
        encode: Callable[[BinaryIO, Iterator[np.ndarray]], None],
    ) -> None:
        """Encoding moves the peaks and limiting lowers the RMS, so the file is measured and made again if need be."""
        rules = self.output.standard
        limit = min(peak for peak in (self.output.peak_limit, rules.peak if rules else None) if peak is not None)
        target = sum(rules.rms) / 2 if rules else level
        gain = target - level if np.isfinite(level) else 0
        ceiling = limit - HEADROOM
        for _ in range(MAX_ENCODINGS):
            timeline = self._timeline(chapters)
            scaled = (samples * np.float32(10 ** (gain / 20)) for samples in self._mix(chapters, timeline))
            limited = through(Limiter(max(ceiling, LOWEST_CEILING), timeline.mixer.sample_rate), scaled)
            file.seek(0)
            file.truncate()
            encode(file, with_room_tone(limited) if rules else limited)
            if FILE_FORMATS[self.output.format].is_raw:
                return
            file.flush()
            with Path(file.name).open("rb") as written:
                levels = measure(written)
            faults = list(dict.fromkeys([*(rules.faults(levels) if rules else ()), *["peak"] * (levels.peak >= limit)]))
            if not {"peak", "RMS"} & set(faults) or not np.isfinite(level):
                break
            ceiling -= max(0, levels.peak - limit + HEADROOM / 2)
            gain += target - levels.rms if rules else 0
        self.measurements.append(Measurement(path, levels, faults))

    def _timeline(self, chapters: Sequence[ChapterPlan]) -> _Timeline:
        _, rate = self.work.read(self.work.used(chapters[0].requests[0].key))
        return _Timeline(Mixer(rate, self.options))

    def _mix(
        self,
        chapters: Sequence[ChapterPlan],
        timeline: _Timeline,
        on_segment: Callable[[SegmentRequest, list[np.ndarray], _Timeline], None] | None = None,
    ) -> Iterator[np.ndarray]:
        mixer = timeline.mixer
        for chapter in chapters:
            opening = mixer.seconds
            for part in self._with_margins(chapter.parts):
                if isinstance(part, Pause):
                    yield mixer.pause(part.seconds)
                    continue
                segment = part.segment
                yield mixer.gap(segment.starts_paragraph)
                start = mixer.seconds
                take, _ = self.work.read(self.work.used(part.key))
                chunks = list(mixer.speech([take], speed=segment.speed, gain=segment.gain))
                yield from chunks
                timeline.spans[part.number] = start, mixer.seconds
                self.tracker.check()
                if on_segment:
                    on_segment(part, chunks, timeline)
            timeline.marks.append(ChapterMark(shortened(chapter.title, TAG_CHARACTERS), opening, mixer.seconds))

    def _with_margins(self, parts: list[SegmentRequest | Pause]) -> list[SegmentRequest | Pause]:
        if not self.output.master:
            return [*parts, Pause(CHAPTER_PAUSE / self.options.speed)]
        for _ in range(2):  # the text's own pauses at either end would lengthen the room tone
            parts = list(dropwhile(lambda part: isinstance(part, Pause), reversed(parts)))
        return [Pause(MASTERED_HEAD), *parts, Pause(MASTERED_TAIL)]

    def _subtitle(self, request: SegmentRequest, chunks: list[np.ndarray], timeline: _Timeline) -> None:
        self.tracker.advance(request.size)
        if not self.output.subtitles:
            return
        segment = with_words(request.segment, self.text)
        start, end = timeline.spans[request.number]
        cues = list(fitted(timed(segment, start, end)))
        if self.aligns and chunks and len(cues) > 1:
            spoken = [word.spoken for word in segment.words]
            spans = align(np.concatenate(chunks), timeline.mixer.sample_rate, spoken).result()
            cues = list(fitted(timed(segment, start, end, spans)))
        timeline.cues += (cue._replace(words=()) for cue in cues)
