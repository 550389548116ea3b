"""When a request's segments, words and marks are heard. An aligner's results come later than the audio, in order."""

import threading
import weakref
from collections import deque
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, wait
from dataclasses import dataclass
from typing import NamedTuple

from ..alignment.times import Spans, timed, usual_seconds
from ..audio.subtitles import Cue, Word
from ..errors import SpeechError, breakdown
from ..text.markup import Bookmark
from ..text.segments import Segment


@dataclass(frozen=True)
class Mark:
    name: str
    time: float  # seconds
    estimated: bool = False


class _Pending(NamedTuple):
    segment: Segment | None  # None for marks that lie between segments
    start: float
    end: float
    bookmarks: Sequence[Bookmark]
    spans: Future[Spans | None] | None = None  # in the model's own audio
    speed: float = 1.0


class Timeline:
    def __init__(self, has_words: bool) -> None:
        self.has_words = has_words  # the caller asked for them
        self.begun: deque[Cue] = deque(maxlen=8)  # the latest segments with estimated times, for a server to take
        self.cues: list[Cue] = []
        self.marks: list[Mark] = []
        self._pending: deque[_Pending] = deque()
        self._lock = threading.Lock()
        self._expected = self._actual = 0.0  # seconds of the segments so far
        self.cancel = weakref.finalize(self, _cancel, self._pending)

    def begin(self, segment: Segment, start: float, speed: float) -> None:
        pace = self._actual / self._expected if self._expected else 1.0
        self.begun.append(timed(segment, start, start + pace * usual_seconds(segment) / speed))

    def end(
        self,
        segment: Segment,
        span: tuple[float, float],
        speed: float,
        bookmarks: Sequence[Bookmark],
        spans: Future[Spans | None] | None,
    ) -> None:
        self._expected += usual_seconds(segment) / speed
        self._actual += span[1] - span[0]
        self._pending.append(_Pending(segment, *span, bookmarks, spans, speed))

    def mark(self, bookmarks: Sequence[Bookmark], time: float) -> None:
        if bookmarks:
            self._pending.append(_Pending(None, time, time, bookmarks))

    @property
    def is_waiting(self) -> bool:
        self.settle()
        return bool(self._pending)

    def words(self) -> tuple[Word, ...]:
        return tuple(word for cue in self.cues for word in cue.words) if self.has_words else ()

    def settle(self, *, block: bool = False) -> None:
        """Adds what is known by now, or else all of it, to `cues` and `marks`. Raises the aligner's error."""
        if block:
            wait([item.spans for item in list(self._pending) if item.spans and not item.spans.cancelled()])
        with self._lock:
            while self._pending and ((spans := self._pending[0].spans) is None or spans.done()):
                try:
                    self._add(self._pending[0], spans.result() if spans else None)
                except CancelledError:
                    return
                except SpeechError:
                    raise
                except Exception as error:
                    raise breakdown(error) from error
                self._pending.popleft()

    def _add(self, item: _Pending, spans: Spans | None) -> None:
        cue = Cue("", item.start, item.end)
        if item.segment:
            played = None if spans is None else [(start / item.speed, end / item.speed) for start, end in spans]
            self.cues.append(cue := timed(item.segment, item.start, item.end, played))
        for name, offset in item.bookmarks:
            word = next((word for word in cue.words if word.source_end > offset), None)
            is_inside = word is not None and word is not cue.words[0]
            self.marks.append(Mark(name, word.start if word else cue.end, cue.estimated and is_inside))


def _cancel(pending: deque[_Pending]) -> None:
    for item in list(pending):
        if item.spans:
            item.spans.cancel()
