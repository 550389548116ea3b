"""A book's way, top to bottom: script, takes, files."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest
from ..synthesizers import Synthesizer
from .assembly import Assembly, Flaw, Output
from .documents import Document
from .progress import Meter, Progress
from .recording import record
from .script import BookOptions, write_script
from .workfolder import WorkFolder

CONCURRENCY = 16


@dataclass(frozen=True)
class Report:
    files: tuple[Path, ...]
    seconds: float  # of audio
    spoken: int  # segments that this run had spoken
    reused: int  # and those that it found finished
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
    parsed, meter = BookOptions.parse(options), Meter(progress, stop)
    with WorkFolder(work_folder) as work:
        chapters = write_script(document, synthesizer, parsed, work.seed(parsed.seed))
        lines = [line for chapter in chapters for line in chapter.lines]
        spoken = record(lines, synthesizer, work, concurrency, meter)
        assembly = Assembly(work, output, parsed.audio, meter)
        assembly.write(document, chapters)
    reused = len({line.key for line in lines}) - spoken
    return Report(tuple(assembly.files), assembly.seconds, spoken, reused, tuple(assembly.flaws))
