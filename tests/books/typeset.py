"""PDFs and Word documents made to order."""

import io
import zipfile

WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" xmlns:m="urn:math"'
PICTURE = "q 500 0 0 700 50 50 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 80> EI Q"


def line(text, y, x=72, size=10, mark=""):
    """`mark` follows as a superscript."""
    raised = f"/F {0.6 * size} Tf {0.35 * size} Ts ({mark}) Tj 0 Ts" if mark else ""
    return f"BT /F {size} Tf {x} {y} Td ({text}) Tj {raised} ET"


def pdf(pages, bookmarks=()):
    """Each page is a list of `line`s, and `bookmarks` are (title, page index)."""
    first, outline = 5, 5 + 2 * len(pages)
    objects = [
        f"<</Type/Catalog/Pages 2 0 R/Outlines<<{f'/First {outline} 0 R' if bookmarks else ''}>>>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{' '.join(f'{first + 2 * n} 0 R' for n in range(len(pages)))}]>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        "<</Title(Sea)/Author(A)>>",
    ]
    for content in map("\n".join, pages):
        frame = "/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<</Type/Page{frame}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(content)}>>stream\n{content}\nendstream")
    for number, (title, page) in enumerate(bookmarks, 1):
        following = f"/Next {outline + number} 0 R" if number < len(bookmarks) else ""
        objects.append(f"<</Title({title})/Dest[{first + 2 * page} 0 R/Fit]{following}>>")
    body = "".join(f"{number} 0 obj\n{content}\nendobj\n" for number, content in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R/Info 4 0 R>>\n%%EOF".encode("latin-1")


def paragraph(text, style=None, extra=""):
    properties = f'<w:pPr><w:pStyle w:val="{style}"/></w:pPr>' if style else ""
    return f"<w:p>{properties}<w:r><w:t>{text}</w:t></w:r>{extra}</w:p>"


def docx(*paragraphs, prolog=""):
    files = {
        "word/document.xml": f"{prolog}<w:document {WORD}><w:body>{''.join(paragraphs)}</w:body></w:document>",
        "word/footnotes.xml": f"<w:footnotes {WORD}>"
        f'<w:footnote w:id="2">{paragraph("A note.")}</w:footnote></w:footnotes>',
        "word/header1.xml": f"<w:hdr {WORD}>{paragraph('Running head')}</w:hdr>",
        "word/styles.xml": f"<w:styles {WORD}>"
        '<w:style w:type="paragraph" w:styleId="T"><w:name w:val="toc 1"/></w:style></w:styles>',
        "docProps/core.xml": "<core><title>Sea</title><creator>A</creator></core>",
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()
