"""The thread that owns a model, and the bounded queue in front of it."""

import threading
import time
import traceback
from contextlib import AbstractContextManager
from typing import Any, Protocol

from loguru import logger

from ..errors import ModelLost, Overloaded, SpeechError, SynthesisFailed, breakdown, summary
from ..utils.heap import return_freed_memory, trim_heap
from .job import Job, Listener
from .scheduler import JobStatus, Limits

MAX_UNREAD = 120.0  # seconds of audio that a job may be ahead of its reader
MAX_SILENCE = 30.0  # seconds that a reader so far behind may go without reading, before the job is dropped
REST_AFTER = 30.0  # idle seconds, after which freed memory goes back to the system
TRIM_EVERY = 10.0  # seconds, for the same under a load that never pauses
CLOSED = "The model has been closed."


class Worker(Protocol):
    limits: Limits
    batch_size: int  # rows in the latest step that had any

    @property
    def backend(self) -> str:
        """What runs the model, and any part of that which has failed."""

    def running(self) -> AbstractContextManager[None]:
        """Sets up the engine's thread."""

    def step(self, jobs: list[Job]) -> bool:
        """Advance some of these jobs, and say whether there was anything to do. One that fails is finished."""

    def release(self, job: Job) -> None:
        """Free what a finished or cancelled job holds."""


def status_of(job: Job, now: float, advanced: float, **progress: Any) -> JobStatus:
    awaited, slack = job.listener.outlook(job, now)
    return JobStatus(awaited, slack, idle=now - advanced, **progress)


def note_start(job: Job) -> None:
    """A request has queued until its first segment starts. The others wait their turn by design."""
    job.listener.stages.setdefault("queue", time.monotonic() - job.submitted)


def fail(job: Job, error: Exception) -> None:
    if not isinstance(error, SpeechError):
        logger.error("A segment failed: {}", summary(error))
        error = breakdown(error)
    job.finish(error)


class Engine:
    def __init__(self, worker: Worker, max_requests: int) -> None:
        self.limits, self.max_requests = worker.limits, max_requests
        self._jobs: list[Job] = []
        self._admitted: set[Listener] = set()
        self._batch_size, self.backend = worker.batch_size, worker.backend
        self._closed = False
        self._fault: str | None = None  # what stopped the thread, if it was not `close`
        self._wake = threading.Condition()
        # Only the thread refers to the worker, so the weights are freed when it ends.
        self._thread = threading.Thread(target=self._run, args=(worker,), name="tts-engine", daemon=True)
        self._thread.start()

    def admit(self, listener: Listener) -> None:
        """Count a request against the bound until its listener is cancelled, or refuse it."""
        with self._wake:
            if self._closed:
                raise self._stopped()
            now = time.monotonic()
            busy = {job.listener for job in self._jobs}
            # A request that only waits for its reader or its text is not counted until its next segment.
            self._admitted = {
                other
                for other in self._admitted
                if not other.cancelled and (other in busy or now - other.last_read < MAX_SILENCE)
            }
            if len(self._admitted) >= self.max_requests:
                raise Overloaded(f"The model already has {self.max_requests} requests in hand. Try again shortly.")
            self._admitted.add(listener)

    def submit(self, job: Job) -> None:
        with job.listener.changed:
            job.listener.jobs.append(job)
        with self._wake:
            if self._closed:
                job.finish(self._stopped())
            else:
                self._admitted.add(job.listener)
                self._jobs.append(job)
                self._wake.notify()

    def load(self) -> dict[str, int]:
        with self._wake:
            queued = sum(not (job.done or job.listener.cancelled) for job in self._jobs)
        return {"queued": queued, "batch": self._batch_size}

    def close(self) -> None:
        with self._wake:
            self._closed = True
            self._wake.notify()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _stopped(self) -> SynthesisFailed:
        if self._fault is None:
            return SynthesisFailed(CLOSED)
        return ModelLost(f"The engine has stopped: {self._fault}. Load the model again.")

    def _run(self, worker: Worker) -> None:
        try:
            trimmed = time.monotonic()
            with worker.running():
                while (jobs := self._next_jobs(worker)) is not None:
                    if not (jobs and worker.step(jobs)):
                        with self._wake:
                            self._wake.wait(0.02)  # every job waits for its reader
                    self._batch_size, self.backend = worker.batch_size, worker.backend
                    if time.monotonic() - trimmed > TRIM_EVERY:
                        trim_heap()
                        trimmed = time.monotonic()
        except Exception as error:
            # Loguru's own traceback would print the callers' text among its variables.
            logger.error("The engine has stopped\n{}", traceback.format_exc())
            self._fault = summary(error)
        finally:
            with self._wake:
                self._closed = True
                for job in self._jobs:
                    if not job.done:
                        job.finish(self._stopped())
                self._jobs.clear()

    def _next_jobs(self, worker: Worker) -> list[Job] | None:
        """Drop the jobs that are over, and wait until there are others. None when the engine is closed."""
        with self._wake:
            for job in self._jobs:
                if _far_ahead(job) and not job.done and time.monotonic() - job.listener.last_read > MAX_SILENCE:
                    job.finish(SynthesisFailed(f"The stream was dropped: nobody read it for {MAX_SILENCE:.0f} s."))
            for job in [job for job in self._jobs if job.done or job.listener.cancelled]:
                self._jobs.remove(job)
                worker.release(job)
            resting = not self._wake.wait_for(self._is_wanted, REST_AFTER)
        if resting:
            return_freed_memory()
        with self._wake:
            self._wake.wait_for(self._is_wanted)
            return None if self._closed else [job for job in self._jobs if not _far_ahead(job)]

    def _is_wanted(self) -> bool:
        return bool(self._jobs) or self._closed


def _far_ahead(job: Job) -> bool:
    return job.readable and job.unread > MAX_UNREAD * job.listener.samples_per_second
