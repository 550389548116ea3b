"""A thread on which the codec runs beside the frames, for devices that have room for both."""

import itertools
import math
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager

Work = Callable[[], None]


class CodecThread:
    """Does its work by deadline while it is `running`, and otherwise at once, on the caller's thread."""

    def __init__(self) -> None:
        self._waiting = queue.PriorityQueue[tuple[float, int, tuple[Work, Future[None]] | None]]()
        self._order = itertools.count()
        self._running = False

    @contextmanager
    def running(self, setup: AbstractContextManager[None]) -> Iterator[None]:
        ready = Future[None]()
        thread = threading.Thread(target=self._serve, args=(setup, ready), name="tts-codec", daemon=True)
        thread.start()
        ready.result()
        self._running = True
        try:
            yield
        finally:
            self._running = False
            self._waiting.put((-math.inf, next(self._order), None))
            thread.join()

    def submit(self, work: Work, deadline: float) -> Future[None]:
        outcome = Future[None]()
        if self._running:
            self._waiting.put((deadline, next(self._order), (work, outcome)))
        else:
            _settle(work, outcome)
        return outcome

    def _serve(self, setup: AbstractContextManager[None], ready: Future[None]) -> None:
        try:
            with setup:
                ready.set_result(None)
                while (task := self._waiting.get()[2]) is not None:
                    _settle(*task)
                    del task  # or it would keep a finished stream's state while the thread is idle
        except Exception as error:
            ready.set_exception(error)


def _settle(work: Work, outcome: Future[None]) -> None:
    try:
        work()
    except Exception as error:
        outcome.set_exception(error)
    else:
        outcome.set_result(None)
