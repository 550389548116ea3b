"""The voices and the unfinished books that fd154c1 stored."""

import shutil

import pytest

from tests.compatibility.interrupted import FIXTURES, OPTIONS, weights
from xinference_tts_plugin.audio import decode_clip
from xinference_tts_plugin.books import Output, narrate, open_document
from xinference_tts_plugin.client import Server
from xinference_tts_plugin.synthesizers import LocalSynthesizer, ServedSynthesizer
from xinference_tts_plugin.voices import Alias, Library


@pytest.fixture
def library(monkeypatch, tmp_path):
    shutil.copytree(FIXTURES / "voices", tmp_path / "home" / "voices")
    monkeypatch.setenv("XINFERENCE_TTS_HOME", str(tmp_path / "home"))
    return Library()


def assert_whole(library):
    assert [entry.name for entry in library.list() if not entry.built_in] == ["captain", "Zoë"]
    cloned, designed = library.get("ZOË"), library.get("captain")
    assert (cloned.transcript, cloned.description, cloned.seconds) == ("Good morning, 世界.", "Warm and slow.", 1.0)
    assert (designed.transcript, designed.model, designed.seed) == ("Ahoy there.", "spark-0.5b", 2)
    assert designed.attributes == {"gender": "male", "pitch": "low"}
    assert [len(decode_clip(voice.recording)[0]) for voice in (cloned, designed)] == [8000, 9600]
    assert library.aliases() == [
        Alias("narrator", "Zoë"),
        Alias("中文女", "narrator"),
        Alias("alloy", "captain", "Spark-TTS-0.5B"),
    ]


def test_a_library_opens(library):
    assert_whole(library)


def test_an_archive_is_imported(tmp_path):
    library = Library(tmp_path)
    library.import_(FIXTURES / "voices.zip")
    assert_whole(library)


def assert_resumes(name, model, tmp_path):
    work = shutil.copytree(FIXTURES / name, tmp_path / name)
    report = narrate(open_document(FIXTURES / "farm.md"), model, Output(tmp_path / "farm.wav"), work, OPTIONS)
    assert (report.reused, report.spoken) == (6, 2)
    for take in (FIXTURES / name / "takes").iterdir():
        assert (work / "takes" / take.name).read_bytes() == take.read_bytes()


def test_a_book_resumes_on_a_model_known_by_name(library, tiny, tmp_path):
    assert_resumes("named.work", LocalSynthesizer(tiny("spark-0.5b")), tmp_path)


def test_a_book_resumes_on_a_model_known_by_its_files(library, tiny, tmp_path):
    assert_resumes("folder.work", LocalSynthesizer(tiny("spark-0.5b"), weights(tmp_path / "weights")), tmp_path)


def test_a_book_resumes_through_a_server(server, served_cloner, tmp_path):
    shared = Library()  # the server's, which other tests use too
    names = shared.import_(FIXTURES / "voices.zip")
    try:
        with Server(server.endpoint) as client:
            assert_resumes("served.work", ServedSynthesizer(client, "cloner"), tmp_path)
    finally:
        for name in names:
            shared.remove(name)
