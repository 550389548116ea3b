"""Users' text as one line that is safe to show in a tag, a file's name or a terminal."""

import re
import unicodedata

# Control characters, bidirectional overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str) -> str:
    return " ".join(_UNSAFE.sub(" ", text).split())


def display_width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def describe_flaw(problem: str, source: str, start: float) -> str:
    return f"{clock(start)} {problem}: {' '.join(source.split())!r}"


def clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def file_name(title: str, max_bytes: int = 120) -> str:
    """Without what some file system forbids. It may be empty, or one of Windows' device names."""
    words = re.sub(r'[<>:"/\\|?*]', " ", shortened(title, 4 * max_bytes)).split()
    return " ".join(words).encode()[:max_bytes].decode(errors="ignore").strip(" .")


def shortened(text: str, length: int) -> str:
    """`text` as one line of at most `length` characters, at a cost that does not depend on the rest."""
    line = one_line(text.lstrip()[: 4 * length])
    return line if len(line) <= length else f"{line[: length - 1]}…"
