import io
import re
from collections import namedtuple

import av
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from xinference_tts_plugin.alignment.times import timed
from xinference_tts_plugin.audio.subtitles import SUBTITLES, fitted, srt, vtt
from xinference_tts_plugin.text.segments import TextSettings, segments

Cue = namedtuple("Cue", "source start end")


def test_formats():
    cues = [Cue("One.", 0, 59.9996), Cue(" \n", 60, 61), Cue("A & <b>", 360_000.5, 360_061.25)]
    assert (
        srt(iter(cues)) == "1\n00:00:00,000 --> 00:01:00,000\nOne.\n\n2\n100:00:00,500 --> 100:01:01,250\nA & ‹b>\n\n"
    )
    assert vtt(iter(cues)) == (
        "WEBVTT\n\n00:00:00.000 --> 00:01:00.000\nOne.\n\n100:00:00.500 --> 100:01:01.250\nA &amp; &lt;b&gt;\n\n"
    )


SIGNS = [*"<>{}\\&-/ 9\n\r\0\x1b\x85\x9b\u2028\ud83d", "\n\n", "-->", "<i>", "{\\an8}", "\\N", "NOTE", "i", "x" * 40]


@pytest.mark.parametrize("kind", SUBTITLES)
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(text=st.lists(st.sampled_from(SIGNS), max_size=20).map("".join))
@example(text="< i>a< /i>")
@example(text="\n\n9\n00:00:05,000 --> 00:00:06,000\n")
def test_a_player_sees_no_markup_and_no_extra_cue(kind, text):
    with av.open(io.BytesIO(SUBTITLES[kind]([Cue(f"a{text}z", 0, 1), Cue("End", 1, 2)]).encode())) as file:
        first, last = (bytes(cue.ass).decode() for packet in file.demux() if packet.size for cue in packet.decode())
    shown = first.split(",", 8)[8].replace("\\N", "")  # FFmpeg turns a cue into ASS, where a style is {\\...}
    assert last.endswith(",End")
    assert not re.search(r"(?<!\\)\{\\|[\x00-\x1f\x7f-\x9f]", shown)
    assert re.findall("[a-z0-9]", shown) == re.findall("[a-z0-9]", f"a{text}z")


@pytest.mark.parametrize(
    ("text", "space", "longest"), [("word " * 40, " ", 42), ("下雨了，" * 30, "", 21), ("x" * 200, "", 42)]
)
def test_long_cues_are_wrapped(text, space, longest):
    lines = srt([Cue(text, 0, 1)]).strip().split("\n")[2:]
    assert space.join(lines) == text.strip()
    assert all(len(line) <= longest and line[0] != "，" for line in lines)


@pytest.mark.parametrize(
    ("source", "seconds", "expected"),
    [
        ("One two, three four five six.", 9, ["One two,", "three four five six."]),
        ('He said so. "Go on," she said.', 9, ["He said so.", '"Go on," she said.']),
        ("雨停了以后，「我们走吧」。", 9, ["雨停了以后，", "「我们走吧」。"]),
        ("word " * 19 + "end", 5, ["word " * 9 + "word", "word " * 9 + "end"]),
        ("Short enough.", 7, ["Short enough."]),
    ],
)
def test_a_segment_is_cut_at_a_phrase_until_it_fits(source, seconds, expected):
    (segment,) = segments(source, TextSettings(find_words=True))
    assert [cue.source.strip() for cue in fitted(timed(segment, 0, seconds))] == expected
