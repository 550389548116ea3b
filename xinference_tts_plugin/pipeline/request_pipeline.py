"""One request in progress. Its segments go to the engine side by side, and their audio comes back in order."""

import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from loguru import logger

from ..alignment.aligner import align
from ..alignment.times import Spans
from ..audio.effects import NOTHING
from ..audio.mixing import Mixer
from ..engine import Engine, Job, Listener, guard
from ..modeling.family import Family, SegmentInput
from ..text.markup import Bookmark, Pause
from ..text.segments import Segment
from .request import SpeechRequest
from .timeline import Timeline
from .voice_resolver import Speaker

LIVE_WINDOW = 4  # segments submitted ahead for a listener, who may hang up before them
LOUDNESS_LOOK_AHEAD = 5.0  # seconds
NOTHING_TO_SAY = 0.25  # seconds of silence: clients send empty fragments routinely, and an error would end their reply
_ALIGNED = Bookmark("", -1)  # in the queue: wakes the reader, since more words have their times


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
        self.timeline = Timeline(request.shared.word_timestamps)
        self._submitted: queue.SimpleQueue[tuple[Segment, Job] | Pause | Bookmark | Exception | None]
        self._submitted = queue.SimpleQueue()
        self._bookmarks: list[Bookmark] = []  # that wait for the next segment or pause
        self._warned = False
        self._window = threading.Semaphore(LIVE_WINDOW if live else 2 * engine.limits.rows)
        self._codes: list[np.ndarray] = []
        self._first_audio: float | None = None
        self._ended: float | None = None
        engine.admit(self.listener)

    def begin(self, parts: Iterable[Segment | Pause | Bookmark], speaker_for: Callable[[str | None], Speaker]) -> None:
        threading.Thread(target=self._feed, args=(parts, speaker_for), name="tts-feeder", daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self._ended is not None

    def cancel(self) -> None:
        """Once all the audio has been read, its words still get their times."""
        if not self.has_ended:
            self.timeline.cancel()
        self.listener.cancel()
        self._window.release()
        self._submitted.put(None)

    def _feed(self, parts: Iterable[Segment | Pause | Bookmark], speaker_for: Callable[[str | None], Speaker]) -> None:
        inventors: dict[str | None, Job] = {}  # for each voice, the latest job that invented a speaker
        seeds = (guard.derived_seed(self.request.seed, turn) for turn in itertools.count())
        try:
            for part in parts:
                if isinstance(part, Bookmark):
                    self._submitted.put(part)
                    continue
                self._window.acquire()
                if self.listener.cancelled:
                    return
                if isinstance(part, Pause):
                    self._submitted.put(part)
                    continue
                segment_input = self._segment_input(part, speaker_for(part.voice), next(seeds))
                if part.voice in inventors:
                    segment_input = replace(segment_input, voice=self._kept_voice(inventors[part.voice]))
                job = self._job(segment_input, trim=not part.verbatim)
                if job.keeps_voice:
                    inventors[part.voice] = job
                self.engine.submit(job)
                self._submitted.put((part, job))
            self._submitted.put(None)
        except Exception as error:
            self._submitted.put(error)

    def _segment_input(self, segment: Segment, speaker: Speaker, seed: int) -> SegmentInput:
        return SegmentInput(
            text=segment.spoken,
            voice=speaker.voice,
            language=self._language(segment),
            instruct=speaker.instruct,
            options=speaker.options,
            sampling=self.request.sampling,
            seed=seed,
            live=self.listener.live,
        )

    def _language(self, segment: Segment) -> str | None:
        if segment.language in self.family.capabilities.languages:
            return segment.language
        if segment.language and not self._warned:
            self._warned = True
            logger.warning("The SSML asks for a language that this model lacks, so it is read with the model's accent.")
        return self.request.language

    def _kept_voice(self, inventor: Job) -> Any:
        """The voice with the speaker that this job invented. If it went wrong, the next segment invents one."""
        self.listener.wait_for(inventor)
        return inventor.segment.voice if inventor.problem else inventor.kept_voice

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
                if item is _ALIGNED:
                    yield NOTHING
                elif isinstance(item, Bookmark):
                    self._bookmarks.append(item)
                else:
                    yield from self._pause(item.seconds) if isinstance(item, Pause) else self._speak(*item)
                    self._window.release()
            self.timeline.mark(self._take_bookmarks(), self.mixer.seconds)
            if not self.mixer.seconds and not self.listener.cancelled:
                yield from self._send_silence(self.mixer.pause(NOTHING_TO_SAY))
        finally:
            self._ended = time.monotonic()
            self.cancel()

    def _pause(self, seconds: float) -> Iterator[np.ndarray]:
        """A second at a time: a minute in one chunk is megabytes, more than a WebSocket's client takes by default."""
        self.timeline.mark(self._take_bookmarks(), self.mixer.seconds)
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
        kept: list[np.ndarray] = []
        if self.timeline.has_words:
            chunks = _keeping(chunks, kept)
        speed = self.request.shared.speed_of(segment.speed)
        self.timeline.begin(segment, start, speed)
        mixed = self.mixer.speech(chunks, trim=False, speed=segment.speed, gain=segment.gain)
        yield from map(self._count_sent, self._prebuffered(mixed))
        if not self.listener.cancelled:
            end = self.mixer.seconds
            self.segments.append(SpokenSegment(segment.source, segment.spoken, start, end, job.problem, job.retries))
            self.timeline.end(segment, (start, end), speed, self._take_bookmarks(), self._spans(segment, job, kept))
            if job.codes:
                self._codes.append(np.array(job.codes, np.int16))
            if self._mark_ends:
                yield NOTHING

    def _take_bookmarks(self) -> list[Bookmark]:
        bookmarks, self._bookmarks = self._bookmarks, []
        return bookmarks

    def _spans(self, segment: Segment, job: Job, chunks: list[np.ndarray]) -> Future[Spans | None] | None:
        """The words' times in the model's audio, from its own durations or, on request, from the aligner."""
        spoken, rate = [word.spoken for word in segment.words], self.mixer.model_rate
        if job.locate:
            dropped = job.trimmer.dropped / rate if job.trim else 0.0
            known: Future[Spans | None] = Future()
            known.set_result([(start - dropped, end - dropped) for start, end in job.locate(spoken)])
            return known
        if not (chunks and spoken):
            return None
        aligned = align(np.concatenate(chunks), rate, spoken)
        if self._mark_ends:
            submitted = self._submitted
            aligned.add_done_callback(lambda _: submitted.put(_ALIGNED))
        return aligned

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


def _keeping(chunks: Iterable[np.ndarray], kept: list[np.ndarray]) -> Iterator[np.ndarray]:
    for chunk in chunks:
        kept.append(chunk)
        yield chunk
