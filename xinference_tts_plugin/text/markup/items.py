"""What the parser makes of a text."""

from dataclasses import dataclass
from typing import NamedTuple


class Reading(NamedTuple):
    """How some wording is to be said."""

    kind: str  # "sub", "phoneme", "latex", or a value of say-as's `interpret-as`
    value: str = ""  # the alias, the pronunciation as a lexicon writes it, or the format


class Wording(NamedTuple):
    """Text to say, and the offsets in the caller's text of what it came from."""

    text: str
    start: int
    end: int
    reading: Reading | None = None


class Bookmark(NamedTuple):
    """SSML's mark."""

    name: str
    offset: int


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class VoiceTag:
    name: str


@dataclass(frozen=True)
class Style:
    """What the open SSML elements ask for."""

    voice: str | None = None
    language: str | None = None
    speed: float = 1.0
    gain: float = 1.0


@dataclass(frozen=True)
class Break:
    """A boundary that no segment crosses."""

    paragraph: bool = True


Item = Wording | Bookmark | Pause | VoiceTag | Style | Break
