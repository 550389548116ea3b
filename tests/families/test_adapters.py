"""Fine-tunes as other trainers write them. For Spark, PEFT and transformers write them and are the reference."""

import json
import re
import shutil

import pytest
import torch
from omegaconf import OmegaConf
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import Qwen2ForCausalLM

from tests.support.recordings import contents, write_data
from tests.tiny.seeded import noise, write_json
from xinference_tts_plugin import CheckpointError, InvalidRequest, catalog, finetune, load, merge
from xinference_tts_plugin.checkpoints.tensors import open_tensors
from xinference_tts_plugin.modeling import passes
from xinference_tts_plugin.modeling.family import SegmentInput
from xinference_tts_plugin.thirdparty.spark_tts.vocabulary import Marker

SEVEN = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
IDS = [5, 80, 151700, 160000, 165137, 33]
FISH_MODULES = r"embeddings|output|attention\.(wqkv|wo)|feed_forward\.w\d"


@pytest.fixture
def spark(checkpoint):
    return checkpoint("spark-0.5b")


@pytest.fixture
def spark_on_the_hub(spark, monkeypatch):
    monkeypatch.setattr(catalog.families, "download", lambda entry, hub: {"Spark-TTS-0.5B": spark}[entry.name])


def qwen2(folder):
    return Qwen2ForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


@torch.no_grad()
def peft_adapter(spark, folder, base=None, **settings):
    """Writes an adapter with seeded values, and gives the model that it belongs to."""
    model = get_peft_model(qwen2(spark / "LLM"), LoraConfig(**{"r": 4, "target_modules": SEVEN} | settings))
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            weight.copy_(0.1 * noise(name, weight.shape) + (0 if "lora_A" in name else weight))
    model.save_pretrained(folder, save_embedding_layers=False)
    if base is not None:
        config = folder / "adapter_config.json"
        write_json(config, json.loads(config.read_bytes()) | {"base_model_name_or_path": base})
    return model.eval()


@torch.no_grad()
def logits(*arguments, **options):
    model = catalog.open_family(*arguments, **options)[1].model
    passes.compute_weights(model)
    model.float()
    return model(model.backbone(model.embed(IDS)[None])[0])


@torch.no_grad()
def logits_of(model):
    return model(torch.tensor([IDS])).logits[0]


def assert_same_logits(actual, expected):
    assert_close(actual, expected, atol=2e-3, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_rslora": True, "lora_alpha": 3},
        {"use_dora": True},
        {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"layers.1.mlp.up_proj": 30, "^model.layers.0.mlp.*": 1}},
        {"bias": "all"},
        {"modules_to_save": ["lm_head", "norm"]},
        {"target_modules": ["embed_tokens", "lm_head", "v_proj"]},
        {"target_modules": ["embed_tokens"], "use_dora": True},
    ],
    ids=lambda settings: "+".join(settings) or "plain",
)
def test_a_peft_folder_gives_pefts_logits_loaded_and_merged(spark, tmp_path, settings):
    expected = logits_of(peft_adapter(spark, tmp_path / "adapter", **settings))
    assert not torch.allclose(logits(spark), expected, atol=0.1)
    assert_same_logits(logits(spark, adapter=tmp_path / "adapter"), expected)
    merged = merge(tmp_path / "adapter", tmp_path / "merged")  # it names its base's LLM folder
    assert_same_logits(logits(merged), expected)
    assert_same_logits(logits_of(qwen2(merged / "LLM")), expected)


@pytest.mark.parametrize("scale", [0, 0.3, -1, 2])
def test_the_scale_multiplies_alpha(spark, tmp_path, scale):
    peft_adapter(spark, tmp_path / "adapter", lora_alpha=10)
    expected = logits_of(peft_adapter(spark, tmp_path / "scaled", lora_alpha=10 * scale))
    assert_same_logits(logits(spark, adapter=tmp_path / "adapter", adapter_scale=scale), expected)
    assert_same_logits(logits(tmp_path / "adapter", adapter_scale=scale), expected)


def test_peft_loads_the_adapter_that_we_train(spark, tmp_path):
    data = write_data(tmp_path / "data", ["One."])
    output = finetune(data, spark, tmp_path / "out", voice="Anna", steps=2, learning_rate=0.02, sample_text="...")
    expected = logits(output)
    assert not torch.allclose(logits(spark), expected, atol=0.1)
    assert_same_logits(logits_of(PeftModel.from_pretrained(qwen2(spark / "LLM"), output).eval()), expected)


def test_each_adapter_and_scale_has_its_own_cached_weights(spark, tmp_path):
    def codes(**options):
        with load(spark, "cpu", quantization="int8", **options) as model:
            assert model.info.backend.startswith("numba")
            return model.synthesize("One.", gender="male", temperature=0, max_new_tokens=8).codes.tolist()

    peft_adapter(spark, adapter := tmp_path / "adapter")
    plain, tuned, doubled = codes(), codes(adapter=adapter), codes(adapter=adapter, adapter_scale=2)
    assert plain != tuned != doubled != plain
    assert codes(adapter=adapter) == tuned
    peft_adapter(spark, adapter, lora_alpha=16)
    assert codes(adapter=adapter) == doubled


@pytest.mark.parametrize("saved", ["whole", "adapter"])
def test_unsloths_spark_finds_its_codec_and_writes_its_own_voice(spark, spark_on_the_hub, tmp_path, saved):
    folder = tmp_path / "unsloth"
    tuned = peft_adapter(spark, folder, base="Spark-TTS-0.5B/LLM")
    if saved == "whole":
        shutil.rmtree(folder)
        (tuned := tuned.merge_and_unload()).save_pretrained(folder)
    shutil.copy(spark / "LLM/tokenizer.json", folder)
    assert catalog.recognise(folder).name == "Spark-TTS-0.5B"
    assert_same_logits(logits(folder), logits_of(tuned))

    family = catalog.open_family(merge(folder, tmp_path / "merged"))[1]
    can, voice = family.capabilities, family.prepare_voice("finetuned")
    prompt = family.begin(SegmentInput("Hi.", voice, None, None, can.options(), can.sampling, 0, False)).pending
    content = [Marker.START_CONTENT, *family.tokenizer.encode("Hi."), Marker.END_CONTENT]
    assert torch.equal(prompt, family.model.embed([Marker.TASK_TTS, *content, Marker.START_GLOBAL_TOKEN]))
    with load(folder, "cpu") as model:
        assert model.info.voices == ("finetuned",)
        speech = model.synthesize("One.\n\nOne.", temperature=0, max_new_tokens=5)
    assert speech.codes.shape == (1, 10) and speech.audio.any()
    assert speech.codes[:, :5].tolist() == speech.codes[:, 5:].tolist()  # the second was given the voice of the first


def fish_checkpoint(base, path):
    """As Lightning saves it. Gives the weights that it should lead to."""
    weights, state = torch.load(base / "model.pth"), {}
    for name in [name for name in weights if re.search(rf"({FISH_MODULES})\.weight", name)]:
        is_table = "embeddings" in name
        outputs, inputs = weights[name].shape[:: -1 if is_table else 1]
        a, b = (0.1 * noise(f"{name}{shape}", shape).float() for shape in ((8, inputs), (outputs, 8)))
        state |= {f"model.{name.removesuffix('weight')}lora_{part}": tensor for part, tensor in (("A", a), ("B", b))}
        weights[name] = weights[name].float() + 16 / 8 * ((b @ a).T if is_table else b @ a)
    optimizer = {"state": {0: {"step": torch.tensor(1.0)}}, "param_groups": [OmegaConf.create({"betas": [0.9, 0.95]})]}
    optimizer["param_groups"].append({"betas": OmegaConf.create({"betas": [0.9, 0.95]}).betas})
    torch.save({"epoch": 0, "global_step": 100, "state_dict": state, "optimizer_states": [optimizer]}, path)
    return weights


@pytest.mark.parametrize("kind", ["fish-1.4", "fish-1.5", "fishaudio-s1"])
def test_a_fish_checkpoint_merges_as_loralib_does(checkpoint, tmp_path, kind):
    expected = fish_checkpoint(checkpoint(kind), adapter := tmp_path / "step_000000100.ckpt")
    merged = merge(checkpoint(kind), tmp_path / "merged", adapter=adapter)
    assert_close(torch.load(merged / "model.pth"), expected)
    codes = []
    for arguments in {"name_or_folder": merged}, {"name_or_folder": checkpoint(kind), "adapter": adapter}:
        with load(device="cpu", **arguments) as model:
            codes.append(model.synthesize("One.", seed=1, max_new_tokens=6).codes.tolist())
    assert codes[0] == codes[1]


def test_a_training_checkpoint_still_runs_nothing(checkpoint, tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    torch.save({"state_dict": {}, "hyper_parameters": Payload()}, tmp_path / "step.ckpt")
    with pytest.raises(CheckpointError, match="something other than tensors"):
        load(checkpoint("fish-1.5"), adapter=tmp_path / "step.ckpt")
    assert not (tmp_path / "ran").exists()


def test_cosyvoices_epoch_file_is_an_adapter_or_takes_the_place_of_llm_pt(checkpoint, tmp_path):
    base, epoch = checkpoint("cosyvoice3-0.5b"), tmp_path / "epoch_3_whole.pt"
    tuned = {name: 0.5 * weight for name, weight in torch.load(base / "llm.pt").items()}
    torch.save(tuned | {"epoch": 3, "step": 1200}, epoch)
    replaced = shutil.copytree(base, tmp_path / "replaced")
    shutil.copy(epoch, replaced / "llm.pt")
    expected = catalog.open_family(replaced)[1].model.state_dict()
    assert torch.equal(expected["head.weight"], tuned["llm_decoder.weight"])
    merged = merge(base, tmp_path / "merged", adapter=epoch)
    assert torch.load(merged / "llm.pt").keys() == tuned.keys()
    assert_close(catalog.open_family(merged)[1].model.state_dict(), expected)
    with pytest.raises(CheckpointError, match="goes with its base, as the adapter"):
        load(epoch)


def qwen_adapter(base, folder, wrapped=""):
    """For the talker's and the predictor's first q_proj, with the names below the `wrapped` module."""
    stored, tensors = open_tensors(base / "model.safetensors"), {}
    for name in [name for name in stored.names() if name.endswith("layers.0.self_attn.q_proj.weight")]:
        outputs, inputs = stored.read(name).shape
        module = "base_model.model." + name.removeprefix(wrapped).removesuffix(".weight")
        tensors |= {f"{module}.lora_A.weight": torch.ones(2, inputs), f"{module}.lora_B.weight": torch.ones(outputs, 2)}
    config = {"peft_type": "LORA", "lora_alpha": 0.5, "base_model_name_or_path": "Qwen/Qwen3-TTS-12Hz-1.7B-Base"}
    write_json(folder / "adapter_config.json", config)
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder


@pytest.mark.parametrize("wrapped", ["", "talker."])
def test_a_qwen_adapter_finds_its_layers_and_its_speaker(checkpoint, tmp_path, wrapped):
    base = checkpoint("qwen3-base")
    adapter = qwen_adapter(base, tmp_path / "adapter", wrapped)
    assert catalog.open_family(base, adapter=adapter)[1].capabilities.clones
    save_file({"target_speaker_embedding": torch.full([64], 0.25)}, adapter / "speaker_embedding.safetensors")
    write_json(adapter / "config.json", {"model_type": "qwen3_tts", "talker_config": {"spk_id": {"Mia": 3000}}})
    assert catalog.recognise(adapter).name == "Qwen3-TTS-12Hz-1.7B-Base"

    merged = merge(base, tmp_path / "merged", adapter=adapter)
    before, after = (load_file(folder / "model.safetensors") for folder in (base, merged))
    changes = {name: (after[name] - before[name].float()) for name in after if not after[name].equal(before[name])}
    assert changes.pop("talker.model.codec_embedding.weight").any(1).sum() == 1
    assert sorted(changes) == [
        f"talker.{stack}model.layers.0.self_attn.q_proj.weight" for stack in ("code_predictor.", "")
    ]
    assert all(torch.allclose(change, torch.tensor(0.5)) for change in changes.values())
    with load(base, "cpu", adapter=adapter) as model:
        assert model.info.voices == ("Mia",)
        assert model.synthesize("One.", voice="mia", max_new_tokens=3).audio.any()


def test_an_adapter_for_another_base_is_refused(checkpoint, spark, tmp_path):
    qwen, fish, cosy = map(checkpoint, ("qwen3-base", "fish-1.5", "cosyvoice3-0.5b"))
    peft_adapter(spark, tmp_path / "spark")
    peft_adapter(spark, tmp_path / "nameless", base="")
    qwen_adapter(qwen, tmp_path / "qwen")
    fish_checkpoint(checkpoint("fish-1.4"), tmp_path / "fish.ckpt")
    torch.save(dict(list(torch.load(cosy / "llm.pt").items())[3:]), tmp_path / "part.pt")
    cases = [
        (cosy, "spark", "it was trained from .*LLM"),
        (cosy, "nameless", r"has shape \[32, 72\], and this model's \[16, 40\]"),
        ("Qwen3-TTS-12Hz-0.6B-Base", "qwen", "trained from Qwen/Qwen3-TTS-12Hz-1.7B-Base"),  # before its download
        (checkpoint("qwen3-customvoice"), "qwen", "has shape"),
        (fish, "fish.ckpt", "has shape"),
        (qwen, "fish.ckpt", "which this model does not have"),
        (cosy, "part.pt", r"it lacks \d of this model's"),
    ]
    for base, adapter, cause in cases:
        with pytest.raises(CheckpointError, match=f"is for another base: .*{cause}.*Load it on the model"):
            load(base, adapter=tmp_path / adapter)


def test_our_adapter_knows_its_base_wherever_that_lies(checkpoint, tmp_path):
    base, data = shutil.copytree(checkpoint("fish-1.4"), tmp_path / "base"), write_data(tmp_path / "data", ["One."])
    output = finetune(data, base, tmp_path / "out", voice="Anna", steps=1, sample_text="...")
    moved = base.rename(tmp_path / "moved")
    with pytest.raises(CheckpointError, match=r"no longer there.*as the adapter"):
        load(output)
    assert catalog.open_family(moved, adapter=output)[1].capabilities.presets == ("Anna",)
    torch.save({name: 2 * weight for name, weight in torch.load(moved / "model.pth").items()}, moved / "model.pth")
    with pytest.raises(CheckpointError, match=r"another base.*whose weights differ"):
        load(moved, adapter=output)
    write_json(output / "xinference_tts.json", {"version": 2})
    with pytest.raises(CheckpointError, match="newer release"):
        load(output)


def test_what_cannot_be_merged_is_named(spark, tmp_path):
    peft_adapter(spark, good := tmp_path / "good")
    config = json.loads((good / "adapter_config.json").read_bytes())
    weights = load_file(good / "adapter_model.safetensors")
    faults = {
        "only LoRA, rsLoRA and DoRA": lambda f: write_json(f / "adapter_config.json", config | {"peft_type": "IA3"}),
        "unchanged base": lambda f: write_json(f / "adapter_config.json", config | {"init_lora_weights": "pissa"}),
        "lacks lora_A or lora_B": lambda f: save_file(dict(list(weights.items())[1:]), f / "adapter_model.safetensors"),
        "damaged or incomplete": lambda f: (f / "adapter_model.safetensors").write_bytes(b"cut"),
        "holds no adapter": lambda f: (f / "adapter_model.safetensors").unlink(),
        "with adapter_config.json": lambda f: (f / "adapter_config.json").unlink(),
        "does not exist": shutil.rmtree,
    }
    for number, (message, damage) in enumerate(faults.items()):
        damage(folder := shutil.copytree(good, tmp_path / str(number)))
        with pytest.raises(CheckpointError, match=message):
            load(spark, adapter=folder)
    with pytest.raises(InvalidRequest, match="there is no adapter"):
        load(spark, adapter_scale=0.5)
    with pytest.raises(InvalidRequest, match="Invalid adapter_scale"):
        load(spark, adapter=good, adapter_scale=float("nan"))
    with pytest.raises(InvalidRequest, match="is an adapter itself"):
        load(good, adapter=good)
    peft_adapter(spark, tmp_path / "far", base="someone/unknown")
    with pytest.raises(CheckpointError, match="whose base, 'someone/unknown', is not on this machine"):
        load(tmp_path / "far")


def test_merge_overwrites_nothing(spark, tmp_path):
    base = shutil.copytree(spark, tmp_path / "base")
    peft_adapter(base, adapter := tmp_path / "adapter")
    before = contents(tmp_path)
    for output, cause in (adapter, "already exists"), (base, "already exists"), (base / "in", "overlaps the base"):
        with pytest.raises(InvalidRequest, match=cause):
            merge(adapter, output)
    with pytest.raises(InvalidRequest, match="nothing to merge"):
        merge(base, tmp_path / "merged")
    assert contents(tmp_path) == before


PEFT = {"base_model.model.layers.0.self_attn.q_proj.lora_A.weight": torch.zeros(2, 8)}
LORALIB = {"state_dict": {"model.layers.0.attention.wqkv.lora_A": torch.zeros(2, 8)}}


@pytest.mark.parametrize(
    ("kind", "name", "write"),
    [
        ("qwen3-base", "adapter_config.json", lambda path: path.write_text("{}")),
        ("qwen3-base", "my-voice.safetensors", lambda path: save_file(PEFT, path)),
        ("spark-0.5b", "LLM/adapter_model.safetensors", lambda path: save_file(PEFT, path)),
        ("fish-1.5", "step_000000100.ckpt", lambda path: torch.save(LORALIB, path)),
    ],
)
def test_an_adapter_inside_a_model_is_not_ignored(checkpoint, tmp_path, kind, name, write):
    shutil.copytree(checkpoint(kind), tmp_path, dirs_exist_ok=True)
    write(tmp_path / name)
    with pytest.raises(CheckpointError, match=f"{name} belongs to a LoRA adapter.*give it as the adapter"):
        catalog.open_family(tmp_path)


def test_an_adapter_inside_a_model_loads_when_it_is_named(checkpoint, tmp_path):
    base = shutil.copytree(checkpoint("fish-1.5"), tmp_path / "base")
    fish_checkpoint(base, base / "step_000000100.ckpt")
    merged = merge(base, tmp_path / "merged", adapter=base / "step_000000100.ckpt")
    assert catalog.open_family(merged)[0] == "merged"


def test_other_files_beside_a_model_are_no_adapter(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("fish-1.5"), tmp_path / "merged-lora")
    torch.save({"state_dict": {"flora_Alpine": torch.zeros(2)}}, folder / "optimizer.pt")
    (folder / "README.md").write_text("Merged from wqkv.lora_A and wqkv.lora_B.")
    (folder / "gone.bin").symlink_to(folder / "nowhere")
    assert catalog.open_family(folder)[0] == "merged-lora"
