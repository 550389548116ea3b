import itertools

import pytest

from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.text.lexicon import Lexicon
from xinference_tts_plugin.text.segments import FLUSH, Pause, Segment, TextSettings, segments, voice_names


def read(text, **settings):
    return [getattr(item, "spoken", item) for item in segments(text, TextSettings(**settings))]


def test_tags_work_inside_sentences_and_markdown():
    text = "# Act 1\n**Wait [pause 500ms] for [voice Anna Lee]me** [pause 2]"
    assert list(segments(text, TextSettings())) == [
        Segment("Act 1", "Act one", starts_paragraph=True),
        Segment("Wait", "Wait", starts_paragraph=True),
        Pause(0.5),
        Segment("for", "for"),
        Segment("me", "me", voice="Anna Lee"),
        Pause(2),
    ]
    assert voice_names(text + "[voice chat](https://example.org)") == ["Anna Lee"]


@pytest.mark.parametrize("tag", ["[pause]", "[pause soon]", "[pause -1s]", "[pause 61]", "[pause nan]"])
def test_a_bad_pause_is_refused(tag):
    with pytest.raises(InvalidRequest, match="pause"):
        voice_names(f"Hello {tag}")


@pytest.mark.parametrize(
    ("within", "more", "message"),
    [
        ("[pause 60]" * 60, "[pause 1ms]", "60 minutes"),
        ("".join(f"[voice v{number}]" for number in range(100)) * 2, "[voice one more]", "100 different voices"),
    ],
    ids=["pauses", "voices"],
)
def test_tags_are_counted_over_the_whole_text(within, more, message):
    voice_names(within)
    with pytest.raises(InvalidRequest, match=message):
        voice_names(within + more)
    with pytest.raises(InvalidRequest, match=message):
        read([within, FLUSH, more])


def test_a_text_that_is_too_long_is_not_searched_for_tags():
    with pytest.raises(InvalidRequest, match="1,000,000 characters"):
        voice_names("a" * 1_000_001)


def test_signs_after_a_short_sentence_are_not_collected_for_ever():
    first = next(segments(itertools.chain(["Hi. "], itertools.repeat("🙂" * 99 + "! ", 99)), TextSettings()))
    assert first.spoken == "Hi." and len(first.source) < 2000


def test_short_sentences_merge_only_within_a_paragraph():
    assert read("Yes. It\nis.\n\nNo.\n- tea\n- milk") == ["Yes. It is.", "No.", "tea", "milk"]


def test_a_stream_starts_with_a_sentence_or_a_clause():
    assert read("Hi. Good day. Bye.", short_start=True) == ["Hi.", "Good day. Bye."]
    assert (
        read("When the rain had stopped, " + "we walked on " * 10, short_start=True)[0] == "When the rain had stopped,"
    )


@pytest.mark.parametrize("pieces", [["The kettle ", "is on. "], ["Ready? "], ["好的。", "我"], ["Half a", FLUSH]])
def test_a_settled_segment_comes_before_the_next_piece_is_pulled(pieces):
    source = iter([*pieces, "unread"])
    next(segments(source, TextSettings(short_start=True)))
    assert list(source) == ["unread"]


@pytest.mark.parametrize("piece", ["a", "字", "word ", "[x"])
def test_endless_text_without_punctuation_is_spoken(piece):
    assert next(segments(itertools.repeat(piece), TextSettings())).spoken.startswith(piece)


def test_without_normalising_short_text_is_verbatim_and_tags_still_work():
    (segment,) = segments(" **2**  cats\n\n", TextSettings(normalize=False))
    assert (segment.spoken, segment.verbatim) == (" **2**  cats\n\n", True)
    assert read("**2** [pause 1] cats", normalize=False, lexicon=Lexicon({"cats": "dogs"})) == [
        "**2**",
        Pause(1),
        "dogs",
    ]
    assert read("...", normalize=False) == []


def test_the_lexicon_replaces_whole_words_longest_first_once_and_before_numbers():
    lexicon = Lexicon({"new": "old", "new york": "new town", "US": "U S", "747": "seven four seven", "重庆": "崇庆"})
    text = "New\nYork renews us, the US, a 747 and 在重庆."
    assert read(text, lexicon=lexicon) == ["new town renews us, the U S, a seven four seven and 在崇庆."]


def test_the_lexicon_matches_an_accent_however_it_is_composed():
    assert read("cafe\u0301 Zoë", lexicon=Lexicon({"café": "kaffay", "Zoe\u0308": "Zoey"})) == ["kaffay Zoey"]


def test_a_sentence_that_is_long_only_when_spoken_is_not_cut_inside_a_word_or_a_number():
    assert read("Remember AI", lexicon=Lexicon({"AI": "x " * 150}))[0] == "Remember"
    assert " ".join(read("7,777,777 cats", max_bytes=40)).startswith("seven million seven hundred seventy-seven")


def test_a_lexicon_may_not_blow_a_text_up():
    settings = TextSettings(lexicon=Lexicon({"a": "long " * 60}))
    assert "".join(read("a " * 50, lexicon=settings.lexicon)).count("long") == 3000
    with pytest.raises(InvalidRequest, match="20 times as long"):
        segments("a " * 100, settings)
    with pytest.raises(InvalidRequest, match="20 times as long"):
        list(segments(itertools.repeat("a ", 500), settings))


@pytest.mark.parametrize(
    "value",
    [
        {"a": "b, c"},
        '{"a": "b, c"}',
        "# note\r\na = b, c",
        "\ufeffa\tb, c\t",
        'word,replacement\na,"b, c"',
        "a;b, c\n;",
    ],
)
def test_lexicon_formats(value):
    assert Lexicon.parse(value) == Lexicon({"a": "b, c"})


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("a = b\nwords.txt", "Line 2"),
        ('{"a": }', "Line 1"),
        ({"a": 1}, "strings"),
        ({" ": "a"}, "1 to 100"),
        (3, "int"),
        (dict.fromkeys(map(str, range(20_001)), "a"), "20,000"),
        ("a=b\n" * 100_001, "100,001 lines"),
        (" " * 4_000_001, "4,000,000"),
        ('{"a":' * 100_000, "flat object"),
    ],
    ids=range(9),
)
def test_a_bad_lexicon_names_the_cause(value, message):
    with pytest.raises(InvalidRequest, match=message):
        Lexicon.parse(value)


@pytest.mark.parametrize(
    "sheet",
    ["replacement,word\nsequel,SQL", "sep=;\nSQL;sequel", "My words,\n\nDraft\nWord,Replacement\nSQL,sequel"],
)
def test_a_spreadsheet_s_header_and_titles_are_no_entries(sheet):
    assert Lexicon.parse(sheet).entries == {"SQL": "sequel"}


@pytest.mark.parametrize("header", ["", "word,replacement\n", "Word,Replacement,Note\n"])
def test_a_csv_lexicon_is_read_by_its_own_delimiter(header):
    sheet = header + 'SQL,"sequel; the database"\nE=mc2,E equals m c squared\nGIF,jif,as its maker said\n'
    expected = {"SQL": "sequel; the database", "E=mc2": "E equals m c squared", "GIF": "jif"}
    assert Lexicon.parse(sheet).entries == expected


def test_a_header_finds_its_columns_among_others_and_cells_may_span_lines():
    sheet = 'id;replacement;word\n1;"a,\nb";x = y\n# a note\n2;number one;#1\n'
    assert Lexicon.parse(sheet).entries == {"x = y": "a, b", "#1": "number one"}
    with pytest.raises(InvalidRequest, match=r"Line 2 .* stray quote"):
        Lexicon.parse('word,replacement\na,"b\nc,d')
