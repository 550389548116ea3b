"""What holds for any text: nothing is lost, nothing crashes, and it does not matter how it is cut into pieces."""

import itertools
import re
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.text import split
from xinference_tts_plugin.text.characters import has_words
from xinference_tts_plugin.text.files import decode_text
from xinference_tts_plugin.text.lexicon import Lexicon
from xinference_tts_plugin.text.normalizing import normalize
from xinference_tts_plugin.text.segments import Segment, TextSettings, segments

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)

WORDS = ["apple", "River", "über", "кот", "山水", "です"]
NOISE = [
    *" \n\t.,!?…。，”\"'*_`~#|<>[]()&\\-:$%/@=+«»\r\0\ud800🙂",
    *[" ", " ", ". ", "\n\n", "\r\n", "\n- ", "\n1. ", "\n## ", "\n```\n", "\n|--|\n", "**", "<br>", "<p>", "&amp;"],
    *["<|end|>", "[pause 1s]", "[voice Bo]", "[breath]", "[x](y)", "Dr.", "1", "2024", "3.5", "٣", "½", "km", "May "],
]
# These may hide words, or make a tag that is refused.
OPENINGS = [
    "<!--",
    "-->",
    "<a href=",
    "](",
    "![",
    "[^",
    "[pause",
    "[voice ",
    "<|",
    "&#0;",
    "&#xd800;",
    "https://",
    "\n>",
    *[
        "<think>",
        "</think>",
        "<speak>",
        "</speak>",
        "<break/>",
        '<sub alias="x 1">',
        "</sub>",
        "$$",
        "\\(",
        "\\)",
        "[1]",
    ],
]
NUMERALS = [*"0123456789.,:-/+$€%°x' ", "00", "12", "31", "1999", "th", "s", "am", "k", "km", "May ", "No. ", "v", "²"]
LEXICON = Lexicon({"km": "kay " * 30, "dr.": "drive", "2024 1": "", "$": "7\ud800"})


def strings_of(*parts, size=60):
    return st.lists(st.one_of(*parts), min_size=size // 4, max_size=size).map("".join)


noise, words = st.sampled_from(NOISE), st.sampled_from(WORDS).map(" {} ".format)
prose = strings_of(noise, words)
long_runs = st.builds(
    str.__mul__, st.sampled_from([*"a .[*\n\u0301字", "a ", "<!--"]), st.sampled_from([99, 1000, 2050])
)
anything = strings_of(noise, words, st.sampled_from(OPENINGS), st.characters(exclude_categories=()))
text_settings = st.builds(
    TextSettings,
    language=st.sampled_from([None, "en", "zh"]),
    normalize=st.sampled_from([True, True, False]),
    keep=st.sampled_from([(), ("[breath]", "<b>", "</b>")]),
    lexicon=st.sampled_from([None, LEXICON]),
    max_bytes=st.sampled_from([40, 300]),
    min_bytes=st.just(60),
    whole_bytes=st.just(0),
    short_start=st.booleans(),
    find_words=st.just(True),
)


def outcome(text, settings):
    try:
        return list(segments(text, settings))
    except InvalidRequest as error:
        return str(error)


@seeded
@given(prose, text_settings)
def test_every_word_is_said_and_shown_once_and_in_order(text, settings):
    parts = [part for part in segments(text, settings) if isinstance(part, Segment)]
    expected = re.findall("|".join(WORDS), text)
    assert re.findall("|".join(WORDS), "".join(part.spoken for part in parts)) == expected
    assert re.findall("|".join(WORDS), "".join(part.source for part in parts)) == expected
    written = "".join(text[word.start : word.end] for part in parts for word in part.words)
    assert re.findall("|".join(WORDS), written) == expected


@seeded
@given(
    anything | st.tuples(anything, long_runs, anything).map("".join), text_settings, st.randoms(use_true_random=True)
)
def test_any_text_fits_and_ignores_how_it_is_cut(text, settings, random):
    whole = outcome(text, settings)
    cuts = [0, *sorted(random.choices(range(len(text)), k=9)), len(text)]
    assert outcome((text[start:end] for start, end in itertools.pairwise(cuts)), settings) == whole
    assert outcome(iter(text), settings) == whole
    for part in (part for part in whole if isinstance(part, Segment)):
        assert has_words(part.spoken) and len(part.spoken.encode()) <= settings.max_bytes
        assert b"\0" not in (part.source + part.spoken).encode()


@seeded
@given(anything, st.integers(1, 80))
def test_split_only_cuts(text, max_chars):
    parts = split(text, max_chars=max_chars)
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert all(0 < len(part) <= max_chars for part in parts)


@seeded
@given(strings_of(st.sampled_from(NUMERALS), size=12))
def test_english_leaves_no_digit_unread(text):
    assert not re.search("[0-9]", normalize(f"It is {text} here", "en"))


@seeded
@given(anything)
def test_any_string_is_refused_or_is_a_lexicon_whose_entries_match(text):
    for written in (text, f"{text[:9]} = {text[9:30]}", f'{{"{text[:9]}": "a"}}'):
        with suppress(InvalidRequest):
            lexicon = Lexicon.parse(written)
            assert all(list(lexicon.matches(word)) == [(0, len(word), said)] for word, said in lexicon.entries.items())


@seeded
@given(st.binary(max_size=40))
def test_any_bytes_are_text_or_are_refused(data):
    with suppress(InvalidRequest):
        assert not re.search(rb"[\0\r]", decode_text(data, "a.txt").encode())
