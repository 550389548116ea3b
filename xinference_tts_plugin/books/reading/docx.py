"""A Word document, which Mammoth turns into HTML."""

import re
from typing import IO

from ...errors import summary
from .container import Container
from .manuscript import Manuscript
from .pages import Placed, read_pages, repeated_headings
from .xhtml import XhtmlReader

_STYLES = """
p[style-name^='toc '] => nav:fresh
p[style-name^='Contents '] => nav:fresh
p[style-name='TOC Heading'] => nav:fresh
"""
_NOTE = re.compile(r'<li(?= id="(?:foot|end)note-)')


def read_docx(file: IO[bytes], book: Manuscript) -> None:
    import mammoth

    files = Container(file, book.name, "DOCX")
    # Mammoth knows no limits, so each part that it may read is checked first.
    equations = sum(files.markup(path).count("<m:oMath>") for path in files if path.endswith((".xml", ".rels")))
    if "docProps/core.xml" in files:
        book.fields |= files.dublin_core(files.xml("docProps/core.xml"))
        book.fields.pop("lang", None)  # it is that of the author's computer
    try:
        converted = mammoth.convert_to_html(
            file, style_map=_STYLES, include_embedded_style_map=False, convert_image=lambda image: []
        )
        paragraphs = XhtmlReader(_NOTE.sub('<li role="doc-footnote"', converted.value)).paragraphs
    except Exception as error:  # it has no errors of its own
        raise files.damaged(summary(error)[:200]) from None
    for _ in range(equations):
        book.skip("equations", "")
    placed = [Placed("", paragraph) for paragraph in paragraphs]
    read_pages(placed, repeated_headings(paragraphs), book, lambda href, path: (path, href.removeprefix("#")))
