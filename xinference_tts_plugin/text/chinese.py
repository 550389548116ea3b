"""Numbers, dates, money and units as Chinese words, by wetext."""

from collections.abc import Callable
from functools import cache

import regex
from loguru import logger

from .characters import Rules, pattern

_DIGITS = str.maketrans("0123456789.", "零一二三四五六七八九点")
_CODE_DIGITS = str.maketrans("0123456789", "零幺二三四五六七八九")
_CLAUSE = pattern(r"[\p{Han}\p{Latin}\p{Sc}0-9 .,:/%°²³~+\-*×÷=<>]{1,200}")
_DIGIT = pattern("[0-9]")
_WORDS = pattern(r"\p{Han}|[A-Za-z]{5,}")  # shorter Latin words may be units
# What wetext would misread.
_RULES = Rules(
    (r"(?<=[0-9])：(?=[0-9])", ":"),
    (r"(?<=[0-9]) (?=\p{Han})|(?<=\p{Han}) (?=[0-9])", ""),
    (r"(?<=[A-Za-z])-(?=[0-9])", " "),
    (r"(?<=[0-9](?:%|°C|:[0-9]{2}))[\-~～–—](?=[0-9])|(?<=[0-9])[～–—](?=[0-9])", "到"),
    (r"(?<=[0-9]) ?\* ?(?=[0-9])", "乘"),
    (r"(?<![0-9.])(?:2(?=月|号|楼|年级)|(?<=月)2(?=日))", "二"),
    (r"(?<![0-9.第])2(?=点)", "两"),
    (r"(?<![0-9])[0-9]{1,3}(?:\.[0-9]+){2,}", lambda m: m[0].translate(_DIGITS)),
    # Thirteen digits or more are a round amount, or else the number of a card or an order.
    (r"(?<![0-9.])([1-9][0-9]{4,7})0{8}(?![0-9.])", r"\1亿"),
    (r"(?<![0-9.])[0-9]{13,}", lambda m: m[0].translate(_CODE_DIGITS)),
)


@cache
def normalizer() -> Callable[[str], str]:
    from wetext import Normalizer  # loads all its transducers on import

    return Normalizer(lang="zh", operator="tn", traditional_to_simple=False).normalize


def _clause(found: regex.Match[str]) -> str:
    written = found[0]
    if not _DIGIT.search(written):
        return written
    normalize = normalizer()
    try:
        spoken = normalize(written)
    except Exception:  # wetext signals text that it cannot parse with assertions and index errors
        spoken = ""
    if not spoken or not all(word.lower() in spoken.lower() for word in _WORDS.findall(written)):
        logger.warning("Could not read the numbers in a Chinese clause, so it stays as written.")
        return written
    return " " * written.startswith(" ") + spoken + " " * written.endswith(" ")


def verbalize(text: str) -> str:
    if not _DIGIT.search(text):
        return text
    return _CLAUSE.sub(_clause, _RULES.apply(text))
