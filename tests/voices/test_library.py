import hashlib
import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.audio import encode
from xinference_tts_plugin.voices import Alias, Library, LibraryError, UnknownVoice, Voice, aliases
from xinference_tts_plugin.voices import library as library_module
from xinference_tts_plugin.voices.folder import file_of


@pytest.fixture
def library(tmp_path, clip):
    library = Library(tmp_path / "home")
    library.add(Voice("Anna", clip, transcript="Hello\n there."))
    return library


def saved(library):
    return [listing.name for listing in library.list() if not listing.built_in]


def store(library, name, **details):
    """Past every check, as a release with other limits might have."""
    header = {"format": 1, "name": name, "sha256": hashlib.sha256(b"abc").hexdigest(), "seconds": 1, **details}
    (library.folder / file_of(name)).write_bytes(json.dumps(header).encode() + b"\nabc")


def store_aliases(library, pairs):
    stored = [{"name": name, "target": target} for name, target in pairs]
    (library.folder / "aliases.json").write_text(json.dumps({"format": 1, "aliases": stored}))


def python(code, *arguments):
    prelude = "import os, sys; from xinference_tts_plugin.voices import *; library = Library(sys.argv[1])\n"
    return subprocess.Popen([sys.executable, "-c", prelude + code, *map(str, arguments)])


def test_a_voice_keeps_its_recording_and_is_replaced_only_on_request(library, clip):
    voice = Library(library.folder.parent).get("ANNA")
    assert (voice.name, voice.recording, voice.transcript, voice.seconds) == ("Anna", clip, "Hello there.", 3)
    with pytest.raises(InvalidRequest, match="already a voice"):
        library.add(Voice("anna", clip))
    library.add(Voice("anna", clip, attributes={"pitch": "low", "level": 2}), replace=True)
    assert library.get("Anna").attributes == {"pitch": "low", "level": 2}
    with pytest.raises(InvalidRequest, match="Did you mean 'anna'"):
        library.get("ana")


@pytest.mark.parametrize(("name", "typed"), [("小明", "小明"), ("Zoë", "ZOE\u0308"), ("CON", "con"), ("हिंदी", "हिंदी")])
def test_names_of_any_script(library, clip, name, typed):
    library.add(Voice(name, clip))
    assert library.get(typed).name == name


@pytest.mark.parametrize("name", ["", "..", "../x", "/x", "a\\b", "a\0", "a\nb", "a]", "x" * 65, "Default", "\udc80"])
def test_bad_names_are_refused(library, clip, name):
    with pytest.raises(InvalidRequest, match=r"Invalid name|reserved"):
        library.add(Voice(name, clip))
    with pytest.raises(InvalidRequest, match="Unknown voice"):
        library.remove(name)
    assert saved(library) == ["Anna"]


def test_limits(library, clip, monkeypatch):
    for voice, cause in [
        (Voice("a", b"words"), "not audio"),
        (Voice("a", encode(np.zeros(24000, np.float32), 24000, "wav")), "silent"),
        (Voice("a", clip, transcript="x" * 2001), "2000"),
        (Voice("a", clip, description="x " * 10**6), "2000"),
        (Voice("a", clip, model="x" * 201), "Invalid model"),
        (Voice("a", clip, seed=2**63), "Invalid seed"),
        (Voice("a", clip, attributes={"pitch": float("nan")}), "Invalid attributes"),
        (Voice("a", clip, attributes={"pitch": "x" * 201}), "Invalid attributes"),
        (Voice("a", clip, attributes=dict.fromkeys(map(str, range(33)), 1)), "Invalid attributes"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            library.add(voice)
    monkeypatch.setattr(library_module, "MAX_LIBRARY_BYTES", 1.5 * len(clip))
    with pytest.raises(InvalidRequest, match=r"at most .* GB"):
        library.add(Voice("b", clip))
    monkeypatch.setattr(library_module, "MAX_VOICES", 1)
    with pytest.raises(InvalidRequest, match="at most 1 voices"):
        library.add(Voice("b", clip))


def test_a_library_past_its_limits_can_be_used_and_tidied_but_not_grown(library, clip, monkeypatch):
    monkeypatch.setattr(library_module, "MAX_VOICES", 1)
    monkeypatch.setattr(library_module, "MAX_LIBRARY_BYTES", 1)
    store(library, "Long", transcript="x" * 3000)
    store_aliases(library, [(f"a{number}", "long") for number in range(aliases.MAX_ALIASES + 2)])
    library.add(Voice("Anna", clip), replace=True)
    library.rename("long", "Longer")
    library.unalias("a0")
    library.alias("a1", "anna")
    assert library.directory(["a2"], "m").voices["longer"].transcript == "x" * 3000
    with pytest.raises(InvalidRequest, match="at most 1000 aliases"):
        library.alias("a0", "anna")
    assert len(library.remove("longer")) == aliases.MAX_ALIASES


def test_a_link_in_the_library_is_replaced_and_not_written_through(library, clip, tmp_path):
    (outside := tmp_path / "outside").write_text("kept")
    (library.folder / file_of("ben")).symlink_to(outside)
    library.add(Voice("Ben", clip), replace=True)
    assert outside.read_text() == "kept" and library.get("ben").recording == clip


def test_a_version_1_library_opens(tmp_path):
    """Never change this test: users have such files."""
    (folder := tmp_path / "voices").mkdir()
    (folder / f"{hashlib.sha256('zoë'.encode()).hexdigest()[:32]}.voice").write_bytes(
        '{"format": 1, "name": "Zoë", "sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", '
        '"seconds": 3.0, "transcript": "Hi.", "description": "Warm.", "attributes": {"pitch": "low"}, '
        '"model": "Spark", "seed": 2}\nabc'.encode()
    )
    (folder / "aliases.json").write_text(
        '{"format": 1, "aliases": [{"name": "default", "target": "Zoë", "model": null}]}\n', encoding="utf-8"
    )
    details = {"transcript": "Hi.", "description": "Warm.", "attributes": {"pitch": "low"}, "model": "Spark", "seed": 2}
    assert Library(tmp_path).directory([None], "any").voices == {"zoë": Voice("Zoë", b"abc", seconds=3, **details)}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:20], "damaged"),
        (lambda data: data[:-1], "damaged"),
        (lambda data: data.replace(b'"format": 1', b'"format": 2'), "Upgrade"),
    ],
)
def test_a_spoilt_voice_hides_no_other(library, clip, spoil, cause):
    (path,) = library.folder.glob("*.voice")
    path.write_bytes(spoil(path.read_bytes()))
    library.add(Voice("Ben", clip))
    with pytest.raises(LibraryError, match=cause):
        library.get("anna")
    assert "Ben" in library.directory(["typo"], "m").known
    (spoilt,) = set(saved(library)) - {"Ben"}
    library.remove(spoilt)
    assert saved(library) == ["Ben"]


def test_aliases_chain_follow_a_rename_and_go_with_their_voice(library):
    library.alias("narrator", "anna")
    library.alias("alloy", "narrator")
    library.alias("alloy", "vivian", model="Custom")
    with pytest.raises(InvalidRequest, match="circle"):
        library.alias("narrator", "alloy")
    library.rename("anna", "Anne")
    assert saved(library) == ["Anne"]
    assert library.directory(["Alloy"], "other").aliases == {"alloy": "Anne"}
    assert library.directory(["Alloy"], "custom").aliases == {"alloy": "vivian"}
    library.remove("anne")
    assert library.aliases() == [Alias("alloy", "vivian", "Custom")]


def test_a_directory_holds_only_what_was_asked_for(library, clip):
    library.add(Voice("Ben", clip))
    directory = pickle.loads(pickle.dumps(library.directory(["ben", None, "clara"], "m")))
    assert (directory.voices, directory.known) == ({"ben": library.get("ben")}, ())


def test_a_directory_and_an_error_stay_small_in_a_large_library(tmp_path):
    (library := Library(tmp_path)).folder.mkdir()
    for name in ["Marguerite", *(f"{letter} {number}" for letter in "almnz" for number in range(40))]:
        store(library, name)
    store_aliases(library, [(f"alias {number}", "Marguerite") for number in range(200)])
    for typo in ("Barguerite", "margueritt"):
        known = library.directory([typo], "m").known
        assert "Marguerite" in known and len(known) <= 40
        with pytest.raises(UnknownVoice, match=r"Did you mean 'Marguerite'.*may hold more") as caught:
            library.get(typo)
        assert len(str(caught.value)) < 400


def test_the_names_on_offer_follow_the_folder(library, clip):
    os.utime(library.folder, (1, 1))  # long unchanged, so that its names are remembered
    assert library.directory(["typo"], "m").known == ("Anna",)
    library.rename("anna", "Anne")
    library.alias("here", "anne", model="m")
    library.alias("elsewhere", "anne", model="other")
    assert library.directory(["typo"], "m").known == ("Anne", "here")


def test_a_request_cannot_load_the_whole_library(library, clip, monkeypatch):
    library.add(Voice("Ben", clip))
    library.alias("narrator", "ben")
    monkeypatch.setattr(library_module, "MAX_DIRECTORY_BYTES", len(clip))
    assert [*library.directory(["ben", "narrator"], "m").voices] == ["ben"]
    with pytest.raises(InvalidRequest, match="Name fewer"):
        library.directory(["ben", "anna"], "m")


def test_a_chain_is_checked_on_every_model(library):
    for number in range(aliases.MAX_CHAIN - 1):
        library.alias(f"a{number}", f"a{number + 1}")
    library.alias(f"a{aliases.MAX_CHAIN - 1}", "b", model="m")
    for model in ("m", None):
        with pytest.raises(InvalidRequest, match="'a0' leads in a circle, or through more"):
            library.alias("b", "anna", model)
    library.alias("b", "anna", "other")


def test_processes_lose_none_of_each_others_writes_and_load_no_torch(library):
    code = "[library.alias(f'{sys.argv[2]}-{n}', 'anna') for n in range(20)]; assert 'torch' not in sys.modules"
    writers = [python(code, library.folder.parent, writer) for writer in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len(library.aliases()) == 40
