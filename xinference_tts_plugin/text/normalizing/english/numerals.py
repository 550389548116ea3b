"""Numbers as English words, and the patterns that the rules share."""

import regex

from ...characters import one_of, table

_SMALL = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
).split()
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_POWERS = {10**18: "quintillion", 10**15: "quadrillion", 10**12: "trillion", 10**9: "billion", 10**6: "million"}
_POWERS |= {1000: "thousand", 100: "hundred"}
_INDIAN_POWERS = {10**7: "crore", 10**5: "lakh", 1000: "thousand", 100: "hundred"}
_ORDINALS = table("one=first, two=second, three=third, five=fifth, eight=eighth, nine=ninth, twelve=twelfth")

_INDIAN = r"[0-9]{1,2}(?:,[0-9]{2}){1,5},[0-9]{3}"
NUMBER = rf"(?:(?:(?:[0-9]{{1,3}}(?:,[0-9]{{3}})+|{_INDIAN})(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+)"
START = r"(?<![0-9A-Za-z]|[0-9][.,])"
END = r"(?![0-9A-Za-z%°]|[.,:/][0-9])"
YEAR = "(?:1[1-9][0-9][0-9]|20[0-9][0-9])"
_NOT_PLURAL = one_of(
    "was is has as his its this does says leaves departs arrives expires ends starts opens closes lands boards ships "
    "needs works seems goes takes remains appears shows contains includes means always perhaps"
)
PLURAL = rf"(?:people|men|women|children|feet|(?!{_NOT_PLURAL}\b)[a-z]+[^\Wsu]s)\b"  # a noun that a number counts


def cardinal(value: int, powers: dict[int, str] = _POWERS) -> str:
    if value < 20:
        return _SMALL[value]
    if value < 100:
        return _TENS[value // 10 - 2] + (f"-{_SMALL[value % 10]}" if value % 10 else "")
    power = next(power for power in powers if value >= power)
    count, rest = divmod(value, power)
    return f"{cardinal(count, powers)} {powers[power]}" + (f" {cardinal(rest, powers)}" if rest else "")


def digits(text: str) -> str:
    """One by one, with a comma between groups."""
    return ", ".join(" ".join(_SMALL[int(digit)] for digit in group) for group in regex.findall("[0-9]+", text))


def number(text: str) -> str:
    """What `NUMBER` matches. A leading zero, or a long run that is neither grouped nor round, makes it a code."""
    whole, _, fraction = text.replace(",", "").partition(".")
    is_code = not whole or whole[0] == "0" or len(whole) > (21 if "," in text or whole.endswith("000000") else 9)
    words = (
        digits(whole) if is_code else cardinal(int(whole), _INDIAN_POWERS if regex.match(_INDIAN, text) else _POWERS)
    )
    return f"{words} point {digits(fraction)}".lstrip() if fraction else words


def ordinal(text: str) -> str:
    words = number(text.lstrip("0") or "0")
    return regex.sub(r"\w+$", lambda last: _ORDINALS.get(last[0], regex.sub("y$", "ie", last[0]) + "th"), words)


def two_digits(value: int) -> str:
    return f"oh {cardinal(value)}" if value < 10 else cardinal(value)


def pairs(text: str) -> str:
    """As years and house numbers are said: nineteen oh five."""
    hundreds, rest = divmod(int(text), 100)
    if not hundreds:
        return two_digits(rest) if len(text) == 2 else cardinal(rest)
    if hundreds % 10 == 0 and rest < 10:
        return cardinal(int(text))
    return f"{cardinal(hundreds)} {two_digits(rest) if rest else 'hundred'}"
