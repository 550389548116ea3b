"""What a voice may be called, the names that clients send by default, and suggestions for a misspelt one."""

import unicodedata
from bisect import bisect
from collections.abc import Iterable

from ..errors import InvalidRequest, unknown

DEFAULT = "default"
MAX_NAME = 64
MAX_TYPED = 1000  # characters of a name that are examined, since normalising a run of accents takes quadratic time
NEIGHBOURS = 10
PUNCTUATION = " -_.'’·・\u200c\u200d"  # with the joiners that Persian and Indic scripts are spelled with

# OpenAI's voices and Dify's, each with the gender that a listener expects of it.
CLIENT_NAMES: dict[str, str | None] = {
    "alloy": None,
    **dict.fromkeys(("coral", "marin", "nova", "sage", "shimmer", "中文女", "粤语女", "英文女", "韩语女"), "female"),
    **dict.fromkeys(("ash", "ballad", "cedar", "echo", "fable", "onyx", "verse", "中文男", "英文男", "日语男"), "male"),
}


class UnknownVoice(InvalidRequest):
    """No voice has the name."""


def fold(name: str) -> str:
    """The form in which names are compared: the same in any case, width, composition or spacing."""
    return " ".join(unicodedata.normalize("NFKC", name[:MAX_TYPED]).casefold().split())


def check_name(name: str) -> str:
    """`name` as it is stored. It can be typed in a `[voice NAME]` tag, and is harmless in a URL or a log."""
    name = unicodedata.normalize("NFC", name.strip()[:MAX_TYPED])
    name = "".join(" " if unicodedata.category(letter) == "Zs" else letter for letter in name)  # as an IME types it
    spelled = all(unicodedata.category(letter)[0] in "LMN" or letter in PUNCTUATION for letter in name)
    if not (spelled and name[:1].isalnum() and len(name) <= MAX_NAME):
        raise InvalidRequest(
            f"Invalid name {name[:80]!r}. Use 1 to {MAX_NAME} letters and digits of any script; "
            "spaces and - _ . ' may follow the first."
        )
    return name


class NameIndex:
    """Finds a few names like a given one, however many there are. A typo leaves either the start or the end intact."""

    def __init__(self, names: Iterable[str]) -> None:
        spellings = {fold(name): name for name in names}
        self._forwards = sorted(spellings.items())
        self._backwards = sorted((key[::-1], name) for key, name in spellings.items())

    def near(self, *names: str) -> list[str]:
        found = set()
        for key in map(fold, names):
            for order, spelling in ((self._forwards, key), (self._backwards, key[::-1])):
                start = max(0, min(bisect(order, (spelling,)) - NEIGHBOURS // 2, len(order) - NEIGHBOURS))
                found |= {name for _, name in order[start : start + NEIGHBOURS]}
        return sorted(found)


def unknown_voice(name: str, saved: Iterable[str], others: Iterable[str] = ()) -> UnknownVoice:
    """Its message offers `others`, and those of the `saved` names that are near."""
    near = NameIndex(saved).near(name)
    if not (choices := dict.fromkeys([*others, *near])):
        return UnknownVoice(f"Unknown voice {name[:80]!r}. No voice has been saved.")
    more = " The library may hold more: list its voices." if len(near) >= NEIGHBOURS else ""
    return UnknownVoice(f"{unknown('voice', name[:MAX_TYPED], choices)}{more}")
