"""What the studio keeps for each browser. It outlasts a page load, so a reload or a closed tab loses nothing."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from loguru import logger

from ..errors import Overloaded, SpeechError, summary
from ..utils.progress import Stopped
from .live import LiveAudio
from .notices import Notice, UserError, notice_of

T = TypeVar("T")

MAX_VISITORS = 500
MAX_JOBS = 40  # that run at once, for all visitors
MAX_RESULTS = 8  # of `Visitor.once`
ABSENT_SECONDS = 150  # a browser lets a tab in the background ask only once a minute

EXPECTED = (UserError, SpeechError, OSError)


@dataclass
class Job:
    """Work in a thread of its own. Once it is stopped or replaced, nothing that it says is shown."""

    visitor: Visitor
    place: str  # of its notice
    stamp: float  # when its button was pressed, by the browser's clock
    previous: Future[Any] | None = None  # the result of the job that it replaces, which may still be ending
    stop: threading.Event = field(default_factory=threading.Event)
    result: Future[Any] = field(default_factory=Future)

    def tell(self, notice: Notice | None) -> None:
        with self.visitor.lock:
            if not self.stop.is_set():
                self.visitor.tell(self.place, notice)

    @property
    def is_running(self) -> bool:
        return not (self.result.done() or self.stop.is_set())


class Visitor:
    def __init__(self, token: str, slots: threading.Semaphore) -> None:
        self.token = token
        self.lock = threading.RLock()
        self.seen = time.monotonic()
        self.revision = 0  # rises when its pages must be filled in again
        self.notices: dict[str, Notice] = {}  # by place: a page's name, or one that shows on every page
        self.jobs: dict[str, Job] = {}
        self.proposals: dict[object, tuple[Any, Any]] = {}  # by component: the value that it had, and one to give it
        self.live: LiveAudio | None = None
        self._slots = slots
        self._stops: dict[str, float] = {}
        self._results: OrderedDict[Hashable, Future[Any]] = OrderedDict()
        self._states: dict[type, Any] = {}

    def state(self, kind: type[T]) -> T:
        """A page's own record of this visitor."""
        with self.lock:
            return self._states.setdefault(kind, kind())

    def tell(self, place: str, notice: Notice | None) -> None:
        with self.lock:
            self.notices.pop(place, None)
            if notice:
                self.notices[place] = notice

    def start(self, name: str, place: str, stamp: float, work: Callable[[Job], object]) -> None:
        """Replaces the job of this name. Presses may arrive in any order, so the latest stamp wins."""
        with self.lock:
            previous = self.jobs.get(name)
            if previous and previous.stamp >= stamp:
                return
            if self._stops.get(name, 0) >= stamp:
                self.tell(place, Notice("common.stopped"))
                return
            job = Job(self, place, stamp, previous.result if previous else None)
            self._run(job, work)
            if len(self.jobs) > MAX_JOBS:  # launches and saves have a name each
                self.jobs = {other: kept for other, kept in self.jobs.items() if kept.is_running}
            self.jobs[name] = job
            if previous:
                previous.stop.set()

    def once(self, key: Hashable, place: str, work: Callable[[Job], T]) -> Future[T]:
        """Work on an upload, which begins when a page is first seen to hold that."""
        with self.lock:
            if key not in self._results:
                self._run(job := Job(self, place, 0), work)
                self._results[key] = job.result
                if len(self._results) > MAX_RESULTS:
                    self._results.popitem(last=False)
            self._results.move_to_end(key)
            return self._results[key]

    def stop(self, name: str, stamp: float) -> None:
        with self.lock:
            self._stops[name] = max(stamp, self._stops.pop(name, 0))
            if len(self._stops) > MAX_JOBS:
                del self._stops[next(iter(self._stops))]
            if (job := self.jobs.get(name)) and job.stamp <= stamp and job.is_running:
                job.tell(Notice("common.stopped"))
                job.stop.set()

    def answer(self, id: str, confirmed: bool) -> None:
        """Closes a notice. A question is answered once, however often its button is pressed."""
        with self.lock:
            if (place := next((place for place, notice in self.notices.items() if notice.id == id), None)) is None:
                return
            question = self.notices.pop(place).confirm
        if confirmed and question:
            self.attempt(place, question[1])

    def attempt(self, place: str, action: Callable[[], object]) -> None:
        try:
            action()
        except EXPECTED as error:
            self.tell(place, notice_of(error))
        self.revision += 1

    def _run(self, job: Job, work: Callable[[Job], object]) -> None:
        if not self._slots.acquire(blocking=False):
            raise Overloaded(f"The studio runs at most {MAX_JOBS} jobs at once.")

        def run() -> None:
            try:
                job.result.set_result(work(job))
            except Exception as error:
                if not isinstance(error, EXPECTED):
                    logger.error("A job of the studio failed: {}", summary(error))
                if not isinstance(error, Stopped):
                    job.tell(notice_of(error))
                job.result.set_exception(error)
            finally:
                self._slots.release()
                self.revision += 1

        threading.Thread(target=run, name="tts-studio", daemon=True).start()


class Visitors:
    """By the token in their cookie. Only an event of a page adds one, so only those who have logged in."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._visitors: dict[str, Visitor] = {}
        self._slots = threading.Semaphore(MAX_JOBS)

    def all(self) -> list[Visitor]:
        with self._lock:
            return list(self._visitors.values())

    def find(self, token: str) -> Visitor | None:
        if visitor := self._visitors.get(token):
            visitor.seen = time.monotonic()
        return visitor

    def admit(self, token: str) -> Visitor:
        with self._lock:
            if token not in self._visitors and len(self._visitors) >= MAX_VISITORS:
                idle = (
                    one for one in self._visitors.values() if not any(job.is_running for job in [*one.jobs.values()])
                )
                del self._visitors[min(idle, key=lambda visitor: visitor.seen).token]
            return self._visitors.setdefault(token, Visitor(token, self._slots))

    def tidy(self) -> None:
        """A take is for listening to, so it stops when its visitor has gone. Other work goes on."""
        for visitor in self.all():
            if time.monotonic() - visitor.seen > ABSENT_SECONDS and (job := visitor.jobs.get("speak")):
                visitor.stop("speak", job.stamp)
            if visitor.live and visitor.live.is_stale:
                visitor.live = None

    def close(self) -> None:
        for visitor in self.all():
            for name, job in list(visitor.jobs.items()):
                if not name.startswith("launch"):
                    job.stop.set()
