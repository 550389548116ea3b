"""SSML's say-as. The result is normalised like any text, so a kind with no rule here is read as usual."""

import datetime
from collections.abc import Callable
from contextlib import suppress

import regex
from babel.dates import format_skeleton

from . import chinese, european, japanese, korean
from .cldr import MAX_DIGITS, spell
from .english import numerals, roman

_CARDINALS: dict[str, Callable[[int], str]] = {
    "en": numerals.cardinal,
    "zh": chinese.cardinal,
    "ja": japanese.cardinal,
    "ko": korean.cardinal,
}
_ORDINAL_FORMS = {"de": "ordinal", "ja": "ordinal", "ko": "ordinal-native"}
_LANGUAGES = (*_CARDINALS, *european.LANGUAGES)
_SPELLED = ("characters", "character", "spell-out", "verbatim", "letters", "digits", "number_digit", "telephone")


def say_as(text: str, kind: str, format: str, language: str) -> str:
    if kind in _SPELLED or format in ("digits", "telephone"):
        groups = regex.findall(r"[\p{L}\p{N}\p{M}]+|[@&+#%]", text)
        return ", ".join(" ".join(_character(one, language) for one in regex.findall(r"\X", group)) for group in groups)
    if kind in ("expletive", "bleep"):
        return ""
    if language not in _LANGUAGES:
        return text
    if kind in ("cardinal", "number", "ordinal") and (value := _integer(text)) is not None:
        return _ordinal(value, language) if "ordinal" in (kind, format) else _cardinal(value, language)
    if kind == "date":
        with suppress(ValueError):
            return _date(text, format, language)
    if kind == "time" and regex.fullmatch(r"[0-9]{1,2}\.[0-9]{2}", text):
        return text.replace(".", ":")
    if kind == "fraction":
        text = regex.sub(r"(?<=[0-9])\+(?=[0-9])", " ", text)
        return regex.sub(r"\b([0-9]{1,6})/([1-9][0-9]{1,5})\b", _english_fraction, text) if language == "en" else text
    return text


def _character(character: str, language: str) -> str:
    if character in "0123456789" and language in _LANGUAGES:
        return _cardinal(int(character), language)
    return "plus" if (character, language) == ("+", "en") else character.upper()


def _integer(text: str) -> int | None:
    if regex.fullmatch("[IVXLCDM]{1,15}", text):
        return roman.value(text)
    found = regex.fullmatch(r"([0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?:st|nd|rd|th|\.)?", text)
    return int(found[1].replace(",", "")) if found and len(found[1].replace(",", "")) <= MAX_DIGITS else None


def _cardinal(value: int, language: str) -> str:
    return _CARDINALS[language](value) if language in _CARDINALS else spell(value, language)


def _ordinal(value: int, language: str) -> str:
    if language == "ru" and value >= 100:  # the library lacks many of these
        return f"{value}-й"
    if language == "en":
        return numerals.ordinal(str(value))
    return (
        f"第{value}" if language == "zh" else spell(value, language, _ORDINAL_FORMS.get(language, "ordinal-masculine"))
    )


def _english_fraction(found: regex.Match[str]) -> str:
    return f"{found[1]} {numerals.ordinal(found[2])}{'s' * (found[1] != '1')}"


def _date(text: str, format: str, language: str) -> str:
    """Written as the language writes a date in full. Raises ValueError if the text does not fit the format."""
    numbers = regex.findall("[0-9]{1,4}", text)
    if regex.fullmatch("[0-9?]{8}", text):
        widths = {"y": 4, "m": 2, "d": 2}
        format = "".join(dict.fromkeys(format or "ymd"))
        numbers = list(regex.fullmatch("".join(f"(.{{{widths.get(key, 0)}}})" for key in format) + ".*", text).groups())
    order = "".join(dict.fromkeys(format)) or ("md" if language in _CARDINALS else "dm")
    if regex.search(r"\p{L}", text) or not set(order) <= set("ymd") or order in ("y", "d"):
        return text
    fields = dict(zip(order, map(int, numbers), strict=True))
    year = fields.get("y", 2000)
    date = datetime.date(year + (2000 if year < 50 else 1900) * (year < 100), fields.get("m", 1), fields.get("d", 1))
    return format_skeleton("y" * ("y" in fields) + "MMMM" + "d" * ("d" in fields), date, locale=language)
