"""Many requests at once, so that they share the model's batch."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable, Collection, Generator, Hashable, Sequence
from typing import TypeVar

from ..errors import InvalidRequest

Job = TypeVar("Job")
Result = TypeVar("Result")

CONCURRENCY = 16
POLL_SECONDS = 0.1  # between checks of whether to stop


def run_all(
    jobs: Sequence[Job],
    work: Callable[[Job, threading.Event], Result],
    concurrency: int,
    check: Callable[[], None],
    settings: Callable[[Job], Collection[Hashable]] = lambda job: (),
) -> Generator[tuple[Job, Result], None, None]:
    """Each job with its result, as they finish. `check` may raise, and closing this sets the event that `work` got.

    The first job with each of its `settings` goes ahead and alone, so that a wrong option or a misspelt voice in the
    last chapter is refused once, and now.
    """
    if concurrency < 1:
        raise InvalidRequest(f"Invalid concurrency {concurrency}: it must be 1 or more.")
    tried: set[Hashable] = set()
    trials: deque[Job] = deque()
    others: deque[Job] = deque()
    for job in jobs:
        (others if tried.issuperset(own := settings(job)) else trials).append(job)
        tried.update(own)
    finished: queue.SimpleQueue[tuple[Job, Result | Exception]] = queue.SimpleQueue()
    cancel = threading.Event()

    def run(job: Job) -> None:
        try:
            finished.put((job, work(job, cancel)))
        except Exception as error:
            finished.put((job, error))

    in_flight = 0
    try:
        for pending, width in ((trials, 1), (others, concurrency)):
            while pending or in_flight:
                if pending and in_flight < width:
                    # A daemon thread, since a thread pool would make Ctrl-C wait for the server's answer.
                    threading.Thread(target=run, args=[pending.popleft()], name="tts-request", daemon=True).start()
                    in_flight += 1
                    continue
                try:
                    job, result = finished.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    check()
                    continue
                if isinstance(result, Exception):
                    raise result
                in_flight -= 1
                yield job, result
    finally:
        cancel.set()
