"""A run survives whatever stops it, and destroys nothing unasked."""

import json
import math
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from safetensors.torch import load_file

from tests.support.recordings import TEXTS, contents, result_of, write_data
from tests.support.server import SCRIPTS
from tests.support.timing import until
from xinference_tts_plugin import CheckpointError, InvalidRequest, TrainingFailed, finetune, load
from xinference_tts_plugin.serving.launcher import claimable_port
from xinference_tts_plugin.thirdparty.qwen3_tts import Qwen3TTS
from xinference_tts_plugin.training import memory, run, trainer
from xinference_tts_plugin.training.examples import batch_indices
from xinference_tts_plugin.training.run_folder import RunFolder

METHODS = ("lora", "full")


def losses(output):
    return [(record.step, record.loss, record.validation_loss) for record in RunFolder(output).records()]


def steps_saved(output):
    return [int(path.name[5:]) for path in sorted(output.glob("training/checkpoints/*"))]


@contextmanager
def at_step(number, action):
    """Calls `action(trainer)` after that step of this run."""
    step, count = trainer.Trainer.step, iter(range(1, 10**6))

    def hooked(self, *arguments):
        loss = step(self, *arguments)
        if next(count) == number:
            action(self)
        return loss

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer.Trainer, "step", hooked)
        yield


def crash(_):
    raise SystemExit


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["qwen3-base", "fish-1.5", "spark-ending", "cosyvoice3-0.5b"])
def test_every_family_resumes_to_the_same_result(train, tmp_path, capsys, kind, method):
    options = {"kind": kind, "method": method, "steps": 4, "validation": 0.3, "batch_size": 1}
    with at_step(4, crash), pytest.raises(SystemExit):
        train(**options)
    with pytest.raises(CheckpointError, match=r"has not finished.*or load the checkpoint .*step-000002"):
        load(tmp_path / "out")
    resumed, straight = train(**options), train("straight", **options)
    assert "Resuming after step 2." in capsys.readouterr().out
    assert result_of(resumed) == result_of(straight)
    assert losses(resumed) == losses(straight)
    assert [step for step, _, validation in losses(resumed) if validation] == [2, 4]


def command(data, base, output, *more):
    return ["finetune", data, "--model", base, "-o", output, "--voice", "Anna", "--device", "cpu", *map(str, more)]


@pytest.mark.parametrize("method", METHODS)
def test_a_killed_command_resumes_to_the_same_result(train, checkpoint, data, tmp_path, method):
    output = tmp_path / "out"
    flags = ("--method", method, "--steps", 60, "--checkpoint-every", 5, "--learning-rate", 0.01, "--batch-size", 2)
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}  # which decide the order of the sums
    arguments = [SCRIPTS / "xinference-tts", *command(data, checkpoint("qwen3-base"), output, *flags)]
    with subprocess.Popen(arguments, env=os.environ | threads) as process:
        try:
            until(lambda: len(RunFolder(output).records()) > 6 or process.poll(), seconds=300)
            process.send_signal(signal.SIGSTOP)
            with pytest.raises(InvalidRequest, match="Another training is writing"):
                train(method=method, steps=60)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    assert RunFolder(output).samples() and (output / "training/loss.png").read_bytes().startswith(b"\x89PNG")
    options = {"method": method, "steps": 60, "checkpoint_every": 60}
    assert result_of(train(**options)) == result_of(train("straight", **options))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_the_step_that_it_came_in(train, tmp_path, number):
    handler = signal.getsignal(number)
    with at_step(3, lambda _: signal.raise_signal(number)), pytest.raises(KeyboardInterrupt):
        train(overwrite=True)
    assert steps_saved(tmp_path / "out") == [2, 3]
    assert signal.getsignal(number) == handler
    assert result_of(train(overwrite=True)) == result_of(train("straight"))
    assert steps_saved(tmp_path / "out") == [2, 3, 4, 6]  # so the same command resumed, though it may overwrite


@pytest.mark.parametrize(
    ("kind", "method", "step"), [("qwen3-base", "lora", 3), ("fish-1.5", "full", 3), ("fish-1.5", "full", 6)]
)
def test_a_full_disk_keeps_the_last_checkpoint_and_the_run_resumes(train, tmp_path, monkeypatch, kind, method, step):
    """After step 6 it is the result that finds no room."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(*_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))

    try:
        with monkeypatch.context() as patch, at_step(step if step < 6 else 0, fill):
            patch.setattr(run.Run, "publish", lambda self, publish=run.Run.publish: (fill(), publish(self)))
            with pytest.raises(TrainingFailed, match=rf"No space.*step-00000{step // 2 * 2}.*same command resumes"):
                train(kind=kind, method=method)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "out").rglob("*.partial"))
    assert result_of(train(kind=kind, method=method)) == result_of(train("straight", kind, method=method))


@pytest.mark.parametrize("step", [3, 4], ids=["between checkpoints", "just before one"])
def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(train, tmp_path, step):
    def ruin(trainer):
        next(iter(trainer.weights.parameters.values())).data.fill_(math.nan)

    with at_step(step, ruin), pytest.raises(TrainingFailed, match=r"NaN at step 4.*step-000002.*lower --learning-rate"):
        train()
    assert steps_saved(tmp_path / "out") == [2]
    with load(tmp_path / "out/training/checkpoints/step-000002", "cpu") as model:
        assert model.synthesize("One.", voice="Anna", max_new_tokens=4).audio.any()
    assert len(losses(train(learning_rate=1e-3, resume=True))) == 6


def test_a_rate_that_diverges_leaves_no_result(train, tmp_path):
    with pytest.raises(TrainingFailed, match="turned NaN"):
        train(method="full", learning_rate=1e30)
    assert not result_of(tmp_path / "out")


def test_a_finished_run_is_left_alone(train, data, tmp_path, capsys):
    before = contents(train())
    train()
    assert "already finished" in capsys.readouterr().out
    changes = {
        "--steps 6 .add --resume": {"steps": 8},
        "--method lora": {"method": "full", "resume": True},
        "another choice of --rank": {"rank": 4},
        "another base": {"kind": "fish-1.4"},
        "other recordings": {"data": write_data(tmp_path / "other", TEXTS[::-1])},
        "other recordings, transcripts or names": {"voice": "Bob"},
    }
    for cause, options in changes.items():
        with pytest.raises(InvalidRequest, match=f"earlier training, with {cause}.*--overwrite"):
            train(**options)
    with pytest.raises(InvalidRequest, match="at step 6 already"):
        train(steps=4, resume=True)
    (tmp_path / "empty").mkdir()
    with pytest.raises(InvalidRequest, match="holds no recordings"):
        train(data=tmp_path / "empty", overwrite=True)
    assert contents(tmp_path / "out") == before


def test_a_finished_run_is_extended_or_replaced_on_request(train):
    first = losses(train(method="full"))
    output = train(method="full", steps=8, resume=True)
    assert losses(output)[:6] == first
    assert json.loads((output / "xinference_tts.json").read_bytes())["step"] == 8
    assert steps_saved(output) == [6, 8]
    assert [path.parts[-3] for path in output.rglob("optimizer.safetensors")] == ["step-000008"]
    assert result_of(train(overwrite=True)) == result_of(train("fresh"))
    shutil.rmtree(output / "training")
    with pytest.raises(InvalidRequest, match="--overwrite"):
        train()


def test_a_run_that_never_saved_starts_anew_and_leaves_the_users_files(train, tmp_path):
    with at_step(1, crash), pytest.raises(SystemExit):
        train()
    (tmp_path / "out/notes.txt").write_text("Mine.")
    assert [step for step, *_ in losses(train(steps=2, method="full"))] == [1, 2]
    assert (tmp_path / "out/notes.txt").read_text() == "Mine."


def test_a_cache_that_cannot_be_written_is_named(train, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XINFERENCE_TTS_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(TrainingFailed, match=r"Cannot keep the codes.*XINFERENCE_TTS_CACHE_DIR"):
        train()


def test_no_folder_of_the_users_is_written_to(checkpoint, tmp_path):
    base, data = shutil.copytree(checkpoint("qwen3-base"), tmp_path / "all/base"), write_data(tmp_path / "data/wavs")
    for name in ("notes/today.txt", "logs/training/today.txt"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("Mine.")
    (tmp_path / "link").symlink_to(base)
    before = contents(tmp_path)
    outputs = {
        "all/base": "overlaps the base",
        "link/tuned": "overlaps the base",
        "all": "overlaps the base",
        "data": "holds the recordings",
        "notes": "files that no training made",
        "logs": "files that no training made",
        "notes/today.txt": "is a file",
    }
    for output, cause in outputs.items():
        with pytest.raises(InvalidRequest, match=cause):
            finetune(data, base, tmp_path / output, voice="Anna", overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "Piper"}, "Piper cannot be tuned.*Start from one of"),
        ({"model": "Qwen3-TTS-12Hz-1.7B-VoiceDesign"}, "cannot be tuned"),
        ({"method": "qlora"}, "Invalid method 'qlora'"),
        ({"method": "full", "rank": 4}, "--rank is a setting of LoRA"),
        ({"steps": 0}, "Invalid steps 0"),
        ({"learning_rate": math.nan}, "Invalid learning_rate"),
        ({"validation": 1}, "Invalid validation 1.*0 to 0.9"),
        ({"voice": "default"}, "reserved"),
        ({"voice": None}, "Give the voice a name"),
        ({"dtype": "float16"}, "overflow in float16"),
        ({"stpes": 3}, "Did you mean 'steps'"),
    ],
)
def test_a_mistake_is_refused_before_a_download(data, tmp_path, monkeypatch, options, message):
    monkeypatch.setattr(run.catalog, "open_family", lambda *_: pytest.fail("The model was opened."))
    with pytest.raises(InvalidRequest, match=message):
        finetune(data, output=tmp_path / "out", **{"model": "Spark-TTS-0.5B", "voice": "Anna"} | options)
    assert not (tmp_path / "out").exists()


def test_a_missing_extra_is_named(train, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InvalidRequest, match=r"'train' extra.*pip install"):
        train()


@pytest.mark.parametrize(
    ("options", "advice"),
    [({"method": "full"}, "With --method lora"), ({}, "With --dtype bfloat16"), ({"dtype": "bfloat16"}, "Free some")],
)
def test_too_little_memory_is_known_before_anything_is_encoded(train, tmp_path, monkeypatch, options, advice):
    monkeypatch.setattr(memory, "available_memory", lambda: 10**6)
    monkeypatch.setattr(run, "Encoder", None)
    with pytest.raises(InvalidRequest, match=rf"needs about .* GB of memory, and cpu has .* free\. {advice}"):
        train(**options)
    assert not (tmp_path / "out").exists()


def test_running_out_of_memory_is_explained(train):
    explained = pytest.raises(TrainingFailed, match=r"ran out of memory.*step-000002.*Free some memory")
    with at_step(3, lambda _: torch.empty(2**60, dtype=torch.uint8)), explained:
        train()


@pytest.mark.parametrize("gigabytes", ["10", "0"], ids=["in the cache", "in the output, with no cache"])
def test_codes_are_computed_once(train, tmp_path, monkeypatch, gigabytes):
    monkeypatch.setenv("XINFERENCE_TTS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XINFERENCE_TTS_CACHE_GB", gigabytes)
    calls, encode = [], Qwen3TTS.encode
    monkeypatch.setattr(Qwen3TTS, "encode", lambda self, clip: calls.append(clip.transcript) or encode(self, clip))
    expected = result_of(train())
    assert calls == [*TEXTS, TEXTS[2]]  # the longest is also the speaker's reference
    calls.clear()
    next(tmp_path.rglob("codes-*/*.npz")).write_bytes(b"PK\3\4 cut short")
    assert result_of(train(overwrite=True)) == expected
    assert len(calls) == 1


@pytest.mark.parametrize(("count", "size"), [(1, 1), (3, 2), (7, 7), (10, 3)])
def test_each_epoch_takes_every_recording_once(count, size):
    taken = [index for step in range(1, count + 1) for index in batch_indices(count, size, 5, step)]
    assert [sorted(taken[start : start + count]) for start in range(0, len(taken), count)] == [[*range(count)]] * size


def test_accumulating_gives_the_same_steps(train, monkeypatch):
    whole = [loss for _, loss, _ in losses(train("whole", batch_size=3))]
    monkeypatch.setattr(trainer, "MICRO_BATCH_FRAMES", 1)
    assert [loss for _, loss, _ in losses(train(batch_size=3))] == pytest.approx(whole, rel=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_two_processes_reach_the_same_loss_as_one(train, checkpoint, tmp_path, method):
    """Their shares of a batch differ in size, and one of them has nothing to validate."""
    data = write_data(tmp_path / "data", [*TEXTS, "Four.", "Five."])
    flags = ("--method", method, "--steps", 12, "--checkpoint-every", 12, "--learning-rate", 0.003)
    flags += ("--batch-size", 3, "--validation", 0.2)
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    launch += ["--main_process_port", str(claimable_port("127.0.0.1", 0)), "-m", "xinference_tts_plugin.cli"]
    arguments = command(data, checkpoint("qwen3-base"), tmp_path / "two", *flags)
    launched = subprocess.run([*launch, *arguments], capture_output=True, text=True)
    assert launched.returncode == 0, re.findall(r".*Error.*", launched.stderr)
    assert launched.stdout.count("in 2 processes") == 1

    one = train(
        data=data, method=method, steps=12, checkpoint_every=12, learning_rate=0.003, batch_size=3, validation=0.2
    )
    alone, together = (
        [value for record in losses(out) for value in record if value] for out in (one, tmp_path / "two")
    )
    assert len(alone) == 2 * 12 + 1  # each step with its loss, and one validation
    assert together == pytest.approx(alone, rel=1e-3)
    file = "adapter_model.safetensors" if method == "lora" else "model.safetensors"
    torch.testing.assert_close(load_file(tmp_path / "two" / file), load_file(one / file), atol=2e-3, rtol=0)
