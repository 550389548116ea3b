"""Roman numerals, where the words beside them show that they are not initials, acronyms or the pronoun."""

import regex

from ...characters import Match, Rules, one_of
from .numerals import cardinal, ordinal

_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
_ONES = "(?:IX|IV|V?I{0,3})"
_SMALL = rf"(?=[IVX])X{{0,3}}{_ONES}\b(?<=[IVX])"
_ANY = rf"(?=[IVX]|[LC][IVXLC])C{{0,3}}(?:XC|XL|L?X{{0,3}}){_ONES}\b(?<=[IVXLC])"  # alone, L and C are letters
_LABEL = one_of(
    "chapter chapters act scene part parts book books volume vol. section article canto psalm sonnet stave letter "
    "episode season phase stage type class level grade tier title schedule table figure plate appendix annex amendment "
    "division category round war bowl vatican"
)
_TITLE = one_of("King Queen Pope Emperor Empress Tsar Czar Kaiser Prince Sultan Pharaoh Duke Patriarch")
_RULER = one_of(
    "Albert Alexander Alfonso Amenhotep Benedict Boniface Carlos Catherine Charles Christian Clement Constantine "
    "Cyrus Darius David Edward Elizabeth Felipe Ferdinand Francis Frederick George Gregory Gustav Harald Henry "
    "Innocent Isabella Ivan James John Joseph Julius Leo Leopold Louis Ludwig Margrethe Martin Mary Mehmed Napoleon "
    "Nicholas Otto Paul Peter Philip Pius Ptolemy Rameses Ramesses Ramses Richard Robert Sixtus Thomas Thutmose Urban "
    "Victor Wilhelm William"
)
_NAME = r"\p{Lu}\p{Ll}+"
_NO_PRONOUN = r"(?!I\b(?![,.:;)]|$| of\b| and\b|['’]s))"


def value(numeral: str) -> int:
    values = [_VALUES[letter] for letter in numeral.upper()]
    return sum(-one if one < later else one for one, later in zip(values, [*values[1:], 0], strict=True))


def _cardinals(m: Match) -> str:
    return regex.sub(r"\b[IVXLC]+\b", lambda numeral: cardinal(value(numeral[0])), regex.sub("[-–]", " to ", m[0]))


def _ordinal(m: Match) -> str:
    return ordinal(str(value(m[0])))


_MORE = rf"(?:(?:[\-–]|,? (?:and|or|to) |, ){_NO_PRONOUN}{_ANY})*"
ROMAN = Rules(
    (r"\bWW ?(II?)\b", r"World War \1"),
    # "The book I read" has the pronoun, and "Book I is short" has not.
    (
        rf"\b(?:(?=\p{{Lu}})(?i:{_LABEL}) (?!I['’][mdvl])|{_LABEL} {_NO_PRONOUN})\K{_ANY}(?!-\p{{Ll}}){_MORE}",
        _cardinals,
    ),
    (
        rf"\b(?i:chapter|act|scene|part|book|volume|page|canto) \K(?!i\b)(?=[ivx]+\b)(?i:{_SMALL})",
        lambda m: cardinal(value(m[0])),
    ),
    (
        rf"\b(?:{_TITLE}(?: {_NAME}){{1,2}} (?!I['’][mdvl])|{_RULER} {_NO_PRONOUN}(?![IVX]\. {_NAME})"
        rf"|{_RULER}(?: \p{{Lu}}\.| {_NAME}){{1,2}},? (?=II|IV))\K{_SMALL}",
        lambda m: f"the {_ordinal(m)}",
    ),
    (rf"\b(?!I\b){_SMALL}(?= (?i:century|dynasty|congress|olympiad))", _ordinal),
    (rf"\b{_NAME} \K(?=[IVX]{{2}})(?!XX+\b|IV [a-z]){_SMALL}", _cardinals),
    (rf"^(?=[IVXLC]{{2}}|[IVX]\.?$)(?!I$){_ANY}(?=[.:]|$)", _cardinals),  # a heading
)
