"""Numbers, dates, money and units in German, French, Spanish, Portuguese, Italian and Russian.

A number keeps its digits where its gender or case depends on words that we do not know. The model then chooses.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import regex
from babel import Locale
from babel.dates import get_month_names

from ..characters import Match, Rule, Rules, after, before, one_of, pattern, table
from . import russian
from .cldr import MAX_DIGITS, UNIT, spell, with_unit


@dataclass(frozen=True)
class Phrases:
    comma: str
    minus: str
    date: str  # a format for a day, a month's name and a year
    code: str  # a pattern for the words that announce a code
    currencies: dict[str, str]  # the forms for one/few/many, or one/many. "*" marks a feminine name
    cents: str  # a format for the whole amount and the hundredths
    of: str = ""  # between "millions" and what they count


LANGUAGES = {
    "de": Phrases(
        "Komma", "minus", "{}. {} {}", r"\w*(?:code|nummer)|PIN|TAN|PLZ|Postleitzahl",
        table("€=Euro, $=Dollar, £=Pfund, ¥=Yen, ₽=Rubel, CHF=Franken"), "{} {}",
    ),
    "fr": Phrases(
        "virgule", "moins", "{} {} {}", r"code(?: \w+){0,2}|PIN",
        table("€=euro/euros, $=dollar/dollars, £=*livre/livres, ¥=yen/yens, CHF=franc/francs"), "{} {}", "de ",
    ),
    # In most of the Spanish-speaking world, $ is a peso.
    "es": Phrases(
        "coma", "menos", "{} de {} de {}", r"código(?: \w+){0,2}|clave|PIN",
        table("€=euro/euros, US$=dólar/dólares, £=*libra/libras, ¥=yen/yenes"), "{} con {}", "de ",
    ),
    "pt": Phrases(
        "vírgula", "menos", "{} de {} de {}", r"código(?: \w+){0,2}|senha|PIN",
        table("€=euro/euros, R$=real/reais, $=dólar/dólares, £=*libra/libras, ¥=iene/ienes"), "{} e {}", "de ",
    ),
    "it": Phrases(
        "virgola", "meno", "{} {} {}", r"codice(?: \w+){0,2}|PIN|CAP",
        table("€=euro, $=dollaro/dollari, £=*sterlina/sterline, ¥=yen, CHF=franco/franchi"), "{} e {}", "di ",
    ),
    "ru": Phrases(
        "запятая", "минус", "{} {} {} года", r"код(?: \w+)?|пароль|индекс",
        table("₽=рубль/рубля/рублей, €=евро, $=доллар/доллара/долларов, £=фунт/фунта/фунтов"), "{} {}",
    ),
}  # fmt: skip
_SPELLINGS = table("EUR=€, USD=US$, GBP=£, BRL=R$, RUB=₽, руб.=₽, руб=₽")
_CENTS = {"pt": "R$=centavo/centavos", "ru": "₽=*копейка/копейки/копеек"}
_SIGN = rf"(?<!\p{{L}})(?:{one_of(_SPELLINGS)}|US\$|R\$|CHF|[€$£¥₽])(?!\p{{L}})"
_MILLIONS = r"(?:Million(?:en)?|Milliarden?|milli(?:on|ard)s?|mill[óo]n(?:es)?|[mb]ilh(?:ão|ões)|mili(?:on|ard)[eio])\b"
_N = r"(?:(?:[1-9][0-9]{0,2}(?:(?:\.[0-9]{3})+|(?: [0-9]{3})+)(?![0-9])|[0-9]+)(?:,[0-9]+)?)"
# Digits that are joined to other digits or to letters may be anything.
_START = r"(?<![\w$€£¥₽]|[0-9][.,:/\-– ]|\p{L}-|[$€£¥₽] )"
_END = r"(?![\w°ºª%]|[.,:/\-– ][0-9]|-\p{L}| ?[$€£¥₽])"
_DAY, _MONTH = "(?:3[01]|[12][0-9]|0?[1-9])", "(?:1[0-2]|0?[1-9])"
_HOUR, _MINUTE = "(2[0-4]|[01]?[0-9])", "([0-5][0-9])"
_MASCULINE = (
    r"(?:euro|d[óo]lar(?:e)?|dollar|peso|año|ano|an|d[íi]a|jour|minuto|segundo|mes(?:e)?|metro|(?:kiló|quilô)metro|kilo)s?"
    r"|reais|ann[oi]|giorn[oi]|minuti|dollari"
)
_YEAR_BEFORE = pattern(r"(?i)\b(?:en|em|nel|año|ano) $")
_GERMAN_PREPOSITION = pattern(r"\b(?:für|um|mit|von|ab|bei|zu|nach|auf|unter|über) $")
_NO_NOUN = one_of("y e et und o ou oder de di du del a à en em por per par pour es est é è ist")


class _Reader:
    def __init__(self, language: str) -> None:
        self.language = language
        self.phrases = phrases = LANGUAGES[language]
        self.months = get_month_names("wide", locale=language)
        month = f"(?i:{one_of(self.months.values())})"
        self.rules = Rules(
            (rf"{_START}([0-9]{{4}})-({_MONTH})-({_DAY}){_END}", lambda m: self._date(m[3], m[2], m[1])),
            (rf"{_START}({_DAY})([./\-])({_MONTH})\2([0-9]{{4}}){_END}", lambda m: self._date(m[1], m[3], m[4])),
            (rf"(?i)\b(?:{phrases.code})(?: (?:ist|lautet|est|es|é|è)| ?[:—])? \K[0-9]{{4,}}{_END}", self._digits),
            (r"(?<![\w)])[\-−](?=[0-9])", f"{phrases.minus} "),
            *self._calendar(month),
            (
                rf"({_SIGN}) ?({_N})( {_MILLIONS})?(?![.,]?[0-9]|\p{{L}}| mil\b)",
                lambda m: self._money(m, m[2], m[3], m[1]),
            ),
            (rf"{_START}({_N})( {_MILLIONS})? ?({_SIGN})", lambda m: self._money(m, m[1], m[2], m[3])),
            (rf"{_START}({_N}) ?({UNIT})", self._measure),
            (rf"{_START}{_N}{_END}", self._plain),
        )

    def _calendar(self, month: str) -> Sequence[Rule]:
        """The rules for days and times, which each language says in its own way."""
        say = self._say
        if self.language == "ru":
            return russian.calendar(month)
        if self.language == "de":
            return [
                (rf"{_START}({_DAY})\.(?= {month}\b)", _german_day),
                (
                    r"(?<=\b(?i:am|im|vom|zum|zur|beim|dem|den|des) )([1-9][0-9]?)\.(?= \p{L})",
                    lambda m: say(m[1], "ordinal-n"),
                ),
                (
                    rf"{_START}{_HOUR}(?::{_MINUTE}(?: Uhr|(?<=\b(?:um|ab|bis|gegen|von) .{{4,5}}))"
                    rf"|\.{_MINUTE} Uhr| Uhr)\b",
                    lambda m: f"{say(m[1], 'cardinal-masculine')} Uhr{self._minutes(m[2] or m[3])}",
                ),
                (
                    rf"{_START}1[1-9][0-9]{{2}}{_END}(?! \p{{Lu}}(?<!(?:Jahre?|{month}) [0-9]+ .))",
                    lambda m: say(m[0], "numbering-year"),
                ),
            ]
        first = {"fr": "premier", "es": "primero", "pt": "primeiro", "it": "primo"}[self.language]
        hours = {"fr": "heure/heures", "pt": "hora/horas"}.get(self.language)
        with_h = f" ?h(?: ?{_MINUTE})?" if hours else "((?!))"  # 14h30
        joint = {"fr": "", "es": " y", "pt": " e", "it": " e"}[self.language]

        def time(m: Match) -> str:
            hour = say(m[1], "cardinal-feminine") + (f" {self._form(hours, int(m[1]))}" if hours else "")
            minutes = self._minutes(m[2] or m[3])
            return hour + joint * bool(minutes) + minutes

        return [
            (rf"{_START}0?1(?:er|\.?[º°])?(?= (?:de )?{month}\b)", first),
            (rf"{_START}{_DAY}(?= (?:de )?{month}\b)", lambda m: say(m[0])),
            (rf"{_START}{_HOUR}(?::{_MINUTE}(?: ?h(?:oras|eures)?)?|{with_h}){_END}", time),
        ]

    def _say(self, digits: str, form: str = "numbering") -> str:
        return spell(int(digits), self.language, form)

    def _minutes(self, digits: str | None) -> str:
        return f" {self._say(digits)}" if digits and int(digits) else ""

    def _digits(self, m: Match) -> str:
        return " ".join(map(self._say, m[0]))

    def _date(self, day: str, month: str, year: str) -> str:
        return self.phrases.date.format(int(day), self.months[int(month)], year)

    def _form(self, forms: str, value: float) -> str:
        names = forms.lstrip("*").split("/")
        category = Locale.parse(self.language).plural_form(value)
        return names[0] if category == "one" else names[len(names) // 2 if category == "few" else -1]

    def _number(self, written: str, form: str) -> str | None:
        whole, _, fraction = regex.sub("[. ]", "", written).partition(",")
        if len(whole) > MAX_DIGITS or (whole[0] == "0" and len(whole) > 1):
            return None
        if not fraction:
            return self._say(whole, form)
        # Three decimals may be thousands, as English and much of Latin America write them.
        if self.language == "ru" or (len(fraction) == 3 and whole != "0"):
            return None
        by_digit = self.language == "de" or fraction[0] == "0" or len(fraction) > 2
        decimals = " ".join(map(self._say, fraction if by_digit else [fraction]))
        return f"{self._say(whole)} {self.phrases.comma} {decimals}"

    def _count(self, written: str, forms: str) -> str | None:
        words = self._number(written, "cardinal-feminine" if forms.startswith("*") else "cardinal-masculine")
        return words and self._linked(words, self._form(forms, _value(written)))

    def _linked(self, words: str, name: str) -> str:
        of = self.phrases.of if regex.search(f"{_MILLIONS}$", words) else ""
        return f"{words} {of}{name}".replace("de euro", "d'euro" if self.language == "fr" else "de euro")

    def _money(self, m: Match, amount: str, millions: str | None, sign: str) -> str:
        sign = _SPELLINGS.get(sign, sign)
        forms = self.phrases.currencies.get(sign) or self.phrases.currencies.get(sign.removeprefix("US"))
        if not forms or not self._is_nominative(m, amount):
            return m[0]
        stop = "." * (m[0].endswith(".") and not after(m))
        if millions:
            words = self._number(amount, "cardinal-feminine" if self.language == "de" else "cardinal-masculine")
            return self._linked(words + millions, self._form(forms, 5)) if words else m[0]
        whole, _, cents = amount.partition(",")
        if len(cents) != 2:
            whole, cents = amount, "00"
        if not (words := self._count(whole, forms)):
            return m[0]
        if cents != "00":
            named = table(_CENTS[self.language]).get(sign) if self.language in _CENTS else None
            words = self.phrases.cents.format(
                words, self._count(cents.lstrip("0"), named) if named else self._say(cents)
            )
        return words + stop

    def _measure(self, m: Match) -> str:
        words = self._number(m[1], "numbering" if m[2] == "%" and self.language == "es" else "cardinal-masculine")
        if not words or not self._is_nominative(m, m[1]):
            return m[0]
        return with_unit(words, _value(m[1]), m[2], self.language)

    def _is_nominative(self, m: Match, amount: str) -> bool:
        if self.language == "de":  # ein Euro, für einen Euro, mit einem Euro
            return _value(amount) != 1 or not _GERMAN_PREPOSITION.search(before(m))
        return self.language != "ru" or russian.is_nominative(before(m))

    def _plain(self, m: Match) -> str:
        words = self._number(m[0], "numbering")
        following = regex.match(r"\.? (\p{L}+)", after(m))
        if not words or (self.language == "de" and following and following[0][0] == "."):
            return m[0]
        if self.language == "ru":
            return words if russian.counts(before(m), int(_value(m[0])), following and following[1]) else m[0]
        if not following:
            return words
        # One, and in some languages two and the hundreds, agree with their noun.
        forms = {self._number(m[0], form) for form in ("cardinal-masculine", "cardinal-feminine")}
        if regex.fullmatch(_MASCULINE, following[1]) and self.language != "de":
            return self._linked(self._number(m[0], "cardinal-masculine") or words, "").rstrip()
        is_year = regex.fullmatch("1[0-9]{3}|20[0-9]{2}", m[0]) and _YEAR_BEFORE.search(before(m))
        if is_year or regex.fullmatch(_NO_NOUN, following[1]):
            return words
        return words if forms == {words} and not regex.search(f"{_MILLIONS}$", words) else m[0]


def _value(written: str) -> float:
    return float(regex.sub("[. ]", "", written).replace(",", "."))


def _german_day(m: Match) -> str:
    word = regex.search(r"(\w*) ?$", before(m).lower())
    article = word[1] if word else ""
    form = "-n" if article in ("am", "vom", "zum", "dem", "den", "des", "ab", "bis", "seit") else "-r"
    return spell(int(m[1]), "de", "ordinal" if article == "der" else f"ordinal{form}")


_reader = cache(_Reader)


def verbalize(text: str, language: str) -> str:
    return _reader(language).rules.apply(text) if regex.search("[0-9]", text) else text
