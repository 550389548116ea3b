"""Two kinds of a model's own tags that cannot be listed. In its list of tags, one spelling stands for each kind."""

from collections.abc import Iterator

import regex

ANY_DIRECTION, ANY_SPEAKER = "[ANY WORDS]", "<|speaker:N|>"

OPEN_DIRECTION = r"\[\p{L}[^\[\]]{0,70}"
DIRECTION = regex.compile(rf"{OPEN_DIRECTION}\]")  # such as [whispers, a little afraid]
SPEAKER = regex.compile(r"<\|speaker:[0-9]{1,3}\|>")
FIRST_SPEAKER = "<|speaker:0|>"


def turns(text: str) -> Iterator[tuple[str, str]]:
    """Each speaker's tag with the text after it, unless that is blank. The tag of the opening text is empty."""
    for speaker, words in zip(["", *SPEAKER.findall(text)], SPEAKER.split(text), strict=True):
        if words.strip():
            yield speaker, words
