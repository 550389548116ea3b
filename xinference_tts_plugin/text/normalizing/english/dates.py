"""Dates, decades and times of day. A date of digits has its month first, unless it has dots or cannot."""

import regex

from ...characters import Match, Rules, after, before, one_of, pattern
from .numerals import END, PLURAL, START, YEAR, cardinal, ordinal, pairs, two_digits

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_SPELLINGS = [*_MONTHS, "Sept", *(month[:3] for month in _MONTHS)]
# In lower case these are verbs too, so they need a year or an ordinal beside them.
_VERBS = r"(?:may|march|mar)(?=,? [0-9]{4}| [0-9]{1,2}(?:st|nd|rd|th|,? [0-9]{4}))"
_LOWER = one_of({name.lower() for name in _SPELLINGS} - {"may", "march", "mar"})
_MONTH = f"(?:{one_of(_SPELLINGS)}|{one_of(map(str.upper, _SPELLINGS))}|{_LOWER}|{_VERBS})"
_DAY = r"(?:3[01]|[12][0-9]|0?[1-9])"
_NTH = "(?:st|nd|rd|th)?"
_HOUR, _MINUTE = "(?:2[0-4]|[01]?[0-9])", "[0-5][0-9]"
_HALF_DAY = r" ?[apAP]\.?[mM]\b"

_DATE_BEFORE = pattern(
    r"(?i)\b(?:(on|due|dated?|deadline|born|until|till|through|thru|since|starting|starts|ends|effective"
    r"|as of|scheduled|closed|open"
    r"|(?:mon|tues?|wed|wednes|thu|thurs?|fri|sat|satur|sun)(?:day)?|today|tomorrow|birthday|appointment|meeting)"
    r"|by|from|before|after|between)(?: is| was| for)?[.,:]? $"
)
_DATE_AFTER = pattern(rf" at [0-9]|,? {YEAR}\b")
_COUNTED = pattern(rf" (?:of\b|{PLURAL}|(?:cup|inch|mile|teaspoon|tablespoon|pound|acre|scale)\b)")
_USUAL_FRACTIONS = ("1/2", "1/3", "2/3", "1/4", "3/4", "1/8")


def _month(name: str) -> str:
    return next(month for month in _MONTHS if month.startswith(name.title()))


def _and_year(year: str | None) -> str:
    return f", {pairs(year)}" if year else ""


def _date(month: str, day: str, year: str | None = None) -> str | None:
    if int(month) > 12:
        month, day = day, month
    if int(month) > 12:
        return None
    return f"{_MONTHS[int(month) - 1]} {ordinal(day)}{_and_year(year)}"


def _short_date(m: Match) -> str:
    """4/15 is a fraction or a score unless the words around it make it a date."""
    cue = _DATE_BEFORE.search(before(m))
    likely = cue and (cue[1] or m[1] not in _USUAL_FRACTIONS) and not _COUNTED.match(after(m))
    if m[1] == "24/7" or not (likely or m[1].startswith("0") or _DATE_AFTER.match(after(m))):
        return m[0]
    dates = [_date(*written.split("/")) for written in (m[1], m[3]) if written]
    return f" {(m[2] or '').strip(' -–') or 'to'} ".join(filter(None, dates)) if all(dates) else m[0]


def _decade(text: str) -> str:
    return regex.sub("y$", "ie", pairs(text)) + "s"


def _time(m: Match) -> str:
    hour, minute = int(m[1]), int(m[2] or 0)
    words = [cardinal(hour)]
    if minute:
        words.append(two_digits(minute))
    elif not m[4]:
        words.append("o'clock" if 0 < hour < 13 else "hundred")
    if second := int(m[3] or 0):
        words.append(f"and {cardinal(second)} second{'s' * (second > 1)}")
    return " ".join(filter(None, [*words, m[4] and f"{m[4].upper()}M"]))


DATES = Rules(
    (
        rf"\b([0-9]{{4}})([\-/.])(1[0-2]|0?[1-9])\2({_DAY})(?:\b(?![\-.][0-9])|(T)(?=[0-9]))",
        lambda m: f"{_date(m[3], m[4], m[1])}{' ' * bool(m[5])}",
    ),
    (rf"{START}({_DAY})\.({_DAY})\.({YEAR}){END}", lambda m: _date(m[2], m[1], m[3]) or m[0]),
    (
        rf"{START}(?<![\-/])({_DAY})(?|(/)({_DAY})/([0-9]{{4}}|[0-9]{{2}})|(-)({_DAY})-([0-9]{{4}}"
        rf"|(?<=\b(?:on|dated?:?|born|due) [0-9\-]+)[0-9]{{2}})){END}(?!-[0-9])",
        lambda m: _date(m[1], m[3], m[4]) or m[0],
    ),
    (rf"{START}(?<!/)(1[0-2]|0?[1-9])/({YEAR}){END}", lambda m: f"{_MONTHS[int(m[1]) - 1]} {pairs(m[2])}"),
    # A card's month and year, or a coupon's month and day.
    (r"(?<=(?i:\bexp(?:ires|iry|iration)?(?: date)?(?: is)?)[.:]? )([01]?[0-9])/([0-9]{2})\b(?!/)", r"\1, \2"),
    (rf"{START}(?<!/)({_DAY}/{_DAY})(?:( ?[\-–] ?| (?:to|and|or|through|until) )({_DAY}/{_DAY}))?{END}", _short_date),
    (
        rf"\b(?|({_DAY})[\-/]({_MONTH})|({_MONTH})[\-/]({_DAY}))(?:[\-/]([0-9]{{4}}|[0-9]{{2}}))?\b",
        lambda m: f"{m[1]} {m[2]}{_and_year(m[3])}",
    ),
    (
        rf"\b({_MONTH})\.? ({_DAY}){_NTH}(?:[\-–]({_DAY}){_NTH})?\b(?![:.,]?[0-9]|%)",
        lambda m: f"{_month(m[1])} {ordinal(m[2])}" + (f" to {ordinal(m[3])}" if m[3] else ""),
    ),
    (
        rf"{START}(?:[Tt]he )?(?:({_DAY}){_NTH}[\-–])?({_DAY}){_NTH} (?:of )?({_MONTH})\b(?:\.(?= [0-9]))?",
        lambda m: (f"the {ordinal(m[1])} to " if m[1] else "") + f"the {ordinal(m[2])} of {_month(m[3])}",
    ),
    (rf"\b({_MONTH})[.\-]? ?({YEAR}){END}", lambda m: f"{_month(m[1])} {m[2]}"),
    (r"\b([0-9]{1,3}0)['’]?s ?[\-–] ?['’]?([0-9]{1,3}0)['’]?s\b", lambda m: f"{_decade(m[1])} to {_decade(m[2])}"),
    (
        r"(?|\b([12][0-9]{2}0)|['’]([2-9]0)|(?<=\b(?i:the|his|her|their|my|your|our|early|mid|late|low|high|upper)[ \-]"
        r"|(?:ties|0s),? (?:and |or |to )?)([2-9]0)"
        r"|\b([2-9]0)(?=s (?:music|songs?|style|movies?|rock|pop|kids?)))['’]?s\b",
        lambda m: _decade(m[1]),
    ),
)

# Other ways to write a time become 7:45, before a dot or a hyphen can be taken for something else.
CLOCK_FORMS = Rules(
    (
        rf"{START}(?<!\p{{Sc}})({_HOUR})\.({_MINUTE})"
        rf"(?={_HALF_DAY}| o['’]clock| noon| in the (?:morning|afternoon|evening)| (?:GMT|UTC|BST|CES?T|[ECMP][SD]T)\b"
        rf"|(?: ?[\-–] ?| (?:to|and|or|until) ){_HOUR}(?:[.:]{_MINUTE})?{_HALF_DAY})",
        r"\1:\2",
    ),
    (rf"{START}(1[0-2]|0?[1-9])({_MINUTE})(?= ?[ap]m\b)", r"\1:\2"),
    (rf"(?<=\b(?:at|until|by) )([01][0-9]|2[0-3])h({_MINUTE})\b", r"\1:\2"),
    (rf"(?<=\b(?:at|until|by) )([01][0-9]|2[0-3])({_MINUTE}) (?:hours|hrs)\b", r"\1:\2"),
    (rf"(?<=[0-9]:{_MINUTE}(?:{_HALF_DAY}\.?)?|[0-9]{_HALF_DAY}\.?) ?[\-–] ?(?=[0-9])", " to "),
    (r"(?<=[0-9]):00(?= o['’]clock| noon)", ""),
)
TIMES = Rules(
    (
        rf"{START}({_HOUR})(?::({_MINUTE})(?::({_MINUTE}))?(?![0-9])|(?={_HALF_DAY}))"
        r"(?: ?([apAP])\.?[mM]\b(?:\.(?!$))?)?",
        _time,
    ),
    (r"(?<=[0-9]):(?=[0-9])", " to "),
)
