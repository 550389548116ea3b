"""Reading a book aloud: plan its requests, synthesize the missing ones, assemble the files."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..alignment.aligner import prepare_aligner
from ..client import Reply
from ..errors import InvalidRequest
from ..synthesizers import Synthesizer
from ..utils.progress import Progress, ProgressTracker
from .assembly import Assembler, Flaw, Output
from .documents import Document
from .plan import BookOptions, SegmentRequest, plan_book, text_settings
from .workfolder import WorkFolder

CONCURRENCY = 16  # segments at once, so that they share the model's batch
POLL_SECONDS = 0.1  # between checks of whether to stop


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
    if parsed.word_timestamps:
        prepare_aligner()
    settings = text_settings(document, synthesizer, parsed)
    tracker = ProgressTracker(progress, stop)
    with WorkFolder(work_folder) as work:
        chapters = plan_book(document, synthesizer, parsed, work.seed(parsed.seed))
        distinct = list({request.key: request for chapter in chapters for request in chapter.requests}.values())
        spoken = _synthesize_missing(distinct, synthesizer, work, concurrency, tracker)
        assembler = Assembler(work, output, parsed.audio, tracker, settings, parsed.word_timestamps)
        assembler.write(document, chapters)
    reused = len(distinct) - spoken
    return Report(tuple(assembler.files), assembler.seconds, spoken, reused, tuple(assembler.flaws))


def _synthesize_missing(
    requests: Sequence[SegmentRequest],
    synthesizer: Synthesizer,
    work: WorkFolder,
    concurrency: int,
    tracker: ProgressTracker,
) -> int:
    """Returns how many were synthesized. Only the calling thread writes, so nothing is stored after a stop."""
    pending: deque[tuple[SegmentRequest, int]] = deque()
    for request in _each_voice_first(requests):
        take = work.find(request.key)
        if take is None or take.problem:
            pending.append((request, take.attempt + 1 if take else 0))
    count = len(pending)
    tracker.begin("speaking", sum(request.size for request in requests), sum(request.size for request, _ in pending))
    finished: queue.SimpleQueue[tuple[SegmentRequest, int, Reply | Exception]] = queue.SimpleQueue()
    cancel = threading.Event()

    def speak(request: SegmentRequest, attempt: int) -> None:
        try:
            reply = synthesizer.speak(request.segment.spoken, request.options_for(attempt), cancel)
            finished.put((request, attempt, reply))
        except Exception as error:
            finished.put((request, attempt, error))

    in_flight = 0
    try:
        while pending or in_flight:
            if pending and in_flight < concurrency:
                # A daemon thread, since a thread pool would make Ctrl-C wait for the server's answer.
                threading.Thread(target=speak, args=pending.popleft(), name="tts-book", daemon=True).start()
                in_flight += 1
                continue
            try:
                request, attempt, reply = finished.get(timeout=POLL_SECONDS)
            except queue.Empty:
                tracker.check()
                continue
            if isinstance(reply, Exception):
                raise reply
            work.store(request.key, reply.wav, attempt, reply.problem)
            in_flight -= 1
            tracker.advance(request.size)
    finally:
        cancel.set()
    return count


def _each_voice_first(requests: Sequence[SegmentRequest]) -> list[SegmentRequest]:
    """A misspelt voice in the last chapter should fail now, not hours from now."""
    firsts = {request.segment.voice: request for request in reversed(requests)}
    return sorted(requests, key=lambda request: firsts[request.segment.voice] is not request)
