"""Classes of characters, for patterns compiled with `regex.V1`."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TypeAlias

import regex

Match: TypeAlias = regex.Match[str]
Replacement: TypeAlias = str | Callable[[Match], str]
Rule: TypeAlias = tuple[str, Replacement]

CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}ー]"
KANA = r"[\p{Hiragana}\p{Katakana}]"
UNSPACED = rf"[{CJK}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}\p{{Tibetan}}]"  # written with no spaces between words
SPACED = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{UNSPACED}]"

_SAYABLE = regex.compile(r"[[\p{L}\p{N}]--\p{Default_Ignorable_Code_Point}]", regex.V1)
_SURROGATE = regex.compile(r"\p{Cs}")


def pattern(source: str) -> regex.Pattern[str]:
    return regex.compile(source, regex.V1)


class Rules:
    """Substitutions that are made in order, so each sees the result of those before it."""

    def __init__(self, *rules: Rule) -> None:
        self._sources = rules

    @cached_property
    def _rules(self) -> list[tuple[regex.Pattern[str], Replacement]]:
        """Compiled on first use, since most processes that import the rules read no text."""
        return [(pattern(source), replacement) for source, replacement in self._sources]

    def apply(self, text: str) -> str:
        for rule, replacement in self._rules:
            text = rule.sub(replacement, text)
        return text


def table(text: str) -> dict[str, str]:
    """A mapping that is written as `key=value, key=value`."""
    return dict(entry.strip().rsplit("=", 1) for entry in text.split(","))


def one_of(words: Iterable[str] | str) -> str:
    """A pattern for any of these, the longest first. A string is split at its spaces."""
    choices = sorted(words.split() if isinstance(words, str) else words, key=len, reverse=True)
    return f"(?:{'|'.join(map(regex.escape, choices))})"


def before(found: Match, reach: int = 60) -> str:
    return found.string[max(0, found.start() - reach) : found.start()]


def after(found: Match, reach: int = 60) -> str:
    return found.string[found.end() : found.end() + reach]


def has_words(text: str) -> bool:
    return _SAYABLE.search(text) is not None


def well_formed(text: str) -> str:
    """JSON can carry half an emoji, which UTF-8 cannot, and a NUL, at which C libraries stop reading."""
    return _SURROGATE.sub("\ufffd", text).replace("\0", " ")


def size(text: str) -> int:
    return len(text.encode(errors="replace"))
