"""A document as one request per segment. A request's key is a hash of everything that affects its audio."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

from loguru import logger
from pydantic import BaseModel, Field

from ..audio.mixing import AudioOptions
from ..errors import InvalidRequest, validated
from ..synthesizers import Synthesizer
from ..text.language import language_code
from ..text.lexicon import Lexicon
from ..text.segments import Pause, Segment, TextSettings
from ..utils.tags import FIRST_SPEAKER, SPEAKER
from ..utils.wire import absent
from .script import ChapterScript

SEGMENT_BYTES = 200  # every model takes this much whole
CLIP_OPTIONS = ("prompt_speech", "prompt_text", "reference_text")
RANDOM_SPEAKER_OPTIONS = ("gender", "pitch", "pace")
DESIGN_ADVICE = "Save a voice with `xinference-tts voices design`, and read the book in it with a model that clones."


class BookOptions(BaseModel, arbitrary_types_allowed=True):
    """A request's options, sorted by the stage that they belong to."""

    seed: int | None = Field(default=None, ge=-1, lt=2**63)
    normalize: bool = True
    word_timestamps: bool = False
    lexicon: Lexicon | None
    audio: AudioOptions
    model: dict[str, Any]  # the rest

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> BookOptions:
        rest = {name: value for name, value in options.items() if not absent(value)}
        own = {name: rest.pop(name) for name in ("seed", "normalize", "word_timestamps") if name in rest}
        lexicon = Lexicon.parse(rest.pop("lexicon")) if "lexicon" in rest else None
        audio = validated(AudioOptions, {n: rest.pop(n) for n in AudioOptions.model_fields if n in rest})
        if given := [name for name in RANDOM_SPEAKER_OPTIONS if name in rest]:
            raise InvalidRequest(f"With {given[0]}, each sentence would get a new speaker. {DESIGN_ADVICE}")
        if "prompt_speech" not in rest:
            rest.setdefault("voice", "default")
        elif not isinstance(rest["prompt_speech"], bytes):
            raise InvalidRequest("prompt_speech must be the bytes of a recording.")
        return validated(cls, own | {"lexicon": lexicon, "audio": audio, "model": rest})

    def text_settings(self, book_language: str | None, info: Mapping[str, Any]) -> TextSettings:
        """`info` has the fields of the model's `ModelInfo`."""
        language = language_code(str(self.model.get("language") or book_language or "auto"))
        return TextSettings(
            language=None if language == "auto" else language,
            normalize=self.normalize,
            keep=tuple(info["tags"]),
            lexicon=self.lexicon,
            max_bytes=SEGMENT_BYTES,
            phonemes=info.get("phonemes"),
        )


@dataclass(frozen=True)
class SegmentRequest:
    number: int  # in the whole book, from 1
    segment: Segment
    options: Mapping[str, Any]
    key: str
    book_seed: int

    def options_for(self, take: int, attempt: int) -> dict[str, Any]:
        """The seed depends on the words and not on their position, so an edit elsewhere does not change it."""
        seed = int(digest(self.book_seed, self.segment.spoken, attempt, *[take] * (take > 1))[:12], 16)
        return {**self.options, "normalize": False, "seed": seed}

    @property
    def size(self) -> int:
        """For progress. In any script, speaking time is roughly proportional to UTF-8 bytes."""
        return len(self.segment.spoken.encode())


@dataclass(frozen=True)
class ChapterPlan:
    number: int
    title: str
    parts: list[SegmentRequest | Pause]

    @property
    def requests(self) -> list[SegmentRequest]:
        return [part for part in self.parts if isinstance(part, SegmentRequest)]


def plan_book(
    script: Sequence[ChapterScript], synthesizer: Synthesizer, options: BookOptions, seed: int
) -> list[ChapterPlan]:
    @cache
    def options_and_hash(voice: str | None, language: str | None) -> tuple[Mapping[str, Any], str]:
        asked = options.model
        if language and language in synthesizer.info["languages"]:
            asked = asked | {"language": language}
        elif language:
            logger.warning("This model lacks {!r}, which the SSML asks for, and reads it with an accent.", language)
        if voice is not None:
            asked = {name: value for name, value in asked.items() if name not in CLIP_OPTIONS} | {"voice": voice}
        content = synthesizer.voice_content(str(asked["voice"])) if "voice" in asked else ""
        return asked, digest(synthesizer.identity, content, as_texts(asked))

    def request(segment: Segment) -> SegmentRequest:
        asked, options_hash = options_and_hash(segment.voice, segment.language)
        return SegmentRequest(next(numbers), segment, asked, digest(options_hash, seed, segment.spoken), seed)

    if {tag for chapter in script for text in chapter.spoken for tag in SPEAKER.findall(text)} - {FIRST_SPEAKER}:
        logger.warning(
            "A speaker who is not in the voice's recording gets a new voice in each segment of a book. "
            "To keep one, write [voice NAME] in place of that speaker's tag."
        )
    numbers = count(1)
    return [
        ChapterPlan(number, title, [part if isinstance(part, Pause) else request(part) for part in parts])
        for number, title, parts in script
    ]


def as_texts(options: Mapping[str, object]) -> dict[str, str]:
    """For hashing, so that 0.7 from Python and "0.7" from the command line are the same."""
    return {
        name: hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else str(value)
        for name, value in options.items()
    }


def digest(*values: object) -> str:
    """Part of the work folder's format: a change here makes every book be spoken again."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
