"""Finds the parts of a sequence in another that is nearly the same."""

from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from itertools import accumulate


def boundaries(parts: Sequence[Sequence[Hashable]], whole: Sequence[Hashable]) -> list[int]:
    """Where each part starts in `whole`, and then its length. Each that has items gets one, if there is room."""
    joined = [item for part in parts for item in part]
    starts = list(accumulate(map(len, parts), initial=0))
    if joined == list(whole):
        return starts
    places = [len(whole)] * (len(joined) + 1)
    for _, low, high, start, end in SequenceMatcher(None, joined, whole, autojunk=False).get_opcodes():
        places[low:high] = [start + round(step * (end - start) / (high - low)) for step in range(high - low)]
    found = [0, *(places[start] for start in starts[1:-1]), len(whole)][: len(starts)]
    for index in range(1, len(parts)):
        found[index] = max(found[index], found[index - 1] + bool(parts[index - 1]))
    for index in reversed(range(1, len(parts))):
        found[index] = max(0, min(found[index], found[index + 1] - bool(parts[index])))
    return found
