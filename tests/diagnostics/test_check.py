import pytest
import torch
from typer.testing import CliRunner

from tests.support import whisper
from tests.tiny import SPEAKERS
from xinference_tts_plugin import SpeechError
from xinference_tts_plugin.backends.placement import DTYPES, QUANTIZATIONS
from xinference_tts_plugin.cli import app
from xinference_tts_plugin.diagnostics import comparing
from xinference_tts_plugin.diagnostics.findings import Reading
from xinference_tts_plugin.text.comparing import word_error_rate
from xinference_tts_plugin.voices.transcribe import MODEL_VARIABLE


def check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)], env={MODEL_VARIABLE: whisper.MODEL})


@pytest.mark.parametrize("kind", SPEAKERS)
def test_a_sound_fast_path_passes(checkpoint, kind):
    done = check(checkpoint(kind), "--device", "cpu", "--no-listen", "--frames", 12)
    assert done.exit_code == 0, (done.stdout, done.exception)
    assert all(f"ok  {stage}:" in done.stdout for stage in ("prompt", "big stack", "first logits", "codes", "codec"))


def test_int4_passes_within_its_own_limits(checkpoint):
    done = check(checkpoint("spark-0.5b"), "--device", "cpu", "--quantization", "int4", "--no-listen", "--frames", 12)
    assert done.exit_code == 0 and "int4" in done.stdout, (done.stdout, done.exception)


def reverse(module):
    module.register_forward_hook(lambda module, inputs, output: output.flip(-1))


def misplace_steps(runner):
    """As a graph that was captured wrongly would: the modules themselves are sound."""
    step = runner.step
    runner.step = lambda x, batch: step(x, batch._replace(steps=batch.steps + 1))


@pytest.mark.parametrize(
    "damage, off",
    [
        (lambda r: reverse(r.family.model.backbone), {"big stack", "first logits", "small stack logits", "codes"}),
        (lambda r: r.family.model.depth_decoder.heads.tiles[0].fill(7), {"small stack logits", "codes"}),
        (lambda r: reverse(r.family.codec), {"codec"}),
        (lambda r: r.family.codec.register_forward_hook(lambda _, __, samples: samples * torch.nan), {"codec"}),
        (misplace_steps, {"codes"}),
    ],
)
def test_damage_fails_at_its_own_stage(checkpoint, monkeypatch, damage, off):
    place = comparing.place

    def damaged(family, placement, rows):
        damage(runner := place(family, placement, rows))
        return runner

    monkeypatch.setattr(comparing, "place", damaged)
    settings = {"device": "cpu", "dtype": "auto", "quantization": "int8", "backend": "auto"}
    found = comparing.compare(str(checkpoint("qwen3-customvoice")), Reading(), 4, **settings)
    assert {finding.stage for finding in found.findings if not finding.passed} == off


@pytest.mark.download
def test_noise_fails_the_listening(checkpoint):
    done = check(checkpoint("qwen3-customvoice"), "--device", "cpu", "--frames", 4, "--text", "Good day.")
    assert isinstance(done.exception, SpeechError) and "word error rate" in str(done.exception)
    assert "ok  codec" in done.stdout


@pytest.mark.download
def test_piper_is_only_listened_to():
    done = check("Piper")
    assert done.exit_code == 0, (done.stdout, done.exception)
    assert "no stages" in done.stdout and "ok  speech: word error rate" in done.stdout


def test_checking_nothing_is_no_pass(checkpoint):
    done = check(checkpoint("qwen3-customvoice"), "--device", "cpu", "--quantization", "exact", "--no-listen")
    assert "Nothing was checked" in str(done.exception)


def test_codes_after_a_difference_do_not_count():
    assert comparing.agreement([([1, 2, 3, 4], [1, 2, 3, 4]), ([1, 2, 3, 4], [1, 9, 3, 9])]) == 5 / 6


def test_every_way_to_run_has_limits():
    assert {*DTYPES, *QUANTIZATIONS} - {"exact"} <= set(comparing.LIMITS)


def test_word_errors():
    assert word_error_rate("It's a fine, warm day.", "its fine warm gray day") == 2 / 5
    assert word_error_rate("今天很好。", "今天不好") == 1 / 4
