"""What chat models write, SSML, pronunciations, and the way back from each word to the caller's text."""

import pytest

from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.text import prepare
from xinference_tts_plugin.text.lexicon import Lexicon
from xinference_tts_plugin.text.markup import Bookmark, Pause
from xinference_tts_plugin.text.segments import FLUSH, Segment, TextSettings, segments, voice_names
from xinference_tts_plugin.thirdparty.cosyvoice3.tags import TAGS


def read(text, **settings):
    """It also checks that a character at a time gives the same."""
    chosen = TextSettings(find_words=True, whole_bytes=0, **settings)
    whole, pieces = list(segments(text, chosen)), list(segments(iter(text), chosen))
    assert whole == pieces
    assert [getattr(part, "words", None) for part in whole] == [getattr(part, "words", None) for part in pieces]
    return whole


def spoken(text, **settings):
    return " ".join(part.spoken for part in read(text, **settings) if isinstance(part, Segment))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Bees see it[1][2], and wasps do [3-5].", "Bees see it, and wasps do."),
        ("It flies [1](https://a.org/b) far【4:0†source】[citation needed].", "It flies far."),
        ("Press [1], where a[2] is [3, 4].", "Press [one], where a[two] is [three, four]."),
        ("<think>\nSay [pause soon] <b>no</b>.\n\nOr so.\n</think>\n\nYes.", "Yes."),
        ("Yes.<thinking>And it never ends", "Yes."),
        ("The <think> tag hides `<think>` text.", "The tag hides think text."),
        (r"So $x^2 + y_1 \le \frac{a}{b}$.", "So x squared plus y sub one is at most A over b."),
        (
            r"Take \(\frac12\) of $$\sqrt{-16} \times 10^{-3}$$",
            "Take one half of the square root of minus sixteen times ten to the power of minus three",
        ),
        (r"面积是$\pi r^2$的$\frac{3}{4}$。", "面积是派r的平方的四分之三。"),
        (r"$$Area = width \times h$$", "Area equals width times H"),
        ("Try $$ diners or $$ bars.", "Try $$ diners or $$ bars."),
        (r"It is $\frac{x+1}{2}$.", "It is the quantity x plus one; over two."),
        ("Then $2x - 1$ is odd.", "Then two X minus one is odd."),
        ("Pay $5-$10, or $5 and 6$.", "Pay five dollars to ten dollars, or five dollars and six dollars."),
        ("$$" + "{" * 400 + "y$$", "y"),
    ],
)
def test_what_chat_models_write(text, expected):
    assert spoken(text) == expected


def test_reasoning_lasts_across_a_flush():
    assert [part.spoken for part in segments(["<thi", "nk>Hm.", FLUSH, "So.</th", "ink>Yes."], TextSettings())] == [
        "Yes."
    ]


def test_a_price_does_not_make_a_stream_wait_for_a_formula():
    source = iter(["It is $5. ", "Then ", "unread"])
    next(segments(source, TextSettings(short_start=True)))
    assert list(source) == ["unread"]


DOCUMENT = """<?xml version="1.0"?>
<!DOCTYPE speak PUBLIC "-//W3C//DTD SYNTHESIS 1.0//EN" "synthesis.dtd">
<speak version="1.1">
  <p><s>One</s><s>*two* &amp; <![CDATA[3]]></s></p><!-- no -->
  <voice name="Anna">Hi <prosody rate="50%" volume="-20dB">there <prosody rate="+20%">now</prosody></prosody></voice>.
  <break time="1.5s"/><mark name="m"/><lang xml:lang="de-DE">Es sind 3.</lang><break strength="weak"/>
  <x:effect kind="y">Bye</x:effect> <audio src="file:///a.wav"><desc>a bell</desc>ding</audio>
</speak>"""


@pytest.mark.parametrize("normalize", [True, False])
def test_a_document_is_performed(normalize):
    assert read(DOCUMENT, normalize=normalize, language="en") == [
        Segment("One", "One", starts_paragraph=True),
        Segment("*two* & 3", "two and three" if normalize else "*two* & 3"),
        Segment("Hi", "Hi", "Anna", starts_paragraph=True),
        Pause(0),
        Segment("there", "there", "Anna", speed=0.5, gain=0.1),
        Pause(0),
        Segment("now", "now", "Anna", speed=0.6, gain=0.1),
        Pause(1.5),
        Bookmark("m", DOCUMENT.index("<mark")),
        Segment("Es sind 3.", "Es sind drei." if normalize else "Es sind 3.", language="de"),
        Pause(0.2),
        Segment("Bye ding", "Bye ding"),
    ]
    assert voice_names(DOCUMENT) == ["Anna"]


def test_loose_tags_are_performed_in_markdown():
    assert read('**Wait** <break time="700ms"> <prosody rate="fast">H<sub>2</sub>O<emotion value="glad"/>') == [
        Segment("Wait", "Wait", starts_paragraph=True),
        Pause(0.7),
        Segment("H2O", "H two O", speed=1.25),
    ]


@pytest.mark.parametrize(
    ("attributes", "text", "language", "expected"),
    [
        ('interpret-as="characters"', "ab12", "en", "A B one two"),
        ('interpret-as="digits"', "1200", "zh", "一二零零"),
        ('interpret-as="cardinal"', "1984", "en", "one thousand nine hundred eighty-four"),
        ('interpret-as="ordinal"', "IV", "en", "fourth"),
        ('interpret-as="ordinal"', "2", "fr", "deuxième"),
        ('interpret-as="telephone"', "+1 555-01", "en", "plus, one, five five five, zero one"),
        ('interpret-as="date" format="dmy"', "4/5/24", "en", "May fourth, twenty twenty-four"),
        ('interpret-as="date" format="md"', "4/5", "zh", "四月五日"),
        ('interpret-as="date"', "20240405", "es", "cinco de abril de dos mil veinticuatro"),
        ('interpret-as="date" format="mdy"', "soon", "en", "soon"),
        ('interpret-as="fraction"', "3/20", "en", "three twentieths"),
        ('interpret-as="currency"', "$2", "en", "two dollars"),
    ],
)
def test_say_as(attributes, text, language, expected):
    assert spoken(f"<speak><say-as {attributes}>{text}</say-as></speak>", language=language) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<speak>\nHi <s>you</p></speak>", "line 2, column 12: mismatched tag"),
        ("<speak>Tom & Jerry</speak>", "line 1, column 13"),
        ("<speak>Hi", "line 1, column 10: an element is not closed"),
        ("<speak><break time=1s/></speak>", "line 1, column 20"),
        ('<!DOCTYPE speak SYSTEM "a.dtd"><speak>&secret;</speak>', "column 39: undefined entity"),
        ('<!DOCTYPE speak [<!ENTITY a "b">]><speak>&a;</speak>', "may not declare entities"),
        ('Hi <break time="soon"/>', "at character 4: Cannot read the time"),
        ('<speak><break time="61s"/></speak>', "at most 60 s"),
        ('<prosody rate="0%">', "from 10% to 1000%"),
        ('<phoneme ph="a_^1">a</phoneme>', "is not ipa"),
        ('<phoneme alphabet="ups" ph="A">a</phoneme>', "Unknown alphabet"),
        ("<speak>" + "<s>" * 200, "nested over 100"),
        ('<sub alias="a">' + "b " * 600, "over 1,000 characters"),
    ],
    ids=range(13),
)
def test_bad_ssml_is_refused_with_its_place_before_any_speech(text, message):
    with pytest.raises(InvalidRequest, match=message):
        voice_names(text)
    with pytest.raises(InvalidRequest, match=message):
        list(segments(iter(text), TextSettings()))


@pytest.mark.parametrize(
    ("alphabet", "symbols", "ipa", "tags"),
    [
        ("ipa", "ˈsiː.kwəl", "⟦sˈiːkwəl⟧", "[S][IY1][K][W][AH0][L]"),
        ("arpabet", "S IY1 K W AH0 L", "⟦sˈiːkwəl⟧", "[S][IY1][K][W][AH0][L]"),
        ("x-sampa", '"si:kw@l', "⟦sˈiːkwəl⟧", "[S][IY1][K][W][AH0][L]"),
        ("pinyin", "chong2 qing4 liu2 nv3", "SQL", "[ch][óng][q][ìng][l][iú][n][ǚ]"),
        ("ipa", "ʁy", "⟦ʁy⟧", "SQL"),
    ],
)
def test_a_pronunciation_takes_the_models_notation_or_else_warns(alphabet, symbols, ipa, tags, warnings):
    element = f"In <phoneme alphabet='{alphabet}' ph='{symbols}'>SQL</phoneme> now"
    lexicon = Lexicon.parse(f"SQL = /{symbols}/" if alphabet == "ipa" else f"SQL = /{alphabet}: {symbols}/")
    for model, expected in [({"phonemes": "ipa"}, ipa), ({"phonemes": "tags", "keep": tuple(TAGS)}, tags), ({}, "SQL")]:
        warnings.clear()
        assert spoken(element, **model) == spoken("In SQL now", lexicon=lexicon, **model) == f"In {expected} now"
        assert bool(warnings) == (expected == "SQL")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "**Pay** $24.90 $3, “Dr. Lee”—now! 🙂",
            {
                "Pay": "Pay",
                "$24.90": "twenty-four dollars and ninety cents",
                "$3": "three dollars,",
                "Dr": "Doctor",
                "Lee": "Lee”—",
                "now": "now!",
            },
        ),
        (
            "<think>Hm.</think>- Run 5 km [1] & rest",
            {"Run": "Run", "5": "five", "km": "kilometers", "&": "and", "rest": "rest"},
        ),
        (
            'See <sub alias="the web">W W W</sub> [pause 1] on 3 May',
            {"See": "See", "W W W": "the web", "on": "on", "3": "the third of", "May": "May"},
        ),
        ("卖¥6,499，快。", {"卖": "卖", "¥6,499": "六千四百九十九元，", "快": "快。"}),
    ],
)
def test_each_word_is_as_written_at_its_offsets_and_has_its_share_of_the_speech(text, expected):
    words = [word for segment in prepare(text) for word in segment.words]
    assert [(word.text, word.spoken.strip(" “")) for word in words] == list(expected.items())
    assert [text[word.start : word.end] for word in words] == list(expected)
