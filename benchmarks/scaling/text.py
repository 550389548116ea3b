"""The text front end. Sizes are in characters."""

from __future__ import annotations

from collections.abc import Callable

from xinference_tts_plugin.request import MAX_TEXT, checked_text
from xinference_tts_plugin.text.segments import TextSettings, segments

from . import Case

PROSE = "Dr. Lee paid $12.50 on 3 May, and **nobody** asked why. The ferry left without her.\n\n"


def repeated(unit: str) -> Callable[[int], str]:
    return lambda size: (unit * (size // len(unit) + 1))[:size]


def read(text: str) -> None:
    for _ in segments(checked_text(text), TextSettings()):
        pass


CASES = [Case("prose", read, repeated(PROSE), 4000, beyond=lambda: repeated(PROSE)(MAX_TEXT + 1))]
