"""The voices that ship with the package. `scripts/make_builtin_voices.py` makes their clips."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .voice import Listing, Voice


@dataclass(frozen=True)
class BuiltIn:
    name: str
    gender: str
    piper_voice: str  # which reads the clip
    description: str
    transcript: str

    @property
    def path(self) -> Path:
        return Path(__file__).with_name("clips") / f"{self.name}.opus"


# The first is the default.
BUILT_IN = {
    entry.name: entry
    for entry in (
        BuiltIn(
            "clara",
            "female",
            "en_US-ljspeech-medium",
            "A woman with a clear, warm voice, who speaks calmly and at an even pace.",
            "Since it was such a lovely day, we walked along the river and watched the little boats go by.",
        ),
        BuiltIn(
            "miles",
            "male",
            "en_US-john-medium",
            "A man with a low, steady voice, who speaks calmly and at an even pace.",
            "Just beyond the old bridge there is a small shop, where you can buy fresh bread and good coffee.",
        ),
        BuiltIn(
            "hazel",
            "female",
            "en_GB-cori-high",
            "A British woman with a bright, friendly voice, who speaks at an easy pace.",
            "When the rain had finally stopped, she opened every window and let the cool air fill the house.",
        ),
    )
}


@cache
def built_in_voice(name: str) -> Voice:
    entry = BUILT_IN[name]
    return Voice(name, entry.path.read_bytes(), transcript=entry.transcript, description=entry.description).checked()


def built_in_listing(name: str) -> Listing:
    voice = built_in_voice(name)
    return Listing(
        name, built_in=True, transcript=voice.transcript, description=voice.description, seconds=voice.seconds
    )
