"""What a book leaves on the disk, whatever its titles and whatever befalls it."""

import json
from itertools import count

import av
import pytest

from tests.books.humming import Hummer
from tests.voices.faults import contents, kills, room_for
from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.books import Chapter, Document, Output, narrate
from xinference_tts_plugin.cli.book import book
from xinference_tts_plugin.utils.files import DiskFull

HOSTILE = "../..\\CON:\x00\x1b[2J\x9b\u202e\ud800\n[CHAPTER]\ntitle=x "
TAME = "../..\\CON: [2J [CHAPTER] title=x "


@pytest.fixture
def read(tmp_path):
    def read(chapters, name="book.wav", per_chapter=False, speaker=None, title="Book", **options):
        document = Document(title, title, None, [Chapter(*chapter) for chapter in chapters.items()])
        output = Output(tmp_path / name, per_chapter)
        return narrate(document, speaker or Hummer(), output, tmp_path / "work", options, concurrency=1)

    return read


def visible(folder):
    files = contents(folder).items()
    return {path: data for path, data in files if path.parts[0] != "work" and not path.name.startswith(".")}


@pytest.mark.parametrize("per_chapter", [False, True])
def test_after_a_kill_each_file_is_whole_and_the_next_run_tidies_up(read, tmp_path, per_chapter):
    flawed = Hummer()
    flawed.failing = {"Hello."}
    read({"One": "Hello."}, per_chapter=per_chapter, speaker=flawed)
    versions, endings = [visible(tmp_path)], []

    def edited():
        read({"Two": "Hello.\n\nBye."}, per_chapter=per_chapter)
        versions.append(visible(tmp_path))

    for _ in kills(tmp_path, edited):
        left = visible(tmp_path)
        assert all(any(item in version.items() for version in versions) for item in left.items())
        assert any(version.keys() <= left.keys() for version in versions)
        read({"Three": "Hello."}, per_chapter=per_chapter)
        endings.append(visible(tmp_path))
        assert not [*tmp_path.rglob("*.partial"), *tmp_path.rglob("*.runaway.wav")]
    assert len(endings) > 5 and all(ending == endings[0] for ending in endings)


def test_a_full_disk_keeps_the_old_book_with_its_subtitles_and_every_take(read, tmp_path):
    read({"One": "Hello."})
    before, speaker = visible(tmp_path), Hummer()
    for files in count():
        takes = contents(tmp_path / "work")
        try:
            with room_for(files):
                read({"One": "Hello.\n\nBye."}, speaker=speaker)
            break
        except DiskFull as error:
            assert str(tmp_path) in str(error)
            is_finished = "segments.txt" in str(error)  # the list is written after the book
            assert (visible(tmp_path) == before) != is_finished and takes.items() <= contents(tmp_path / "work").items()
            assert not [*tmp_path.rglob("*.partial")]
    assert files > 1 and [*speaker.asked] == ["Bye."] and visible(tmp_path) != before


@pytest.mark.parametrize("name", ["book.m4b", "book.mp3"])
def test_titles_stay_one_line_in_tags_and_in_file_names(read, tmp_path, name):
    title = HOSTILE + "夜" * 70_000
    audio, _ = read({title: "Hello."}, name, per_chapter=True, title=title).files
    assert audio.parent == tmp_path / "book" and audio.name.startswith("01 CON [2J [CHAPTER] title=x 夜")
    with av.open(audio) as file:
        tags = [file.metadata[tag] for tag in ("title", "album", "artist")]
        tags += [chapter["metadata"]["title"] for chapter in file.chapters()]
    assert set(tags) == {f"{TAME.ljust(499, '夜')}…"}


def test_the_source_is_never_overwritten(tmp_path):
    (source := tmp_path / "talk.pcm").write_text("Hello.")
    with pytest.raises(InvalidRequest, match="would overwrite"):
        book([str(source)], "Piper", source)


def test_an_unfinished_book_of_version_1_is_carried_on(read, tmp_path):
    """Never change this test: users have such folders."""
    (takes := tmp_path / "work" / "takes").mkdir(parents=True)
    (stale := tmp_path / "old" / "01 Draft.pcm").parent.mkdir()
    stale.touch()
    (tmp_path / "work" / "book.json").write_text(
        f'{{"version": 1, "seed": 7, "chapter_files": {{{json.dumps(str(stale.parent))}: ["01 Draft.pcm"]}}}}'
    )
    header = b"RIFF\x28\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0\x40\x1f\0\0\x80\x3e\0\0\2\0\x10\0data\4\0\0\0"
    (takes / "183142e4f08b3e09548af8464f52fcb6.wav").write_bytes(header + b"\0\x10\0\x20")
    (takes / "5e241b9791616827640eb178050f28a6.2.runaway.wav").write_bytes(header + b"\0\x10\0\x20")
    speaker = Hummer()
    report = read({"One": "Hello.\n\nAgain.\n\nBye."}, "old.pcm", True, speaker, max_new_tokens=6)
    assert {text: asked["seed"] for text, asked in speaker.asked.items()} == {
        "Again.": 259276671986151,
        "Bye.": 198646199967727,
    }
    assert report.files[0].read_bytes().startswith(b"\0\x10\0\x20") and not stale.exists()
