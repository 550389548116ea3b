"""A text against what a listener heard."""

from difflib import SequenceMatcher
from typing import NamedTuple

import regex
from anyascii import anyascii

from .characters import CJK, pattern

MIN_LETTERS = 3  # a listener often drops or adds a shorter word by itself
MIN_LIKENESS = 0.4  # of a misheard phrase's letters to the right ones

_WORD = pattern(rf"{CJK}|[\w--{CJK}]+")


class Difference(NamedTuple):
    kind: str  # "missing", "added", "repeated" or "garbled"
    words: str
    letters: int  # how much speech it concerns


def words(text: str) -> list[str]:
    """Without case or punctuation. In a script that has no spaces, each character counts as one."""
    return _WORD.findall(regex.sub("['’]", "", text.lower()))


def word_error_rate(expected: str, heard: str) -> float:
    """Word edits per expected word."""
    wanted, got = words(expected), words(heard)
    edits = list(range(len(got) + 1))
    for row, word in enumerate(wanted, 1):
        above, edits = edits, [row]
        for column, other in enumerate(got):
            edits.append(min(above[column] + (word != other), above[column + 1] + 1, edits[-1] + 1))
    return edits[-1] / len(wanted)


def differences(expected: str, heard: str) -> list[Difference]:
    """Those that another spelling cannot explain. Words are compared in Latin letters, so Chinese goes by its sound."""
    wanted, got = words(expected), words(heard)
    wanted_sounds, got_sounds = ([anyascii(word).lower() for word in side] for side in (wanted, got))
    found = []
    for change, a, b, c, d in SequenceMatcher(None, wanted_sounds, got_sounds, autojunk=False).get_opcodes():
        if change == "equal":
            continue
        said, written = "".join(got_sounds[c:d]), "".join(wanted_sounds[a:b])
        surplus = len(said) - len(written)
        is_large = abs(surplus) >= (
            max(MIN_LETTERS + 1, 0.4 * max(len(said), len(written))) if change == "replace" else MIN_LETTERS
        )
        if change == "insert" and got[c:d] in (got[max(0, 2 * c - d) : c], got[d : 2 * d - c]):
            found.append(Difference("repeated", " ".join(got[c:d]), surplus))
        elif is_large and surplus > 0 and d - c > b - a:
            found.append(Difference("added", " ".join(got[c:d]), surplus))
        elif is_large and surplus < 0 and d - c < b - a:
            found.append(Difference("missing", " ".join(wanted[a:b]), -surplus))
        elif b - a > 2 and change == "replace" and SequenceMatcher(None, said, written).ratio() < MIN_LIKENESS:
            found.append(Difference("garbled", " ".join(wanted[a:b]), len(written)))
    return found
