"""Has the segments spoken that the work folder lacks, many at once so that they share the model's batch."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Sequence

from ..client import Reply
from ..synthesizers import Synthesizer
from .progress import Meter
from .script import Line
from .workfolder import WorkFolder

GLANCE = 0.1  # seconds between looks at whether to stop


def record(lines: Sequence[Line], synthesizer: Synthesizer, work: WorkFolder, concurrency: int, meter: Meter) -> int:
    """Gives how many segments it had spoken. Only the calling thread writes, so nothing is stored after a stop."""
    distinct = list({line.key: line for line in lines}.values())
    pending = deque(
        (line, take.attempt + 1 if take else 0)
        for line in _each_voice_first(distinct)
        if (take := work.find(line.key)) is None or take.problem
    )
    count = len(pending)
    meter.begin("speaking", sum(line.size for line in distinct), sum(line.size for line, _ in pending))
    finished: queue.SimpleQueue[tuple[Line, int, Reply | Exception]] = queue.SimpleQueue()
    over = threading.Event()

    def speak(line: Line, attempt: int) -> None:
        try:
            finished.put((line, attempt, synthesizer.speak(line.segment.spoken, line.request(attempt), over)))
        except Exception as error:
            finished.put((line, attempt, error))

    in_flight = 0
    try:
        while pending or in_flight:
            if pending and in_flight < concurrency:
                # A daemon, unlike a pool's thread, does not make Ctrl-C wait for a server's answer.
                threading.Thread(target=speak, args=pending.popleft(), name="tts-book", daemon=True).start()
                in_flight += 1
                continue
            try:
                line, attempt, reply = finished.get(timeout=GLANCE)
            except queue.Empty:
                meter.check()
                continue
            if isinstance(reply, Exception):
                raise reply
            work.store(line.key, reply.wav, attempt, reply.problem)
            in_flight -= 1
            meter.advance(line.size)
    finally:
        over.set()
    return count


def _each_voice_first(lines: Sequence[Line]) -> list[Line]:
    """A misspelt voice in the last chapter should fail now, not hours from now."""
    firsts = {line.segment.voice: line for line in reversed(lines)}
    return sorted(lines, key=lambda line: firsts[line.segment.voice] is not line)
