"""Synthesizes the segments that the work folder lacks, many at once so that they share the model's batch."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Sequence

from ..client import Reply
from ..synthesizers import Synthesizer
from .plan import SegmentRequest
from .progress import ProgressTracker
from .workfolder import WorkFolder

POLL_SECONDS = 0.1  # between checks of whether to stop


def synthesize_missing(
    requests: Sequence[SegmentRequest],
    synthesizer: Synthesizer,
    work: WorkFolder,
    concurrency: int,
    tracker: ProgressTracker,
) -> int:
    """Returns how many were synthesized. Only the calling thread writes, so nothing is stored after a stop."""
    distinct = list({request.key: request for request in requests}.values())
    pending: deque[tuple[SegmentRequest, int]] = deque()
    for request in _each_voice_first(distinct):
        take = work.find(request.key)
        if take is None or take.problem:
            pending.append((request, take.attempt + 1 if take else 0))
    count = len(pending)
    tracker.begin("speaking", sum(request.size for request in distinct), sum(request.size for request, _ in pending))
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
