import pytest

from tests.books.humming import spoken
from tests.books.typeset import PICTURE, docx, line, paragraph, pdf
from xinference_tts_plugin.books import read_document
from xinference_tts_plugin.errors import InvalidRequest

FIRST = [
    "The ferry left at dawn, and nobody on the quay thought to count the pas-",
    "sengers. A painter stood at the rail with Anna, who had never seen the",
]
SECOND = [
    "sea, and the other passengers slept below until the wind had turned.",
    "By noon the captain, who trusted no forecast, had made for the nearest",
]


def pages(headings):
    bodies = [
        [
            line(headings[0], 700, size=16),
            line(FIRST[0], 660),
            line(FIRST[1], 648, mark="1"),
            line("1 A note.", 90, size=8),
        ],
        [line(SECOND[0], 700), line(SECOND[1], 688, x=90), line("island.", 676)],
        [line(headings[1], 700, size=16), line("They stayed.", 660)],
        [line("Then they left.", 700, x=90)],
    ]
    return [[line("A SEA STORY", 750, size=9), *body, line(f"- {n} -", 50, 300)] for n, body in enumerate(bodies, 1)]


@pytest.mark.parametrize(
    ("headings", "bookmarks"),
    [(["Chapter 1", "Chapter 2"], []), (["Out", "Back"], []), (["1 Out", "2 Back"], [("Out", 0), ("Back", 2)])],
)
def test_a_pdf_reads_like_its_manuscript(headings, bookmarks):
    data = pdf(pages(headings), bookmarks)
    document = read_document(data, "b.pdf")
    assert (document.title, document.author) == ("Sea", "A")
    assert [chapter.title for chapter in document.chapters] == ([title for title, _ in bookmarks] or headings)
    opening = " ".join([*FIRST, SECOND[0]]).replace("- ", "")
    assert [chapter.text.split("\n\n") for chapter in document.chapters] == [
        [headings[0], opening, f"{SECOND[1]} island."],
        [headings[1], "They stayed.", "Then they left."],
    ]
    assert {kind: count for kind, count, _ in document.skipped} == {"running heads and page numbers": 8, "notes": 1}
    assert spoken(read_document(data, "b.pdf", footnotes="end"))[0].endswith("island. | A note.")


def test_headings_at_the_top_of_their_pages_are_no_running_heads():
    data = pdf([[line(f"Chapter {n}", 750), line(text, 700)] for n, text in enumerate(["Rain.", "Snow.", "Sun."], 1)])
    assert spoken(read_document(data, "b.pdf")) == [
        "Chapter one | Rain.",
        "Chapter two | Snow.",
        "Chapter three | Sun.",
    ]


@pytest.mark.parametrize("style", ["Heading1", None])
def test_a_word_document(style):
    note = '<w:r><w:footnoteReference w:id="2"/></w:r>'
    data = docx(
        paragraph("Chapter 1 4", "T"),
        paragraph("Chapter 1", style),
        paragraph("It *rained*.", extra=note + "<m:oMath></m:oMath>"),
        paragraph("Chapter 2", style),
        paragraph("It ended."),
    )
    document = read_document(data, "b.docx")
    assert (document.title, document.author) == ("Sea", "A")
    assert [chapter.text for chapter in document.chapters] == [
        "Chapter 1\n\nIt \\*rained\\*.",
        "Chapter 2\n\nIt ended.",
    ]
    assert [skipped.kind for skipped in document.skipped] == ["equations", "notes"]
    assert spoken(read_document(data, "b.docx", footnotes="end"))[0].endswith("| A note.")


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        (pdf([[PICTURE], [PICTURE, line("2", 50)], [line("Scanned for you.", 700)]]), "b.pdf", "scanned.*OCR"),
        (b"%PDF-1.4\nWords.", "b.pdf", "damaged PDF"),
        (docx(paragraph("Words."))[:-30], "b.docx", "damaged DOCX"),
        (docx("<w:p>"), "b.docx", "damaged DOCX"),
        (docx(paragraph("&a;"), prolog='<!DOCTYPE d [<!ENTITY a "b">]>'), "b.docx", "entities"),
    ],
    ids=["scan", "cut-pdf", "cut-docx", "bad-xml", "entities"],
)
def test_what_cannot_be_read_is_refused_with_the_cause(data, name, cause):
    with pytest.raises(InvalidRequest, match=cause):
        read_document(data, name)
