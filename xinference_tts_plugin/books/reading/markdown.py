"""The metadata and the chapters of a Markdown file."""

import re
from itertools import pairwise

import yaml
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from ...errors import InvalidRequest
from .apparatus import without_apparatus
from .gutenberg import unwrap_text
from .headings import chapter_level, find_headings
from .manuscript import Manuscript
from .paragraphs import Layout
from .plaintext import read_lines

MAX_BLOCKS = 200_000  # paragraphs, headings, lists, their items and the cells of tables

_FIELDS = ("title", "author", "narrator", "lang", "cover")
_ALIASES = {"language": "lang", "authors": "author", "cover-image": "cover"}
_FOOTNOTE = re.compile(r"\[\^[\w-]{1,20}\]: ")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(\w[\w-]*:.{0,20000}?)\n(?:---|\.\.\.)[ \t]*(?:\n|$)", re.DOTALL)


class _LimitedTokens(list[Token]):
    """Stops the parser at the limit. A token takes 400 bytes, and two bytes of text can make three."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._blocks = 0

    def append(self, token: Token) -> None:
        self._blocks += token.nesting >= 0 and token.type != "inline"
        if self._blocks > MAX_BLOCKS:
            raise InvalidRequest(f"{self._name} has more than the limit of {MAX_BLOCKS:,} blocks. Split it.")
        super().append(token)


def read_markdown(text: str, book: Manuscript) -> None:
    text = unwrap_text(text, book)
    lines = text.split("\n")
    tokens = _LimitedTokens(book.name)
    parser = MarkdownIt("commonmark").enable("table")
    parser.block.ruler.before("reference", "footnote", _footnote_rule, {"alt": ["paragraph"]})
    parser.block.ruler.at("blockquote", _blockquote_rule, {"alt": ["paragraph", "reference", "blockquote", "list"]})
    parser.block.parse(text, parser, {}, tokens)
    headings = [
        (token.tag, token.map[0], _plain(inline, parser))
        for token, inline in pairwise(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    tags = [tag for tag, _, _ in headings]
    if not book.fields.get("title") and tags.count("h1") == 1 and tags[0] == "h1":
        book.fields["title"] = headings[0][2]
    level = chapter_level(tags)
    starts = {row: heading for tag, row, heading in headings if tag <= level}
    has_code = any(token.type == "fence" for token in tokens)
    if not headings and not has_code and find_headings(lines).titles:
        read_lines(lines, book)
        return

    # Only paragraphs are unwrapped: in every other block the lines carry meaning.
    blocks = {token.map[0]: token for token in tokens if token.level == 0 and token.map}
    prose = {
        row: "\n".join(lines[slice(*token.map or ())])
        for row, token in blocks.items()
        if token.type == "paragraph_open"
    }
    openings = {row: lines[row] for row in blocks} | {row: heading for _, row, heading in headings}
    starts = book.headings_by_pattern(openings.get(row, "") for row in range(len(lines))) or starts
    layout = Layout("\n\n".join(prose.values()))
    has_body = False
    for row, end in pairwise([*blocks, len(lines)]):
        if row in starts and has_body:
            book.begin(starts[row])
        elif row in starts:  # a heading with nothing under it opens the next chapter
            book.sections[-1].title = starts[row]
        has_body = row not in starts or (row in prose and "\n" in prose[row])
        source = "\n".join(line.rstrip() for line in lines[row:end]).strip("\n")
        if blocks[row].type not in ("fence", "code_block"):
            source = without_apparatus(source, book).strip("\n")
        book.add(layout.paragraphs(source) if row in prose else source)


def _footnote_rule(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A note's definition, with its indented paragraphs, as one block."""
    found = bool(_FOOTNOTE.match(state.src, state.bMarks[start]))
    if found and not silent:
        state.line = start + 1
        while state.line < end and (state.isEmpty(state.line) or state.sCount[state.line] > 1):
            state.line += 1
        state.push("footnote", "", 0).map = [start, state.line]
    return found


def _blockquote_rule(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A quotation as one block. The parser's own rule looks inside, which can take quadratic time."""

    def quoted(line: int) -> bool:
        return state.src.startswith(">", state.bMarks[line] + state.tShift[line])

    def ends(line: int) -> bool:
        rules = state.md.block.ruler.getRules("blockquote")
        return not quoted(line) and (state.isEmpty(line) or any(rule(state, line, end, True) for rule in rules))

    found = quoted(start) and not state.is_code_block(start)
    if found and not silent:
        state.line = next(filter(ends, range(start + 1, end)), end)
        state.push("blockquote", "blockquote", 0).map = [start, state.line]
    return found


def _plain(heading: Token, parser: MarkdownIt) -> str:
    tokens = parser.parseInline(heading.content[:500])[0].children or []
    words = "".join(
        token.content or " " * (token.type == "softbreak") for token in tokens if token.type != "html_inline"
    )
    return " ".join(words.split())


def front_matter(text: str, name: str) -> tuple[dict[str, str], str]:
    """Its fields, and the text after it."""
    if not (found := _FRONT_MATTER.match(text)):
        return {}, text
    try:
        values = yaml.load(found[1], yaml.BaseLoader)  # strings only, so "lang: no" stays Norwegian
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):  # the last two for an escape past Unicode
        raise InvalidRequest(f"The front matter of {name} is not valid YAML. Quote values that hold a colon.") from None
    if not isinstance(values, dict):
        return {}, text
    fields = {}
    for key, value in values.items():
        names = value if isinstance(value, list) else [value]
        key = _ALIASES.get(key.lower(), key.lower())
        if key in _FIELDS:
            fields[key] = " ".join(", ".join(item[:500] for item in names if isinstance(item, str)).split())
    return fields, text[found.end() :]
