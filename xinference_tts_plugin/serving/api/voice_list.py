"""The voices that a caller can choose from, as `GET /v1/audio/voices` lists them."""

from __future__ import annotations

import asyncio
from dataclasses import fields
from typing import Any

from ...voices import Directory, Library, Listing, Voice
from ...voices.aliases import Aliases, follow
from ...voices.names import DEFAULT, fold
from ...voices.voice import Details
from .access import Served

Entry = dict[str, Any]


def entry(name: str, kind: str, details: Details | None, **more: object) -> Entry:
    """Every entry has the same keys. An alias has a `target`, and that voice's details."""
    return {"id": name, "name": name, "kind": kind, **_fields(details), "target": None, "problem": None, **more}


def listed(voice: Listing) -> Entry:
    return entry(voice.name, "built-in" if voice.built_in else "saved", voice, problem=voice.problem)


def whole_library() -> list[Entry]:
    """With the aliases that hold on every model, and the voices that cannot be read."""
    voices, ends = _read("")
    aliases = [entry(name, "alias", voices.get(fold(end)), target=end) for name, end in ends.items()]
    hidden = {*map(fold, ends)}
    return [listed(voice) for key, voice in voices.items() if key not in hidden] + aliases


async def for_model(model: Served) -> list[Entry]:
    """The replica says which names it can speak, by the rules that it speaks by."""
    voices, ends = await asyncio.to_thread(_read, model.name)
    readable = {key: voice for key, voice in voices.items() if voice.problem is None}
    directory = Directory(
        aliases={fold(name): end for name, end in ends.items()},
        voices={key: Voice(voice.name, b"", **_fields(voice)) for key, voice in readable.items()},
    )
    answer = await model.inquire((*(voice.name for voice in readable.values()), *ends), directory)

    menu = {DEFAULT: entry(DEFAULT, "alias", None)}
    for name, role in answer.roles.items():
        voice = None if role.preset else voices[fold(role.name)]
        if (key := fold(name)) == DEFAULT or key in directory.aliases:
            menu[key] = entry(DEFAULT if key == DEFAULT else name, "alias", voice, target=role.name)
        else:
            menu[key] = entry(role.name, "preset", None) if voice is None else listed(voice)
    return [*menu.values()]


def _read(model: str) -> tuple[dict[str, Listing], dict[str, str]]:
    """The library's voices by folded name, and where each alias ends on this model."""
    library = Library()
    aliases = library.aliases()
    pointers = Aliases(aliases).targets(model)
    spellings = {fold(alias.name): alias.name for alias in aliases}
    ends = {spellings[key]: follow(key, pointers) for key in pointers}
    return {fold(voice.name): voice for voice in library.list()}, ends


def _fields(details: Details | None) -> dict[str, Any]:
    return {field.name: getattr(details or Details(), field.name) for field in fields(Details)}
