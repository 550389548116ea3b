"""The saved voices and their aliases."""

import builtins
import dataclasses
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InvalidRequest
from .aliases import Alias, Aliases, follow
from .archive import open_archive, write_archive
from .builtin import BUILT_IN, built_in_listing, built_in_voice
from .folder import LibraryFolder, file_of
from .names import CLIENT_NAMES, DEFAULT, fold, unknown_voice
from .storage import LibraryError
from .voice import Listing, Voice, check_voice_name

MAX_VOICES = 2000
MAX_LIBRARY_BYTES = 20_000_000_000
MAX_DIRECTORY_BYTES = 250_000_000  # of the recordings that one request names


@dataclass(frozen=True)
class Directory:
    """What a model needs of a library to resolve some names, small enough to travel with a request."""

    aliases: Mapping[str, str] = field(default_factory=dict)  # folded name -> where its aliases end
    voices: Mapping[str, Voice] = field(default_factory=dict)  # by folded name; every install has the built-in ones
    known: tuple[str, ...] = ()  # saved names that resemble the unknown ones, as hints for an error


class Library:
    """The voices under `home`: by default XINFERENCE_TTS_HOME, or else a folder in Xinference's home."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self.folder = Path(home or default_home()).expanduser().absolute() / "voices"
        self._disk = LibraryFolder(self.folder)

    def add(self, voice: Voice, replace: bool = False) -> Voice:
        """Save a voice, and return it as it was saved."""
        voice = voice.checked()
        with self._disk.transaction() as change:
            self._check_free(voice.name, self._disk.aliases(), replace)
            self._check_limits({voice.name: len(voice.recording)})
            change.save(voice)
        return voice

    def check_room(self, names: Iterable[str], replace: bool = False) -> None:
        """Raise the error that saving voices of these names would raise, so that a caller can fail before slow work."""
        sizes = dict.fromkeys(map(check_voice_name, names), 0)
        for name in sizes:
            self._check_free(name, self._disk.aliases(), replace)
        self._check_limits(sizes)

    def get(self, name: str) -> Voice:
        """A saved voice, or else a built-in one."""
        if (voice := self._disk.voice(name)) is not None:
            return voice
        if fold(name) in BUILT_IN:
            return built_in_voice(fold(name))
        raise unknown_voice(name, self._disk.names().near(name), BUILT_IN)

    def list(self) -> builtins.list[Listing]:
        """The saved voices by name, then the built-in ones. One that cannot be read is listed with its `problem`."""
        saved = []
        for file in self._disk.files():
            try:
                saved.append(self._disk.listing(file))
            except FileNotFoundError:
                continue  # removed meanwhile
            except (LibraryError, OSError) as error:
                saved.append(Listing(file, problem=str(error)))
        saved.sort(key=lambda listing: fold(listing.name))
        taken = {fold(listing.name) for listing in saved}
        return saved + [built_in_listing(name) for name in BUILT_IN if name not in taken]

    def remove(self, name: str) -> builtins.list[Alias]:
        """Delete a saved voice with the aliases that lead to it, and return those."""
        with self._disk.transaction() as change:
            if self._disk.has(name):
                change.delete(file_of(name))
            elif name in self._disk.files():  # a voice whose name cannot be read is listed by its file
                change.delete(name)
            else:
                raise self._not_saved(name)
            aliases = self._disk.aliases()
            if orphans := aliases.leading_to(name):
                change.save_aliases(aliases.minus(orphans))
        return orphans

    def rename(self, name: str, new_name: str) -> None:
        """Rename a saved voice, and point its aliases at the new name."""
        with self._disk.transaction() as change:
            if (voice := self._disk.voice(name)) is None:
                raise self._not_saved(name)
            new_name = check_voice_name(new_name)
            aliases = self._disk.aliases()
            if fold(name) != fold(new_name):
                self._check_free(new_name, aliases, replace=False)
                change.delete(file_of(name))
            if pointing := [alias for alias in aliases if fold(alias.target) == fold(name)]:
                change.save_aliases(aliases.plus(dataclasses.replace(alias, target=new_name) for alias in pointing))
            change.save(dataclasses.replace(voice, name=new_name))

    def set_transcript(self, name: str, transcript: str | None) -> None:
        """Correct a saved voice's transcript."""
        with self._disk.transaction() as change:
            if (voice := self._disk.voice(name)) is None:
                raise self._not_saved(name)
            change.save(dataclasses.replace(voice, transcript=transcript).checked())

    def aliases(self) -> builtins.list[Alias]:
        return [*self._disk.aliases()]

    def alias(self, name: str, target: str, model: str | None = None) -> None:
        """Make `name` stand for `target`, which may be a preset and so need not be in the library."""
        alias = Alias(name, target, model)
        with self._disk.transaction() as change:
            if model is None and self._disk.has(name):
                raise InvalidRequest(f"The alias would hide the saved voice {alias.name!r}. Limit it to one model.")
            change.save_aliases(self._disk.aliases().plus([alias]))

    def unalias(self, name: str, model: str | None = None) -> None:
        with self._disk.transaction() as change:
            aliases = self._disk.aliases()
            if (alias := aliases.find(name, model)) is None:
                scope = repr(model[:80]) if model else "every model"
                raise InvalidRequest(f"There is no alias {name[:80]!r} for {scope}.")
            change.save_aliases(aliases.minus([alias]))

    def export(self, path: str | os.PathLike[str], names: Iterable[str] = ()) -> builtins.list[str]:
        """Write these voices with their aliases, or else the whole library, to a ZIP file. Returns the names."""
        aliases = self.aliases()
        if chosen := {fold(name): name for name in names}:
            aliases = [alias for alias in aliases if fold(alias.target) in chosen]
        exported = [*chosen.values()] or sorted(self._disk.listing(file).name for file in self._disk.files())
        write_archive(Path(path), map(self.get, exported), aliases)
        return exported

    def import_(self, path: str | os.PathLike[str], replace: bool = False) -> builtins.list[str]:
        """Save an archive's voices and aliases, none of them unless all are acceptable. Returns the names."""
        with open_archive(Path(path)) as archive, self._disk.transaction() as change:
            if len(archive.members) > MAX_VOICES:
                raise InvalidRequest(f"The archive has more than the {MAX_VOICES} voices that a library holds.")
            old = self._disk.aliases()
            new = Aliases(archive.aliases())
            sizes = {}
            change.save_aliases(old.plus(new))
            for voice in archive.voices():
                self._check_free(voice.name, old, replace)
                change.save(voice)
                sizes[voice.name] = len(voice.recording)
            self._check_limits(sizes)
            imported = {*map(fold, sizes)}
            for alias in new:
                if alias.model is None and (fold(alias.name) in imported or self._disk.has(alias.name)):
                    raise InvalidRequest(f"The archive's alias {alias.name!r} would hide a voice. Rename that first.")
            if not replace:
                old.check_unchanged_by(new)
        return [*sizes]

    def directory(self, names: Iterable[str | None], model: str) -> Directory:
        """All that the model of this name needs to resolve `names`, of which None is the default."""
        aliases = self._disk.aliases()
        targets = aliases.targets(model)
        ends = {fold(name): follow(name, targets) for name in {name or DEFAULT for name in names}}
        if any(fold(end) in CLIENT_NAMES for end in ends.values()):
            ends[DEFAULT] = follow(DEFAULT, targets)  # a client's name may resolve to the default
        voices = {}
        unknown = set()
        size = 0
        for key, end in {fold(end): end for end in ends.values()}.items():
            if (voice := self._disk.voice(end)) is not None:
                voices[key] = voice
                if (size := size + len(voice.recording)) > MAX_DIRECTORY_BYTES:
                    raise InvalidRequest(
                        f"The voices of this request have over {MAX_DIRECTORY_BYTES // 10**6} MB of recordings. "
                        "Name fewer in one text, or save them compressed."
                    )
            elif key != DEFAULT and key not in CLIENT_NAMES and key not in BUILT_IN:
                unknown.add(key)
        known = self._disk.names().near(*unknown) if unknown else []
        known += [name for name in aliases.names.near(*unknown) if fold(name) in targets]
        return Directory({key: end for key, end in ends.items() if key in targets}, voices, tuple(known))

    def _check_free(self, name: str, aliases: Aliases, replace: bool) -> None:
        if alias := aliases.find(name):
            raise InvalidRequest(f"{name!r} is an alias of {alias.target!r}. Remove the alias first.")
        if not replace and self._disk.has(name):
            raise InvalidRequest(f"There is already a voice {name!r}. Choose another name, or ask to replace it.")

    def _check_limits(self, sizes: Mapping[str, int]) -> None:
        """Only growth is refused, so a library that is past a limit can still be used and tidied."""
        before = self._disk.sizes()
        after = before | {file_of(name): size for name, size in sizes.items()}
        if len(after) > max(len(before), MAX_VOICES):
            raise InvalidRequest(f"A library holds at most {MAX_VOICES} voices. Remove some first.")
        if sum(after.values()) > max(sum(before.values()), MAX_LIBRARY_BYTES):
            raise InvalidRequest(f"A library holds at most {MAX_LIBRARY_BYTES // 10**9} GB. Remove some voices first.")

    def _not_saved(self, name: str) -> InvalidRequest:
        if fold(name) in BUILT_IN:
            return InvalidRequest(f"The voice {fold(name)!r} is built in. Only saved voices can be changed.")
        return unknown_voice(name, self._disk.names().near(name))


def default_home() -> Path:
    xinference = os.environ.get("XINFERENCE_HOME") or "~/.xinference"
    return Path(os.environ.get("XINFERENCE_TTS_HOME") or Path(xinference, "tts-plugin"))
