"""A server's voices, with the methods of `Library`."""

import builtins
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest
from ..voices import Alias, Listing, Voice
from ..voices.aliases import Aliases
from ..voices.archive import open_archive, write_archive
from ..voices.names import fold
from ..voices.voice import Details, check_voice_name
from .server import Server


class ServedLibrary:
    def __init__(self, server: Server) -> None:
        self._server = server
        self.rename = server.rename_voice
        self.alias = server.add_alias
        self.unalias = server.delete_alias

    def add(self, voice: Voice, replace: bool = False) -> Voice:
        voice = voice.checked()
        details = {name: value for name, value in _details(vars(voice)).items() if value is not None}
        del details["seconds"]
        self._server.add_voice(voice.name, voice.recording, replace=replace, **details)
        return voice

    def check_room(self, names: Iterable[str], replace: bool = False) -> None:
        kinds = {fold(entry["name"]): entry["kind"] for entry in self._server.voices()}
        for name in map(check_voice_name, names):
            if kinds.get(fold(name)) == "alias":
                raise InvalidRequest(f"{name!r} is an alias. Remove the alias first.")
            if kinds.get(fold(name)) == "saved" and not replace:
                raise InvalidRequest(f"There is already a voice {name!r}. Choose another name, or ask to replace it.")

    def get(self, name: str) -> Voice:
        entry = self._server.voice(name)
        return Voice(entry["name"], self._server.recording(name), **_details(entry))

    def list(self) -> builtins.list[Listing]:
        return [
            Listing(entry["name"], entry["kind"] == "built-in", entry["problem"], **_details(entry))
            for entry in self._server.voices()
            if entry["kind"] != "alias"
        ]

    def aliases(self) -> builtins.list[Alias]:
        return [Alias(**entry) for entry in self._server.aliases()]

    def remove(self, name: str) -> builtins.list[Alias]:
        orphans = Aliases(self.aliases()).leading_to(name)
        self._server.delete_voice(name)
        return orphans

    def export(self, path: Path, names: Iterable[str] = ()) -> builtins.list[str]:
        chosen = {fold(name): name for name in names}
        aliases = [alias for alias in self.aliases() if not chosen or fold(alias.target) in chosen]
        exported = [*chosen.values()] or [listing.name for listing in self.list() if not listing.built_in]
        write_archive(path, map(self.get, exported), aliases)
        return exported

    def import_(self, path: Path, replace: bool = False) -> builtins.list[str]:
        """All is checked first, but the voices are saved one by one."""
        with open_archive(path) as archive:
            names = [voice.name for voice in archive.voices()]
            self.check_room(names, replace)
            old, new = Aliases(self.aliases()), archive.aliases()
            if not replace:
                old.check_unchanged_by(new)
            for voice in archive.voices():
                self.add(voice, replace)
        for alias in new:
            self.alias(alias.name, alias.target, alias.model)
        return names


def _details(entry: dict[str, Any]) -> dict[str, Any]:
    return {field.name: entry[field.name] for field in fields(Details)}
