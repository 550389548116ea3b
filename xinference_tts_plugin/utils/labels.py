"""Users' text where it must stay one harmless line: in a tag, a file's name or on a terminal."""

from __future__ import annotations

import re

# Control characters, the marks that reverse what follows them, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str) -> str:
    return " ".join(_UNSAFE.sub(" ", text).split())


def describe_flaw(problem: str, source: str, start: float) -> str:
    minutes, seconds = divmod(int(start), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02} {problem}: {' '.join(source.split())!r}"


def shortened(text: str, length: int) -> str:
    """`text` as one line of at most `length` characters, at a cost that does not depend on the rest."""
    line = one_line(text.lstrip()[: 4 * length])
    return line if len(line) <= length else f"{line[: length - 1]}…"
