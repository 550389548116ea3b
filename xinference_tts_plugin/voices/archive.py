"""Voices and their aliases in a ZIP file."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InvalidRequest
from ..utils.files import check_writable, replacing
from ..utils.zips import BadZip, BoundedZip, TooManyMembers, read_cost
from . import storage
from .aliases import Alias
from .names import fold
from .voice import MAX_RECORDING_BYTES, Voice

MAX_MEMBERS = 10_000
MAX_EXPANDED_BYTES = 4_000_000_000


def write_archive(path: Path, voices: Iterable[Voice], aliases: Iterable[Alias]) -> None:
    check_writable(path)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(storage.ALIASES, content := storage.dump_aliases(aliases))
        size = len(content)
        for number, voice in enumerate(voices, 1):
            content = storage.dump_voice(voice)
            _check_size(size := size + len(content))
            archive.writestr(f"{number}{storage.SUFFIX}", content)


class Archive:
    def __init__(self, zip: BoundedZip) -> None:
        self._zip = zip
        _check_size(sum(map(read_cost, zip.members)))
        self.members = [member for member in zip.members if storage.is_voice(member.filename.rpartition("/")[2])]

    def aliases(self) -> list[Alias]:
        members = [member for member in self._zip.members if member.filename == storage.ALIASES]
        if len(members) != 1:
            raise BadZip(f"it must hold one {storage.ALIASES}")
        content = self._read(members[0], storage.MAX_JSON_BYTES)
        return storage.read_aliases(content, f"The archive's {storage.ALIASES}")

    def voices(self) -> Iterator[Voice]:
        """One at a time, each checked as any new voice is."""
        seen = set()
        for member in self.members:
            with io.BytesIO(self._read(member, storage.MAX_JSON_BYTES + MAX_RECORDING_BYTES)) as file:
                voice = storage.read_voice(file, f"The archive's {member.filename[:80]!r}")
            if fold(voice.name) in seen:
                raise BadZip(f"it holds two voices named {voice.name!r}")
            seen.add(fold(voice.name))
            try:
                voice = voice.checked()
            except InvalidRequest as error:
                raise InvalidRequest(f"The archive's voice {voice.name!r} cannot be saved. {error}") from error
            yield voice

    def _read(self, member: zipfile.ZipInfo, limit: int) -> bytes:
        if read_cost(member) > limit:
            raise BadZip(f"{member.filename[:80]!r} expands past the limit of {limit // 10**6} MB")
        return self._zip.read(member)


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    try:
        with path.open("rb") as file:
            yield Archive(BoundedZip(file, MAX_MEMBERS))
    except BadZip as error:
        cause = f"it holds more than {MAX_MEMBERS:,} files" if isinstance(error, TooManyMembers) else error
        raise InvalidRequest(
            f"{path} is not an archive of voices: {cause}. Make one with `xinference-tts voices export`."
        ) from error


def _check_size(size: int) -> None:
    if size > MAX_EXPANDED_BYTES:
        raise InvalidRequest(f"An archive holds at most {MAX_EXPANDED_BYTES // 10**9} GB. Export fewer voices at once.")
