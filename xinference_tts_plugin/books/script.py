"""A document as the segments to speak. No model is needed for this."""

import re
from dataclasses import replace
from typing import NamedTuple

from ..errors import InvalidRequest
from ..text.characters import CJK, pattern
from ..text.normalizing.english.roman import value as roman_value
from ..text.segments import Pause, Segment, TextSettings, segments
from .dialogue import DIALOGUE, NARRATION, with_dialogue
from .reading.documents import Chapter, Document
from .reading.numbering import parse_heading

SECONDS_PER_CHARACTER = 0.065  # at a usual pace, with the pauses
SECONDS_PER_SYLLABLE = 0.23

_SYLLABLE = pattern(rf"[{CJK}\p{{Hangul}}]")


class ChapterScript(NamedTuple):
    number: int
    title: str
    parts: list[Segment | Pause]

    @property
    def spoken(self) -> list[str]:
        return [part.spoken for part in self.parts if isinstance(part, Segment)]

    def estimated_seconds(self) -> float:
        text = " ".join(self.spoken)
        syllables = len(_SYLLABLE.findall(text))
        return SECONDS_PER_SYLLABLE * syllables + SECONDS_PER_CHARACTER * (len(text) - syllables)


def write_script(document: Document, settings: TextSettings, dialogue_voice: str | None = None) -> list[ChapterScript]:
    """The chapters that have something to say, numbered from 1."""
    voices = {DIALOGUE: dialogue_voice, NARRATION: None}
    script: list[ChapterScript] = []
    for chapter in document.chapters:
        text = _with_heading_numbers(chapter) if settings.normalize else chapter.text
        parts = [
            replace(part, voice=voices[part.voice]) if isinstance(part, Segment) and part.voice in voices else part
            for part in segments(with_dialogue(text) if dialogue_voice else text, settings)
            if isinstance(part, Segment | Pause)
        ]
        number = len(script) + 1
        if (found := ChapterScript(number, chapter.title or str(number), parts)).spoken:
            script.append(found)
    if not script:
        raise InvalidRequest("The document has nothing to say.")
    return script


def _with_heading_numbers(chapter: Chapter) -> str:
    """Its text, in which a heading's Roman numeral is read as a number, in any language."""
    paragraphs = chapter.text.split("\n\n")
    for index, paragraph in enumerate(paragraphs):
        heading = parse_heading(line := paragraph.lstrip("# "))
        if not (heading and heading.is_roman):
            continue
        # Unless it is the chapter's title, "C. S. Lewis" is a name, and "Plan C" or a lone "L" no heading.
        is_clear = heading.rank != "numbered" or not (heading.title or heading.label or heading.numeral in "LC")
        is_title = chapter.title.startswith(line) and not line.startswith("I ")
        if is_clear or is_title:
            reading = f'<sub alias="{roman_value(heading.numeral)}">{heading.numeral}</sub>'
            paragraphs[index] = re.sub(rf"\b{heading.numeral}\b", reading, paragraph, count=1)
    return "\n\n".join(paragraphs)
