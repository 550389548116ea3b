import inspect
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from xinference_tts_plugin import InvalidRequest, catalog, load
from xinference_tts_plugin.audio import decode_clip, encode
from xinference_tts_plugin.cli.arguments import split_arguments
from xinference_tts_plugin.engine import guard


def test_say_gives_the_model_its_options(run, checkpoint, tmp_path):
    folder = checkpoint("qwen3-customvoice")
    code, printed = run(
        *("say", "--seed", 3, "--model", folder, "--max-new-tokens=9", "-5 more, or so.", "-o", "out.wav"),
        *("--non-streaming-mode", "false", "--quantization", "exact", "--device", "cpu", "--sample-rate", 16000),
    )
    assert code == 0 and "first audio" in printed and "real-time factor" in printed
    with load(folder, "cpu", quantization="exact") as model:
        speech = model.synthesize(
            "-5 more, or so.", seed=3, max_new_tokens=9, non_streaming_mode=False, sample_rate=16000
        )
    assert (tmp_path / "out.wav").read_bytes() == encode(speech.audio, 16000, "wav")


def test_say_clones_and_reads_standard_input(run, checkpoint, clip, tmp_path):
    (tmp_path / "me.wav").write_bytes(clip)
    code, _ = run(
        *("say", "--model", checkpoint("qwen3-base"), "-", "--prompt-speech", "me.wav", "-o", "out.flac"),
        *("--max-new-tokens", 10, "--seed", 1, "--quantization", "exact"),
        stdin="Grüß dich.\n".encode(),
    )
    assert code == 0 and decode_clip((tmp_path / "out.flac").read_bytes())[1] == 24000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Hi.", "--model", "Pipr"], "Did you mean 'Piper'"),
        (["Hi.", "-o", "out.wma"], "mp3, wav"),
        (["Hi.", "-o", "absent/out.wav"], "absent/out.wav"),
        (["Hi.", "-o", "\x1b]0;[bold]\x07\n/out.wav"], "Cannot write ]0;[bold] /out.wav"),
        (["Hi.", "--prompt-speech", "absent.wav"], "absent.wav"),
        (["Hi.", "--sead", "1"], "Did you mean 'seed'"),
        (["Hi.", "--speed", "9"], "0.25 to 4"),
        (["Hi.", "--seed"], "--seed needs a value"),
        (["Hi.", "--voice", "--seed", "1"], "--voice needs a value"),
        (["Hi", "there."], "one text"),
        (["-", "--encoding", "utf-8"], "not valid utf-8"),
        (["Hi.", "--file", "note.txt"], "one text"),
        (["Hi.", "--lexicon", "absent.txt"], "absent.txt"),
        (["Hi.", "--subtitles", "out.ass"], "srt, vtt"),
    ],
)
def test_an_error_is_one_line(run, checkpoint, tmp_path, arguments, cause):
    model = ["--model", checkpoint("qwen3-customvoice"), "--quantization", "exact"]
    message, printed = run("say", *model, *arguments, stdin=b"\xff")
    assert message.startswith("Error: ") and cause in message and message.isprintable()
    assert not printed and not list(tmp_path.iterdir())


def test_say_reads_files_however_they_were_saved_and_writes_subtitles(run, tiny, checkpoint, tmp_path):
    (tmp_path / "note.txt").write_bytes("The café has SQL.\r\n".encode("cp1252"))
    (tmp_path / "words.txt").write_bytes("SQL = sequel\r\n".encode("utf-16"))
    code, _ = run(
        *("say", "--model", checkpoint("qwen3-customvoice"), "--file", "note.txt", "--encoding", "cp1252"),
        *("--lexicon", "words.txt", "--subtitles", "out.vtt", "--max-new-tokens", 6, "--seed", 1),
        *("--quantization", "exact", "--device", "cpu"),
    )
    assert code == 0 and "The café has SQL." in (tmp_path / "out.vtt").read_text("utf-8")
    speech = tiny("qwen3-customvoice").synthesize("The café has sequel.", max_new_tokens=6, seed=1)
    assert (tmp_path / "speech.wav").read_bytes() == encode(speech.audio, speech.sample_rate, "wav")


@pytest.mark.parametrize(
    ("arguments", "written"), [(["say", "--file", "note.txt"], "speech.wav"), (["book", "note.txt"], "note.m4b")]
)
def test_runaway_speech_is_written_but_is_no_success(run, checkpoint, tmp_path, monkeypatch, arguments, written):
    monkeypatch.setattr(guard, "frame_budget", lambda text, frame_seconds: 2)
    (tmp_path / "note.txt").write_text("On and on.")
    model = ["--model", checkpoint("qwen3-customvoice"), "--quantization", "exact", "--seed", 1]
    message, _ = run(*arguments, *model)
    assert "1 of the segments" in message and (tmp_path / written).stat().st_size


def test_book_writes_a_file_per_chapter_and_reuses_its_work(run, checkpoint, tmp_path):
    (tmp_path / "farm.md").write_text("# Day\n\nThe hen woke up.\n\n# Night\n\nThe owl woke up.")
    line = ["book", "farm.md", "--model", checkpoint("qwen3-customvoice"), "--max-new-tokens", 6]
    line += ["--quantization", "exact"]
    code, printed = run(*line)
    assert code == 0 and " 0 reused" in printed and (tmp_path / "farm.srt").exists()
    code, printed = run(*line, "-o", "farm.flac", "--per-chapter", "--subtitles", "none", "--speed", 1.5)
    assert code == 0 and " 0 spoken" in printed
    assert sorted(file.name for file in (tmp_path / "farm").iterdir()) == ["01 Day.flac", "02 Night.flac"]


@pytest.mark.parametrize(
    "command", ["say Hi. -m Piper", "book note.txt -m Piper", "voices design bob -m Piper", "bench Piper"]
)
def test_the_backend_reaches_load(run, monkeypatch, tmp_path, command):
    def refuse(name, **settings):
        defaults = {key: parameter.default for key, parameter in inspect.signature(load).parameters.items()}
        changed = {key: value for key, value in settings.items() if value != defaults[key]}
        raise InvalidRequest(f"{name} {changed}")

    monkeypatch.setattr("xinference_tts_plugin.pipeline.model.load", refuse)
    (tmp_path / "note.txt").write_text("Hi.")
    assert run(*command.split(), "--backend", "torch")[0] == "Error: Piper {'backend': 'torch'}"


def test_a_servers_backend_cannot_be_chosen(run, tmp_path):
    (tmp_path / "note.txt").write_text("Hi.")
    message, _ = run("book", "note.txt", "-m", "uid", "--endpoint", "nowhere", "--backend", "torch")
    assert "server chooses" in message and "--backend" in message


def test_models_lists_the_catalog(run):
    code, printed = run("models")
    assert code == 0
    for entry, block in zip(catalog.entries().values(), printed.split("\n\n"), strict=True):
        assert all(fact in block for fact in (entry.name, entry.licence, *entry.abilities, *entry.languages))
    assert "Fish Audio Research License (no commercial use). Built with Fish Audio" in printed
    assert "64 MB" in printed and "2.5 GB" in printed


@pytest.mark.parametrize(
    "arguments", [["--help"], ["say", "--help"], ["book", "--help"], ["serve", "--help"], ["models"]]
)
def test_help_and_listing_load_no_torch(arguments):
    code = "import sys; sys.modules['torch'] = None; from xinference_tts_plugin.cli import main; main()"
    assert "model" in subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)


@pytest.mark.parametrize(
    ("arguments", "plain", "options"),
    [
        ("--word-timestamps Hi.", ["Hi."], {"word_timestamps": "true"}),
        ("--normalize false Hi.", ["Hi."], {"normalize": "false"}),
        ("Hi. --non-streaming-mode --seed 1", ["Hi."], {"non_streaming_mode": "true", "seed": "1"}),
        ("Hi. --transcribe", ["Hi."], {"transcribe": "true"}),
    ],
)
def test_a_switch_without_a_value_is_true(arguments, plain, options):
    assert split_arguments(arguments.split()) == (plain, options)


def test_a_huge_input_is_refused_without_being_read(tmp_path):
    with (huge := tmp_path / "huge").open("wb") as file:
        file.truncate(2**40)  # a hole, which takes no room
    for arguments in (["Hi.", "--prompt-speech", huge], ["-"]):
        with huge.open("rb") as stdin:
            command = [sys.executable, "-m", "xinference_tts_plugin.cli", "say", "--model", "Piper", *arguments]
            assert "over the limit" in subprocess.run(command, stdin=stdin, capture_output=True, text=True).stderr


def test_the_version(run):
    assert run("--version") == (0, f"xinference-tts-plugin {version('xinference-tts-plugin')}\n")


@pytest.mark.download
def test_download_fetches_the_voices_and_the_helpers(run, monkeypatch):
    monkeypatch.setenv("XINFERENCE_TTS_WHISPER", "openai/whisper-base")
    code, printed = run("download", "piper", "--all-voices", "--whisper")
    folder = Path(printed.splitlines()[0].removeprefix("Piper: "))
    assert code == 0 and len([*folder.rglob("*.onnx")]) == 3 and printed.endswith("Whisper: openai/whisper-base\n")
