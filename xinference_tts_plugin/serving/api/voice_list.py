"""The voices that a caller can choose from, as `GET /v1/audio/voices` lists them."""

import asyncio
from dataclasses import fields
from typing import Any

from ...voices import Directory, Library, Listing, Voice
from ...voices.aliases import Aliases, follow
from ...voices.names import DEFAULT, fold
from ...voices.voice import Details
from .access import RunningModel

Entry = dict[str, Any]


def entry(name: str, kind: str, details: Details | None, **more: object) -> Entry:
    """Every entry has the same keys. An alias has a `target`, and that voice's details."""
    return {"id": name, "name": name, "kind": kind, **_fields(details), "target": None, "problem": None, **more}


def listed(voice: Listing) -> Entry:
    return entry(voice.name, "built-in" if voice.built_in else "saved", voice, problem=voice.problem)


def whole_library() -> list[Entry]:
    """With the aliases that hold on every model, and the voices that cannot be read."""
    voices, targets = _read("")
    aliases = [entry(name, "alias", voices.get(fold(target)), target=target) for name, target in targets.items()]
    hidden = {*map(fold, targets)}
    return [listed(voice) for key, voice in voices.items() if key not in hidden] + aliases


async def for_model(model: RunningModel) -> list[Entry]:
    """The replica resolves the names, with the same code as for a speech request."""
    voices, targets = await asyncio.to_thread(_read, model.name)
    readable = {key: voice for key, voice in voices.items() if voice.problem is None}
    directory = Directory(
        aliases={fold(name): target for name, target in targets.items()},
        voices={key: Voice(voice.name, b"", **_fields(voice)) for key, voice in readable.items()},
    )
    details = await model.details((*(voice.name for voice in readable.values()), *targets), directory)

    entries = {DEFAULT: entry(DEFAULT, "alias", None)}
    for name, (target, is_preset) in details.voices.items():
        voice = None if is_preset else voices[fold(target)]
        if (key := fold(name)) == DEFAULT or key in directory.aliases:
            entries[key] = entry(DEFAULT if key == DEFAULT else name, "alias", voice, target=target)
        else:
            entries[key] = entry(target, "preset", None) if voice is None else listed(voice)
    return [*entries.values()]


def _read(model: str) -> tuple[dict[str, Listing], dict[str, str]]:
    """The library's voices by folded name, and where each alias ends on this model."""
    library = Library()
    aliases = library.aliases()
    pointers = Aliases(aliases).targets(model)
    spellings = {fold(alias.name): alias.name for alias in aliases}
    targets = {spellings[key]: follow(key, pointers) for key in pointers}
    return {fold(voice.name): voice for voice in library.list()}, targets


def _fields(details: Details | None) -> dict[str, Any]:
    return {field.name: getattr(details or Details(), field.name) for field in fields(Details)}
