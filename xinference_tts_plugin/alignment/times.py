"""A segment's words with their times, which are estimated where nothing has measured them."""

from collections.abc import Sequence
from itertools import accumulate

from ..audio.subtitles import Cue, Word
from ..text import Segment
from ..text.characters import pattern, size

Spans = Sequence[tuple[float, float]]  # for each word, seconds into the segment

BYTES_PER_SECOND = 15  # of unhurried speech, in UTF-8
_PAUSES = ((pattern(r"[.!?…。！？]\W*$"), 5), (pattern(r"[,;:—，、；：]\W*$"), 3))  # each as long as so many bytes


def usual_seconds(segment: Segment) -> float:
    return size(segment.spoken) / BYTES_PER_SECOND


def estimate(spoken: Sequence[str], seconds: float) -> Spans:
    """Each word takes time in proportion to its length, and punctuation adds a pause."""
    lengths = [size(word) for word in spoken]
    pauses = [next((length for mark, length in _PAUSES if mark.search(word)), 0) for word in spoken[:-1]]
    starts = list(accumulate((sum(pair) for pair in zip(lengths, pauses, strict=False)), initial=0))
    unit = seconds / max(1, sum(lengths) + sum(pauses))
    return [(start * unit, (start + length) * unit) for start, length in zip(starts, lengths, strict=False)]


def timed(segment: Segment, start: float, end: float, spans: Spans | None = None) -> Cue:
    """The segment as it lies between these times of the speech."""

    def clock(seconds: float) -> float:
        return min(max(round(start + seconds, 3), start), end)

    known = estimate([word.spoken for word in segment.words], end - start) if spans is None else spans
    words = (
        Word(word.text, clock(first), clock(last), word.start, word.end)
        for word, (first, last) in zip(segment.words, known, strict=True)
    )
    return Cue(segment.source, start, end, tuple(words), estimated=spans is None)
