"""Money, measures and fractions."""

import regex

from ...characters import Match, Rules, after, before, one_of, pattern, table
from .numerals import END, NUMBER, PLURAL, START, number, ordinal

_SCALES = table("k=thousand, m=million, mn=million, mm=million, b=billion, bn=billion, t=trillion, tn=trillion")
# "~" stands for the plural's s, and "/" separates the hundredth part.
_CURRENCIES = table(
    "$=dollar~/cent~, €=euro~/cent~, £=pound~/pence, ¥=yen, ₹=rupee~, Rs=rupee~, Rs.=rupee~, ₩=won, ₽=ruble~,"
    "US$=US dollar~/cent~, C$=Canadian dollar~/cent~, CA$=Canadian dollar~/cent~, A$=Australian dollar~/cent~,"
    "AU$=Australian dollar~/cent~, NZ$=New Zealand dollar~/cent~, HK$=Hong Kong dollar~/cent~, R$=Brazilian real~,"
    "USD=US dollar~/cent~, EUR=euro~/cent~, GBP=pound~/pence"
)
_UNITS = table(
    "%=percent, ‰=per mille, °C=degree~ Celsius, °F=degree~ Fahrenheit, °=degree~, ¢=cent~, km=kilometer~, m=meter~,"
    "cm=centimeter~, mm=millimeter~, nm=nanometer~, µm=micrometer~, μm=micrometer~, mi=mile~, ft=feet, yd=yard~,"
    "kg=kilogram~, KG=kilogram~, g=gram~, mg=milligram~, mcg=microgram~, µg=microgram~, μg=microgram~, lb=pound~,"
    "lbs=pound~, oz=ounce~, fl oz=fluid ounce~, L=liter~, ml=milliliter~, mL=milliliter~, dL=deciliter~, gal=gallon~,"
    "tsp=teaspoon~, tbsp=tablespoon~, h=hour~, hr=hour~, hrs=hour~, min=minute~, mins=minute~, s=second~, sec=second~,"
    "secs=second~, ms=millisecond~, wk=week~, wks=week~, mo=month~, mos=month~, yr=year~, yrs=year~,"
    "mph=mile~ per hour, kph=kilometer~ per hour, rpm=revolution~ per minute, fps=frame~ per second,"
    "sq ft=square feet, sq. ft=square feet, sqft=square feet, KB=kilobyte~, kB=kilobyte~, MB=megabyte~, GB=gigabyte~,"
    "TB=terabyte~, MiB=mebibyte~, GiB=gibibyte~, kbps=kilobit~ per second, Mbps=megabit~ per second,"
    "mbps=megabit~ per second, Gbps=gigabit~ per second, Hz=hertz, kHz=kilohertz, MHz=megahertz, GHz=gigahertz,"
    "W=watt~, kW=kilowatt~, MW=megawatt~, kWh=kilowatt hour~, V=volt~, mV=millivolt~, mA=milliamp~, dB=decibel~,"
    "mAh=milliamp hour~, kcal=kilocalorie~, px=pixel~, USD=US dollar~, EUR=euro~, GBP=pound~"
)
_PER = _UNITS | table("d=day, w=week, mth=month, mon=month, y=year, qtr=quarter, pp=person, pc=piece, l=liter, ea=item")
_DURATIONS = table("d=day~, h=hour~, hr=hour~, m=minute~, min=minute~, s=second~")

UNIT = one_of(_UNITS)
MONEY = rf"(?:(?<![A-Za-z]){one_of(_CURRENCIES)}|\$)"
_SIGN = "[$€£¥₹₩₽]"
_BIG = "(?:thousand|[mb]illion|trillion|lakh|crore)"
_CURRENCY_NAME = "(?:dollars?|bucks|euros?|pounds?|yen|rupees?)"

_DETERMINER = pattern(
    r"(?i)\b(?:an?|the|this|my|your|his|our|their|its|each|every)"
    r"(?: (?:new|extra|additional|small|large|big|huge|flat|single|one-time|\w+ly|annual|free|full|quick|easy|long"
    r"|short|heavy|crisp|old|standard|usual))? (?:[0-9.,]+ to )?$"
)
_FUNCTION_WORD = one_of(
    "of in on at to for from by with into over per and or but that which as if so than is was are were be been has had "
    "have will would can could i you he she it we they a an the this each every back away ago off more less now then "
    "went goes came left only just already still between after before"
)
_NOUN = pattern(rf"[ \-](?!(?i:{_FUNCTION_WORD})\b|[a-z]+[^e]ed\b)[A-Za-z]")
_USUAL_NOUN = pattern(
    r" (?:bill|note|coin|gift card|voucher|coupon|fee|bag|bottle|can|jar|pack|tablet|race|bulb|battery)s?\b"
)
_COUNTED_IN_MILLIONS = pattern(
    r" (?:[a-z]+ )?(?:people|users|views|viewers|followers|subscribers|customers|downloads|copies|units|visitors"
    r"|members|residents|inhabitants|players|fans|listeners|readers|votes|voters|jobs|homes|households|workers|shares"
    r"|tonnes|tons|barrels|doses|years|dollars|euros|pounds|parameters|tokens|rows|records|accounts|installs|streams)\b"
)
_LENGTH = pattern(
    r"(?i)\b(?:long|length|wide|width|high|height|tall|deep|depth|away|apart|thick|above|below|across|distance|radius"
    r"|altitude|elevation|sprint|race|dash|hurdles|freestyle|relay|pool|cable|rope|ran|run|swam|swim|walk(?:ed)?"
    r"|climb(?:ed)?|jump(?:ed)?|fell|measures?|tower|wall|times|by)\b"
)
_TIME = pattern(
    r"(?i)\b(?:ago|takes?|took|lasts?|lasted|wait|timeout|timer|eta|remaining|late|delay(?:ed)?|every|meeting|starts?)\b"
)
_SCORE = pattern(r"(?i)\b(?:scor\w+|rat(?:ed|ing)|got|grade[sd]?|marks?|page|step|question|only|passed)\b")
_NAME_BEFORE = pattern(
    r"(?:\w \w*\p{Lu}\w*|(?i:iphone|boeing|seat|gate|row|room|flat|apartment|apt\.?|unit|exit|size)) $"
)


def inflect(name: str, singular: bool) -> str:
    if singular:
        return name.replace("~", "").replace("feet", "foot").replace("pence", "penny")
    return name.replace("~", "s")


def _count(amount: str, name: str, attributive: bool = False) -> str:
    return f"{number(amount)} {inflect(name, attributive or amount == '1')}"


def _is_attributive(m: Match) -> bool:
    """Before a noun a unit is singular: a ten dollar bill."""
    rest = after(m)
    return bool(_USUAL_NOUN.match(rest) or (_DETERMINER.search(before(m)) and _NOUN.match(rest)))


def _money(m: Match) -> str:
    major, _, minor = _CURRENCIES[m["sign"]].partition("/")
    if m["code"]:
        major = _CURRENCIES[m["code"]].partition("/")[0]
    attributive = _is_attributive(m) or (m["name"] or "s")[-1] not in "sn"
    whole, _, cents = m["amount"].partition(".")
    if m["upper"] or m["scale"]:
        upper = f" to {number(m['upper'])}" if m["upper"] else ""
        scale = f" {_SCALES.get(m['scale'].lower(), m['scale'])}" if m["scale"] else ""
        return f" {number(m['amount'])}{upper}{scale} {inflect(major, attributive)}"
    if len(cents) != 2 or not minor:
        return f" {_count(m['amount'], major, attributive)}"
    parts = [(whole or "0", major)] if whole.strip("0") or cents == "00" else []
    parts += [(cents.lstrip("0"), minor)] if cents != "00" else []
    return " " + " and ".join(_count(amount, name, attributive) for amount, name in parts)


def _old_money(m: Match) -> str:
    names = "pound~", "shilling~", "pence"
    return " ".join(_count(amount, name) for amount, name in zip(m.groups(), names, strict=True) if amount)


def _duration(m: Match) -> str:
    return " ".join(_count(amount, _DURATIONS[unit]) for amount, unit in regex.findall("([0-9]+) ?([a-z]+)", m[0]))


def _bare_m(m: Match) -> str:
    """Meters, minutes or millions. Where nothing tells which, it is the letter."""
    around = before(m) + after(m)
    if _COUNTED_IN_MILLIONS.match(after(m)):
        return f"{m[1]} million"
    if _TIME.search(around) and not _LENGTH.search(around):
        return f"{m[1]} min"
    return f"{m[1]} m" if _LENGTH.search(around) else f"{number(m[1])} M"


def _measure(m: Match) -> str:
    if len(m["unit"]) == 1 and m["unit"] in "sLVWgh" and not m["gap"] and _NAME_BEFORE.search(before(m)):
        return m[0]  # as in seat 4L
    power = {"²": "square ", "2": "square ", "³": "cubic ", "3": "cubic ", "": ""}[m["power"]]
    singular = m["gap"] == "-" or _is_attributive(m) or (m["amount"] == "1" and not m["scale"])
    return f"{number(m['amount'])}{m['scale'] or ''} {power}{inflect(_UNITS[m['unit']], singular)}"


def _per(m: Match) -> str:
    names = [name.strip() for name in m[0].split("/")[1:]]
    return "".join(f" per {inflect(_PER.get(name.removesuffix('.'), name), singular=True)}" for name in names)


def _fraction(m: Match) -> str:
    top, bottom = int(m[2]), int(m[3])
    whole = f"{m[1]} and " if m[1] else ""
    is_fraction = top < bottom and (bottom <= 10 or bottom in (16, 32, 64, 100))
    may_be_date = 0 < top <= 12 and bottom <= 31 and top != bottom and not is_fraction and not _SCORE.search(before(m))
    if m[0] in ("24/7", "50/50", "20/20") or (may_be_date and not whole and bottom not in (2, 20)):
        return f"{m[2]} {m[3]}"
    if not (top and is_fraction):
        return f"{whole}{m[2]} {'over' if top > bottom else 'out of'} {m[3]}"
    name = {2: "half", 4: "quarter"}.get(bottom, ordinal(m[3])) + "s" * (top > 1)
    return f"{whole}{'a' if whole and top == 1 and bottom != 8 else top} {name}"


def _grouped(m: Match) -> str:
    """Three-digit numbers in a row may be a list, and a number after a name may be part of the name."""
    groups = regex.findall("[0-9]+", m[0])
    if " " in m[0] and not any(group[0] == "0" for group in groups) and not regex.search(f"{MONEY} ?$", before(m)):
        is_list = len(groups[0]) == 3 and not regex.match(rf" (?:{PLURAL}|{UNIT}\b)", after(m))
        if is_list or _NAME_BEFORE.search(before(m)):
            return m[0]
    return ",".join(groups)


# Thousands that are set off by spaces, dots or apostrophes get commas.
GROUPING = Rules(
    (
        rf"{START}(?<![0-9] )[1-9][0-9]{{0,2}}"
        r"(?:(?: [0-9]{3})++(?! [0-9])|(?:['’][0-9]{3})++|(?:\.[0-9]{3}){2}(?!\.[0-9]))(?![0-9]|/[0-9])",
        _grouped,
    )
)
AMOUNTS = Rules(
    (rf"{START}(?:£([0-9]+),? )?([0-9]{{1,2}})s\.?,? ([0-9]{{1,2}})d\b(?:\.(?!$))?", _old_money),
    (r"£([0-9]+),? ([0-9]{1,2})s\b(?:\.(?!$))?()", _old_money),
    (
        r"(?<=\b(?:costs?|paid|pay|price[sd]?|worth|sold|wages?)\b[^.0-9]{1,30})()(?:([0-9]+)s|([0-9]+)d)(?=\.)(?:\.(?!$))?",
        _old_money,
    ),
    (r"\b(10|100|1,?000)s(?= of)", lambda m: number(m[1]).removeprefix("one ") + "s"),
    (rf"{START}([0-9]+)h([0-5][0-9])\b", r"\1h \2m"),
    (rf"{START}(?![0-9]+ ?m [0-9]+ ?m\b)[0-9]+ ?(?:d|hr?|m|min)(?:,? ?[0-9]+ ?(?:hr?|min|m|s)){{1,3}}\b", _duration),
    (
        rf"(?<={MONEY} ?{NUMBER}[kKM]?|[0-9] ?(?:{UNIT}|{_SIGN})[²³]?|[0-9](?: [a-z]+s)?(?=/{UNIT}\b))"
        rf"(?:(?:/| / )(?:{one_of(_PER)}\b(?:\.(?= [a-z]))?|[a-z]{{3,}}\b))+",
        _per,
    ),
    (
        r"(?<=[0-9].{0,20}\b(?:per|a) )(?:mo|yr|wk|hr|lb|kg|oz|gal)\b(?:\.(?= [a-z]))?",
        lambda m: inflect(_PER[m[0].strip(".")], True),
    ),
    (
        rf"(?<sign>{MONEY}) ?(?<amount>{NUMBER})(?:[\-–](?<upper>{NUMBER}))?"
        rf"(?:[ \-]?(?<scale>{_BIG}|(?<![ \-])(?i:{one_of(_SCALES)})|bn|[bB](?!-))\b)?"
        rf"(?: (?<code>USD|EUR|GBP)\b)?(?: (?<name>{_CURRENCY_NAME})\b)?",
        _money,
    ),
    (rf"{START}({NUMBER}) ?({_SIGN})", lambda m: _count(m[1], _CURRENCIES[m[2]].partition("/")[0])),
    (rf"{START}(?<!/)(?:([0-9]+)[ \-])?([0-9]{{1,3}})[/⁄]([0-9]{{1,3}})(?i:st|nd|rds?|ths?)?(?![0-9/])", _fraction),
    (rf"{START}({NUMBER})(?i:st|nd|rd|th)\b", lambda m: ordinal(m[1])),
    (rf"{START}({NUMBER})m\b(?![²³]| per)", _bare_m),
    (
        rf"{START}({NUMBER})(bn|mn|[KMB](?= (?:[a-z]+ )?{PLURAL})(?<!\b[48]K))\b",
        lambda m: f"{m[1]} {_SCALES[m[2].lower()]}",
    ),
    (r"(?<=%) percent\b|(?<=°[CF]?) degrees\b|(?<=°C)(?:elsius| Celsius)|(?<=°F) Fahrenheit", ""),
    (
        rf"{START}(?<amount>{NUMBER})(?<scale> {_BIG})?(?<gap>[ \-]?)(?<unit>{UNIT})(?<power>[²³]|(?<=m)[23]|)"
        r"(?![A-Za-z0-9'’]|-[a-z](?<!(?:[a-z]{2}|%)-.)|\.[a-z])(?:\.(?= [a-z]))?",
        _measure,
    ),
    (rf"{START}({NUMBER})x\b", r"\1 times"),
    (rf"{START}([0-9])['’′] ?(1[01]|[0-9])[\"”″]", r"\1 foot \2"),
    (
        rf"{START}(?<![\"“].*)({NUMBER})[\"″]",
        lambda m: _count(m[1], "inch" if _is_attributive(m) or m[1] == "1" else "inches"),
    ),
    (rf"{START}(?<!['‘].*)({NUMBER})['′](?![\w'])", lambda m: _count(m[1], "feet", _is_attributive(m))),
    (rf"(?<=\b(?:half|thirds?|quarters?) )({UNIT})\b(?!['’])", lambda m: inflect(_UNITS[m[1]], singular=False)),
    (rf"{START}({NUMBER})k{END}(?! (?:run|race|video|TV|monitor|screen|display|resolution|gold))", r"\1 thousand"),
)
