"""A request's options, checked once against what the model can do. Nothing below this layer checks them again."""

from __future__ import annotations

import asyncio
import os
import secrets
from collections.abc import AsyncIterable, Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, field_validator

from ..audio.clips import MAX_CLIP_BYTES, read_clip_file
from ..audio.mixing import AudioOptions
from ..errors import InvalidRequest, unknown, validated
from ..modeling.family import Capabilities, Options
from ..modeling.sampler import Sampling
from ..text.characters import well_formed
from ..text.files import read_text
from ..text.language import language_code
from ..text.lexicon import Lexicon
from ..text.limits import check_length
from ..utils.wire import absent

Text = str | Iterable[str] | AsyncIterable[str]


class SharedOptions(AudioOptions):
    """The options that every model knows. None leaves the choice to the model."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    voice: str | None = Field(default=None, max_length=200)
    prompt_speech: bytes | None = None
    prompt_text: str | None = Field(default=None, max_length=2000)
    transcribe: bool = False
    instruct: str | None = Field(default=None, max_length=2000)
    language: str | None = Field(default=None, max_length=50)

    seed: int | None = Field(default=None, ge=-1, lt=2**63)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_k: int | None = Field(default=None, ge=0, le=100_000)
    top_p: float | None = Field(default=None, gt=0, le=1)
    repetition_penalty: float | None = Field(default=None, ge=0.1, le=10)
    max_new_tokens: int | None = Field(default=None, ge=1)

    normalize: bool = True
    lexicon: Lexicon | None = None
    word_timestamps: bool = False

    @field_validator("lexicon", mode="before")
    @classmethod
    def _lexicon(cls, value: Any) -> Lexicon:
        return Lexicon.parse(read_text(value) if isinstance(value, os.PathLike) else value)

    @field_validator("prompt_speech", mode="before")
    @classmethod
    def _recording(cls, value: object) -> object:
        # A string may come from a remote caller, so only a path object ever names a file.
        if isinstance(value, os.PathLike):
            value = read_clip_file(Path(value))
        if not isinstance(value, bytes | bytearray | memoryview):
            raise ValueError("must be the bytes of a recording (an uploaded file, or in Python also a pathlib.Path)")
        if len(value) > MAX_CLIP_BYTES:
            raise ValueError(f"the recording is over the limit of {MAX_CLIP_BYTES >> 20} MB. Cut it, or compress it")
        return bytes(value)


@dataclass(frozen=True)
class SpeechRequest:
    shared: SharedOptions
    own: Options  # the family's
    language: str | None
    sampling: Sampling
    seed: int

    @classmethod
    def parse(cls, options: Mapping[str, Any], capabilities: Capabilities) -> SpeechRequest:
        options = {name: well_formed(value) if isinstance(value, str) else value for name, value in options.items()}
        given = capabilities.options.respell({name: value for name, value in options.items() if not absent(value)})
        own_names = capabilities.options.model_fields.keys()
        known = [*SharedOptions.model_fields, *own_names]
        if stray := [name for name in options if name in given and name not in known]:
            raise unknown("option", stray[0], known)
        own = validated(capabilities.options, {name: given[name] for name in given if name in own_names})
        shared = validated(SharedOptions, {name: given[name] for name in given if name not in own_names})
        _check_abilities(shared, capabilities)
        chosen = {name: value for name in asdict(capabilities.sampling) if (value := getattr(shared, name)) is not None}
        seed = secrets.randbits(31) if shared.seed in (None, -1) else shared.seed
        assert seed is not None
        language = _language(shared.language, capabilities)
        return cls(shared, own, language, replace(capabilities.sampling, **chosen), seed)


def _check_abilities(shared: SharedOptions, capabilities: Capabilities) -> None:
    if shared.prompt_speech is not None and not capabilities.clones:
        presets = ", ".join(capabilities.presets)
        instead = f"choose a voice ({presets})" if presets else "describe one in instruct"
        raise InvalidRequest(
            f"This model cannot clone a voice. Leave prompt_speech out and {instead}, or use a model that clones."
        )
    if shared.prompt_text is not None and shared.prompt_speech is None:
        raise InvalidRequest("prompt_text is the transcript of prompt_speech, which is missing. Send both, or neither.")
    if shared.instruct is not None and not capabilities.instructs:
        raise InvalidRequest("This model does not follow instructions. Leave instruct out, or use a model that does.")
    for name in Capabilities.sampling_options:
        if getattr(shared, name) is not None and name not in capabilities.sampling_options:
            raise InvalidRequest(f"This model does not generate tokens, so it has no {name}. Leave it out.")
    if (shared.max_new_tokens or 0) > (most := capabilities.max_new_tokens):
        raise InvalidRequest(f"Invalid max_new_tokens {shared.max_new_tokens}: the range is 1 to {most}.")


def _language(name: str | None, capabilities: Capabilities) -> str | None:
    if name is None or name.strip().lower() == "auto":
        return None
    if (code := language_code(name)) not in capabilities.languages:
        raise unknown("language", name, ["auto", *capabilities.languages])
    return code


def checked_text(text: Text) -> str | Iterator[str]:
    """A string, or its pieces as a plain iterator that another thread may wait on."""
    if isinstance(text, str):
        check_length(len(text))
        return text
    if isinstance(text, AsyncIterable):
        text = _awaited(text, asyncio.get_running_loop())
    if isinstance(text, bytes | Mapping) or not isinstance(text, Iterable):
        raise InvalidRequest(f"The text must be a string or an iterable of strings, not {type(text).__name__}.")
    pieces = _checked_pieces(text)
    return iter(list(pieces)) if isinstance(text, Collection) else pieces  # what is all there is refused at once


def _checked_pieces(pieces: Iterable[object]) -> Iterator[str]:
    length = 0
    for piece in pieces:
        if not isinstance(piece, str):
            raise InvalidRequest(f"Each piece of a text must be a string, not {type(piece).__name__}.")
        check_length(length := length + len(piece))
        yield piece


def _awaited(pieces: AsyncIterable[str], loop: asyncio.AbstractEventLoop) -> Iterator[str]:
    iterator, end = aiter(pieces), object()

    async def next_piece() -> Any:
        return await anext(iterator, end)

    return iter(lambda: asyncio.run_coroutine_threadsafe(next_piece(), loop).result(), end)
