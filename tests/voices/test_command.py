import pytest
from typer.testing import CliRunner

from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.cli.voices import app
from xinference_tts_plugin.voices import Library, Voice
from xinference_tts_plugin.voices.folder import file_of
from xinference_tts_plugin.voices.storage import dump_voice

QUICK = ("--device", "cpu", "--quantization", "exact", "--max-new-tokens", 40, "--text", "Hello there.")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XINFERENCE_TTS_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


def voices(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_life_of_a_voice(tmp_path, clip):
    live_a_life(voices, tmp_path, clip)


def live_a_life(voices, tmp_path, clip):
    (tmp_path / "a.wav").write_bytes(clip)
    (tmp_path / "a.txt").write_text("你好，\r\nworld.", encoding="utf-16")
    voices("add", "Anna", "a.wav", "--transcript-file", "a.txt")
    voices("alias", "default", "anna")
    assert "only on a model with that preset" in voices("alias", "nova", "vivian", "--model", "Custom")
    voices("export", "all.zip")
    assert "default -> anna" in voices("remove", "anna")
    assert "Anna" not in voices("list")
    voices("import", "all.zip")
    voices("rename", "anna", "Anne")
    voices("remove", "nova", "--model", "Custom")
    assert voices("list").endswith("\ndefault -> Anne\n")
    assert "你好，" in voices("show", "anne", "-o", "b.wav")
    assert (tmp_path / "b.wav").read_bytes() == clip


def test_stored_words_cannot_drive_the_terminal(clip):
    hostile = "[red]a\x1b]0;title\x07\x9b2J\rb\u202e"
    library = Library()
    assert library.add(Voice("Anna", clip, transcript=hostile)).transcript == "[red]a ]0;title 2J b"
    stored = Voice("Ben", clip, transcript=hostile, model=hostile, attributes={hostile: hostile})
    (library.folder / file_of("ben")).write_bytes(dump_voice(stored))
    (library.folder / "\x07.voice").touch()
    for printed in voices("list"), voices("show", "ben"):
        assert "[red]a" in printed and printed.replace("\n", "").isprintable()


@pytest.mark.download
def test_whisper_fills_in_a_transcript(monkeypatch):
    monkeypatch.setenv("XINFERENCE_TTS_WHISPER", "openai/whisper-base")
    voices("show", "miles", "-o", "m.opus")
    voices("add", "max", "m.opus", "--transcribe", "--language", "English")
    assert "fresh bread" in Library().get("max").transcript


def test_the_take_that_was_heard_is_the_one_saved(checkpoint, tmp_path):
    design = ("design", "--gender", "male", "bob", "--model", checkpoint("spark-0.5b"), *QUICK)
    assert "Nothing was saved" in voices(*design, "--takes", 2, "-o", "takes")
    voices(*design, "--take", 2)
    bob = Library().get("bob")
    assert [bob.recording == (tmp_path / f"takes/take-{n}.wav").read_bytes() for n in (1, 2)] == [False, True]
    assert (bob.transcript, bob.attributes, bob.seed) == ("Hello there.", {"gender": "male"}, 2)


def test_a_description_is_needed_and_kept(checkpoint):
    design = ("design", "eve", "--model", checkpoint("qwen3-voicedesign"), *QUICK)
    with pytest.raises(InvalidRequest, match="Give --description"):
        voices(*design)
    voices(*design, "--description", "A bright voice.")
    assert Library().get("eve").description == "A bright voice."
