import base64
import random
import stat
import zipfile
from contextlib import suppress

import pytest

from tests.support.signals import voiced, wav_bytes
from tests.voices.faults import contents
from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.voices import Alias, Library, LibraryError, Voice, archive, storage

CLIP = wav_bytes(voiced(0.5))
ANNA = storage.dump_voice(Voice("Anna", CLIP))
NO_ALIASES = ("aliases.json", '{"format": 1, "aliases": []}')
# Never change this: users have such files.
VERSION_1 = base64.b64decode(
    "UEsDBBQAAAAIADmXmV0be2UTTAAAAFQAAAAMAAAAYWxpYXNlcy5qc29uq1ZKyy/KTSxRslIw1FFQSszJTCxOLQbyoquV8hJzU4EspZTUtMTS"
    "nBIloHxJYlF6KkixUlT+4dUgkdz8lNQckEBwQWJRtlJtbC0XAFBLAwQUAAAACAA5l5ld4X2Q7fIAAABSIAAABwAAADEudm9pY2XtzcFKxDAQ"
    "BuDsTTz5Bi45y5KkaWs96cFFrwou7C3NpGxx25Q04mHZJ/IlBF/MpPsaPx+BzJ+ZzIl3Pgwm8oe1vFvz0QwuXfne//3wVM8Ho8oqJ51oZKOU"
    "lq2thJHGUqmFrV2ppC5IW6pE65whIckVUnVNSVUtle5qeW+bQi+/OetHmvOujUh1DGacbeinvJ6/9JvcRO4S9X7M6c6EYclNjKFvv6LL8yc+"
    "9dEecsPRf/Nzeh88uWMO3icTPi/rHKVAna/fXrdbumVs9/Tx3A1xfcMYWyWPKctnxa4YmWiW+hcAAAAAAAAAAAAAAAAAAAD+AVBLAQIUAxQA"
    "AAAIADmXmV0be2UTTAAAAFQAAAAMAAAAAAAAAAAAAACAAQAAAABhbGlhc2VzLmpzb25QSwECFAMUAAAACAA5l5ld4X2Q7fIAAABSIAAABwAA"
    "AAAAAAAAAAAAgAF2AAAAMS52b2ljZVBLBQYAAAAAAgACAG8AAACNAQAAAAA="
)


@pytest.fixture
def library(tmp_path):
    return Library(tmp_path / "deep" / "home")


@pytest.fixture
def zipped(tmp_path):
    def zipped(*members, method=zipfile.ZIP_STORED):
        with zipfile.ZipFile(path := tmp_path / "odd.zip", "w", method) as file:
            for name, content in members:
                file.writestr(name, content)
        return path

    return zipped


def test_an_archive_moves_a_library(library, tmp_path):
    library.add(Voice("Anna", CLIP, transcript="Hello."))
    library.add(Voice("小明", CLIP))
    library.alias("default", "小明")
    library.export(tmp_path / "all.zip")
    other = Library(tmp_path / "other")
    other.import_(tmp_path / "all.zip")
    assert (other.list(), other.aliases()) == (library.list(), library.aliases())
    other.remove("anna")
    before = contents(other.folder)
    with pytest.raises(InvalidRequest, match="already a voice '小明'"):
        other.import_(tmp_path / "all.zip")
    assert contents(other.folder) == before


def test_a_version_1_archive_opens(library, tmp_path):
    (tmp_path / "old.zip").write_bytes(VERSION_1)
    assert library.import_(tmp_path / "old.zip") == ["Zoë"]
    voice = library.get("zoë")
    assert voice.recording.endswith(b"\x40\xc0" * 4000)
    details = {"transcript": "Hi.", "description": "Warm.", "attributes": {"pitch": "low"}, "model": "Spark", "seed": 2}
    assert voice == Voice("Zoë", voice.recording, seconds=1, **details)
    assert library.aliases() == [Alias("default", "Zoë", "Spark")]


def test_members_names_and_links_lead_nowhere(library, zipped, tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    names = ["../../x.voice", f"{tmp_path}/y.voice", "link/z.voice", "..\\w.voice", "CON.voice"]
    members = [(name, ANNA.replace(b"Anna", b"Anna %d" % number, 1)) for number, name in enumerate(names)]
    path = zipped(NO_ALIASES, (link, str(tmp_path)), ("__MACOSX/._1.voice", "junk"), *members)
    assert len(library.import_(path)) == len(names)
    assert {file.parent for file in tmp_path.rglob("*") if not file.is_dir() and file != path} == {library.folder}
    assert not any(file.is_symlink() for file in tmp_path.rglob("*"))


def test_an_archives_aliases_are_tidied_as_any_are(library, zipped):
    library.import_(zipped(("aliases.json", '{"format": 1, "aliases": [{"name": "a\\n", "target": "\\rb"}]}')))
    assert [(alias.name, alias.target) for alias in library.aliases()] == [("a", "b")]


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([("2.voice", ANNA.replace(b"Anna", b"../Anna", 1))], "damaged"),
        ([("2.voice", ANNA.replace(b"Anna", b"ANNA", 1))], "two voices named 'ANNA'"),
        ([("1.voice", ANNA)], "two voices named"),
        ([NO_ALIASES], "one aliases.json"),
        ([("2.voice", storage.dump_voice(Voice("Ben", b"#EXTM3U\nother.wav")))], "'Ben' cannot be saved"),
        ([("2.voice", bytes(200_000))], "expands past"),
        ([("other", bytes(400_000))], "An archive holds at most"),
        ([(str(number), "") for number in range(20)], "more than 20 files"),
        ([(str(number) * 60_000, "") for number in range(3)], "more than 20 files"),
    ],
)
def test_a_bad_archive_is_refused_whole(library, zipped, monkeypatch, members, cause):
    monkeypatch.setattr(archive, "MAX_EXPANDED_BYTES", 400_000)
    monkeypatch.setattr(archive, "MAX_MEMBERS", 20)
    monkeypatch.setattr(archive, "MAX_RECORDING_BYTES", 100_000)
    monkeypatch.setattr(storage, "MAX_JSON_BYTES", 1000)
    with pytest.raises((InvalidRequest, LibraryError), match=cause):
        library.import_(zipped(NO_ALIASES, ("1.voice", ANNA), *members), replace=True)
    assert not contents(library.folder)


def test_only_deflate_is_read(library, zipped):
    with pytest.raises(InvalidRequest, match="another method"):
        library.import_(zipped(NO_ALIASES, method=zipfile.ZIP_BZIP2))


def test_any_damage_gives_one_of_our_errors(library, tmp_path):
    draw = random.Random(0)
    for _ in range(100):
        data = bytearray(VERSION_1)
        data[-draw.randrange(1, 200)] = draw.randrange(256)  # in the index
        data[draw.randrange(len(data))] = draw.randrange(256)
        (tmp_path / "a.zip").write_bytes(data)
        with suppress(InvalidRequest, LibraryError):
            assert library.import_(tmp_path / "a.zip", replace=True) in (["Zoë"], [])
