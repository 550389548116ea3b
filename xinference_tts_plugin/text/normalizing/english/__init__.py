"""Numbers, dates, money, units and abbreviations as English words. Each rule rewrites only what it matches."""

import regex

from ...characters import Match, Rules, after, before, one_of, pattern, table
from .amounts import AMOUNTS, GROUPING, MONEY, UNIT
from .codes import CODES, VERSIONS
from .dates import CLOCK_FORMS, DATES, TIMES
from .numerals import NUMBER, PLURAL, YEAR, number, pairs
from .roman import ROMAN

_TITLES = table(
    "Dr=Doctor, Mr=Mister, Mrs=Missus, Prof=Professor, St=Saint, Mt=Mount, Capt=Captain, Sgt=Sergeant, Lt=Lieutenant"
)
_SHORT = table(
    "St=Street, Dr=Drive, Ave=Avenue, Rd=Road, Blvd=Boulevard, Jr=Junior, Sr=Senior, etc=et cetera, vs=versus,"
    "approx=approximately, e.g=for example, i.e=that is"
)
_LABELS = table(
    "No=number, no=number, p=page, pp=pages, Fig=figure, fig=figure, Vol=volume, vol=volume, ext=extension,"
    "Ext=extension, Apt=apartment, apt=apartment"
)
_SIGNS = table(
    "+=plus, *=times, ×=times, x=times, ÷=divided by, <=less than, >=greater than, ^=to the power of, ==equals,"
    "≈=is about, ±=plus or minus, ≤=at most, ≥=at least, −=minus, <==at most, >==at least, ≠=is not"
)
_DIGIT = pattern("[0-9]")
_PLURAL_NEXT = pattern(f" {PLURAL}")
_YEAR_BEFORE = pattern(r"(?i)\b(?:in|since|by|until|the|year) $")


def _label(m: Match) -> str:
    name = _LABELS[m[1] or "no"]
    return "" if before(m).lower().endswith((f"{name} ", f"{name}: ", f"{name} is ")) else f"{name} "


def _plain_number(m: Match) -> str:
    counts = _PLURAL_NEXT.match(after(m)) and not _YEAR_BEFORE.search(before(m))
    words = pairs(m[0]) if regex.fullmatch(YEAR, m[0]) and not counts else number(m[0])
    return " " * before(m, 1).isalpha() + words + " " * after(m, 1).isalpha()


_WORDS = Rules(
    # After a name, "St." and "Dr." are roads.
    (rf"\b(?<!\w,? [A-Z0-9]\w* (?=St|Dr))({one_of(_TITLES)})\.(?= \p{{Lu}})", lambda m: _TITLES[m[1]]),
    (rf"\b({one_of(_SHORT)})(?:\.(?!$)|(?=\.$))", lambda m: _SHORT[m[1]]),
    (r" ?& ?", " and "),
    (r"(?<=\b[A-G])#", " sharp"),
    (r"(?<=\b[A-Za-z])\+\+", " plus plus"),
    (r"(?<=\s)[+=](?=\s)|(?<=\b[a-z])=(?=\w)|[×÷≈±≤≥≠]", lambda m: f" {_SIGNS[m[0]]} "),
    (r"(?<=[A-Za-z]{2})\.(?=[a-z]{2,4}\b)", " dot "),  # a file's or a host's name
    (r"@", " at "),
    (r"(?<!\S)\$(?!\S| [0-9])(?<![0-9] .)", "dollar"),
    (r"§", " section "),
    (r"(?<=[0-9])º", "°"),
    (r" {2,}", " "),
)
_LABELLED = Rules(
    (rf"\b({one_of(_LABELS)})\. ?#?(?=[0-9])|#(?=[0-9]+\b)", _label),
    (r"(?<=\b(?i:about|around|approximately|roughly|nearly|almost|circa|some|estimated) )~ ?", ""),
    (r"~ ?(?=\p{Sc}?[0-9])(?<![0-9] ?~ ?)", "about "),
    (r"(?<=\b(?i:minus|negative) )[\-−](?=[0-9])|(?<=\b(?i:plus) )\+(?=[0-9])", ""),
)
_ARITHMETIC = Rules(
    (rf"\b{YEAR}(?=[\-–][0-9]+ ?{UNIT}\b(?<![0-9]s))", lambda m: f"{int(m[0]):,}"),  # an amount, not a year
    (r"(?<=[0-9]) ?[\-–] ?(?=[0-9][0-9. +*\-]{0,40}(?:=|equals))", " minus "),
    (r"(?<=[A-Za-z]-[0-9]+)-(?=[0-9])|(?<=[0-9])-(?=[0-9]+-[A-Za-z]{1,2}\b)", " "),  # parts of a name, not a range
    (
        rf"(?<=[0-9](?:%|[kKMB])?)(?<!{MONEY}{NUMBER}(?=[\-–][0-9]))(?:[\-–~]| [\-–] )(?={MONEY}?[0-9])(?![1-9]/[0-9])",
        " to ",
    ),
    (rf"(?<![\w)%])[\-−](?={MONEY}?\.?[0-9])", "minus "),
    (
        r"(?<=[0-9)]) ?([+*x^=−]) ?(?=[0-9(]|minus)(?<!\b0x)|([<>]=?|\+) ?(?=[0-9])|(?<=[0-9])(\+)",
        lambda m: f" {_SIGNS[m[1] or m[2] or m[3]]} ",
    ),
)
_REST = Rules(
    (r"(?<=[A-Za-z])-(?=[0-9])", " "),
    (r"(?<=[0-9]) ?/ ?(?=[0-9])", " slash "),
    (NUMBER, _plain_number),
    ("%", " percent"),
)
_NUMBERS = (DATES, CLOCK_FORMS, _LABELLED, CODES, GROUPING, VERSIONS, _ARITHMETIC, TIMES, AMOUNTS, _REST)


def verbalize(text: str) -> str:
    text = _WORDS.apply(ROMAN.apply(text))
    if _DIGIT.search(text):
        for rules in _NUMBERS:
            text = rules.apply(text)
    return text
