"""Every change to a library is made whole or not at all."""

from itertools import count

import pytest

from tests.support.signals import voiced, wav_bytes
from tests.voices.faults import contents, kills, room_for
from xinference_tts_plugin.utils.files import DiskFull
from xinference_tts_plugin.voices import Library, Voice

OLD, NEW = wav_bytes(voiced(0.5)), wav_bytes(voiced(0.6))
CHANGES = {
    "add": lambda library, archive: library.add(Voice("Ben", NEW)),
    "replace": lambda library, archive: library.add(Voice("Anna", NEW), replace=True),
    "rename": lambda library, archive: library.rename("anna", "Anne"),
    "remove": lambda library, archive: library.remove("anna"),
    "alias": lambda library, archive: library.alias("narrator", "clara"),
    "unalias": lambda library, archive: library.unalias("narrator"),
    "import": lambda library, archive: library.import_(archive, replace=True),
}


@pytest.fixture
def library(tmp_path):
    library = Library(tmp_path / "home")
    library.add(Voice("Anna", OLD))
    library.alias("narrator", "anna")
    return library


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    library = Library(home := tmp_path_factory.mktemp("source"))
    library.add(Voice("Anna", NEW))
    library.add(Voice("Ben", NEW))
    library.alias("narrator", "ben")
    library.export(home / "all.zip")
    return home / "all.zip"


@pytest.mark.parametrize("change", CHANGES)
def test_after_a_kill_readers_miss_nothing_and_the_next_writer_tidies_up(library, archive, change):
    states, outcomes = [contents(library.folder)], set()

    def write():
        CHANGES[change](library, archive)
        states.append(contents(library.folder))

    for _ in kills(library.folder, write):
        assert change == "remove" or {"Anna", "Anne"} & {library.get(voice.name).name for voice in library.list()}
        for alias in library.aliases():
            library.get(alias.target)
        library.alias("later", "clara")
        library.unalias("later")
        outcomes.add(states.index(contents(library.folder)))
    assert outcomes == {0, 1}


@pytest.mark.parametrize("change", CHANGES)
def test_a_full_disk_changes_nothing(library, archive, change):
    before = contents(library.folder)
    for files in count():
        try:
            with room_for(files):
                CHANGES[change](library, archive)
            break
        except DiskFull as error:
            assert f"{library.folder}: the disk is full" in str(error)
            assert contents(library.folder) == before
    assert files > 0


def test_a_voice_can_be_removed_from_a_full_disk(library):
    library.add(Voice("Ben", NEW))
    with room_for(0):
        library.remove("ben")
    assert len([*library.folder.glob("*.voice")]) == 1


def test_an_export_keeps_the_old_archive_until_the_new_one_is_whole(library, tmp_path):
    (folder := tmp_path / "out").mkdir()
    (path := folder / "all.zip").write_bytes(b"old")
    with room_for(0), pytest.raises(DiskFull):
        library.export(path)
    for _ in kills(folder, lambda: library.export(path)):
        assert path.read_bytes() == b"old" or Library(tmp_path / "new").import_(path, replace=True) == ["Anna"]
        library.export(path)
        assert [*folder.iterdir()] == [path]
