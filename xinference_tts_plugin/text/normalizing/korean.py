"""Numbers, dates, money and units in Korean. Under a hundred, the counter chooses between two sets of numerals."""

import regex

from ..characters import Match, Rules, after, before, table
from .cldr import DECIMAL, UNIT, decimal, spell, with_unit

_CURRENCIES = table("₩=원, $=달러, €=유로, £=파운드, ¥=엔")
_SINO = (
    r"개월|개국|달러|시즌|년|월|일|원|분(?![이께들])|초|층|호|도|세|주|위|회|학년|인분|페이지|쪽|퍼센트|유로|파운드|엔|[십백천만억조]"
    r"|킬로|미터|센티|그램|리터|점|차|등|박"
)
_NATIVE = r"시간|시|개|명|사람|살|마리|잔|권|병|그릇|켤레|벌|송이|가지|군데|달|번째|곳"
_START = r"(?<![0-9A-Za-z]|[0-9][.,:/\-~]|[A-Za-z][ \-])"
_END = r"(?![0-9A-Za-z]|[.,:/\-~][0-9])"


def cardinal(value: int) -> str:
    return spell(value, "ko", "cardinal-sinokorean") if value else "영"


def _digits(m: Match) -> str:
    return " ".join("".join(spell(int(digit), "ko") for digit in group) for group in m[0].split("-"))


def _sino(text: str) -> str:
    return decimal(text, cardinal, " 점 ")


def _counted(m: Match) -> str:
    counter = after(m).lstrip()
    gap = "" if after(m).startswith(" ") or regex.match("[십백천만억조]", counter) else " "
    if m[0] in ("6", "10") and after(m).startswith("월"):
        return {"6": "유", "10": "시"}[m[0]]
    if regex.match(_SINO, counter) or before(m).endswith("제"):
        return _sino(m[0]) + gap * (not counter.startswith("월"))
    if not regex.fullmatch("[1-9][0-9]?", m[0]) or (
        counter.startswith("시") and counter[:2] != "시간" and int(m[0]) > 12
    ):
        return _sino(m[0]) + gap * bool(regex.match(_NATIVE, counter))
    if m[0] == "1" and counter.startswith("번째"):
        return "첫" + gap
    if regex.match(_NATIVE, counter):
        return spell(int(m[0]), "ko", "cardinal-native-attributive").replace(" ", "") + gap
    return m[0]  # 3번 is "number three" or "three times"


verbalize = Rules(
    (
        rf"{_START}([0-9]{{4}})([\-/]|\. ?)(1[0-2]|0?[1-9])\2(3[01]|[12][0-9]|0?[1-9]){_END}(?:\.(?!$))?",
        lambda m: f"{m[1]}년 {int(m[3])}월 {int(m[4])}일",
    ),
    (r"(?<![0-9])0(?=[1-9][월일시분초])", ""),
    (rf"{_START}(?:0[0-9]{{1,2}}-[0-9]{{3,4}}|1[5-8][0-9]{{2}}(?=-[0-9]{{4}}(?![0-9년])))-[0-9]{{4}}{_END}", _digits),
    (r"(?:번호|코드)[는은가:]? ?\K[0-9]{3,}+(?:-[0-9]+)*+(?![.,][0-9])|(?<![0-9])11[29](?=에|로| ?신고)", _digits),
    (
        rf"{_START}([01]?[0-9]|2[0-4]):([0-5][0-9]){_END}",
        lambda m: f"{int(m[1])}시" + f" {int(m[2])}분" * (m[2] != "00"),
    ),
    (rf"([₩$€£¥]) ?({DECIMAL}[만억조]?)원?", lambda m: f"{m[2]} {_CURRENCIES[m[1]]}"),
    (r"(?<![\w])[\-−](?=[0-9])", "마이너스 "),
    (rf"{_START}({DECIMAL}) ?%", r"\1 퍼센트"),
    (rf"{_START}({DECIMAL}) ?({UNIT})", lambda m: with_unit(_sino(m[1]) + " ", 2, m[2], "ko")),
    (rf"{_START}{DECIMAL}{_END}", _counted),
).apply
