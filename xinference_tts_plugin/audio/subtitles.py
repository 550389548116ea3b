"""Timed text as SubRip and WebVTT."""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..utils.labels import display_width

_COLUMNS, _LINES, _SECONDS = 42, 2, 7.0  # of one subtitle
# A line may break at a space or before a CJK character, which keeps its punctuation. Endless words are cut.
_WORD = re.compile(r" ?(?:[^ ][^ \u3041-\u30ff\u3400-\u9fff]{0,41})")
# SubRip has no escapes, so whatever a player would act on becomes a look-alike.
_SRT_MARKUP = re.compile(r"<(?=\S|[^<]*>)|(?<=--)>|[{}]|\\(?=[Nnh])")
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")
_LOOK_ALIKES = {"<": "‹", ">": "›", "{": "｛", "}": "｝", "\\": "＼"}
# How good a place to end a subtitle is, by what precedes it and what follows.
_PHRASE_ENDS = [
    (re.compile(before), re.compile(after), score)
    for before, after, score in (
        (r"[.!?…。！？]\W*$", "", 1.0),
        (r"[;:—–；：]\W*$", "", 0.8),
        (r"[,，、)）]\W*$", "", 0.7),
        ("", r"(?:and|but|or|so|because|which|that|who|when|while|where|if|before|after|until|although)\b", 0.45),
        ("", r"(?:in|on|at|to|for|from|with|by|into|through|as)\b", 0.25),
        (r"\s$", "", 0.05),
    )
]
_OPENING = re.compile(r"(?<=\s)\S*$|[(\[「『（《“‘]*$")  # signs that belong to the next word


@dataclass(frozen=True)
class Word:
    text: str
    start: float  # seconds
    end: float
    source_start: int  # offsets in the caller's text
    source_end: int


class Cue(NamedTuple):
    source: str
    start: float  # seconds
    end: float
    words: tuple[Word, ...] = ()
    estimated: bool = False  # the times of its words


def subtitles(format: str, segments: Iterable[Cue]) -> str:
    """A file in one of `SUBTITLES`."""
    return SUBTITLES[format](cue for segment in segments for cue in fitted(segment))


def fitted(cue: Cue) -> Iterator[Cue]:
    """The cue, or its phrases if it is too long to show at once."""
    source = cue.source
    if len(cue.words) < 2 or (cue.end - cue.start <= _SECONDS and _wrap(source).count("\n") < _LINES):
        yield cue
        return
    cuts = []
    done = 0
    for word in cue.words:
        start = max(done, source.find(word.text, done))
        opening = _OPENING.search(source, done, start)
        cuts.append(opening.start() if opening else start)
        done = start + len(word.text)

    def merit(index: int) -> float:
        head, tail = source[: cuts[index]], source[cuts[index] :]
        phrase = next((score for left, right, score in _PHRASE_ENDS if left.search(head[-8:]) and right.match(tail)), 0)
        return phrase - 3 * (len(head) / len(source) - 0.5) ** 2

    index = max(range(1, len(cuts)), key=merit)
    yield from fitted(Cue(source[: cuts[index]], cue.start, cue.words[index].start, cue.words[:index]))
    yield from fitted(Cue(source[cuts[index] :], cue.words[index].start, cue.end, cue.words[index:]))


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
