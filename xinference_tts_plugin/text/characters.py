"""Classes of characters, for patterns compiled with `regex.V1`."""

from collections.abc import Callable

import regex

CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}ー]"
UNSPACED = rf"[{CJK}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}\p{{Tibetan}}]"  # written with no spaces between words
SPACED = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{UNSPACED}]"

_SAYABLE = regex.compile(r"[[\p{L}\p{N}]--\p{Default_Ignorable_Code_Point}]", regex.V1)
_SURROGATE = regex.compile(r"\p{Cs}")


def pattern(source: str) -> regex.Pattern[str]:
    return regex.compile(source, regex.V1)


class Rules:
    """Substitutions that are made in order, so each sees the result of those before it."""

    def __init__(self, *rules: tuple[str, str | Callable[[regex.Match[str]], str]]) -> None:
        self._rules = [(pattern(source), replacement) for source, replacement in rules]

    def apply(self, text: str) -> str:
        for rule, replacement in self._rules:
            text = rule.sub(replacement, text)
        return text


def has_words(text: str) -> bool:
    return _SAYABLE.search(text) is not None


def well_formed(text: str) -> str:
    """JSON can carry half an emoji, which UTF-8 cannot, and a NUL, at which C libraries stop reading."""
    return _SURROGATE.sub("\ufffd", text).replace("\0", " ")


def size(text: str) -> int:
    return len(text.encode(errors="replace"))
