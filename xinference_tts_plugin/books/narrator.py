"""Reading a book aloud: plan its requests, synthesize the missing ones, assemble the files."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest
from ..synthesizers import Synthesizer
from .assembly import Assembler, Flaw, Output
from .documents import Document
from .plan import BookOptions, plan_book
from .progress import Progress, ProgressTracker
from .synthesis import synthesize_missing
from .workfolder import WorkFolder

CONCURRENCY = 16


@dataclass(frozen=True)
class Report:
    files: tuple[Path, ...]
    seconds: float  # of audio
    spoken: int  # segments that this run synthesized
    reused: int  # segments that an earlier run had finished
    flaws: tuple[Flaw, ...]  # the next run tries these again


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
) -> Report:
    """Read a document aloud, speaking only what the work folder lacks.

    `options` are a request's. `progress` is called on this thread. Setting `stop` makes this raise `Stopped`.
    """
    if concurrency < 1:
        raise InvalidRequest(f"Invalid concurrency {concurrency}: it must be 1 or more.")
    parsed = BookOptions.parse(options)
    tracker = ProgressTracker(progress, stop)
    with WorkFolder(work_folder) as work:
        chapters = plan_book(document, synthesizer, parsed, work.seed(parsed.seed))
        requests = [request for chapter in chapters for request in chapter.requests]
        spoken = synthesize_missing(requests, synthesizer, work, concurrency, tracker)
        assembler = Assembler(work, output, parsed.audio, tracker)
        assembler.write(document, chapters)
    reused = len({request.key for request in requests}) - spoken
    return Report(tuple(assembler.files), assembler.seconds, spoken, reused, tuple(assembler.flaws))
