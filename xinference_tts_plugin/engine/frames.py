"""The one generation loop. A step is: admit, prefill, one frame for a batch of rows, then decode what is due."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median

import numpy as np
import torch

from ..backends import Batch, Runner
from ..errors import SynthesisFailed
from ..modeling.family import FrameFamily, Generation
from . import scheduler
from .codec_thread import CodecThread
from .decoding import NOT_FINITE, Chunk, ChunkDecoder, CodecProgress
from .job import Job
from .loop import fail, note_start, status_of
from .prefix_cache import PrefixCache

RECENT_STEPS = 9  # from which the next one's time is predicted
RECENT_SEGMENTS = 16  # from which the length of a leading silence is predicted


@dataclass
class JobProgress:
    """An admitted job."""

    generation: Generation
    codec: CodecProgress
    slot: int | None  # None once it has all its frames
    advanced: float
    steps: int = 0
    decoded: int = 0
    chunk: Chunk | None = None  # the one being decoded


def _add_stage_time(stage: str, jobs: Sequence[Job], seconds: float) -> None:
    for listener in {job.listener for job in jobs}:
        listener.stages[stage] += seconds


class FrameWorker:
    def __init__(self, family: FrameFamily, runner: Runner) -> None:
        self.family, self.runner = family, runner
        self.prefix_cache = PrefixCache(runner)
        frame_seconds = family.frame_samples / family.capabilities.sample_rate
        self.limits = scheduler.Limits(
            rows=runner.rows,
            slots=runner.slots,
            prefill=runner.prefill_chunk,
            frame_seconds=frame_seconds,
            look_ahead=family.look_ahead,
            concurrent_codec=runner.concurrent_codec,
            codec_block=family.codec_block,
            wide_device=runner.wide_device,
        )
        self.batch_size = 0
        self._progress: dict[Job, JobProgress] = {}
        self._step_times = deque([frame_seconds], maxlen=RECENT_STEPS)
        self._frame_times = deque([frame_seconds], maxlen=RECENT_STEPS)  # the same steps without their decoding
        self._codec_is_warm = False
        self._silences = deque[int](maxlen=RECENT_SEGMENTS)  # frames, at the start of the latest segments
        self._share = scheduler.BackgroundShare()
        self._codec_thread = CodecThread(ChunkDecoder(family, runner, self.limits), runner.codec_batch)
        self._in_stages = 0.0  # seconds of this step; the rest is the host's

    @property
    def backend(self) -> str:
        return self.runner.name

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self._thread(codec=False))
            if self.runner.concurrent_codec:
                stack.enter_context(self._codec_thread.running(self._thread(codec=True)))
            yield

    @contextmanager
    def _thread(self, *, codec: bool) -> Iterator[None]:
        with torch.inference_mode(), self.runner.running(codec=codec):
            yield

    def release(self, job: Job) -> None:
        progress = self._progress.pop(job, None)
        if progress is not None and progress.slot is not None:
            self.prefix_cache.release(progress.slot, failed=job.error is not None)

    def step(self, jobs: list[Job]) -> bool:
        began, self._in_stages = time.perf_counter(), 0.0
        jobs, statuses = self._statuses(jobs)
        if background_turn := self._share.is_due(statuses, time.monotonic()):
            statuses = scheduler.with_background_turn(statuses)
        if admissions := scheduler.choose_admissions(statuses, len(self.prefix_cache.free), self.limits):
            for index in admissions:
                note_start(jobs[index])
                with self._isolated(jobs[index], "prompt"):
                    self._admit(jobs[index])
            jobs, statuses = self._statuses(jobs, background_turn)

        start = time.perf_counter()
        plan = scheduler.choose_step(statuses, self.limits)
        for index, count in plan.prefill.items():
            # A lone row takes the end of its prompt into its step, which saves one pass over the weights.
            if plan.rows != [index]:
                with self._isolated(jobs[index], "prefill"):
                    self._prefill(jobs[index], count)
        rows = [jobs[index] for index in plan.rows if not jobs[index].done]
        if rows:
            self.batch_size = len(rows)
            self._frame_or_isolate(rows)
        if is_typical := rows and not plan.prefill:
            self._frame_times.append(time.perf_counter() - start)

        jobs, statuses = self._statuses(jobs, background_turn)
        pace = median(self._step_times)
        chunks = scheduler.choose_chunks(statuses, self.limits, pace, min(self._silences, default=0))
        self._decode([self._chunk(jobs[index], statuses[index], count) for index, count in chunks.items()])
        if is_typical:
            self._step_times.append(time.perf_counter() - start)
        _add_stage_time("host", rows, time.perf_counter() - began - self._in_stages)
        if all(job.done for job in jobs):
            self.runner.idle()
        if plan.prefill or rows or chunks:
            return True
        decoding = [progress.chunk.outcome for progress in self._progress.values() if progress.chunk]
        wait(decoding, timeout=0.02, return_when=FIRST_COMPLETED)
        return bool(decoding)

    def _statuses(self, jobs: list[Job], background_turn: bool = False) -> tuple[list[Job], list[scheduler.JobStatus]]:
        for job in list(self._progress):
            self._collect(job)
        now = time.monotonic()
        jobs = [job for job in jobs if not job.done]
        statuses = [self._status(job, now) for job in jobs]
        return jobs, scheduler.with_background_turn(statuses) if background_turn else statuses

    def _status(self, job: Job, now: float) -> scheduler.JobStatus:
        progress = self._progress.get(job)
        if progress is None:
            return status_of(job, now, job.submitted)
        return status_of(
            job,
            now,
            progress.advanced,
            admitted=True,
            generating=progress.slot is not None,
            prompt=len(progress.generation.pending) - 1,
            decoded=progress.decoded,
            undecoded=len(job.codes) - progress.decoded,
            decoding=progress.chunk is not None,
            tight=job.listener.tight,
            underran=job.listener.underruns > 0,
        )

    @contextmanager
    def _isolated(self, job: Job, stage: str) -> Iterator[None]:
        """Work for one job, whose failure is that job's alone."""
        start = time.perf_counter()
        try:
            yield
        except Exception as error:
            fail(job, error)
        self._count_stage(stage, [job], time.perf_counter() - start)

    def _count_stage(self, stage: str, jobs: Sequence[Job], seconds: float) -> None:
        self._in_stages += seconds
        _add_stage_time(stage, jobs, seconds)

    def _admit(self, job: Job) -> None:
        self.runner.wait_for_voices()
        generation = self.family.begin(job.segment)
        slot = self.prefix_cache.acquire(generation.pending)
        generation.pending = generation.pending[self.prefix_cache.lengths[slot] :]
        self._progress[job] = JobProgress(generation, CodecProgress(generation), slot, advanced=job.submitted)

    def _slot(self, job: Job) -> int:
        slot = self._progress[job].slot
        assert slot is not None
        return slot

    def _prefill(self, job: Job, count: int) -> None:
        generation, slot = self._progress[job].generation, self._slot(job)
        self.prefix_cache.reserve([slot], count)
        self.runner.prefill(generation.pending[:count], slot, self.prefix_cache.lengths[slot])
        self.prefix_cache.lengths[slot] += count
        generation.pending = generation.pending[count:]

    def _frame_or_isolate(self, rows: list[Job]) -> None:
        try:
            self._frame(rows)
        except Exception as error:
            if len(rows) == 1:
                fail(rows[0], error)
                return
            # Nothing has been recorded yet, so each row can take the step again and show whose fault it was.
            for job in rows:
                self._frame_or_isolate([job])

    def _frame(self, rows: list[Job]) -> None:
        progress = [self._progress[job] for job in rows]
        slots = [self._slot(job) for job in rows]
        x = torch.stack([p.generation.pending for p in progress])
        controls = [p.generation.controls() for p in progress]
        batch = Batch(
            slots=np.array(slots, np.int64),
            starts=np.array([self.prefix_cache.lengths[slot] for slot in slots], np.int64),
            settings=np.array([job.segment.sampling.row() for job in rows], np.float32),
            seeds=np.array([job.segment.seed for job in rows], np.int64),
            steps=np.array([p.steps for p in progress], np.int64),
            controls={name: np.stack([row[name] for row in controls]) for name in controls[0]},
        )
        self.prefix_cache.reserve(slots, x.shape[1])
        outcome = self.runner.step(x, batch)
        for stage, seconds in outcome.stages.items():
            self._count_stage(stage, rows, seconds)
        results = zip(rows, slots, outcome.tokens, outcome.embeddings, outcome.not_finite, strict=True)
        for job, slot, tokens, embedding, not_finite in results:
            self.prefix_cache.lengths[slot] += x.shape[1]
            try:
                if not_finite:
                    raise SynthesisFailed(NOT_FINITE)
                self._record(job, tokens, embedding)
            except Exception as error:
                fail(job, error)

    def _record(self, job: Job, tokens: list[int], embedding: torch.Tensor) -> None:
        progress = self._progress[job]
        progress.steps += 1
        progress.advanced = time.monotonic()
        if (codes := progress.generation.advance(tokens, embedding)) is not None:
            job.codes.append(codes)
        at_limit = progress.generation.ran_out or len(job.codes) >= job.max_frames
        job.hit_limit = at_limit and not progress.generation.ended
        if progress.generation.ended or job.hit_limit:
            if job.keeps_voice:
                job.kept_voice = progress.generation.kept_voice()
            self.prefix_cache.release(self._slot(job), failed=False)
            progress.slot = None

    def _chunk(self, job: Job, status: scheduler.JobStatus, count: int) -> Chunk:
        progress = self._progress[job]
        codes = np.array(job.codes[progress.decoded : progress.decoded + count], np.int64)
        progress.decoded += count
        last = progress.slot is None and progress.decoded == len(job.codes)
        deadline = time.perf_counter() + scheduler.deadline(status)
        codes, step = codes.reshape(count, self.family.codebooks), median(self._frame_times)
        progress.chunk = Chunk(job, progress.codec, codes, last, deadline, step)
        return progress.chunk

    def _decode(self, chunks: list[Chunk]) -> None:
        start = time.perf_counter()
        self._codec_thread.submit(chunks)
        if chunks and not self._codec_is_warm:  # loading its kernels would slow the steps that set the first pace
            wait([chunk.outcome for chunk in chunks])
            self._codec_is_warm = True
        self._in_stages += time.perf_counter() - start
        for chunk in chunks:
            self._collect(chunk.job)

    def _collect(self, job: Job) -> None:
        """Take note of a chunk that the codec has finished."""
        progress = self._progress[job]
        if progress.chunk is None or not progress.chunk.outcome.done() or job.done:
            return
        chunk, progress.chunk = progress.chunk, None
        if isinstance(error := chunk.outcome.exception(), Exception):
            fail(job, error)
        elif chunk.last and progress.codec.remaining is None:
            if job.sounded:
                self._silences.append(job.trimmer.leading_silence // self.family.frame_samples)
            self.release(job)
            job.conclude()
