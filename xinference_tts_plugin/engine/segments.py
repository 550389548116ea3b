"""The worker for models with no frame loop: the most urgent segment, whole."""

import time
from contextlib import AbstractContextManager, nullcontext

from ..modeling.family import SegmentFamily
from . import scheduler
from .job import Job
from .loop import fail, note_start, status_of


class SegmentWorker:
    limits = scheduler.Limits()
    batch_size = 1
    backend = "onnxruntime"

    def __init__(self, family: SegmentFamily) -> None:
        self.family = family
        self._share = scheduler.BackgroundShare()

    def running(self) -> AbstractContextManager[None]:
        return nullcontext()

    def release(self, job: Job) -> None:
        """A job holds nothing between steps."""

    def step(self, jobs: list[Job]) -> bool:
        start = time.monotonic()
        statuses = [status_of(job, start, job.submitted, admitted=True) for job in jobs]
        if self._share.is_due(statuses, start):
            statuses = scheduler.with_background_turn(statuses)
        job = jobs[scheduler.ranked(statuses)[0]]
        note_start(job)
        try:
            samples, job.locate = self.family.speak(job.segment)
        except Exception as error:
            fail(job, error)
            return True
        job.listener.stages["model"] += time.monotonic() - start
        job.deliver(samples)
        job.conclude()
        return True
