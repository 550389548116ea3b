"""The words of a text as its writer sees them, each with its place in that text and with what is said for it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..utils.matching import boundaries
from .characters import CJK, pattern
from .markup import Wording

_EDGE = r"[\p{P}--[%‰#&@§]]"  # punctuation that is no part of the word beside it
_INNER = rf"[^\s{CJK}—–…，。！？；：、（）「」『』《》|]"
_WORD = pattern(rf"{CJK}|(?:(?<![\w)])[\-.](?=\p{{Sc}}?\d))?(?!{_EDGE})(?:{_INNER}|(?<=\d)–(?=\d))+(?<!{_EDGE})")
_SAID = pattern(rf"⟦[^⟧]*⟧|{CJK}|[[\p{{L}}\p{{N}}\p{{M}}'’]--{CJK}]+")


class WrittenWord(NamedTuple):
    text: str
    start: int  # offsets in the caller's text
    end: int
    spoken: str  # with the punctuation after it


class SourceMap:
    """From offsets in the wording, which has no markup, to those in the caller's text."""

    def __init__(self) -> None:
        self._length = 0
        self._starts: list[int] = []
        self._origins: list[tuple[int, int, bool]] = []  # a start, an end, and whether each character stands for one
        self._readings: list[Wording] = []  # with offsets in the wording

    def add(self, wording: Wording) -> str:
        text, start, end, reading = wording
        is_plain = len(text) == end - start and not reading
        if reading:
            self._readings.append(Wording(text, self._length, self._length + len(text), reading))
        if is_plain and self._origins and self._origins[-1][1:] == (start, True):
            self._origins[-1] = (self._origins[-1][0], end, True)
        elif text:
            self._starts.append(self._length)
            self._origins.append((start, end, is_plain))
        self._length += len(text)
        return text

    def span(self, start: int, end: int) -> tuple[int, int]:
        return self._origin(start)[0], self._origin(end - 1)[1]

    def readings(self, start: int, end: int) -> list[Wording]:
        """Those that overlap this part of the wording."""
        first = bisect_right(self._readings, start, key=lambda reading: reading.end)
        return self._readings[first : bisect_left(self._readings, end, key=lambda reading: reading.start)]

    def _origin(self, offset: int) -> tuple[int, int]:
        index = bisect_right(self._starts, offset) - 1
        start, end, is_plain = self._origins[index]
        place = start + offset - self._starts[index]
        return (place, place + 1) if is_plain else (start, end)


def word_spans(
    text: str, whole: Sequence[tuple[int, int]] = (), skipped: Sequence[tuple[int, int]] = ()
) -> Iterator[tuple[int, int]]:
    """Each span of `whole` is one word, and those of `skipped` have none. So is each Chinese or Japanese character."""
    done = 0
    for start, end in sorted([*whole, *skipped, (len(text), len(text))]):
        yield from (found.span() for found in _WORD.finditer(text, done, max(done, start)))
        if (start, end) in whole and start >= done:
            yield start, end
        done = max(done, end)


def shares(spoken: str, said_alone: Sequence[str]) -> list[str]:
    """`spoken`, cut into a part for each word. A word may be said a little differently alone than in its sentence."""
    said = list(_SAID.finditer(spoken))
    cuts = boundaries([_SAID.findall(text.lower()) for text in said_alone], [found[0].lower() for found in said])
    offsets = [*(found.start() for found in said), len(spoken)]
    return [spoken[offsets[start] : offsets[end]] for start, end in pairwise(cuts)]
