"""From a sentence as it is written to the words that are said."""

import unicodedata
from collections.abc import Callable
from functools import partial

import regex

from ..characters import CJK, Rules, pattern
from . import chinese, english, european, japanese, korean

_VERBALIZERS: dict[str, Callable[[str], str]] = {
    "en": english.verbalize,
    "zh": chinese.verbalize,
    "ja": japanese.verbalize,
    "ko": korean.verbalize,
    **{language: partial(european.verbalize, language=language) for language in european.LANGUAGES},
}
_ADDRESS_SIGNS = {
    "en": {
        ".": "dot",
        "@": "at",
        "/": "slash",
        "_": "underscore",
        "-": "dash",
        ":": "colon",
        "+": "plus",
        "=": "equals",
        "&": "and",
    },
    "zh": {".": "点", "@": "艾特", "/": "斜杠", "_": "下划线", "-": "杠", ":": "冒号", "+": "加", "=": "等于"},
}
_PATH = r"(?:[/?#](?:[!-~--[<>\"]]*[A-Za-z0-9])?/?)?"
ADDRESS = pattern(
    rf"(?<![A-Za-z0-9.+_&\-])(?:[A-Za-z0-9.+_&\-]++@[A-Za-z0-9\-]+(?:\.[A-Za-z0-9\-]+)+{_PATH}"
    rf"|(?:[a-z][a-z0-9]{{1,9}}:///?|www\.)[A-Za-z0-9\-]+(?:[.:][A-Za-z0-9\-]+)*{_PATH}"
    rf"|(?:[A-Za-z0-9\-]++\.)+(?:com|org|net|edu|gov|io|ai|dev|cn|uk)(?![A-Za-z0-9]){_PATH})"
)
_SCHEME = pattern(r"^https?://|(?<=:)///?|/$")
_SIGN = pattern(r"[^A-Za-z0-9]")
_WIDE = pattern(r"[０-９Ａ-Ｚａ-ｚ％＄￥￡℃℉㎏㎞㎡㎝ﬀ-ﬆ\U0001D400-\U0001D7FF]+|(?<=[０-９])．(?=[０-９])")
_FRACTION = pattern("[¼-¾⅐-⅞]")
_CLEAN_UP = Rules(
    (r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\u20e3][\u200d\ufe0f]*", " "),
    # Joiners are part of the spelling in Persian and in Indian scripts.
    (r"[\p{Default_Ignorable_Code_Point}--[\u200c\u200d]]|(?<![\p{L}\p{M}])[\u200c\u200d]", ""),
    (r"[\p{Cc}\p{Cs}\p{Co}\ufffd\u2500-\u25ff•]", " "),
    (r"<[|｜][^\s<>|｜]{0,80}[|｜]>|<[|｜]+|[|｜]+>", " "),
    (r"</?([A-Za-z][\w:\-]*)/?>", r" \1 "),
    (r" ?(?:[|｜]|[→⇒]|[\-=]>)[ |｜]*", ", "),
    (r"[_`\\]+|(?<![0-9)] ?)\*+|\*+(?! ?[0-9(])|(?<![A-G#])#+(?![0-9])", " "),
)
# A space between Chinese phrases is a pause, but one between single characters only spreads out a title.
_LOOSE_SPACE = pattern(
    rf" (?=[,.;:!?](?: |$)|[，。！？；：、])|(?<=[，。！？；：、]) (?={CJK})|(?<=(?<!{CJK}){CJK}) (?={CJK}(?!{CJK}))"
)


def _address(found: regex.Match[str], language: str) -> str:
    address = _SCHEME.sub("", found[0])
    if signs := _ADDRESS_SIGNS.get(language):
        return _SIGN.sub(lambda sign: f" {signs.get(sign[0], '')} ", address)
    return address


def normalize(text: str, language: str) -> str:
    """Cleans up any language, and reads out the numbers of those that our models speak."""
    text = _WIDE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), unicodedata.normalize("NFC", text))
    if "." in text or "://" in text:
        text = ADDRESS.sub(lambda found: _address(found, language), text)
    text = _CLEAN_UP.apply(text)
    if language in ("en", "zh"):
        text = _FRACTION.sub(lambda found: " " + unicodedata.normalize("NFKC", found[0]).replace("⁄", "/"), text)
    if verbalize := _VERBALIZERS.get(language):
        text = verbalize(" ".join(text.split()))
    return _LOOSE_SPACE.sub("", " ".join(text.split()))
