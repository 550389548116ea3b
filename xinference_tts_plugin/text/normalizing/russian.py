"""What the words around a Russian number show of its case."""

import regex

from ..characters import Match, Rule, before, one_of
from .cldr import spell

_OBLIQUE = one_of(
    "без более больше менее меньше около свыше до из от с со у для после кроме против вместо среди к ко о об при над "
    "под перед между течение порядка нет хватает из-за старше младше выше ниже дороже дешевле"
)
_ACCUSATIVE = one_of("в во на за через по")
_MANY = one_of("лет минут секунд человек раз тысяч штук недель копеек евро книг страниц")
_DAY_FORMS = {"к": "neuter-dative", "ко": "neuter-dative"} | dict.fromkeys(("на", "по", "за", "сегодня"), "neuter")
_YEAR_FORMS = {"год": "masculine", "года": "masculine-genitive", "году": "masculine-locative"}


def _last_word(text: str) -> str:
    return "".join(text.lower().split()[-1:])


def is_nominative(before: str) -> bool:
    """Whether nothing just before a number asks for a case with another form."""
    return not regex.fullmatch(rf"{_OBLIQUE}|дости\w+|и|или", _last_word(before))


def counts(before: str, value: int, noun: str | None) -> bool:
    """Whether the number's plain form is right. Its noun then has the ending that this number gives it."""
    if not is_nominative(before):
        return False
    if noun is None:
        return not regex.fullmatch(_ACCUSATIVE, _last_word(before))
    last = 0 if 10 < value % 100 < 20 else value % 10
    if last == 1:
        return bool(regex.fullmatch("рубль|день|час|процент|доллар|раз", noun))
    if last == 2:  # два or две
        return bool(regex.fullmatch("рубля|дня|часа|года|процента|доллара|раза|месяца|человека", noun))
    return bool(regex.fullmatch(r"\w{2,}(?:[^а][ая]|ы|[^м]и)" if last in (3, 4) else rf"\w+(?:ов|ев|ей)|{_MANY}", noun))


def _day(m: Match) -> str:
    return spell(int(m[0]), "ru", "ordinal-" + _DAY_FORMS.get(_last_word(before(m)), "neuter-genitive"))


def _year(m: Match) -> str:
    word = _last_word(before(m))
    name = m[2] if m[2] != "г." else "году" if word in ("в", "к") else "года"
    form = "masculine-dative" if word == "к" else _YEAR_FORMS[name]
    stop = "." * (m[2] == "г." and m.end() == len(m.string))
    return f"{spell(int(m[1]), 'ru', f'ordinal-{form}').removeprefix('одна ')} {name}{stop}"


def _time(m: Match) -> str:
    if not is_nominative(before(m)):
        return m[0]
    minutes = [m[2]] if m[2][0] != "0" else m[2]
    return " ".join([spell(int(m[1]), "ru"), *(spell(int(part), "ru") for part in minutes)])


def calendar(month: str) -> list[Rule]:
    """Rules for days, years and times. `month` is a pattern for the months' names."""
    return [
        # The library gives a round hundred no ordinal ending.
        (r"(?<![\w\-–])(1(?!.00)[0-9]{3}|20[0-9]{2}) (год[ау]?\b|г\.)", _year),
        (rf"(?<![\w\-–])(?:3[01]|[12][0-9]|0?[1-9])(?= {month}\b)", _day),
        (r"(?<=\b[Вв] )(2[0-3]|1[0-9]|0?[2-9]):([0-5][0-9])(?![0-9:])", _time),
    ]
