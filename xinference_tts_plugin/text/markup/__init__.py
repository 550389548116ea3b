"""Separates the wording of a text from our tags and from its Markdown, HTML and SSML."""

from .items import Bookmark, Break, Item, Pause, Reading, Style, VoiceTag, Wording
from .parser import MarkupParser, any_of, voices_mentioned

__all__ = [
    "Bookmark",
    "Break",
    "Item",
    "MarkupParser",
    "Pause",
    "Reading",
    "Style",
    "VoiceTag",
    "Wording",
    "any_of",
    "voices_mentioned",
]
