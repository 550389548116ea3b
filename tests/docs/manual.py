"""The manual's pages and their fenced blocks.

A Python or shell block is run, unless a comment on the line above it says why it cannot be:

    <!-- not run: it needs a GPU -->

A block under `<!-- file: NAME -->` is there as that file when the page's examples run.
"""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from itertools import groupby, pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LANGUAGES = {"python": "python", "py": "python", "sh": "sh", "bash": "sh", "shell": "sh"}


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    code: str
    not_run: str | None
    file: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line}"


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    for before, token in pairwise(tokens(page)):
        if token.type == "fence":
            comment = before.content if before.type == "html_block" else ""
            marks = dict(re.findall(r"<!-- (not run|file): (.+?) -->", comment, re.DOTALL))
            language = LANGUAGES.get(token.info, token.info)
            yield Block(page, token.map[0] + 1, language, token.content, marks.get("not run"), marks.get("file"))


def lines(script):
    """The words of each line of a shell script, in which an operator such as `<` is a word."""
    pending = ""
    for line in script.replace("\\\n", " ").splitlines(keepends=True):
        lexer = shlex.shlex(pending := pending + line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = list(lexer)
        except ValueError:  # a quotation that goes on in the next line
            continue
        pending = ""
        if words:
            yield words
    assert not pending, f"A quotation is not closed: {pending}"


def commands(script):
    """The same, cut at pipes and the like, and without the variables in front."""
    for words in lines(script):
        for joins, command in groupby(words, {"|", "||", "&&", "&", ";", "(", ")"}.__contains__):
            if not joins and (command := split_variables(list(command))[1]):
                yield command


def split_variables(words):
    count = next((index for index, word in enumerate(words) if not re.match(r"[A-Z_0-9]+=", word)), len(words))
    return dict(word.split("=", 1) for word in words[:count]), words[count:]


BLOCKS = [block for page in PAGES for block in blocks(page)]
