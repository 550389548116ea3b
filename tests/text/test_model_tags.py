"""The tags of S1-mini and S2-Pro, on their way through the front end."""

import pytest

from xinference_tts_plugin import InvalidRequest, catalog
from xinference_tts_plugin.text import prepare
from xinference_tts_plugin.text.segments import Pause, Segment, TextSettings, segments, without_tags

S1, S2 = (catalog.find(name).tags for name in ("FishAudio-S1-mini", "FishAudio-S2-Pro"))
LONG = "We walked along the river and watched the boats come in, one after another, until it was quite dark."


def read(text, keep=S2):
    """The same whether the text comes whole or a character at a time."""
    whole, streamed = (list(segments(one, TextSettings(keep=keep, short_start=True))) for one in (text, iter(text)))
    assert whole == streamed
    return [part.spoken if isinstance(part, Segment) else part for part in whole]


@pytest.mark.parametrize("tag", S1)
def test_each_of_s1s_tags_passes(tag):
    assert read(f"{tag}I have 2 {tag} left.", S1) == [f"{tag}I have two {tag} left."]


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("[whisper] It is 3 km.", ["[whisper] It is three kilometers."]),
        ("Wait [pause] now [Pause briefly] go", ["Wait [pause] now [Pause briefly] go"]),
        ("Wait [pause] [pause 2s] go", ["Wait [pause]", Pause(2), "go"]),
        ("*[like a 1950s DJ]* Hi [1], see [the docs](https://example.org).", ["[like a 1950s DJ] Hi, see the docs."]),
        (f"[speaking very slowly, sad. Tired] {LONG}"[:100], [f"[speaking very slowly, sad. Tired] {LONG}"[:100]]),
        ("[开心。很开心]我有3个。", ["[开心。很开心]我有三个。"]),
        (
            "[in a whisper, as if to the child] Das sind 2 km.",
            ["[in a whisper, as if to the child] Das sind zwei Kilometer."],
        ),
    ],
)
def test_a_direction_passes_whole_and_is_not_taken_for_our_markup(text, spoken):
    assert read(text) == spoken


def test_the_first_clause_never_ends_inside_a_direction():
    assert read(f"[speaking very slowly, sad] {LONG}")[0].endswith("boats come in,")


@pytest.mark.parametrize(("text", "keep"), [("[pause 2 minutes]", S2), ("[pause -1]", S2), ("[pause]", S1)])
def test_a_pause_that_is_neither_ours_nor_the_models_is_refused(text, keep):
    with pytest.raises(InvalidRequest, match="Cannot read the length"):
        read(text, keep)


def test_each_segment_starts_with_its_speaker_and_each_voice_has_its_own():
    text = f"Hi. <|speaker:1|>{LONG} Yes. <|speaker:2|>\n\nNo. [voice anna] Mine. <|speaker:1|> <|im_end|>"
    assert read(text) == ["Hi.", f"<|speaker:1|>{LONG}", "<|speaker:1|>Yes.", "<|speaker:2|>No.", "Mine."]
    assert read("<|speaker:1|>Hi.", S1) == ["Hi."]


def test_tags_are_no_words():
    text = "<|speaker:1|>[low voice] Take 2 [sigh] now."
    (segment,) = prepare(text, keep=S2)
    words = [(text[word.start : word.end], word.spoken.strip()) for word in segment.words]
    assert words == [("Take", "Take"), ("2", "two"), ("now", "now.")]
    assert without_tags(text, S2) == "Take 2 now."
