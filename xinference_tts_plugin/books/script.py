"""A document as the requests that speak it, each under a key of all that decides its sound."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel, Field

from ..audio.mixing import AudioOptions
from ..errors import InvalidRequest, validated
from ..synthesizers import Synthesizer
from ..text.language import language_code
from ..text.lexicon import Lexicon
from ..text.segments import Pause, Segment, TextSettings, segments
from ..utils.wire import absent
from .documents import Document

SEGMENT_BYTES = 200  # every model takes this much whole
CLIP_OPTIONS = ("prompt_speech", "prompt_text", "reference_text")
INVENTING_OPTIONS = ("gender", "pitch", "pace")
DESIGN_ADVICE = "Save a voice with `xinference-tts voices design`, and read the book in it with a model that clones."


class ReadingOptions(BaseModel):
    """Those that the book acts on before any model sees its text."""

    seed: int | None = Field(default=None, ge=-1, lt=2**63)
    normalize: bool = True
    lexicon: Any = None


@dataclass(frozen=True)
class BookOptions:
    """A request's options, sorted by the stage that they belong to."""

    reading: ReadingOptions
    model: Mapping[str, Any]
    audio: AudioOptions
    lexicon: Lexicon | None

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> BookOptions:
        rest = {name: value for name, value in options.items() if not absent(value)}
        reading = validated(ReadingOptions, {n: rest.pop(n) for n in ReadingOptions.model_fields if n in rest})
        audio = validated(AudioOptions, {n: rest.pop(n) for n in AudioOptions.model_fields if n in rest})
        if inventing := [name for name in INVENTING_OPTIONS if name in rest]:
            raise InvalidRequest(f"With {inventing[0]}, each sentence would get a new speaker. {DESIGN_ADVICE}")
        if "prompt_speech" not in rest:
            rest.setdefault("voice", "default")
        elif not isinstance(rest["prompt_speech"], bytes):
            raise InvalidRequest("prompt_speech must be the bytes of a recording.")
        return cls(reading, rest, audio, None if reading.lexicon is None else Lexicon.parse(reading.lexicon))

    @property
    def seed(self) -> int | None:
        return None if self.reading.seed == -1 else self.reading.seed


@dataclass(frozen=True)
class Line:
    segment: Segment
    options: Mapping[str, Any]
    key: str
    book_seed: int

    def request(self, attempt: int) -> dict[str, Any]:
        """Its seed follows from its words and not from its place, which an edit further up would change."""
        seed = int(_digest(self.book_seed, self.segment.spoken, attempt)[:12], 16)
        return {**self.options, "normalize": False, "seed": seed}

    @property
    def size(self) -> int:
        """Its share of the work. UTF-8 bytes weigh scripts roughly as their speakers do."""
        return len(self.segment.spoken.encode())


@dataclass(frozen=True)
class ChapterScript:
    title: str
    parts: list[Line | Pause]

    @property
    def lines(self) -> list[Line]:
        return [part for part in self.parts if isinstance(part, Line)]


def write_script(document: Document, synthesizer: Synthesizer, options: BookOptions, seed: int) -> list[ChapterScript]:
    """The chapters that have something to say."""
    language = str(options.model.get("language") or document.language or "auto")
    settings = TextSettings(
        language=None if language.lower() == "auto" else language_code(language),
        normalize=options.reading.normalize,
        keep=tuple(synthesizer.info["tags"]),
        lexicon=options.lexicon,
        max_bytes=SEGMENT_BYTES,
    )

    @cache
    def role(voice: str | None) -> tuple[Mapping[str, Any], str]:
        asked = options.model
        if voice is not None:
            asked = {name: value for name, value in asked.items() if name not in CLIP_OPTIONS} | {"voice": voice}
        content = synthesizer.voice_content(str(asked["voice"])) if "voice" in asked else ""
        # As text, so that 0.7 from Python and "0.7" from the command line are the same.
        spelled = {name: _spelled(value) for name, value in asked.items()}
        return asked, _digest(synthesizer.identity, content, spelled)

    def line(segment: Segment) -> Line:
        asked, sound = role(segment.voice)
        return Line(segment, asked, _digest(sound, seed, segment.spoken), seed)

    chapters = []
    for number, chapter in enumerate(document.chapters, 1):
        parts = [part if isinstance(part, Pause) else line(part) for part in segments(chapter.text, settings)]
        chapters.append(ChapterScript(chapter.title or str(number), parts))
    if not any(chapter.lines for chapter in chapters):
        raise InvalidRequest("The document has nothing to say.")
    return [chapter for chapter in chapters if chapter.lines]


def _spelled(value: object) -> str:
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else str(value)


def _digest(*values: object) -> str:
    """Part of the work folder's format: a change here makes every book be spoken again."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
