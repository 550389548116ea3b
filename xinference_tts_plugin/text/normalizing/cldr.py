"""Numbers and units in words, from Unicode's locale data."""

from collections.abc import Callable
from functools import cache

from babel.units import format_unit
from unicode_rbnf import RbnfEngine

from ..characters import one_of, table

MAX_DIGITS = 12  # a longer number is more likely a code
DECIMAL = r"(?:(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?)"

UNITS = table(
    "%=concentr-percent, °C=temperature-celsius, km/h=speed-kilometer-per-hour, km²=area-square-kilometer,"
    "m²=area-square-meter, km=length-kilometer, m=length-meter, cm=length-centimeter, mm=length-millimeter,"
    "kg=mass-kilogram, g=mass-gram, mg=mass-milligram, l=volume-liter, L=volume-liter, ml=volume-milliliter,"
    "mL=volume-milliliter, kW=power-kilowatt, GB=digital-gigabyte, MB=digital-megabyte, км/ч=speed-kilometer-per-hour,"
    "км=length-kilometer, м=length-meter, см=length-centimeter, мм=length-millimeter, кг=mass-kilogram,"
    "мг=mass-milligram, мл=volume-milliliter"
)
UNIT = rf"{one_of(UNITS)}(?![\p{{Latin}}\p{{Cyrillic}}0-9²³'’/])"

_engine = cache(RbnfEngine.for_language)


def spell(value: int, language: str, form: str = "numbering") -> str:
    """`form` names one of the language's rule sets, such as "cardinal-feminine"."""
    words = _engine(language).format_number(value, ruleset_names=[f"spellout-{form}"]).text
    return words.replace("\xad", "")


def spellings(value: int, language: str) -> set[str]:
    """As a cardinal and as an ordinal, in every gender and case."""
    forms = (name.removeprefix("spellout-") for name in _engine(language).rulesets if name.startswith("spellout-"))
    return {spell(value, language, form) for form in forms if form.startswith(("cardinal", "ordinal", "numbering"))}


def decimal(written: str, cardinal: Callable[[int], str], point: str) -> str:
    """What `DECIMAL` matches, with its fraction digit by digit. One that looks like a code stays as written."""
    whole, _, fraction = written.replace(",", "").partition(".")
    if len(whole) > MAX_DIGITS or (whole[0] == "0" and len(whole) > 1):
        return written
    return cardinal(int(whole)) + point * bool(fraction) + "".join(cardinal(int(digit)) for digit in fraction)


def with_unit(words: str, value: float, unit: str, language: str) -> str:
    """The number's words and the unit's name, in the order and the plural form that the language gives them."""
    return format_unit(value, UNITS[unit], format="0", locale=language).replace(f"{value:.0f}", words, 1)
