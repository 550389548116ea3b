"""EPUBs made to order."""

import io
import zipfile


def epub(pages, contents=(), version=3, extra=None):
    """`pages` are bodies by file name, `contents` are (href, title), and `extra` files replace or join the rest."""
    links = "".join(f'<li><a href="{href}">{title}</a></li>' for href, title in contents)
    points = "".join(
        f'<navPoint><navLabel><text>{title}</text></navLabel><content src="{href}"/></navPoint>'
        for href, title in contents
    )
    kind = 'properties="nav"' if version == 3 else 'media-type="application/x-dtbncx+xml"'
    items = "".join(f'<item id="{name}" href="{name}"/>' for name in pages)
    spine = "".join(f'<itemref idref="{name}"/>' for name in pages)
    files = {
        "META-INF/container.xml": '<container><rootfile full-path="OPS/book.opf"/></container>',
        "OPS/book.opf": '<package xmlns="urn:opf" xmlns:dc="urn:dc"><dc:title>Sea</dc:title><dc:creator>A</dc:creator>'
        f'<dc:language>en</dc:language><item id="toc" href="toc" {kind}/>{items}{spine}'
        '<item id="c" href="c.png" media-type="image/png" properties="cover-image"/></package>',
        "OPS/toc": f'<nav epub:type="toc"><ol>{links}</ol></nav>' if version == 3 else f"<ncx>{points}</ncx>",
        "OPS/c.png": "picture",
        **{
            f"OPS/{name}": f"<html><head><title>T</title></head><body>{body}</body></html>"
            for name, body in pages.items()
        },
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("mimetype", "application/epub+zip", zipfile.ZIP_STORED)
        for name, content in (files | (extra or {})).items():
            archive.writestr(name, content)
    return buffer.getvalue()
