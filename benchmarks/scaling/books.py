"""Reading a book's file, and all of narrating it but the model. Sizes are in repeats of a unit, or in chapters."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp

from tests.books.epubs import epub
from tests.books.humming import Hummer
from tests.books.typeset import docx, line, paragraph, pdf
from xinference_tts_plugin.books import Output, narrate, open_document
from xinference_tts_plugin.books.reading.container import MAX_MEMBERS, MAX_TAGS
from xinference_tts_plugin.books.reading.documents import MAX_LINES
from xinference_tts_plugin.books.reading.manuscript import MAX_CHAPTERS
from xinference_tts_plugin.books.reading.markdown import MAX_BLOCKS
from xinference_tts_plugin.text.files import MAX_TEXT_BYTES

from . import Case

LINE = "The ferry left at dawn, and nobody on the quay thought to count them all\n"
PARAGRAPH = 5 * LINE + "again.\n\n"
PAGE = {"a": "Words."}


def saved(name: str, content: str | bytes) -> Path:
    path = Path(mkdtemp(), name)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def text(unit: str, suffix: str = "txt") -> Callable[[int], Path]:
    return lambda count: saved(f"book.{suffix}", unit * count)


def page(unit: str, closing: str = "") -> Callable[[int], Path]:
    return lambda count: saved("book.epub", epub({"a": f"Words. {unit * count}Words.{closing * count}"}))


def package(content: str) -> Path:
    opf = f'<package><item id="a" href="a"/><itemref idref="a"/>{content}</package>'
    return saved("book.epub", epub(PAGE, extra={"OPS/book.opf": opf}))


def plain_chapters(count: int) -> Path:
    headings = [f"Chapter {number}\n\n" for number in range(count)]
    return saved("book.txt", "".join(headings) + "".join(f"{heading}It rained.\n\n" for heading in headings))


def epub_chapters(count: int) -> Path:
    pages = {f"p{number}": f"<h1>Day {number}</h1><p>{PARAGRAPH}</p>" for number in range(count)}
    return saved("book.epub", epub(pages, [(name, name) for name in pages], version=2))


def narrating(name: str, per_chapter: bool = False, master: str | None = None) -> Callable[[Path], object]:
    def work(path: Path) -> object:
        output = Output(path.with_name(name), per_chapter, master=master)
        return narrate(open_document(path), Hummer(), output, path.parent / "work", {})

    return work


def reading(name: str, make: Callable[[int], Path], usual: int, beyond: int = 0, **caps: float) -> Case:
    return Case(name, open_document, make, usual, (lambda: make(beyond)) if beyond else None, **caps)


def refusing(name: str, beyond: Callable[[], Path]) -> Case:
    return Case(name, open_document, beyond=beyond)


CASES = [
    reading("txt-prose", text(PARAGRAPH), 1500, MAX_TEXT_BYTES // len(PARAGRAPH) + 1),
    reading("txt-one-paragraph", text(LINE), 7000),
    reading("txt-no-spaces", text("a"), 500_000),
    reading("txt-chinese-unpunctuated", text("天还没有亮渡船就离开了码头"), 20_000),
    reading("txt-hyphens", text("a-"), 250_000),
    reading("txt-short-lines", text("a\n"), 20_000, MAX_LINES + 1),
    reading("txt-chapters", plain_chapters, 1000, MAX_CHAPTERS + 1),
    reading(
        "txt-numbered",
        lambda count: saved("book.txt", "".join(f"{n % 90 + 1}\n\nIt rained.\n\n" for n in range(count))),
        1500,
    ),
    reading("txt-open-notes", text("Rain[1] [Footnote 1: a [Illustration *\n\n"), 3000),
    reading("txt-captions", text("Contents\n\n"), 5000),
    Case(
        "pdf-pages",
        open_document,
        lambda count: saved("b.pdf", pdf([[line(LINE, 700 - 12 * n) for n in range(40)]] * count)),
        30,
    ),
    Case("docx-paragraphs", open_document, lambda count: saved("b.docx", docx(paragraph(LINE) * count)), 1000),
    reading("epub-nested-math", page("<math><mi>a</mi>", "</math>"), 5000),
    reading("md-prose", text(f"## Day\n\n{PARAGRAPH}", "md"), 1500),
    reading("md-one-paragraph", text(LINE, "md"), 7000),
    reading(
        "md-nesting", text("- " * 8 + "a\n\n", "md"), 500, MAX_BLOCKS // 10, refusal_seconds=15, refusal_megabytes=300
    ),
    reading("md-lazy-quotes", text("> # a\nb\n", "md"), 500),
    reading("md-open-reference", text("[a\n", "md"), 5000),
    reading("md-references", lambda count: saved("book.md", "Words.\n\n" + "[a]: b\n" * count), 1000),
    reading("md-tables", text("a|b\n-|-\nc|d\n\n", "md"), 500),
    reading("epub-chapters", epub_chapters, 500),
    reading("epub-one-paragraph", page(LINE), 7000),
    reading("epub-no-spaces", page("a"), 500_000, MAX_TEXT_BYTES),
    reading("epub-nesting", page("<div>", "</div>"), 10_000, MAX_TAGS),
    reading("epub-nested-links", page('<a href="a">', "</a>"), 10_000),
    reading("epub-accents", page("&#x301;&#x316;"), 10_000),
    reading("epub-repeated-spine", lambda count: package('<itemref idref="a"/>' * count), 10_000),
    reading("epub-namespace", lambda count: package(f'<a xmlns="{"n" * count}">{"<b/>" * count}</a>'), 10_000),
    refusing(
        "epub-many-files",
        lambda: saved("b.epub", epub(PAGE, extra=dict.fromkeys(map(str, range(6 * MAX_MEMBERS)), ""))),
    ),
    refusing("epub-many-bombs", lambda: saved("b.epub", epub(dict.fromkeys("abcd", "a" * (MAX_TEXT_BYTES - 100))))),
    refusing("epub-endless-tags", lambda: page("<a ")(1_000_000)),
    refusing("epub-endless-comments", lambda: page("<!--")(50_000)),
    refusing("epub-attributes", lambda: page("<a" + " b" * 10_000_000)(1)),
    refusing("epub-nested-xml", lambda: package("<title>a" * 400_000 + "</title>" * 400_000)),
    Case("narrate-chapters", narrating("out.m4b"), plain_chapters, 100),
    Case("narrate-file-per-chapter", narrating("out.wav", per_chapter=True), plain_chapters, 100),
    Case("narrate-mastered", narrating("out.mp3", master="acx"), text(PARAGRAPH), 15),
    Case("narrate-no-spaces", narrating("out.wav"), text("a"), 20_000),
]
