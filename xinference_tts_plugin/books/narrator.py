"""Reading a book aloud: plan its requests, synthesize the missing ones, proof them, assemble the files."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..alignment.aligner import prepare_aligner
from ..errors import InvalidRequest
from ..synthesizers import Synthesizer
from ..synthesizers.concurrent import CONCURRENCY
from ..utils.progress import Progress, ProgressTracker
from .assembly import Assembler, Measurement
from .output import Output
from .plan import BookOptions, ChapterPlan, plan_book
from .proof import check_listener
from .proof import proof as proof_takes
from .reading.documents import Document
from .script import ChapterScript, write_script
from .segment_list import listed_keys, write_list
from .takes import Recorder, choose_takes
from .workfolder import WorkFolder

Numbered = TypeVar("Numbered", ChapterScript, ChapterPlan)


class Flaw(NamedTuple):
    """A segment that went wrong, and where to hear it."""

    problem: str
    source: str
    file: Path
    start: float


@dataclass(frozen=True)
class Report:
    files: tuple[Path, ...]
    seconds: float  # of audio
    spoken: int  # segments that this run synthesized
    reused: int  # segments that an earlier run had finished
    flaws: tuple[Flaw, ...]  # runaway or silent. The next run tries these again.
    doubts: tuple[tuple[int, Flaw], ...] = ()  # of the proof, with the segments' numbers
    measurements: tuple[Measurement, ...] = ()  # of files that were mastered or limited


def narrate(
    document: Document,
    synthesizer: Synthesizer,
    output: Output,
    work_folder: Path,
    options: Mapping[str, Any],
    *,
    concurrency: int = CONCURRENCY,
    progress: Callable[[Progress], object] | None = None,
    stop: threading.Event | None = None,
    chapters: Collection[int] | None = None,
    dialogue_voice: str | None = None,
    retake: Collection[int] = (),
    use_takes: Mapping[int, int] | None = None,
    proof: bool = False,
) -> Report:
    """Read a document aloud, speaking only what the work folder lacks.

    `options` are a request's. `progress` is called on this thread. Setting `stop` makes this raise `Stopped`.
    """
    parsed = BookOptions.parse(options)
    audio = output.audio_options(parsed.audio)
    settings = parsed.text_settings(document.language, synthesizer.info)
    script = write_script(document, settings, dialogue_voice)
    select(script, chapters)
    if parsed.word_timestamps:
        prepare_aligner()
    if proof:
        check_listener(synthesizer, settings.language)
    tracker = ProgressTracker(progress, stop)
    with WorkFolder(work_folder) as work:
        book = plan_book(script, synthesizer, parsed, work.seed(parsed.seed))
        chosen = select(book, chapters)
        requests = [request for chapter in chosen for request in chapter.requests]
        distinct = list({request.key: request for request in requests}.values())
        if retake or use_takes:
            keys = listed_keys(work, book, [*retake, *(use_takes or ())])
            if outside := [number for number, key in keys.items() if all(key != one.key for one in distinct)]:
                raise InvalidRequest(f"Segment {outside[0]} is in none of the chosen chapters. Add its chapter.")
            choose_takes(work, keys, retake, use_takes or {})

        recorder = Recorder(synthesizer, work, concurrency, tracker)
        recorder.speak_missing([(request, work.choice(request.key).used) for request in distinct], "speaking")
        doubts = proof_takes(distinct, recorder, settings) if proof else {}
        assembler = Assembler(work, output, audio, tracker, settings, parsed.word_timestamps)
        assembler.write(document, book, chosen)
        write_list(work, book, assembler.placements, doubts)

        flaws, doubtful = [], []
        for request in requests:
            file, start, _ = assembler.placements[request.number]
            if (take := work.find(work.used(request.key))) and take.problem:
                flaws.append(Flaw(take.problem, request.segment.source, file, start))
            elif doubt := doubts.get(request.key):
                doubtful.append((request.number, Flaw(doubt, request.segment.source, file, start)))
    spoken = len(recorder.spoken)
    return Report(
        tuple(assembler.files),
        assembler.seconds,
        spoken,
        len(distinct) - spoken,
        tuple(flaws),
        tuple(doubtful),
        tuple(assembler.measurements),
    )


def select(book: Sequence[Numbered], numbers: Collection[int] | None) -> list[Numbered]:
    if numbers is None:
        return list(book)
    if not numbers or min(numbers) < 1 or max(numbers) > len(book):
        raise InvalidRequest(f"Choose among the chapters 1 to {len(book)}. `book --dry-run` lists them.")
    return [chapter for chapter in book if chapter.number in numbers]
