import textwrap

import pytest

from xinference_tts_plugin.books import Chapter, open_document, read_document
from xinference_tts_plugin.books.reading import documents, manuscript, markdown
from xinference_tts_plugin.errors import InvalidRequest

PROSE = [
    "The ferry left at dawn, and nobody on the quay thought to count the passengers. A well-known painter "
    "stood at the rail with Anna, who had never seen the sea. [pause 1s] She said nothing.",
    "By noon the wind had turned against them, and the captain, who trusted no forecast, made for the "
    "nearest island. They stayed there for three days.",
]
CHINESE = [
    "天还没有亮，渡船就离开了码头，岸上没有一个人想到要数一数乘客。" * 3 + "她笑了。",
    "到了中午，风向变了，船长把船开向最近的小岛。" * 3,
]


def chapters(text, name="x.txt"):
    return read_document(text.encode(), name).chapters


def titles(text, name="x.txt"):
    found = chapters(text, name)
    assert " ".join(chapter.text for chapter in found).split() == text.split()
    return [chapter.title for chapter in found]


@pytest.mark.parametrize("width", [40, 60, 72, 80, 1000])
@pytest.mark.parametrize(("between", "indent"), [("\n\n", ""), ("\n", "    "), ("\n \n\n", "")])
def test_hard_wrapping_is_undone(width, between, indent):
    text = between.join(textwrap.fill(paragraph, width, initial_indent=indent) for paragraph in PROSE)
    assert chapters(text) == [Chapter("x", "\n\n".join(PROSE))]


@pytest.mark.parametrize("width", [20, 35, 1000])
def test_chinese_lines_join_without_a_space(width):
    text = "\n".join(textwrap.fill(paragraph, width, initial_indent="\u3000\u3000") for paragraph in CHINESE)
    assert chapters(text)[0].text == "\n\n".join(CHINESE)


def test_a_paragraph_on_each_line():
    paragraphs = [PROSE[0], "“Why?”", "“Because.”", PROSE[1]]
    assert chapters("\n".join(paragraphs))[0].text == "\n\n".join(paragraphs)


def test_split_words_are_mended():
    text = "The passengers waited, and then the other pas-\nsengers came aboard."
    assert "other passengers came" in chapters(text)[0].text


@pytest.mark.parametrize(
    "block",
    [
        "The tide comes in across the level sand\nAnd takes the marks we made along the way\nBefore the gulls go",
        "Bring:\n- a coat that keeps out the rain and the wind\n- bread\n1. first\n2. second",
        "eggs\nmilk\nflour",
        "白日依山尽，\n黄河入海流。",
    ],
)
def test_verse_and_lists_keep_their_lines(block):
    assert chapters(textwrap.fill(PROSE[0], 50) + "\n\n" + block)[0].text == PROSE[0] + "\n\n" + block


def test_chapters_of_plain_text():
    text = (
        "A note.\n\nPrologue\n\nIt began.\n\nPart One\n\nChapter 3\n"
        "Chapter 3 was the best.\n\nChapter five, she thought.\n\nCHAPTER IV. Rain\n\nIt fell.\n\n"
        "第三章 雨\n第三章写得很好。\n第三回合，他赢了"
    )
    assert titles(text) == ["x", "Prologue", "Chapter 3", "CHAPTER IV. Rain", "第三章 雨"]
    assert chapters(f"Contents\nPrologue\nChapter 3\nCHAPTER IV. Rain\n\n{text}") == chapters(text)


def test_a_quotation_keeps_its_lines_and_starts_no_chapter():
    quotation = "> # Not a chapter\n>\n> > Nested words that go on for a good while and then\nrun over."
    assert chapters(f"# One\n{quotation}\n# Two\n\nEnd.", "b.md") == [
        Chapter("One", f"# One\n\n{quotation}"),
        Chapter("Two", "# Two\n\nEnd."),
    ]


def test_markdown():
    body = "# Book\n\n## *One*\n\nText.\n\n```\n## code\n\n## more\n```\n\n### Detail\n\n- a\n- b\n\nTwo\n---\n\nEnd."
    assert titles(body, "b.md") == ["One", "Two"]
    document = read_document(f"---\ntitle: Sea\nauthor: [A, B]\nlang: no\n---\n{body}".encode(), "b.md")
    assert (document.title, document.author, document.language) == ("Sea", "A, B", "no")
    assert "\n\n".join(chapter.text for chapter in document.chapters) == body


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        ("a\n" * 101, "x.txt", "100 lines"),
        ("Chapter 1\nWords.\n" * 11, "x.txt", "10 chapters"),
        ("- - - - - a\n\n" * 9, "x.md", "50 blocks"),
        ("|a" * 30 + "\n" + "|-" * 30 + "\nb", "x.md", "50 blocks"),
        ('---\ntitle: "\\UFFFFFFFF"\n---\nWords.', "x.md", "not valid YAML"),
        ("1\n00:00:01,000 --> 00:00:02,000\nHi.", "x.txt", "subtitle file"),
        ("WEBVTT", "x.vtt", "subtitle file"),
        ("name,text\na,Hi.", "x.CSV", "batch"),
        ("", "\x1b[2Jx.txt", r"^\[2Jx.txt has no text"),
    ],
)
def test_a_text_past_a_limit_or_beyond_repair_is_refused(monkeypatch, text, name, cause):
    monkeypatch.setattr(documents, "MAX_LINES", 100)
    monkeypatch.setattr(manuscript, "MAX_CHAPTERS", 10)
    monkeypatch.setattr(markdown, "MAX_BLOCKS", 50)
    with pytest.raises(InvalidRequest, match=cause):
        chapters(text, name)


@pytest.mark.parametrize("name", ["x.txt", "x.epub", "x.pdf", "x.docx"])
def test_a_huge_file_is_refused_without_being_read(tmp_path, name):
    with (path := tmp_path / name).open("wb") as file:
        file.truncate(2**40)  # a hole, which takes no room
    with pytest.raises(InvalidRequest, match="over the limit"):
        open_document(path)
