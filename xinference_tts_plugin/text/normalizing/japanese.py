"""Numbers, dates, money and units in Japanese. Kanji numerals leave the sound of each counter to the model."""

from ..characters import Match, Rules, table
from .cldr import DECIMAL, UNIT, decimal, spell, with_unit

_CURRENCIES = table("¥=円, $=ドル, €=ユーロ, £=ポンド, ₩=ウォン")
_DIGITS = ["ゼロ", "イチ", "ニー", "サン", "ヨン", "ゴー", "ロク", "ナナ", "ハチ", "キュウ"]
_START = r"(?<![0-9A-Za-z]|[0-9][.,:/\-]|[A-Za-z][ \-])"  # after a Latin name, a number is often said in English
_END = r"(?![0-9A-Za-z]|[.,:/\-][0-9])"


def cardinal(value: int) -> str:
    return spell(value, "ja") if value else "ゼロ"


def _digits(m: Match) -> str:
    return "の".join("".join(_DIGITS[int(digit)] for digit in group) for group in m[0].split("-"))


def _number(text: str) -> str:
    return decimal(text, cardinal, "点")


def _time(m: Match) -> str:
    return f"{int(m[1]) or '零'}時" + f"{int(m[2])}分" * (m[2] != "00") + (f"{int(m[3])}秒" if m[3] else "")


verbalize = Rules(
    (
        rf"{_START}([0-9]{{4}})([\-/.])(1[0-2]|0?[1-9])\2(3[01]|[12][0-9]|0?[1-9]){_END}",
        lambda m: f"{m[1]}年{int(m[3])}月{int(m[4])}日",
    ),
    (r"(?<![0-9])0(?=[1-9][月日時分秒])", ""),
    (r"(?<![0-9])0(?=時)", "零"),
    (rf"{_START}(?:0[0-9]{{1,3}}-[0-9]{{2,4}}-[0-9]{{3,4}}|(?<=〒 ?)[0-9]{{3}}-[0-9]{{4}}){_END}", _digits),
    (
        r"(?:番号|コード|暗証|パスワード)[はが:：]? ?\K[0-9]{3,}+(?:-[0-9]+)*+(?![.,][0-9])|(?<![0-9])11[089](?=番)",
        _digits,
    ),
    (r"(?<=[0-9][時分日月年%]?)[~～〜](?=[0-9])", "から"),
    (rf"{_START}([01]?[0-9]|2[0-4]):([0-5][0-9])(?::([0-5][0-9]))?{_END}(?!で[勝負敗])", _time),
    (rf"([¥$€£₩]) ?({DECIMAL}[万億兆]?)円?", lambda m: m[2] + _CURRENCIES[m[1]]),
    (r"(?<![0-9A-Za-z])[\-−](?=[0-9])", "マイナス"),
    (rf"{_START}({DECIMAL}) ?°C", r"\1度"),
    (rf"{_START}({DECIMAL}) ?({UNIT})", lambda m: with_unit(_number(m[1]), 2, m[2], "ja").replace(" ", "")),
    (rf"{_START}{DECIMAL}{_END}", lambda m: _number(m[0])),
).apply
