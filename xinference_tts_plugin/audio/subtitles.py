"""Timed text as SubRip and WebVTT."""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..utils.labels import display_width

_COLUMNS = 42
# A line may break at a space or before a CJK character, which keeps its punctuation. Endless words are cut.
_WORD = re.compile(r" ?(?:[^ ][^ \u3041-\u30ff\u3400-\u9fff]{0,41})")
# SubRip has no escapes, so whatever a player would act on becomes a look-alike.
_SRT_MARKUP = re.compile(r"<(?=\S|[^<]*>)|(?<=--)>|[{}]|\\(?=[Nnh])")
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")
_LOOK_ALIKES = {"<": "‹", ">": "›", "{": "｛", "}": "｝", "\\": "＼"}


class Cue(NamedTuple):
    source: str
    start: float  # seconds
    end: float


def srt(cues: Iterable[Cue]) -> str:
    """A SubRip file. Cues without words are left out."""
    return "".join(
        f"{number}\n{span}\n{_SRT_MARKUP.sub(lambda found: _LOOK_ALIKES[found[0]], text)}\n\n"
        for number, (span, text) in enumerate(_blocks(cues, ","), 1)
    )


def vtt(cues: Iterable[Cue]) -> str:
    """A WebVTT file. Cues without words are left out."""
    # Players built on FFmpeg obey {\an8} in WebVTT too, unless an invisible word joiner follows the brace.
    blocks = "".join(f"{span}\n{html.escape(text, quote=False)}\n\n" for span, text in _blocks(cues, "."))
    return "WEBVTT\n\n" + blocks.replace("{\\", "{\u2060\\")


SUBTITLES: dict[str, Callable[[Iterable[Cue]], str]] = {"srt": srt, "vtt": vtt}


def _blocks(cues: Iterable[Cue], decimal: str) -> Iterator[tuple[str, str]]:
    for cue in cues:
        if words := _UNPRINTABLE.sub(" ", cue.source).strip():
            yield f"{_clock(cue.start, decimal)} --> {_clock(cue.end, decimal)}", _wrap(words)


def _clock(seconds: float, decimal: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal}{milliseconds:03}"


def _wrap(text: str) -> str:
    lines = [""]
    for word in _WORD.findall(text):
        if lines[-1] and display_width(lines[-1] + word) > _COLUMNS:
            lines.append(word.lstrip())
        else:
            lines[-1] += word
    return "\n".join(lines)
