"""A voice as the library keeps it, independent of any model."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, StrictInt

from ..audio import decode_clip
from ..errors import InvalidRequest, validated
from ..utils.labels import one_line
from .names import DEFAULT, check_name, fold

MAX_SECONDS = 60.0
MAX_RECORDING_BYTES = 50_000_000
MAX_DESCRIPTION = 2000  # characters of a transcript or a description
MAX_LABEL = 200  # characters of a model's name, or of an attribute's name or value
MAX_ATTRIBUTES = 32

LongText = Annotated[str, Field(max_length=MAX_DESCRIPTION)]
ShortText = Annotated[str, Field(max_length=MAX_LABEL)]
Int64 = Annotated[StrictInt, Field(ge=-(2**63), lt=2**63)]


@dataclass(frozen=True, kw_only=True)
class Details:
    """All that is known of a voice but its name and its recording."""

    transcript: str | None = None
    description: str | None = None  # what a model that designs voices is told
    attributes: Mapping[str, Any] = field(default_factory=dict)  # the family's own options that designed it
    model: str | None = None  # the model that designed it
    seed: int | None = None  # of the take that was kept
    seconds: float = 0.0  # measured when it is saved


class _DetailLimits(BaseModel):
    """The details that may be saved."""

    transcript: LongText | None
    description: LongText | None
    attributes: dict[ShortText, ShortText | bool | Int64 | FiniteFloat] = Field(max_length=MAX_ATTRIBUTES)
    model: ShortText | None
    seed: int | None = Field(ge=-1, lt=2**63)


@dataclass(frozen=True)
class Voice(Details):
    name: str
    recording: bytes = field(repr=False)  # the original file, so that any model can clone it

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.recording).hexdigest()

    def checked(self) -> Voice:
        """This voice with its name tidied and its length measured, or an error if it cannot be saved."""
        name = check_voice_name(self.name)
        if len(self.recording) > MAX_RECORDING_BYTES:
            raise InvalidRequest(f"The recording is over {MAX_RECORDING_BYTES // 10**6} MB. Shorten or compress it.")
        given = {field: getattr(self, field) for field in _DetailLimits.model_fields}
        details = validated(
            _DetailLimits, given | {field: _tidied(given[field]) for field in ("transcript", "description")}
        )
        samples, rate = decode_clip(self.recording, MAX_SECONDS)
        return replace(self, name=name, seconds=len(samples) / rate, **details.model_dump())


@dataclass(frozen=True)
class Listing(Details):
    """A voice without its recording."""

    name: str
    built_in: bool = False
    problem: str | None = None  # why its file cannot be read


def check_voice_name(name: str) -> str:
    if fold(name) == DEFAULT:
        raise InvalidRequest(f"{DEFAULT!r} is reserved. Choose another name, and make {DEFAULT!r} an alias of it.")
    return check_name(name)


def _tidied(words: str | None) -> str | None:
    if words and len(words) > 100 * MAX_DESCRIPTION:
        return words  # too long to be worth tidying, and refused by the caller
    return one_line(words or "") or None
