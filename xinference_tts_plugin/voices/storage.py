"""The stored format, the same in a library and in an archive.

A voice is one file, so that one rename saves it: a line of JSON, then the recording's own bytes.
Limits apply to what is newly saved and not here, so whatever was once stored can be read.
"""

import json
from collections.abc import Iterable
from dataclasses import fields
from typing import IO, Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, StrictInt

from ..errors import SpeechError
from .aliases import Alias
from .names import check_name
from .voice import Details, Listing, Voice

FORMAT = 1
SUFFIX = ".voice"
ALIASES = "aliases.json"
MAX_JSON_BYTES = 2_000_000  # far more than a voice's line, or all aliases, can take

M = TypeVar("M", bound=BaseModel)


class LibraryError(SpeechError):
    """A file of the voice library is damaged, or was written by a newer release."""


class Header(BaseModel):
    name: Annotated[str, AfterValidator(check_name)]
    sha256: str
    seconds: float
    transcript: str | None = None
    description: str | None = None
    attributes: dict[str, str | bool | StrictInt | float] = {}
    model: str | None = None
    seed: int | None = None


class AliasFile(BaseModel):
    aliases: list[Alias]


def is_voice(file: str) -> bool:
    return file.endswith(SUFFIX) and not file.startswith("._")  # macOS keeps a file's metadata under such a name


def dump_voice(voice: Voice) -> bytes:
    return _dump(Header(name=voice.name, sha256=voice.digest, **_details(voice))) + voice.recording


def read_listing(file: IO[bytes], label: str) -> Listing:
    header = _parse(Header, file.readline(MAX_JSON_BYTES), label)
    return Listing(header.name, **_details(header))


def read_voice(file: IO[bytes], label: str) -> Voice:
    header = _parse(Header, file.readline(MAX_JSON_BYTES), label)
    voice = Voice(header.name, file.read(), **_details(header))
    if voice.digest != header.sha256:
        raise _damaged(label, "its recording is not the one that was saved")
    return voice


def dump_aliases(aliases: Iterable[Alias]) -> bytes:
    return _dump(AliasFile(aliases=list(aliases)))


def read_aliases(content: bytes, label: str) -> list[Alias]:
    return _parse(AliasFile, content, label).aliases


def _details(source: Details | Header) -> dict[str, Any]:
    return {field.name: getattr(source, field.name) for field in fields(Details)}


def _dump(content: BaseModel) -> bytes:
    return json.dumps({"format": FORMAT, **content.model_dump()}, ensure_ascii=False).encode() + b"\n"


def _parse(model: type[M], data: bytes, label: str) -> M:
    try:
        content = json.loads(data)
        if content["format"] > FORMAT:
            raise LibraryError(
                f"{label} has format {content['format']}, and this release reads up to {FORMAT}. "
                "Upgrade xinference-tts-plugin."
            )
        return model.model_validate(content)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(label, "its JSON is not what was saved") from error


def _damaged(label: str, cause: str) -> LibraryError:
    return LibraryError(f"{label} is damaged: {cause}. Replace it or remove it.")
