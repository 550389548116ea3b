import html
import random
from contextlib import suppress

import pytest

from tests.books.epubs import epub
from tests.books.humming import spoken
from xinference_tts_plugin.books import Chapter, open_document, read_document
from xinference_tts_plugin.books.reading import container, manuscript, xhtml
from xinference_tts_plugin.books.reading import epub as epub_module
from xinference_tts_plugin.errors import InvalidRequest
from xinference_tts_plugin.text.markup import MarkupParser, Pause, VoiceTag

PAGE = {"a": "<p>Words.</p>"}
LOCK = '<encryption><CipherReference URI="OPS/%s"/></encryption>'


def text_of(data):
    return "\n\n".join(chapter.text for chapter in read_document(data, "b.epub").chapters)


def package(spine):
    return {"OPS/book.opf": f'<package><item id="a" href="a"/><item id="b" href="./A"/>{spine}</package>'}


@pytest.mark.parametrize("version", [2, 3])
def test_epub_chapters_follow_the_contents(version):
    pages = {
        "a": '<h1>One</h1><p>First\n  words.</p><h1><a id="two"/>Two</h1><p>Second.</p>',
        "b": "<p>More<br/>of it.</p>",
    }
    document = read_document(epub(pages, [("a", "I"), ("a#two", "II")], version), "b.epub")
    assert (document.title, document.author, document.language, document.cover) == ("Sea", "A", "en", b"picture")
    assert document.chapters == [Chapter("I", "One\n\nFirst words."), Chapter("II", "Two\n\nSecond.\n\nMore\nof it.")]


def test_epub_without_contents_follows_headings():
    found = read_document(epub({"a": "<h2>One</h2>a<h2>Two</h2>b", "b": "<h1>Three</h1>c"}), "b.epub").chapters
    assert [chapter.title for chapter in found] == ["One", "Two", "Three"]


def test_epub_furniture_is_not_read():
    body = (
        '<nav>Home</nav><script>a()</script><style>p{}</style><p>Rain<a epub:type="noteref" href="#n">1</a> '
        'fell<sup><a href="#n">2</a></sup><a href="#n">[3]</a> <span epub:type="pagebreak">12</span>on '
        "<ruby>東<rp>(</rp><rt>とう</rt><rp>)</rp></ruby>\n&amp; <b>t</b>own.</p>"
    )
    assert read_document(epub({"a": body}), "b.epub").chapters[0].text == "Rain fell on 東 & town."


@pytest.mark.parametrize("text", ["# 1 of *them* is `x`", "1984. A year", "$x$", "- [a](b) <i> _c_ &lt; \\"])
def test_epub_text_is_not_taken_for_markdown(text):
    escaped = read_document(epub({"a": f"<p>{html.escape(text)}</p>"}), "b.epub").chapters[0].text
    assert "".join(wording.text for wording in MarkupParser().read([escaped])) == text


def test_tags_work_in_an_epub():
    text = read_document(epub({"a": "<p>[pause 1s][voice old_man]</p>"}), "b.epub").chapters[0].text
    assert list(MarkupParser().read([text])) == [Pause(1), VoiceTag("old_man")]


def test_text_after_unclosed_tags_and_inline_pictures_is_kept():
    picture = f'<img src="data:image/png;base64,{"AAAA" * xhtml.MAX_TAG_CHARACTERS}"/>'
    assert text_of(epub({"a": f"<nav>{'<li>Home' * 100}</nav>{picture}<p>Cafe&#x301;.</p>"})) == "Café."


def test_a_file_is_read_once_and_found_in_any_case_but_its_own_case_first():
    spine = package('<itemref idref="a"/><itemref idref="b"/>' * 1000)
    assert text_of(epub(PAGE, extra=spine)) == "Words."
    assert text_of(epub(PAGE | {"A": "Others."}, extra=spine)) == "Words.\n\nOthers."


def test_nothing_outside_the_archive_is_read(tmp_path):
    (secret := tmp_path / "secret").write_text("Secret.")
    (dtd := tmp_path / "book.dtd").write_text('<!ENTITY mdash "Secret.">')
    for href in (secret, secret.as_uri(), f"../../../../..{secret}"):
        opf = f'<package><item id="a" href="{href}"/><itemref idref="a"/></package>'
        with pytest.raises(InvalidRequest, match="is missing"):
            text_of(epub(PAGE, extra={"OPS/book.opf": opf}))
    opf = f'<!DOCTYPE p SYSTEM "{dtd}"><p><title>A&mdash;B</title><item id="a" href="a"/><itemref idref="a"/></p>'
    document = read_document(epub({"a": f'<iframe src="{secret}"/>Words.'}, extra={"OPS/book.opf": opf}), "b.epub")
    assert document.chapters == [Chapter("A—B", "Words.")]


def test_fonts_may_be_locked():
    assert text_of(epub(PAGE, extra={"META-INF/encryption.xml": LOCK % "font.otf"})) == "Words."


def test_a_huge_cover_is_left_out(monkeypatch):
    monkeypatch.setattr(epub_module, "MAX_COVER_BYTES", 3)
    assert read_document(epub(PAGE), "b.epub").cover is None


def test_a_book_on_disk_is_known_by_its_first_bytes(tmp_path):
    (path := tmp_path / "book.zip").write_bytes(epub(PAGE))
    assert open_document(path).chapters == [Chapter("Sea", "Words.")]


BAD = {
    "not a complete ZIP": lambda: epub(PAGE)[:-40],
    "no text": lambda: epub({"a": "<img/>"}),
    "DRM": lambda: epub(PAGE, extra={"META-INF/encryption.xml": LOCK % "a"}),
    "entities": lambda: epub(PAGE, extra={"OPS/book.opf": '<!DOCTYPE p [<!ENTITY a "b">]><p>&a;</p>'}),
    "or attributes": lambda: epub(PAGE, extra={"OPS/book.opf": '<!DOCTYPE p [<!ATTLIST p a CDATA "b">]><p/>'}),
    "nests more than": lambda: epub(PAGE, extra=package("<title>" * 100 + "</title>" * 100)),
    "unknown encoding": lambda: epub(PAGE, extra={"OPS/a": '<?xml version="1.0" encoding="punycode"?>Words.-'}),
    "never ends": lambda: epub({"a": "Words. " + "<!-- " * 10}),
    "tag or a comment of more": lambda: epub({"a": f"<p {'a ' * xhtml.MAX_TAG_CHARACTERS}>Words."}),
    "not valid XHTML": lambda: epub({"a": f"&#{'9' * 5000};"}),
    "MB in 'OPS/book.opf'": lambda: epub(PAGE, extra=package(" " * container.MAX_XML_BYTES)),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_epub_is_refused_with_the_cause(cause):
    with pytest.raises(InvalidRequest, match=cause):
        text_of(BAD[cause]())


@pytest.mark.parametrize(
    ("module", "limit", "value", "cause"),
    [
        (container, "MAX_FILE_BYTES", 1000, "MB for one EPUB"),
        (container, "MAX_EXPANDED_BYTES", 2000, "expands past"),
        (container, "MAX_MEMBERS", 20, "20 files"),
        (container, "MAX_TAGS", 200, "200 tags"),
        (manuscript, "MAX_CHAPTERS", 19, "19 chapters"),
    ],
)
def test_limits_count_the_whole_book(monkeypatch, module, limit, value, cause):
    data = epub({str(number): "<p>Words.</p>" for number in range(20)})
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(InvalidRequest, match=cause):
        text_of(data)


def test_any_damage_gives_one_of_our_errors():
    draw, whole = random.Random(0), epub(PAGE)
    for _ in range(500):
        data = bytearray(whole)
        data[draw.randrange(len(data))] = draw.randrange(256)
        with suppress(InvalidRequest):
            assert text_of(bytes(data)) == "Words."


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (
            '<ol start="7"><li>Untie<li value="9"><p>Row</p><ol type="a"><li>Hard</ol><li>Rest</ol>',
            "seven. Untie | nine. Row | A. Hard | ten. Rest",
        ),
        ("<ul><li>eggs</li><li>milk</li></ul>", "eggs | milk"),
        (
            "<table><tr><td/><td>Gull </td> <td>20</td><td>5</td></tr><tr><td>Ahoy!</td><td>8</td></tr></table>",
            "Gull; twenty; five | Ahoy! eight",
        ),
        ("<p>Cut <math><mfrac><mn>2</mn><mn>3</mn></mfrac></math> of it.</p>", "Cut two thirds of it."),
        (
            "<p>So<m:math><m:semantics><m:mrow><m:msup><m:mi>𝑦</m:mi><m:mn>2</m:mn></m:msup><m:mo>≤</m:mo><m:msqrt><m:mi>π</m:mi>"
            "</m:msqrt></m:mrow><m:annotation>tex</m:annotation></m:semantics></m:math>.</p>",
            "So y squared is at most the square root of pi.",
        ),
        ('<div>And went on,<span class="lnum">10</span></div><p>[Illustration: A boat]</p>', "And went on,"),
        ("<p>没人来接<br/>天快黑了</p>", "没人来接 | 天快黑了"),
        ("<h2>I</h2><p>Go.</p><h3>IV</h3><p>I</p>", "one | Go. | four | one"),
    ],
)
def test_what_is_said_for_markup(body, said):
    assert spoken(read_document(epub({"a": body}), "b.epub")) == [said]


def test_notes_are_skipped_or_follow_the_chapter_that_refers_to_them():
    pages = {
        "a": '<p>Rain<a epub:type="noteref" href="#n">1</a> fell<span epub:type="footnote">Inline.</span> hard.</p>'
        '<aside epub:type="footnote" id="n"><p>Beside.</p></aside><p>Snow<a href="z#m">[2]</a> too.</p>',
        "b": "<p>Sun.</p>",
        "z": '<section role="doc-endnotes"><h2>Notes</h2><ol><li id="m"><p>Behind.</p>'
        '<p>More. <a href="a">↩</a></p></li></ol></section>',
    }
    data = epub(pages, [("a", "A"), ("b", "B"), ("z", "Notes")])
    skipping = read_document(data, "b.epub")
    assert spoken(skipping) == ["Rain fell hard. | Snow too.", "Sun."] and skipping.skipped == (
        ("notes", 4, "Inline."),
    )
    assert spoken(read_document(data, "b.epub", footnotes="end")) == [
        "Rain fell hard. | Snow too. | Inline. | Beside. | Behind. | More.",
        "Sun.",
    ]


def test_marked_imprints_are_left_out_and_listed():
    pages = {
        "a": '<section epub:type="imprint"><p>Us.</p></section>',
        "b": "Words.",
        "c": "Mine.",
        "d": '<p role="doc-colophon">Set.</p>',
    }
    items = "".join(f'<item id="{name}" href="{name}"/><itemref idref="{name}"/>' for name in pages)
    data = epub(pages, extra={"OPS/book.opf": f'<package>{items}<reference type="copyright-page" href="c"/></package>'})
    document = read_document(data, "b.epub")
    assert spoken(document) == ["Words."]
    assert document.skipped == (("imprint", 1, "Us."), ("copyright page", 1, "Mine."), ("colophon", 1, "Set."))
    titled = read_document(epub({name: pages[name] for name in "abd"}, [("a", "Imprint"), ("d", "Colophon")]), "b.epub")
    assert titled.chapters == [Chapter("Sea", "Words.")]
    assert spoken(read_document(data, "b.epub", keep_imprint=True)) == ["Us.", "Words.", "Mine.", "Set."]
