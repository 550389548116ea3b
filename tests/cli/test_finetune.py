"""From recordings to speech on the command line."""

import pytest

from tests.support.recordings import TEXTS, codes_of, greedy, write_data
from xinference_tts_plugin import load
from xinference_tts_plugin.training import trainer


@pytest.fixture
def finetune(run, checkpoint, tmp_path):
    write_data(tmp_path / "data")
    return lambda *flags: run(
        "finetune", "data", "--model", checkpoint("fish-1.4"), "--voice", "Anna", "-o", "out", *flags
    )


def test_a_trained_voice_is_spoken_read_merged_and_checked(run, finetune, checkpoint, tmp_path):
    status, printed = finetune("--steps", 100, "--learning-rate", 0.01, "--validation", 0, "--checkpoint-every", 100)
    assert not status
    assert printed.index("0.03 minutes of speech") < printed.index("Saved step 100") < printed.index("is ready")
    assert not run("say", "--model", "out", "--voice", "Anna", "--temperature", 0, TEXTS[0])[0]

    (tmp_path / "book.txt").write_text("\n\n".join(TEXTS))
    book = ("book", "book.txt", "--voice", "Anna", "--temperature", 0, "--max-new-tokens", 20, "-o", "book.wav")
    adapted = ("--model", checkpoint("fish-1.4"), "--adapter", "out")
    assert "3 spoken" in run(*book, "--model", "out")[1]
    assert "3 spoken" in run(*book, *adapted)[1]
    assert "3 reused" in run(*book, *adapted)[1]
    assert "3 spoken" in run(*book, *adapted, "--adapter-scale", 0.9)[1]
    assert not run("check", "out", "--no-listen", "--frames", 4, "--adapter-scale", 0.5)[0]

    assert not run("merge", "out", "-o", "merged")[0]
    assert not run("merge", *adapted, "-o", "merged again")[0]
    assert (tmp_path / "merged/model.pth").read_bytes() == (tmp_path / "merged again/model.pth").read_bytes()
    with load(tmp_path / "merged", "cpu") as model:
        assert [greedy(model, TEXTS[1], "Anna")] == codes_of(checkpoint("fish-1.4"), [1])
    assert "already exists" in run("merge", "out", "-o", "merged")[0]
    assert "Give one adapter" in run("merge", "-o", "other")[0]


def test_a_dry_run_reports_and_writes_nothing(finetune, tmp_path):
    (tmp_path / "data/1.lab").unlink()
    status, printed = finetune("--dry-run")
    assert not status and not (tmp_path / "out").exists()
    assert printed.splitlines()[:2] == [
        "Unusable: 1.wav: It has no transcript. Write one, or let Whisper do so with --transcribe.",
        "0.02 minutes of speech. Usable recordings: 2. Unusable lines: 1.",
    ]


def test_ctrl_c_exits_as_a_shell_expects(finetune, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(trainer.Trainer, "step", interrupt)
    assert finetune()[0] == 130
