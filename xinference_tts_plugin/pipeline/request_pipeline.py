"""One request in progress. Its segments go to the engine side by side, and their audio comes back in order."""

import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..audio.effects import NOTHING
from ..audio.mixing import Mixer
from ..engine import Engine, Job, Listener, guard
from ..modeling.family import Family, SegmentInput
from ..text.segments import Pause, Segment
from .request import SpeechRequest
from .voice_resolver import Speaker

LIVE_WINDOW = 4  # segments submitted ahead for a listener, who may hang up before them
LOUDNESS_LOOK_AHEAD = 5.0  # seconds
NOTHING_TO_SAY = 0.25  # seconds of silence: clients send empty fragments routinely, and an error would end their reply


@dataclass(frozen=True)
class SpokenSegment:
    source: str
    spoken: str
    start: float  # seconds
    end: float
    problem: str | None = None  # "runaway" or "silent", if its last attempt was
    retries: int = 0


@dataclass(frozen=True)
class Timings:
    """Seconds, counted from the call."""

    first_audio: float | None
    total: float
    audio: float  # the length of the speech
    stages: Mapping[str, float]  # the wait in the "queue", then the engine's time; a batched step counts in full
    underruns: int  # how often a listener who started at the first chunk would have heard a gap

    @property
    def real_time_factor(self) -> float:
        return self.total / self.audio if self.audio else 0.0


class RequestPipeline:
    """A thread of its own submits the segments, since their text may be slow to come. The caller reads them."""

    def __init__(self, family: Family, engine: Engine, request: SpeechRequest, *, live: bool, mark_ends: bool) -> None:
        self.family, self.engine, self.request, self._mark_ends = family, engine, request, mark_ends
        self.mixer = Mixer(family.capabilities.sample_rate, request.shared)
        self.listener = Listener(live=live, sample_rate=family.capabilities.sample_rate, speed=request.shared.speed)
        self.segments: list[SpokenSegment] = []
        self._submitted: queue.SimpleQueue[tuple[Segment, Job] | Pause | Exception | None] = queue.SimpleQueue()
        self._window = threading.Semaphore(LIVE_WINDOW if live else 2 * engine.limits.rows)
        self._codes: list[np.ndarray] = []
        self._first_audio: float | None = None
        self._ended: float | None = None
        engine.admit(self.listener)

    def begin(self, parts: Iterable[Segment | Pause], speaker_for: Callable[[str | None], Speaker]) -> None:
        threading.Thread(target=self._feed, args=(parts, speaker_for), name="tts-feeder", daemon=True).start()

    def cancel(self) -> None:
        self.listener.cancel()
        self._window.release()
        self._submitted.put(None)

    def _feed(self, parts: Iterable[Segment | Pause], speaker_for: Callable[[str | None], Speaker]) -> None:
        first_jobs: dict[str | None, Job] = {}
        seeds = (guard.derived_seed(self.request.seed, turn) for turn in itertools.count())
        try:
            for part in parts:
                self._window.acquire()
                if self.listener.cancelled:
                    return
                if isinstance(part, Pause):
                    self._submitted.put(part)
                    continue
                segment_input = self._segment_input(part, speaker_for(part.voice), next(seeds))
                if part.voice in first_jobs:
                    segment_input = replace(segment_input, voice=self._kept_voice(first_jobs[part.voice]))
                job = self._job(segment_input, trim=not part.verbatim)
                if job.keeps_voice:
                    first_jobs[part.voice] = job
                self.engine.submit(job)
                self._submitted.put((part, job))
            self._submitted.put(None)
        except Exception as error:
            self._submitted.put(error)

    def _segment_input(self, segment: Segment, speaker: Speaker, seed: int) -> SegmentInput:
        return SegmentInput(
            text=segment.spoken,
            voice=speaker.voice,
            language=self.request.language,
            instruct=speaker.instruct,
            options=speaker.options,
            sampling=self.request.sampling,
            seed=seed,
            live=self.listener.live,
        )

    def _kept_voice(self, first_job: Job) -> Any:
        """The speaker that a model invented in the first segment. None if that went wrong: the next invents one."""
        self.listener.wait_for(first_job)
        return None if first_job.problem else first_job.kept_voice

    def _job(self, segment_input: SegmentInput, *, trim: bool) -> Job:
        cap = self.request.shared.max_new_tokens
        budget = guard.frame_budget(segment_input.text, self.engine.limits.frame_seconds)
        budget = min(budget, self.family.capabilities.max_new_tokens or budget)
        invents = self.family.invents_voice(segment_input)
        return Job(segment_input, self.listener, cap or budget, capped=cap is not None, keeps_voice=invents, trim=trim)

    def chunks(self) -> Iterator[np.ndarray]:
        try:
            while (item := self._submitted.get()) is not None and not self.listener.cancelled:
                if isinstance(item, Exception):
                    raise item
                yield from self._pause(item.seconds) if isinstance(item, Pause) else self._speak(*item)
                self._window.release()
            if not self.mixer.seconds and not self.listener.cancelled:
                yield from self._send_silence(self.mixer.pause(NOTHING_TO_SAY))
        finally:
            self._ended = time.monotonic()
            self.cancel()

    def _pause(self, seconds: float) -> Iterator[np.ndarray]:
        """A second at a time: a minute in one chunk is megabytes, more than a WebSocket's client takes by default."""
        whole, part = divmod(seconds, 1)
        for length in [1.0] * int(whole) + [part]:
            yield from self._send_silence(self.mixer.pause(length))

    def _send_silence(self, silence: np.ndarray) -> Iterator[np.ndarray]:
        if len(silence):
            yield self._count_sent(silence, pause=True)

    def _speak(self, segment: Segment, job: Job) -> Iterator[np.ndarray]:
        yield from self._send_silence(self.mixer.gap(segment.starts_paragraph))
        # A sentence starts louder than it goes on, so its gain should come from as much of it as is ready.
        join = 0.0 if self.request.shared.loudness is None else LOUDNESS_LOOK_AHEAD
        start, chunks = self.mixer.seconds, self.listener.read(job, join)
        if not self.listener.live:  # in one piece, so that its loudness is known before any gain is chosen
            chunks = iter([np.concatenate([NOTHING, *chunks])])
        yield from map(self._count_sent, self._prebuffered(self.mixer.speech(chunks, trim=False)))
        if not self.listener.cancelled:
            end = self.mixer.seconds
            self.segments.append(SpokenSegment(segment.source, segment.spoken, start, end, job.problem, job.retries))
            if job.codes:
                self._codes.append(np.array(job.codes, np.int16))
            if self._mark_ends:
                yield NOTHING

    def _prebuffered(self, chunks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """Trimming and effects can leave a sliver of the first chunk, which would end before the second comes."""
        first = NOTHING
        for chunk in chunks:
            first = np.concatenate([first, chunk])
            slack = self.listener.buffered(time.monotonic()) + len(first) / self.mixer.sample_rate
            if slack >= self.listener.prebuffer:
                break
        if len(first):
            yield first
        yield from chunks

    def _count_sent(self, chunk: np.ndarray, *, pause: bool = False) -> np.ndarray:
        self.listener.play(len(chunk) / self.mixer.sample_rate, pause=pause)
        self._first_audio = self._first_audio or time.monotonic() - self.listener.arrived
        return chunk

    def codes(self) -> np.ndarray:
        return np.concatenate([np.zeros((0, self.family.codebooks), np.int64), *self._codes]).T

    def timings(self) -> Timings:
        total = (self._ended or time.monotonic()) - self.listener.arrived
        stages = dict(self.listener.stages)
        return Timings(self._first_audio, total, self.mixer.seconds, stages, self.listener.underruns)
