"""The scheduler chooses what to run next, from each job's status. It touches no tensor and reads no clock."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

LOW_SLACK = 0.5  # seconds of playback left, below which a stream is about to run dry
PATIENCE = 2.0  # seconds without progress, after which a job is starved
BACKGROUND_TURN = 0.1  # seconds, or one step if that is longer
SHORTEST_CHUNK, LONGEST_CHUNK = 0.06, 1.3  # seconds of audio
STEADY_CHUNK = 0.32  # costs little more for each frame than the longest
TIGHT_LOAD, CURABLE_LOAD = 0.85, 1.3  # real-time factors in short chunks, between which steady ones avoid the gaps
JITTER = 0.25  # the share by which a step, or a call of the codec, may take longer than the last one
SILENT_CHUNK = 0.32  # the most leading silence to decode at once, in case the speech starts sooner than expected


class Urgency(IntEnum):
    STARVED = 0
    RUNNING_DRY = 1
    UNHEARD = 2
    PLAYING = 3
    BACKGROUND = 4  # whole files, and a stream's later segments


@dataclass(frozen=True)
class Limits:
    rows: int = 1  # in a step
    slots: int = 1  # in the cache: more than `rows`, so that a new stream need not wait for a segment to end
    prefill: int = 1  # prompt positions between two steps, while somebody is listening
    frame_seconds: float = 1.0
    look_ahead: int = 0
    concurrent_codec: bool = False  # the codec runs beside the frames
    codec_block: int = 1  # frames whose audio a stream's codec gives at once
    wide_device: bool = False  # more rows in a step, or a chunk beside it, cost almost no time


@dataclass(frozen=True)
class JobStatus:
    """A job as the scheduler sees it."""

    awaited: bool  # somebody's playback is waiting on it
    slack: float | None  # seconds until that playback runs dry; None before it has started
    idle: float  # seconds since it last advanced
    admitted: bool = False  # it has, or has had, a cache slot
    generating: bool = True
    prompt: int = 0  # positions to feed before its next step
    decoded: int = 0  # frames
    undecoded: int = 0
    decoding: bool = False  # the codec has a chunk of it in hand
    tight: bool = False  # see `Start`
    underran: bool = False  # its listener has heard a gap
    background_turn: bool = False  # in this step, background work goes first

    @property
    def urgency(self) -> Urgency:
        if not self.awaited:
            return Urgency.STARVED if self.background_turn else Urgency.BACKGROUND
        if self.slack is not None and self.slack >= LOW_SLACK:
            return Urgency.PLAYING
        if self.idle > PATIENCE:
            return Urgency.STARVED
        return Urgency.UNHEARD if self.slack is None else Urgency.RUNNING_DRY

    @property
    def unheard(self) -> bool:
        return self.awaited and self.slack is None


class BackgroundShare:
    """Listeners go first. After `PATIENCE` seconds of that, starved background work gets a short turn."""

    def __init__(self) -> None:
        self._waiting_since: float | None = None
        self._turn_ends: float | None = None

    def is_due(self, statuses: Sequence[JobStatus], now: float) -> bool:
        """Call it once, at the start of each step."""
        background = [status for status in statuses if not status.awaited]
        if len(background) in (0, len(statuses)):
            self._waiting_since = self._turn_ends = None
            return False
        if self._turn_ends is not None and now < self._turn_ends:
            return True
        if self._waiting_since is None or self._turn_ends is not None:
            self._waiting_since, self._turn_ends = now, None
        # A first audio puts the turn off, but not for ever.
        patience = 2 * PATIENCE if any(status.unheard for status in statuses) else PATIENCE
        if now - self._waiting_since <= patience or not any(status.idle > PATIENCE for status in background):
            return False
        if any(status.admitted for status in background):  # until then, the turn is a claim on the next free slot
            self._turn_ends = now + BACKGROUND_TURN
        return True


@dataclass
class Plan:
    """Work for one step, by index into the statuses, most urgent first."""

    prefill: dict[int, int] = field(default_factory=dict)  # how many positions
    rows: list[int] = field(default_factory=list)


def with_background_turn(statuses: Sequence[JobStatus]) -> list[JobStatus]:
    return [replace(status, background_turn=True) for status in statuses]


def ranked(statuses: Sequence[JobStatus]) -> list[int]:
    def key(index: int) -> tuple[Urgency, float]:
        status = statuses[index]
        by_deadline = status.urgency in (Urgency.RUNNING_DRY, Urgency.PLAYING)
        return status.urgency, (status.slack or 0.0) if by_deadline else -status.idle

    return sorted(range(len(statuses)), key=key)


def deadline(status: JobStatus) -> float:
    """Seconds in which its next chunk is wanted."""
    return (status.slack or 0.0) if status.awaited else PATIENCE


def _pressed(statuses: Sequence[JobStatus]) -> bool:
    """Whether a listener would notice time that is spent on background work."""
    return any(status.awaited and (status.slack or 0.0) < LOW_SLACK for status in statuses)


def choose_admissions(statuses: Sequence[JobStatus], free_slots: int, limits: Limits) -> list[int]:
    """Jobs to give a slot. Background work takes no more than a batch can use, which leaves room for streams."""
    pressed, admitted = _pressed(statuses), list[int]()
    background = sum(status.admitted and status.generating and not status.awaited for status in statuses)
    for index in ranked(statuses):
        status, free = statuses[index], free_slots - len(admitted)
        if status.admitted or not free:
            continue
        if not status.awaited:
            has_spare_row = limits.slots - free < limits.rows and not pressed
            if not has_spare_row and not (status.urgency is Urgency.STARVED and background < limits.rows):
                continue
            background += 1
        admitted.append(index)
    return admitted


def choose_step(statuses: Sequence[JobStatus], limits: Limits) -> Plan:
    pressed, plan = _pressed(statuses), Plan()
    playing = any(status.awaited and status.slack is not None for status in statuses)
    budget = limits.prefill if playing else 8 * limits.prefill
    # The first rows of a batch cost little more than one does; the last ones would slow a pressed stream.
    shared_rows = max(1, limits.rows // 2)
    # Leading silence takes several steps, so on a CPU even those first rows would hold a first audio up.
    if not limits.wide_device and any(status.unheard for status in statuses):
        shared_rows = 0
    for index in ranked(statuses):
        status = statuses[index]
        if not (status.admitted and status.generating):
            continue
        yields = pressed and status.urgency is Urgency.BACKGROUND
        if status.prompt:
            if yields or not budget:
                continue
            plan.prefill[index] = fed = min(status.prompt, budget)
            # A request's first audio does not wait for all the prompts behind it.
            budget = min(budget - fed, limits.prefill) if status.awaited else budget - fed
            if fed < status.prompt:
                continue
        if len(plan.rows) < (shared_rows if yields else limits.rows):
            plan.rows.append(index)
    return plan


def _whole_frames(frames: float) -> int:
    """Powers of two, so that a backend can prepare for each size."""
    return 1 << max(1, round(frames)).bit_length() - 1


def chunk_frames(status: JobStatus, limits: Limits, pace: float, silence: int = 0) -> int:
    """How many frames to decode at once: one at first, then as many as can be made in half the listener's slack.

    `pace` is how long a step has been taking, and `silence` how many silent frames a segment is expected to start with.
    """
    look_ahead = 0 if status.decoded else limits.look_ahead
    longest = LONGEST_CHUNK / limits.frame_seconds
    if not status.awaited:
        return _whole_frames(longest) + look_ahead
    # Where gaps cannot be avoided, longer and so cheaper chunks make fewer of them. The first is itself a gap.
    too_slow = status.underran and pace > limits.frame_seconds
    behind = status.decoded and not status.unheard and (status.tight or too_slow)
    shortest = (STEADY_CHUNK if behind else SHORTEST_CHUNK) / limits.frame_seconds
    # A codec that has fallen behind the frames catches up in chunks that are long, and so cheap.
    backlog = status.undecoded if limits.concurrent_codec and status.decoded else 0
    frames = _whole_frames(min(max((status.slack or 0.0) / 2 / pace, shortest, backlog), longest))
    # Silence is not sent, so it can share one call of the codec with the first sound.
    silence_left = silence - max(0, status.decoded - limits.look_ahead)
    if status.unheard and silence_left > 0 and not limits.wide_device:
        frames += min(silence_left, round(SILENT_CHUNK / limits.frame_seconds))
    return frames + look_ahead


class Start(NamedTuple):
    """How a stream should begin."""

    prebuffer: float  # seconds of audio that its listener needs, to last until the next chunk
    tight: bool  # the shortest chunks cost so much that it would never gain the slack for longer ones


def plan_start(limits: Limits, step: float, codec: float, frames: float, *, tight: bool) -> Start:
    """`step` is what a frame's codes take, and `codec` what the latest chunk of `frames` took, in seconds.

    Where a stream is too slow to avoid gaps, nothing is held back.
    """
    frames = max(frames, limits.codec_block)
    pace = max(step, codec / frames) if limits.concurrent_codec else step + codec / frames
    load = pace / limits.frame_seconds
    tight = tight or load > TIGHT_LOAD
    if load > (1 if frames >= _whole_frames(STEADY_CHUNK / limits.frame_seconds) else CURABLE_LOAD):
        return Start(0.0, tight)
    chunk = max(_whole_frames((STEADY_CHUNK if tight else SHORTEST_CHUNK) / limits.frame_seconds), limits.codec_block)
    wait = max(chunk * pace, codec)
    margin = JITTER * max(wait, chunk * step + codec)  # side by side or in turn, both can be late
    return Start(max(wait + margin, min(2 * wait, chunk * limits.frame_seconds)), tight)


def choose_chunks(statuses: Sequence[JobStatus], limits: Limits, pace: float, silence: int = 0) -> dict[int, int]:
    """Frames to decode now. An ended job may get 0, which lets the decoder give up what it held back."""
    pressed, chunks = _pressed(statuses), dict[int, int]()
    # Background chunks in this step. A stream that arrives waits for those that take turns with the frames.
    spare = len(statuses) if limits.wide_device and not any(status.awaited for status in statuses) else 1
    for index in ranked(statuses):
        status = statuses[index]
        size = chunk_frames(status, limits, pace, silence)
        if not status.admitted or status.decoding or (status.generating and status.undecoded < size):
            continue
        if not status.awaited:
            if not spare or (pressed and status.urgency is Urgency.BACKGROUND):
                continue
            spare -= 1
        chunks[index] = min(status.undecoded, size)
    return chunks
