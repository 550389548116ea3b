"""Headings, tables of contents, notes and Project Gutenberg's wrapper."""

import pytest

from tests.books.epubs import epub
from tests.books.humming import spoken
from xinference_tts_plugin.books import read_document
from xinference_tts_plugin.errors import InvalidRequest

PROSE = "Nobody met the ferry that morning. The ropes lay wet on the pier, and the gulls kept away."


def read(*blocks, name="x.txt", **options):
    return read_document("\n\n".join(blocks).encode(), name, **options)


def under(*headings):
    return [block for heading in headings for block in (heading, PROSE)]


def titles(*blocks, **options):
    return [chapter.title for chapter in read(*blocks, **options).chapters]


@pytest.mark.parametrize(
    "headings",
    [
        "1|2|3",
        "I.|II.|III.",
        "One|Two|Three",
        "1. The Pier|2. The Letter|3. The Stove|5. After a Gap",
        "XIV Rain|XV Snow|XVI Hail|XVII Sun",
        "STAVE I: THE GHOST|STAVE II: THE FIRST|III. THE SECOND",
        "Letter 1|Letter 2|Chapter 1|Chapter 2",
        "Chapter Twenty-One|Chapter the Last",
        "Erstes Kapitel|Einundzwanzigstes Kapitel. Regen|3. Kapitel|Kapitel Vier|Nachwort",
        "Prólogo|Capítulo primero. Que trata de él|CAPÍTULO DOS|Segunda parte",
        "正文 第一章 码头|第二卷 风起 第二章 来信|番外一 炉火|第十二回 归来|尾声",
        "第九节 码头|第十节 来信|第十一节 炉火|第十二节 归来",
        "一、码头|二、来信|三、炉火",
        "プロローグ|第一話 桟橋|第２章 手紙",
        "一|二|三",
        "프롤로그|제1장 부두|제 2 장|3화 겨울",
    ],
)
@pytest.mark.parametrize("between", ["\n\n", "\n"])
def test_headings_are_found(headings, between):
    assert titles(between.join(under(*headings.split("|")))) == headings.split("|")


@pytest.mark.parametrize(
    "blocks",
    [
        ["1. Eggs", "2. Milk", "3. Flour", PROSE, "1. Eggs", "2. Milk", "3. Flour"],
        under("1. Wake early.", "2. Eat some bread."),
        [*[PROSE] * 30, *under("1. Tides", "2. Winds"), *[PROSE] * 30],
        under("Figure 1. The Pier", "Figure 2. The Stove"),
        under("I Remember", "1984", "C. S. Lewis"),
        ["The ropes lay wet on the", "1", "pier. The gulls kept away from", "2", "them all. It was", "3", "cold."],
        under("One more thing.", "Two of Us", "Part of it", "First book I read was this."),
    ],
)
def test_prose_and_lists_have_no_chapters_and_lose_nothing(blocks):
    (chapter,) = read(*blocks).chapters
    assert chapter.text.split() == " ".join(blocks).split()


def test_numbers_inside_a_chapter_are_its_sections():
    assert titles(*under("Chapter 1", "1", "2", "Chapter 2", "1", "2")) == ["Chapter 1", "Chapter 2"]
    assert titles(*under("I. SEA", "I.", "II.", "II. LAND", "III. AIR")) == ["I. SEA", "II. LAND", "III. AIR"]


def test_numbers_may_start_again_in_each_part():
    blocks = ["Book the First", *under("I. Sea", "II. Land"), "Book the Second", *under("I. Air", "II. Fire")]
    assert titles(*blocks) == ["I. Sea", "II. Land", "I. Air", "II. Fire"]


def test_a_title_may_stand_below_its_number_or_run_over_two_lines():
    assert titles("1", *under("I Go to Sea"), "2", *under("Land")) == ["1: I Go to Sea", "2: Land"]
    long = "Chapter 2. In which the ferry leaves without the painter, and\nnobody minds"
    assert titles(*under("Chapter 1", long)) == ["Chapter 1", long.replace("\n", " ")]


@pytest.mark.parametrize(
    "table",
    [
        "  I. The Sea\n II. The Land\nIII. The Air",
        "CONTENTS\n\nChapter I   The Sea\n\nChapter II   The Land\n\nChapter III   The Air",
        "Contents\nI. The Sea . . . . 1\nII. The Land, where\n   we rest . . . . 9\nIII. The Air      17",
    ],
)
def test_a_table_of_contents_is_skipped(table):
    body = under("I. THE SEA", "II. THE LAND", "III. THE AIR")
    document = read("Tides", table, *body)
    assert document.chapters == read("Tides", *body).chapters and len(document.chapters) == 4
    assert [skipped.kind for skipped in document.skipped] == ["contents"]


def test_the_contents_name_headings_that_have_no_number():
    assert titles("Contents\nThe Sisters\nAraby", *under("THE SISTERS", "ARABY")) == ["THE SISTERS", "ARABY"]


def test_a_pattern_names_the_headings_in_any_format():
    blocks = under("Day 1: Rain", "Chapter 7", "Day 9")
    wanted = {"heading_pattern": r"Day \d"}
    assert titles(*blocks, **wanted) == titles(*blocks, name="x.md", **wanted) == ["Day 1: Rain", "Day 9"]
    page = epub({"a": "".join(f"<p>{block}</p>" for block in blocks)})
    assert [chapter.title for chapter in read_document(page, "x.epub", **wanted).chapters] == ["Day 1: Rain", "Day 9"]
    for pattern, cause in (("(", "not a regular expression"), ("Night", "No line of x.txt")):
        with pytest.raises(InvalidRequest, match=cause):
            read(*blocks, heading_pattern=pattern)


def test_gutenbergs_wrapper_gives_the_title_and_is_left_out():
    header = "Terms.\n\nTitle: The Ferry\n\nAuthor: A. Nobody\n\nLanguage: German\n"
    header += "*** START OF THIS PROJECT GUTENBERG\nEBOOK ***"
    blocks = [
        header,
        "Produced by some\nvolunteers\n   \nTHE FERRY",
        "End of Project Gutenberg's The Ferry",
        "Section 1.",
    ]
    document = read(*blocks)
    assert (document.title, document.author, document.language) == ("The Ferry", "A. Nobody", "German")
    assert spoken(document) == ["THE FERRY"] and len(document.skipped) == 2
    assert "Terms" in read(*blocks, keep_imprint=True).chapters[0].text


@pytest.mark.parametrize(
    ("mark", "note"),
    [
        ("[1]", "[1] A\n    note."),
        ("[A]", "FOOTNOTES:\n\n[Footnote A: A\nnote.]"),
        ("{1}", "{1} A note."),
        ("*", "*A note."),
        ("[^tide]", "[^tide]: A note."),
    ],
)
@pytest.mark.parametrize(("name", "level"), [("x.txt", ""), ("x.md", "## ")])
def test_notes_leave_the_story(mark, note, name, level):
    blocks = [f"{level}Chapter 1", f"He went in{mark} at dusk.", f"{level}Chapter 2", "It rained.", note, "It ended."]
    if (mark, name) == ("*", "x.md"):  # Markdown has notes of its own
        blocks[4] = "[^1]: A note."
        blocks[1] = blocks[1].replace("*", "[^1]")
    story = ["Chapter one | He went in at dusk.", "Chapter two | It rained. | It ended."]
    assert spoken(read(*blocks, name=name)) == story
    assert spoken(read(*blocks, name=name, footnotes="end")) == [f"{story[0]} | A note.", story[1]]


def test_line_numbers_pictures_and_pages_are_not_read():
    verse = "The tide comes in\nAcross the sand,      5\nAnd takes the marks\nWe made [Pg 12] there.      10\nSo be it."
    document = read(verse, "[Illustration: A boat,\n\n[seen] from afar]", "The end.")
    assert spoken(document) == [
        "The tide comes in Across the sand, And takes the marks We made there. | So be it. | The end."
    ]


@pytest.mark.parametrize(
    "text",
    ["[1] Press this key.", "Gull     10\nTern     15\nSkua     20", r"$\frac{1}{2} E[X]$", "*So* it *goes* on."],
)
def test_what_only_looks_like_a_note_or_a_line_number_stays(text):
    assert read("Look.", text, "Done.").chapters[0].text == f"Look.\n\n{text}\n\nDone."


def test_a_roman_heading_is_a_number_in_any_language():
    assert spoken(read("---\nlang: es\n---", "Capítulo IV", "Llueve.")) == ["Capítulo cuatro | Llueve."]
    assert spoken(read("Tides", "C. S. Nobody", "Rain.")) == ["Tides | C. S. Nobody | Rain."]


@pytest.mark.parametrize(("indent", "between"), [("", "\n"), ("    ", "\n\n"), ("\u3000\u3000", "\n")])
def test_a_note_takes_none_of_the_story_with_it(indent, between):
    lines = [
        "He went in[1] at dusk.",
        "[1] Harbour records, second series, on the folio that is torn.",
        "It rained.",
        "It ended.",
    ]
    document = read(between.join(indent + line for line in lines))
    assert spoken(document)[0].replace(" |", "") == "He went in at dusk. It rained. It ended."
