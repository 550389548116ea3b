"""What callers and the engine's thread share: a request's segments, and the audio that waits to be read."""

from __future__ import annotations

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from loguru import logger

from ..audio.mixing import Trimmer
from ..modeling.family import SegmentInput
from . import guard


class Listener:
    """The receiving end of one request, and a model of its playback."""

    def __init__(self, *, live: bool, sample_rate: int, speed: float = 1.0) -> None:
        self.live, self.sample_rate = live, sample_rate
        self.samples_per_second = sample_rate * speed  # of the model's audio, as it is played
        self.arrived = self.last_read = time.monotonic()
        self.dry_at: float | None = None  # when all that has been sent will have been played
        self.prebuffer = 0.0  # seconds of audio that last until the engine's next chunk
        self.tight = False  # it keeps up only in longer chunks
        self.underruns = 0
        self._waited = False  # for the engine, since the last audio was sent
        self.stages: dict[str, float] = defaultdict(float)  # seconds of the engine's time, by stage
        self.cancelled = False
        self.jobs: list[Job] = []  # not read to their end yet, in the order in which they are spoken
        self.changed = threading.Condition()

    def cancel(self) -> None:
        with self.changed:
            self.cancelled = True
            self.changed.notify_all()

    def read(self, job: Job, join: float = 0.0) -> Iterator[np.ndarray]:
        """The job's samples as they come, until it ends or the request is cancelled.

        Chunks that are ready together are joined, up to `join` seconds.
        """
        while True:
            with self.changed:
                self._waited |= not (job.readable or job.done)
                self.changed.wait_for(lambda: job.readable or job.done or self.cancelled)
                if self.cancelled or not job.chunks:
                    self.jobs.remove(job)
                    break
                chunk = job.chunks.popleft()
                while job.chunks and len(chunk) + len(job.chunks[0]) <= join * self.samples_per_second:
                    chunk = np.concatenate([chunk, job.chunks.popleft()])
                job.unread, job.heard = job.unread - len(chunk), True
                self.last_read = time.monotonic()
            yield chunk
        if job.error is not None and not self.cancelled:
            raise job.error

    def play(self, seconds: float, *, pause: bool = False) -> None:
        """Count audio as it is sent to the caller. A pause that comes late is no gap, since nothing was cut short."""
        with self.changed:
            now = self.last_read = time.monotonic()
            if self.live and self._waited and not pause and self.dry_at is not None and now > self.dry_at:
                self.underruns += 1
            self._waited = False
            self.dry_at = now + self.buffered(now) + seconds

    def buffered(self, now: float) -> float:
        """Seconds of audio that have been sent and not played yet."""
        return 0.0 if self.dry_at is None else max(0.0, self.dry_at - now)

    def wait_for(self, job: Job) -> None:
        with self.changed:
            self.changed.wait_for(lambda: job.done or self.cancelled)

    def outlook(self, job: Job, now: float) -> tuple[bool, float | None]:
        """Whether playback is waiting on this job, and for how many seconds it can go on: None before it starts."""
        with self.changed:
            ahead = self.jobs[: self.jobs.index(job)] if job in self.jobs else []
            awaited = self.live and all(earlier.done for earlier in ahead)
            ready = sum(other.unread for other in [*ahead, job] if other.readable) / self.samples_per_second
            if self.dry_at is None and not ready and not job.heard:
                return awaited, None
            return awaited, self.buffered(now) + ready


@dataclass(eq=False)
class Job:
    """One segment. The engine's thread writes its results; the listener reads them."""

    segment: SegmentInput
    listener: Listener
    max_frames: int
    capped: bool = False  # `max_frames` is the caller's own, so reaching it is a normal end
    keeps_voice: bool = False  # later segments want the speaker that this one invents
    trim: bool = True  # drop the silence at its ends, before it can count as the listener's slack
    submitted: float = field(default_factory=time.monotonic)

    trimmer: Trimmer = field(init=False)
    chunks: deque[np.ndarray] = field(default_factory=deque)
    unread: int = 0  # samples
    heard: bool = False  # the listener has taken some of it, so it is too late for another attempt
    codes: list[list[int]] = field(default_factory=list)  # [frames][codebooks]
    kept_voice: Any = None
    locate: Callable[[Sequence[str]], list[tuple[float, float]]] | None = None  # see `Utterance`
    hit_limit: bool = False
    retries: int = 0
    problem: str | None = None
    error: BaseException | None = None
    done: bool = False

    def __post_init__(self) -> None:
        self.trimmer = Trimmer(self.listener.sample_rate)

    @property
    def sounded(self) -> bool:
        return self.trimmer.sounded

    @property
    def may_retry(self) -> bool:
        return not self.heard and self.retries < guard.RETRIES and self.segment.sampling.temperature > 0

    @property
    def readable(self) -> bool:
        """While another attempt may replace it, audio is held back: all of a whole file, and a stream's silence."""
        return bool(self.chunks) and (self.done or not self.may_retry or (self.listener.live and self.sounded))

    def deliver(self, samples: np.ndarray) -> None:
        with self.listener.changed:
            trimmed = self.trimmer.write(samples)
            if len(chunk := trimmed if self.trim else samples):
                self.chunks.append(chunk)
                self.unread += len(chunk)
                self.listener.changed.notify_all()

    def conclude(self) -> None:
        """End an attempt that has given all its audio: finish the job, or set it back to its start."""
        with self.listener.changed:
            problem = None
            if self.hit_limit and not self.capped:
                problem = "runaway"
            elif not self.hit_limit and not self.sounded:
                problem = "silent"
            retry = problem is not None and self.may_retry
            if problem is not None:
                logger.warning("A segment was {}{}", problem, "; trying another seed" if retry else "")
            if retry:
                self.retries += 1
                self.segment = replace(self.segment, seed=guard.derived_seed(self.segment.seed, -self.retries))
                self.chunks, self.codes, self.unread, self.hit_limit = deque(), [], 0, False
                self.trimmer = Trimmer(self.listener.sample_rate)
            else:
                self.problem = problem
                self.finish()

    def finish(self, error: BaseException | None = None) -> None:
        with self.listener.changed:
            self.error, self.done = error, True
            self.listener.changed.notify_all()
