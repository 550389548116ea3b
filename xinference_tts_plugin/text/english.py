"""Numbers, dates, money, units and abbreviations as English words. Each rule rewrites only what it matches."""

from typing import TypeAlias

import regex

from .characters import Rules, pattern

Match: TypeAlias = regex.Match[str]


def _table(text: str) -> dict[str, str]:
    return dict(entry.strip().split("=") for entry in text.split(","))


_SMALL = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
).split()
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_POWERS = {10**12: "trillion", 10**9: "billion", 10**6: "million", 1000: "thousand", 100: "hundred"}
_ORDINALS = _table("one=first, two=second, three=third, five=fifth, eight=eighth, nine=ninth, twelve=twelfth")
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_SCALES = _table("k=thousand, m=million, mn=million, b=billion, bn=billion, t=trillion")
# "~" stands for the plural's s, and "/" separates the hundredth part.
_CURRENCIES = _table("$=dollar~/cent~, €=euro~/cent~, £=pound~/pence, ¥=yen, ₹=rupee~, ₩=won, ₽=ruble~")
_UNITS = _table(
    "%=percent, ‰=per mille, °C=degree~ Celsius, °F=degree~ Fahrenheit, °=degree~, ¢=cent~, km=kilometer~, m=meter~,"
    "cm=centimeter~, mm=millimeter~, nm=nanometer~, µm=micrometer~, μm=micrometer~, mi=mile~, ft=feet, yd=yard~,"
    "kg=kilogram~, g=gram~, mg=milligram~, lb=pound~, lbs=pound~, oz=ounce~, L=liter~, ml=milliliter~, mL=milliliter~,"
    "tsp=teaspoon~, tbsp=tablespoon~, h=hour~, hr=hour~, hrs=hour~, min=minute~, mins=minute~, s=second~, sec=second~,"
    "ms=millisecond~, mph=mile~ per hour, kph=kilometer~ per hour, rpm=revolution~ per minute, fps=frame~ per second,"
    "KB=kilobyte~, kB=kilobyte~, MB=megabyte~, GB=gigabyte~, TB=terabyte~, MiB=mebibyte~, GiB=gibibyte~,"
    "kbps=kilobit~ per second, Mbps=megabit~ per second, Gbps=gigabit~ per second, Hz=hertz, kHz=kilohertz,"
    "MHz=megahertz, GHz=gigahertz, W=watt~, kW=kilowatt~, MW=megawatt~, kWh=kilowatt hour~, V=volt~, dB=decibel~,"
    "mAh=milliamp hour~, kcal=kilocalorie~, px=pixel~, USD=US dollar~, EUR=euro~, GBP=pound~"
)
_TITLES = _table(
    "Dr=Doctor, Mr=Mister, Mrs=Missus, Prof=Professor, St=Saint, Mt=Mount, Capt=Captain, Sgt=Sergeant, Lt=Lieutenant"
)
_SHORT = _table(
    "St=Street, Dr=Drive, Ave=Avenue, Rd=Road, Blvd=Boulevard, Jr=Junior, Sr=Senior, etc=et cetera, vs=versus,"
    "approx=approximately, e.g=for example, i.e=that is"
)
_LABELS = _table("No=number, no=number, p=page, pp=pages, Fig=figure, fig=figure, Vol=volume, vol=volume")
_SIGNS = _table("+=plus, *=times, ×=times, x=times, ÷=divided by, <=less than, >=greater than, ^=to the power of")
_SIGNS |= {"=": "equals", "≈": "is about", "±": "plus or minus", "≤": "at most", "≥": "at least", "−": "minus"}
_SIGNS |= {"<=": "at most", ">=": "at least", "≠": "is not"}

_N = r"(?:(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+)"
_START = r"(?<![0-9A-Za-z]|[0-9][.,])"
_MONTH = "|".join([*_MONTHS, "Sept", *(month[:3] for month in _MONTHS)])
_DAY = r"(?:3[01]|[12][0-9]|0?[1-9])"
_UNIT = "|".join(sorted(_UNITS, key=len, reverse=True))
_MONEY = f"[{''.join(_CURRENCIES)}]"
_DIGIT = pattern("[0-9]")
_YEAR = pattern("1[1-9][0-9][0-9]|20[0-9][0-9]")
_PLURAL_NEXT = pattern(r" (?:people|men|women|children|feet|(?!(?:was|is|has|as|his|its|this)\b)[a-z]+[^\Wsu]s)\b")
_YEAR_BEFORE = pattern(r"(?i)(?<=\b(?:in|since|by|until|the|year) )")


def cardinal(value: int) -> str:
    if value < 20:
        return _SMALL[value]
    if value < 100:
        return _TENS[value // 10 - 2] + (f"-{_SMALL[value % 10]}" if value % 10 else "")
    power = next(power for power in _POWERS if value >= power)
    return f"{cardinal(value // power)} {_POWERS[power]}" + (f" {cardinal(value % power)}" if value % power else "")


def _digits(text: str) -> str:
    return " ".join(_SMALL[int(digit)] for digit in _DIGIT.findall(text))


def _number(text: str) -> str:
    whole, _, fraction = text.replace(",", "").partition(".")
    is_code = not whole or len(whole) > (15 if "," in text else 9) or whole[0] == "0"
    words = _digits(whole) if is_code else cardinal(int(whole))
    return f"{words} point {_digits(fraction)}".lstrip() if fraction else words


def _ordinal(text: str) -> str:
    return regex.sub(
        r"\w+$", lambda m: _ORDINALS.get(m[0], regex.sub("y$", "ie", m[0]) + "th"), _number(text.lstrip("0") or "0")
    )


def _two_digits(value: int) -> str:
    return f"oh {cardinal(value)}" if value < 10 else cardinal(value)


def _year(text: str) -> str:
    century, rest = divmod(int(text), 100)
    if century < 10 or (century % 10 == 0 and rest < 10):
        return cardinal(int(text))
    return f"{cardinal(century)} {_two_digits(rest) if rest else 'hundred'}"


def _inflect(amount: str, name: str) -> str:
    if amount != "1":
        return name.replace("~", "s")
    return name.replace("~", "").replace("feet", "foot").replace("pence", "penny")


def _month(name: str) -> str:
    return next(month for month in _MONTHS if month.startswith(name))


def _date(year: str, month: str, day: str) -> str:
    if int(month) > 12:
        month, day = day, month
    if int(month) > 12:
        return f"{day} {month} {year}"
    return f"{_MONTHS[int(month) - 1]} {_ordinal(day)}, {_year(year)}"


def _time(m: Match) -> str:
    hour = int(m[1])
    minute = int(m[2] or 0)
    words = [cardinal(hour)]
    if minute:
        words.append(_two_digits(minute))
    elif not m[4]:
        words.append("o'clock" if 0 < hour < 13 else "hundred")
    if m[3] and int(m[3]):
        words.append(f"and {cardinal(int(m[3]))} {_inflect(str(int(m[3])), 'second~')}")
    return " ".join(filter(None, [*words, m[4] and f"{m[4].upper()}M"]))


def _money(m: Match) -> str:
    major, _, minor = _CURRENCIES[m[1]].partition("/")
    whole, _, cents = m[2].partition(".")
    if m[3] or m[4]:
        upper = f" to {_number(m[3])}" if m[3] else ""
        scale = f" {_SCALES.get(m[4].lower(), m[4])}" if m[4] else ""
        return f"{_number(m[2])}{upper}{scale} {_inflect('', major)}"
    if len(cents) != 2 or not minor:
        return f"{_number(m[2])} {_inflect(m[2], major)}"
    parts = [(whole, major)] if whole.strip("0") or cents == "00" else []
    parts += [(cents.lstrip("0"), minor)] if cents != "00" else []
    return " and ".join(f"{_number(amount or '0')} {_inflect(amount, name)}" for amount, name in parts)


def _measure(m: Match) -> str:
    power = {"²": "square ", "³": "cubic ", "": ""}[m[3]]
    per = f" per {_inflect('1', _UNITS[m[4]])}" if m[4] else ""
    return f"{_number(m[1])} {power}{_inflect(m[1], _UNITS[m[2]])}{per}"


def _fraction(m: Match) -> str:
    top, bottom = int(m[2]), int(m[3])
    if not 0 < top < bottom or (bottom > 10 and bottom not in (16, 32, 64, 100)):
        return f"{m[1] or ''} {m[2]} {'' if top >= bottom else 'out of'} {m[3]}"
    name = {2: "half", 4: "quarter"}.get(bottom, _ordinal(m[3])) + "s" * (top > 1)
    count = "a" if top == 1 and bottom != 8 else top
    return f"{m[1]} and {count} {name}" if m[1] else f"{top} {name}"


def _plain_number(m: Match) -> str:
    counts = _PLURAL_NEXT.match(m.string, m.end()) and not _YEAR_BEFORE.match(m.string, m.start())
    words = _year(m[0]) if _YEAR.fullmatch(m[0]) and not counts else _number(m[0])
    return " " * m.string[m.start() - 1 : m.start()].isalpha() + words + " " * m.string[m.end() : m.end() + 1].isalpha()


_WORD_RULES = Rules(
    # After a name, "St." and "Dr." are roads.
    (rf"\b(?<!\w,? [A-Z0-9]\w* (?=St|Dr))({'|'.join(_TITLES)})\.(?= \p{{Lu}})", lambda m: _TITLES[m[1]]),
    (rf"\b({'|'.join(map(regex.escape, _SHORT))})(?:\.(?!$)|(?=\.$))", lambda m: _SHORT[m[1]]),
    (r" ?& ?", " and "),
    (r"(?<=\b[A-G])#", " sharp"),
    (r"(?<=\bC)\+\+", " plus plus"),
    (r"(?<=\s)[+=](?=\s)|[×÷≈±≤≥≠]", lambda m: f" {_SIGNS[m[0]]} "),
)
_NUMBER_RULES = Rules(
    (rf"\b({'|'.join(_LABELS)})\. ?(?=[0-9])", lambda m: f"{_LABELS[m[1]]} "),
    (r"#(?=[0-9]+\b)", "number "),
    (r"~ ?(?=\p{Sc}?[0-9])(?<![0-9] ?~ ?)", "about "),
    (
        rf"\b([0-9]{{4}})([\-/])(1[0-2]|0?[1-9])\2({_DAY})(?:\b|T(?=[0-9]))",
        lambda m: _date(m[1], m[3], m[4]) + " " * m[0].endswith("T"),
    ),
    (rf"\b({_DAY})([\-/])({_DAY})\2([0-9]{{4}})\b", lambda m: _date(m[4], m[1], m[3])),
    (
        r"(?<![\w+])(?:\+[0-9]{1,3}(?:[ .\-]?\(?[0-9]{2,4}\)?){3,5}"
        r"|(?:1-)?(?:\([0-9]{3}\) ?|[0-9]{3}[.\-])[0-9]{3}[.\-][0-9]{4}"
        r"|[0-9]{3}-(?![0-9]{2}00)[0-9]{4}|[0-9]{2,}(?:-[0-9]{2,}){2,}|(?<=(?i:call|dial) )(?:911|999|112))\b",
        lambda m: "plus " * m[0].startswith("+") + ", ".join(map(_digits, regex.findall("[0-9]+", m[0]))),
    ),
    (r"\b[vV](?=[0-9]+\.[0-9])", "version "),
    (
        r"(?<![0-9])[0-9]+(?:\.[0-9]+){2,}|(?<=(?i:version|python) )[0-9]+\.[0-9]+",
        lambda m: " point ".join(map(_number, m[0].split("."))),
    ),
    (
        rf"\b({_MONTH})\.? ({_DAY})(?:st|nd|rd|th)?(?:[\-–]({_DAY}))?\b(?![:.,]?[0-9]|%)",
        lambda m: f"{_month(m[1])} {_ordinal(m[2])}" + (f" to {_ordinal(m[3])}" if m[3] else ""),
    ),
    (
        rf"{_START}(?:[Tt]he )?({_DAY})(?:st|nd|rd|th)? (?:of )?({_MONTH})\b",
        lambda m: f"the {_ordinal(m[1])} of {_month(m[2])}",
    ),
    (r"(?<=[0-9]) [\-–] (?=[0-9][0-9. ]*(?:=|equals))", " minus "),
    (rf"(?<=[0-9](?:%|[kKMB]|[ap]m| [AP]M)?)(?<!{_MONEY}{_N}(?=[\-–][0-9]))(?:[\-–~]| – )(?={_MONEY}?[0-9])", " to "),
    (rf"(?<![\w)%])[\-−](?={_MONEY}?\.?[0-9])", "minus "),
    (
        r"(?<=[0-9)]) ?([+*x^=−]) ?(?=[0-9(]|minus)(?<!\b0x)|([<>]=?|\+) ?(?=[0-9])|(?<=[0-9])(\+)",
        lambda m: f" {_SIGNS[m[1] or m[2] or m[3]]} ",
    ),
    (
        rf"{_START}(2[0-4]|[01]?[0-9])(?::([0-5][0-9])(?::([0-5][0-9]))?(?![0-9])|(?= ?[apAP]\.?[mM]\b))"
        r"(?: ?([apAP])\.?[mM]\b(?:\.(?!$))?)?",
        _time,
    ),
    (r"(?<=[0-9]):(?=[0-9])", " to "),
    (
        rf"({_MONEY}) ?({_N})(?:[\-–]({_N}))?"
        rf"(?: ?((?:thousand|[mb]illion|trillion)|(?<! )(?i:{'|'.join(_SCALES)}))\b)?",
        lambda m: f" {_money(m)}",
    ),
    (
        rf"{_START}({_N}) ?({_MONEY})",
        lambda m: f"{_number(m[1])} {_inflect(m[1], _CURRENCIES[m[2]].partition('/')[0])}",
    ),
    (r"(?<=\b(?:dollars?|cents?|euros?|pounds?|penny|pence))/(?=[a-z])", " per "),
    (
        r"(?:\b([12][0-9]{2}0)|(?:['’]|(?<=\b(?:the|his|her|their|my|your|early|mid|late)[ \-]))([2-9]0))['’]?s\b",
        lambda m: regex.sub("y$", "ie", _year(m[1] or m[2])) + "s",
    ),
    (rf"{_START}({_N})(?:st|nd|rd|th)\b", lambda m: _ordinal(m[1])),
    (rf"{_START}(?<!/)(?:([0-9]+) )?([0-9]{{1,3}})[/⁄]([0-9]{{1,3}})(?![0-9/])", _fraction),
    (rf"{_START}({_N}) ?({_UNIT})([²³]?)(?:/({_UNIT}))?(?![A-Za-z0-9'’]|-[a-z]|\.[a-z])(?:\.(?= [a-z]))?", _measure),
    (rf"{_START}({_N})x\b", r"\1 times"),
    (rf"{_START}([0-9])['’′] ?(1[01]|[0-9])[\"”″]", r"\1 foot \2"),
    (rf"(?<=\b(?:half|thirds?|quarters?) )({_UNIT})\b(?!['’])", lambda m: _inflect("", _UNITS[m[1]])),
    (rf"{_START}({_N})k\b", lambda m: f"{_number(m[1])} thousand"),
    (r"(?<=[A-Za-z])-(?=[0-9])", " "),
    (_N, _plain_number),
    ("%", " percent"),
)


def verbalize(text: str) -> str:
    text = _WORD_RULES.apply(text)
    return _NUMBER_RULES.apply(text) if _DIGIT.search(text) else text
