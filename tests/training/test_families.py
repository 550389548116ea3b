"""Every family learns its recordings by heart, and what it has learnt is what is served."""

import json
import wave
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.support.recordings import TEXTS, TUNABLE, codes_of, contents, greedy, recording, unsharded, write_data
from tests.support.signals import snr_db
from xinference_tts_plugin import InvalidRequest, catalog, finetune, load, merge
from xinference_tts_plugin.audio import decode_clip
from xinference_tts_plugin.backends.pytorch import REFERENCE
from xinference_tts_plugin.diagnostics.tracing import Recorder
from xinference_tts_plugin.modeling.family import Clip, SegmentInput
from xinference_tts_plugin.modeling.tunable import TrainedSpeaker
from xinference_tts_plugin.training import trainer
from xinference_tts_plugin.training.examples import Example

# Spark's steps are slow, as even its tiny model has all 166,000 tokens.
BY_HEART = {
    ("qwen3-base", "lora"): (150, 1e-2),
    ("qwen3-base", "full"): (40, 1e-2),
    ("fish-1.4", "lora"): (100, 1e-2),
    ("fish-1.4", "full"): (40, 1e-2),
    ("fish-1.5", "lora"): (100, 1e-2),
    ("fish-1.5", "full"): (40, 1e-2),
    ("fishaudio-s1", "full"): (40, 1e-2),
    ("fishaudio-s2", "lora"): (100, 1e-2),
    ("spark-ending", "lora"): (100, 2e-2),
    ("spark-ending", "full"): (35, 2e-2),
    ("cosyvoice3-0.5b", "lora"): (120, 1e-2),
    ("cosyvoice3-0.5b", "full"): (150, 1e-2),
}


@pytest.mark.parametrize(("kind", "method"), BY_HEART)
def test_a_trained_model_gives_its_recordings_codes_back_and_ends(checkpoint, data, tmp_path, kind, method):
    base, (steps, rate) = checkpoint(kind), BY_HEART[kind, method]
    before, expected = contents(base), codes_of(base, range(3))
    options = {"method": method, "steps": steps, "learning_rate": rate, "checkpoint_every": steps, "device": "cpu"}
    output = finetune(data, base, tmp_path / "out", voice="Anna", validation=0, **options)
    with wave.open(str(output / f"training/samples/step-{steps:06}.wav")) as sample:
        assert any(sample.readframes(sample.getnframes()))

    whole = merge(output, tmp_path / "merged") if method == "lora" else output
    assert set(map(Path, contents(whole))) >= unsharded(before)
    for folder, quantization in (output, "int8"), (whole, "exact"):
        with load(folder, "cpu", quantization=quantization) as model:
            assert model.info.voices == ("Anna",)
            assert [greedy(model, text, "anna") for text in TEXTS] == expected
            assert greedy(model, TEXTS[0], None) == expected[0]
    assert contents(base) == before


def trained_on(family):
    tensors = family.encode(Clip(*decode_clip(recording(0)), TEXTS[0]))
    family.add_speakers([TrainedSpeaker("Anna", tensors, TEXTS[0])])
    return family.prepare_voice("Anna")


@pytest.mark.parametrize("kind", TUNABLE)
@torch.no_grad()
def test_training_sees_the_states_that_generation_does(checkpoint, kind):
    """Whichever language a request names, since none was in the prompts of the training."""
    generator, family = (catalog.open_family(checkpoint(kind))[1] for _ in range(2))
    family.model.float()
    voice, spoken_by = trained_on(family), trained_on(generator)
    can = generator.capabilities
    segment = SegmentInput("Oh no!", spoken_by, "en", None, can.options(), can.sampling, 1, False)
    trace = Recorder(generator.optimize(), REFERENCE, 1).record(segment, 6)
    # A step's tokens end with its codes, but for Spark's, which count from the first token that may be chosen.
    generation = generator.begin(segment)
    frames = [generation.advance(tokens, generation.pending[-1]) or tokens[1:] for tokens in trace.tokens]
    inputs, labels = family.sequence("Oh no!", torch.tensor(frames), voice)

    hidden = family.model.backbone(inputs[None])[0, -len(labels) :]
    steps = 2 if kind == "fish-1.5" else len(frames)  # which is trained to say its first frame twice
    for expected, actual in zip(trace.vectors["big stack"][:steps], hidden[:steps], strict=True):
        assert snr_db(expected, actual) > 80


@pytest.mark.parametrize("kind", ["qwen3-base", "fish-1.4", "cosyvoice3-0.5b"])
def test_each_speaker_becomes_a_voice_that_says_the_same_words_its_own_way(checkpoint, tmp_path, no_samples, kind):
    write_data(tmp_path / "data/Bob", ["One."], first=0)
    write_data(tmp_path / "data/Zoë", ["One."], first=1)
    options = {"method": "full", "steps": 150, "learning_rate": 1e-2, "checkpoint_every": 150, "device": "cpu"}
    with load(finetune(tmp_path / "data", checkpoint(kind), tmp_path / "out", voice="Zoë", **options), "cpu") as model:
        assert model.info.voices == ("Zoë", "Bob")
        assert [greedy(model, "One.", voice) for voice in ("Bob", "Zoë")] == codes_of(checkpoint(kind), range(2))


def test_a_merged_qwen_is_a_custom_voice_model_as_upstream_writes_one(train, checkpoint, tmp_path):
    merged = merge(train(), tmp_path / "merged")
    config = json.loads((merged / "config.json").read_bytes())
    talker, row = config["talker_config"], config["talker_config"]["vocab_size"] - 72  # 3000 in the released models
    assert config["tts_model_type"] == "custom_voice"
    assert (talker["spk_id"], talker["spk_is_dialect"]) == ({"anna": row}, {"anna": False})
    tensors, base = (load_file(folder / "model.safetensors") for folder in (merged, checkpoint("qwen3-base")))
    assert {n: t.shape for n, t in tensors.items()} == {n: t.shape for n, t in base.items() if n.startswith("talker.")}
    speaker = load_file(merged / "speakers.safetensors")["0.speaker"][0]
    assert torch.equal(tensors["talker.model.codec_embedding.weight"][row], speaker.bfloat16())

    for name in ("xinference_tts.json", "speakers.safetensors"):  # which upstream does not read
        (merged / name).unlink()
    with load(merged, "cpu", backend="torch") as model:
        assert model.info.voices == ("anna",)
    with pytest.raises(InvalidRequest, match=r"cannot be tuned.*Qwen3-TTS-12Hz-0\.6B-Base"):
        finetune(tmp_path / "out/training/data.jsonl", merged, tmp_path / "again", voice="Bob")


def test_a_model_that_is_trained_again_keeps_its_voices(train, data, tmp_path):
    first = train(kind="fish-1.4", method="full")
    second = finetune(data, first, tmp_path / "second", voice="Bob", steps=1, device="cpu")
    merged = merge(second, tmp_path / "merged")
    assert catalog.open_family(merged)[1].capabilities.presets == ("Bob", "Anna")
    assert not (merged / "training").exists()


@pytest.mark.parametrize("kind", TUNABLE)
def test_padding_and_recomputing_leave_the_loss_and_the_gradients_alone(checkpoint, monkeypatch, kind):
    family = catalog.open_family(checkpoint(kind))[1]
    family.model.float()
    voice = trained_on(family)
    first = Example("Oh no!", torch.tensor(codes_of(checkpoint(kind), [2])[0]).T[:7], voice)
    examples, weights = [first, replace(first, text="Yes?", codes=first.codes[:3])], list(family.model.parameters())

    sequences = [family.sequence(example.text, example.codes, voice) for example in examples]
    expected = sum(family.loss(family.model.backbone(x[None])[0, -len(labels) :], labels) for x, labels in sequences)
    gradients = torch.autograd.grad(expected, weights)
    monkeypatch.setattr(trainer, "CPU_LOSS_ROWS", 5)
    actual = trainer.SummedLoss(family, torch.float32)(examples)
    actual.backward()
    assert actual.item() == pytest.approx(expected.item(), rel=1e-5)
    for gradient, weight in zip(gradients, weights, strict=True):
        assert (weight.grad - gradient).norm() <= 1e-3 * gradient.norm() + 1e-5


NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize("kind", ["qwen3-base", "fish-1.5", "spark-ending", "cosyvoice3-0.5b"])
def test_bfloat16_follows_float32(train, kind, method, device):
    def losses(dtype):
        output = train(
            dtype, kind, method=method, device=device, dtype=dtype, steps=2, batch_size=3, learning_rate=2e-3
        )
        return [json.loads(line)["loss"] for line in (output / "training/losses.jsonl").read_text().splitlines()]

    exact, rounded = losses("float32"), losses("bfloat16")
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.02)
    assert rounded[1] < rounded[0]
