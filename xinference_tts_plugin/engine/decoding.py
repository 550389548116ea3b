"""Turns chunks of codes into samples, and hands those to their jobs."""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from ..audio.effects import NOTHING
from ..backends import Runner
from ..errors import SynthesisFailed
from ..modeling.family import FrameFamily, Generation, StepwiseCodec
from ..modeling.streaming import StreamState
from . import scheduler
from .job import Job

NOT_FINITE = (
    "The model computed values that are not numbers (NaN or infinity). Its weights are damaged, or they have been "
    "through float16, which these models overflow. Use the original checkpoint in bfloat16 or float32."
)


@dataclass
class CodecProgress:
    """What the codec keeps of a job between its chunks."""

    generation: Generation
    state: StreamState | None = None
    remaining: Iterator[np.ndarray] | None = None  # the work that a `StepwiseCodec` has left after the last chunk


@dataclass(eq=False)
class Chunk:
    job: Job
    progress: CodecProgress
    codes: np.ndarray  # [frames, codebooks]
    last: bool
    deadline: float
    step: float  # seconds that a frame's codes have been taking
    outcome: Future[None] = field(default_factory=Future)


class ChunkDecoder:
    def __init__(self, family: FrameFamily, runner: Runner, limits: scheduler.Limits) -> None:
        self.family, self.runner, self.limits = family, runner, limits

    def __call__(self, chunks: Sequence[Chunk]) -> None:
        """Settle the outcomes of chunks of one length. Those whose states are alike share a batch."""
        start = time.perf_counter()
        batches: dict[Hashable, list[Chunk]] = defaultdict(list)
        for chunk in chunks:
            if chunk.job.done or chunk.job.listener.cancelled:
                chunk.outcome.set_result(None)
                continue
            try:
                state = self._state(chunk)
            except Exception as error:
                chunk.outcome.set_exception(error)
            else:
                batches[state.shapes() if len(chunks) > 1 else None, state.last].append(chunk)
        for batch in batches.values():
            self._decode_or_isolate(batch, start)

    def _state(self, chunk: Chunk) -> StreamState:
        progress = chunk.progress
        if progress.state is None:
            self.runner.wait_for_voices()
            progress.state = self.family.start_codec(chunk.job.segment, progress.generation)
        progress.state.last = chunk.last
        return progress.state

    def _decode_or_isolate(self, batch: list[Chunk], start: float) -> None:
        try:
            if len(batch) == 1:
                results: Sequence[np.ndarray] = [self._decode(batch[0])]
            else:
                results = self.runner.decode_batch(np.stack([c.codes for c in batch]), [self._state(c) for c in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0].outcome.set_exception(error)
                return
            # A batch works on a copy of the states, so each chunk can try again and show whose fault it was.
            for chunk in batch:
                self._decode_or_isolate([chunk], start)
            return
        seconds = time.perf_counter() - start
        for chunk, samples in zip(batch, results, strict=True):
            try:
                self._deliver(chunk, samples, seconds)
            except Exception as error:
                chunk.outcome.set_exception(error)
            else:
                chunk.outcome.set_result(None)

    def _decode(self, chunk: Chunk) -> np.ndarray:
        progress, state = chunk.progress, self._state(chunk)
        if chunk.job.listener.live or not chunk.last or not isinstance(self.family.codec, StepwiseCodec):
            return self.runner.decode(chunk.codes, state)
        progress.remaining = progress.remaining or self.runner.decode_stepwise(chunk.codes, state)
        if (samples := next(progress.remaining, None)) is None:
            progress.remaining = None
            return NOTHING
        return samples

    def _deliver(self, chunk: Chunk, samples: np.ndarray, seconds: float) -> None:
        listener = chunk.job.listener
        listener.stages["codec"] += seconds
        if not np.isfinite(samples).all():
            raise SynthesisFailed(NOT_FINITE)
        if not len(samples):
            return
        if listener.dry_at is None:
            frames = max(len(samples) / self.family.frame_samples, len(chunk.codes))
            start = scheduler.plan_start(self.limits, chunk.step, seconds, frames, tight=listener.tight)
            listener.prebuffer, listener.tight = start
        chunk.job.deliver(samples)
