"""The voice library. Sizes are in voices, with half as many aliases."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from tests.support.signals import voiced, wav_bytes
from xinference_tts_plugin.voices import Alias, Library, UnknownVoice, Voice, storage
from xinference_tts_plugin.voices.archive import MAX_MEMBERS
from xinference_tts_plugin.voices.folder import file_of
from xinference_tts_plugin.voices.library import MAX_VOICES

from . import Case

CLIP = wav_bytes(voiced(0.5, 8000), 8000)
USUAL = MAX_VOICES // 10 - 1
REQUESTS = 1000


def stocked(count: int) -> Library:
    (library := Library(mkdtemp())).folder.mkdir()
    for name in (f"Voice {number}" for number in range(count)):
        (library.folder / file_of(name)).write_bytes(storage.dump_voice(Voice(name, CLIP, transcript="Hello.")))
    aliases = (Alias(f"alias {n}", "Voice 0", f"model {n}" if n % 2 else None) for n in range(count // 2))
    (library.folder / storage.ALIASES).write_bytes(storage.dump_aliases(aliases))
    os.utime(library.folder, (1, 1))  # as if it had been left alone for a while
    return library


def exported(count: int) -> Path:
    library = stocked(count)
    library.export(path := library.folder.with_name("all.zip"))
    return path


def archive(members: Iterable[tuple[str, bytes]]) -> Path:
    with zipfile.ZipFile(path := Path(mkdtemp(), "odd.zip"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr(storage.ALIASES, storage.dump_aliases([]))
        for name, content in members:
            file.writestr(name, content)
    return path


def import_(path: Path) -> None:
    Library(mkdtemp()).import_(path)


def requests(name: str) -> Callable[[Library], object]:
    return lambda library: [len(library.directory([name], "model 1").known) for _ in range(REQUESTS)]


def typos(library: Library) -> None:
    for _ in range(REQUESTS):
        with suppress(UnknownVoice):
            library.get("Voyce 7")


CASES = [
    Case("1000-requests-for-a-saved-voice", requests("alias 0"), stocked, USUAL),
    Case("1000-requests-for-a-preset", requests("vivian"), stocked, USUAL),
    Case("1000-typos", typos, stocked, USUAL),
    Case("list", Library.list, stocked, USUAL),
    Case("add", lambda library: library.add(Voice("New", CLIP)), stocked, USUAL, lambda: stocked(MAX_VOICES)),
    Case("alias", lambda library: library.alias("new", "Voice 0"), stocked, USUAL, lambda: stocked(MAX_VOICES)),
    Case("rename", lambda library: library.rename("Voice 0", "New"), stocked, USUAL),
    Case("remove", lambda library: library.remove("Voice 0"), stocked, USUAL),
    Case("export", lambda library: library.export(library.folder.with_name("all.zip")), stocked, USUAL),
    Case("import", import_, exported, USUAL, lambda: exported(MAX_VOICES + 1)),
    Case("import-bomb", import_, beyond=lambda: archive([("1.voice", bytes(200_000_000))])),
    Case("import-many-files", import_, beyond=lambda: archive((str(n), b"") for n in range(10 * MAX_MEMBERS))),
    Case("name-of-accents", lambda name: Library(mkdtemp()).get(name), beyond=lambda: "a" + "\u0301\u0316" * 10**6),
]
