"""The text front end. Sizes are in characters, but a lexicon's is in entries."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable
from functools import partial

from xinference_tts_plugin.pipeline.request import Text, checked_text
from xinference_tts_plugin.text import split
from xinference_tts_plugin.text.files import MAX_TEXT_BYTES, decode_text
from xinference_tts_plugin.text.lexicon import MAX_ENTRIES, MAX_WRITTEN, Lexicon
from xinference_tts_plugin.text.limits import MAX_TEXT
from xinference_tts_plugin.text.segments import TextSettings, segments, voice_names

from . import Case

PROSE = "Dr. Lee paid $12.50 on 3 May, and **nobody** asked why. The ferry left without her.\n\n"
UNBROKEN = {
    "latin": "abcdefg",
    "chinese": "山水之间有人家",
    "digits": "1234567890",
    "emoji": "👩\u200d👩\u200d👧🙂",
    "marks": "\u0301\u0323",
    "spaces": " ",
    "signs": "🙂! ",
    "brackets": "![[a ",
    "comments": "<!--",
    "html": '<a b="c" ',
    "formulas": "$x{\\(",
    "citations": "[1, 2",
    "reasoning": "<think></",
    "roman": "Part I, II, ",
    "groups": "1 000 ",
}
# Each is written out in full, or asks the sentence rules at every stop.
COSTLY = {"chinese-numbers": "第3季度增长12个点共4500元", "numbers": "$1,234-5.6%", "abbreviations": "Dr. "}
COSTLY |= {"german-numbers": "Am 3. Mai sind es 1.234,50 € und 5 km ", "latex": r"$\frac{x^2}{\sqrt{y}}$ "}
SSML = '<s>Go <mark name="m"/>to <say-as interpret-as="digits">12</say-as> <prosody rate="80%">now</prosody>.</s>'
REQUEST_BYTES = 64 * 2**20


def repeated(unit: str, opening: str = "") -> Callable[[int], str]:
    return lambda size: (opening + unit * (size // len(unit) + 1))[:size]


def read(text: Text, lexicon: Lexicon | None = None) -> None:
    """As a model does."""
    checked = checked_text(text)
    if isinstance(checked, str):
        voice_names(checked)
    for _ in segments(checked, TextSettings(lexicon=lexicon, find_words=True)):
        pass


def read_by_character(text: str) -> None:
    read(iter(text))


def document(size: int) -> str:
    return f"<speak>{SSML * (size // len(SSML))}</speak>"


def entries(count: int) -> dict[str, str]:
    return {f"word{number}": f"said as {number}" for number in range(count)}


def lines(count: int) -> str:
    return "".join(f"{word},{said}\n" for word, said in entries(count).items())


def saved(unit: str, encoding: str) -> Callable[[int], bytes]:
    return lambda size: repeated(unit)(size).encode(encoding)


read_file = partial(decode_text, name="a.txt")
read_expanding = partial(read, lexicon=Lexicon({"a": "seven " * 50}))
read_overlapping = partial(read, lexicon=Lexicon({"山" * length + "水": "河" for length in range(1, 100)}))

CASES = [
    Case("prose", read, repeated(PROSE), 4000, lambda: repeated(PROSE)(MAX_TEXT + 1)),
    *(Case(f"unbroken-{name}", read, repeated(unit, "Hi. "), 4000) for name, unit in UNBROKEN.items()),
    *(Case(name, read, repeated(unit), 500) for name, unit in COSTLY.items()),
    Case("pieces-prose", read_by_character, repeated(PROSE), 4000),
    *(Case(f"pieces-{name}", read_by_character, repeated(UNBROKEN[name]), 4000) for name in ("latin", "comments")),
    Case("pieces-list", read, beyond=lambda: list(itertools.repeat("word ", MAX_TEXT))),
    Case("ssml", read, document, 4000, lambda: "<speak>" + "<s>" * (MAX_TEXT // 4)),
    Case("pieces-ssml", read_by_character, document, 4000),
    Case("split", split, repeated(PROSE), 4000),
    Case("pauses", read, repeated("Go. [pause 1s] "), 4000, lambda: repeated("[pause 60]")(MAX_TEXT)),
    Case("voices", read, repeated("[voice A] Go. "), 4000, lambda: "".join(map("[voice {}]".format, range(50_000)))),
    Case("tags-in-a-huge-text", voice_names, beyond=lambda: "[" * REQUEST_BYTES),
    Case("lexicon-lines", Lexicon.parse, lines, 2000, lambda: lines(MAX_ENTRIES + 1)),
    Case("lexicon-json", Lexicon.parse, lambda size: json.dumps(entries(size)), 2000, lambda: " " * REQUEST_BYTES),
    Case("lexicon-blank", Lexicon.parse, beyond=lambda: "\n" * MAX_WRITTEN),
    Case("lexicon-expanding", read_expanding, repeated("a word " + "word " * 4), 2000, lambda: "a " * (MAX_TEXT // 2)),
    Case("lexicon-overlapping", read_overlapping, repeated("山"), 200),
    Case("file-utf-8", read_file, saved(PROSE + "é", "utf-8"), 500_000, lambda: b"a" * (MAX_TEXT_BYTES + 1)),
    Case("file-gbk", read_file, saved("他一个人走了。\n", "gbk"), 500_000),
    Case("file-marks", read_file, saved(UNBROKEN["marks"], "utf-8"), 50_000),
    Case("file-returns", read_file, saved("\r", "utf-8"), 50_000),
]
