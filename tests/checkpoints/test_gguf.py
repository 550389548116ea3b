import shutil
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import gguf
import huggingface_hub
import numpy as np
import pytest
import torch
from torch import nn

from tests.support.hub import Hub
from tests.support.signals import snr_db
from tests.support.stacks import noise
from tests.tiny.gguf_files import Type, write, write_qwen3, write_spark
from tests.tiny.seeded import save_tensors, write_json
from xinference_tts_plugin import CheckpointError, InvalidRequest, catalog, finetune, load, merge
from xinference_tts_plugin.checkpoints import lazy_weights
from xinference_tts_plugin.checkpoints.export import ExportedTensor
from xinference_tts_plugin.checkpoints.gguf.language_model import restored_merges
from xinference_tts_plugin.cli.arguments import open_synthesizer
from xinference_tts_plugin.diagnostics.comparing import compare
from xinference_tts_plugin.diagnostics.findings import Reading

TEXT, SHORT = "The ## train is in.", {"seed": 1, "max_new_tokens": 12, "normalize": False}
NAME = "Qwen3-TTS-12Hz-0.6B-CustomVoice"


@pytest.fixture(scope="module")
def talker(checkpoint, tmp_path_factory):
    """(quantization, kind) -> the talker's file, with its codec beside it. It is shared: copy it before changing it."""

    @cache
    def written(quantization, kind="customvoice"):
        return write_qwen3(checkpoint(f"qwen3-{kind}"), tmp_path_factory.mktemp("gguf"), quantization)

    return written


@pytest.fixture
def files(talker, tmp_path):
    """Copies of a talker and its codec."""
    return sorted(shutil.copytree(talker("Q8_0").parent, tmp_path / "files").iterdir())


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub() as hub:
        local = partial(huggingface_hub.snapshot_download, endpoint=hub.endpoint, cache_dir=tmp_path, token=False)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", local)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("XINFERENCE_MODEL_SRC", "huggingface")
        yield hub


def assert_same_speech(expected, model, **request):
    wanted, got = (each.synthesize(TEXT, **SHORT, **request) for each in (expected, model))
    assert np.array_equal(wanted.codes, got.codes)
    assert snr_db(wanted.audio, got.audio) > 80


@pytest.mark.parametrize("kind", ["customvoice", "base", "voicedesign"])
def test_a_float32_file_is_the_same_model_as_its_folder(tiny, talker, clip, kind):
    request = {
        "customvoice": {"voice": "eric", "language": "chinese"},
        "base": {"prompt_speech": clip, "prompt_text": "A recording."},
        "voicedesign": {"instruct": "Calm."},
    }[kind]
    folder = tiny(f"qwen3-{kind}")
    with load(talker("F32", kind), "cpu", quantization="exact") as model:
        assert vars(model.info) | {"name": folder.info.name} == vars(folder.info)
        assert_same_speech(folder, model, **request)


@pytest.mark.parametrize(("quantization", "floor"), [("BF16", 45), ("Q8_0", 38), ("Q4_0", 16)])
def test_every_quantised_weight_is_near_the_original(checkpoint, talker, quantization, floor):
    families = [catalog.open_family(path)[1] for path in (checkpoint("qwen3-base"), talker(quantization, "base"))]
    for family in families:
        family.optimize().float()
    for part in ("model", "codec", "speaker_encoder", "codec_encoder"):
        modules = [getattr(family, part) for family in families]
        if part.endswith("encoder"):
            modules = [family.loaded(module) for family, module in zip(families, modules, strict=True)]
        expected, actual = (dict(module.named_parameters()) for module in modules)
        assert expected.keys() == actual.keys()
        assert min(snr_db(expected[name], actual[name]) for name in expected) > floor


@pytest.mark.parametrize(("quantization", "runs_as"), [("Q8_0", "Q8_0"), ("Q4_0", "int8")])
def test_a_quantised_file_streams_and_batches_and_passes_the_check(talker, quantization, runs_as):
    with load(talker(quantization), "cpu") as model, ThreadPoolExecutor(3) as pool:
        assert model.info.quantization == runs_as
        alone = model.synthesize(TEXT, **SHORT).audio
        for streamed in pool.map(lambda _: np.concatenate(list(model.stream(TEXT, **SHORT))), range(3)):
            assert snr_db(alone, streamed) > 40
    settings = {"device": "cpu", "dtype": "auto", "quantization": "auto", "backend": "auto"}
    findings = {found.stage: found for found in compare(talker(quantization), Reading(), 4, **settings).findings}
    assert all(found.passed for found in findings.values())
    assert (findings["big stack"].value > 0.99999) == (runs_as == "Q8_0")


@pytest.mark.parametrize("kind", [Type.Q4_K, Type.Q6_K, Type.BF16])
def test_a_table_dequantises_only_the_rows_that_are_looked_up(kind):
    size, seen = gguf.quant_shape_to_byte_shape((9, 256), kind), []
    data = np.random.default_rng(0).integers(0, 60, size, np.uint8)

    def dequantize(rows):
        seen.append(len(rows))
        return gguf.dequantize(rows, kind)

    table, ids = nn.Embedding(9, 256), torch.tensor([[7, 0, 7]])
    lazy_weights.set_lazy_weight(table, lazy_weights.QuantizedMatrix(ExportedTensor((9, 256), data.copy(), dequantize)))
    assert np.array_equal(table(ids), gguf.dequantize(data, kind)[ids])
    assert seen == [3]


def test_lost_merges_come_back_in_their_places():
    merges = ["# #", "a b", "## ##", "# a", "## #", "#### ab", "ab #"]
    tokens = [*map(chr, range(256)), *(merge.replace(" ", "") for merge in merges)]
    assert restored_merges(tokens, ["a b", "ab #"]) == merges
    with pytest.raises(ValueError, match="no merge makes the token 'xyz'"):
        restored_merges([*tokens, "xyz"], merges)


def test_a_name_with_a_quantization_downloads_only_its_files(hub, talker, files):
    shutil.copy(talker("F32"), files[0].parent)
    hub.repositories["Serveurperso/Qwen3-TTS-GGUF"], hub.withheld = files[0].parent, {talker("F32").name}
    with load(NAME, "cpu", quantization="q8_0") as named, load(files[0], "cpu") as own:
        assert (named.info.name, own.info.name) == (NAME, files[0].stem)
        assert_same_speech(own, named)
    with pytest.raises(
        InvalidRequest, match=r"FishSpeech-1.5 has no download in GGUF's Q8_0. Choose from: auto, exact"
    ):
        load("FishSpeech-1.5", quantization="Q8_0")


def test_a_book_takes_another_quantization_for_another_model(hub, talker, tmp_path_factory):
    hub.repositories["Serveurperso/Qwen3-TTS-GGUF"] = folder = tmp_path_factory.mktemp("repository")
    identities = set()
    for quantization in ("F32", "BF16"):  # both run as int8
        shutil.copytree(talker(quantization).parent, folder, dirs_exist_ok=True)
        with open_synthesizer(NAME, None, None, device="cpu", quantization=quantization) as synthesizer:
            identities.add(synthesizer.identity)
    assert len(identities) == 2


def test_a_folder_stands_for_its_one_model(checkpoint, talker, files):
    folder = files[0].parent
    assert catalog.locate(folder).name == files[0].stem
    shutil.copy(talker("F32"), folder)
    with pytest.raises(CheckpointError, match=r"several models.*F32\.gguf.*Q8_0\.gguf"):
        catalog.locate(folder)
    assert catalog.locate(folder, quantization="F32").name == talker("F32").stem
    for other in (folder, files[0], checkpoint("qwen3-customvoice")):
        with pytest.raises(CheckpointError, match="holds no model in GGUF's Q4_K_M"):
            load(other, quantization="Q4_K_M")
    assert catalog.recognise(talker("F32", "base"), preferred=NAME).name == "Qwen3-TTS-12Hz-0.6B-Base"


@pytest.mark.parametrize("backend", ["torch", "openvino"])
def test_an_adapter_changes_a_file_as_it_changes_the_folder(checkpoint, tiny, talker, tmp_path, backend):
    layer = "base_model.model.talker.model.layers.0.self_attn.q_proj"
    update = {f"{layer}.lora_A.weight": noise(2, 64), f"{layer}.lora_B.weight": noise(96, 2)}
    save_tensors(tmp_path / "adapter_model.safetensors", update)
    write_json(tmp_path / "adapter_config.json", {"peft_type": "LORA", "r": 2, "lora_alpha": 2})
    tuned = partial(load, device="cpu", quantization="exact", adapter=tmp_path)
    with tuned(checkpoint("qwen3-customvoice")) as folder, tuned(talker("BF16"), backend=backend) as file:
        models = tiny("qwen3-customvoice"), folder, file
        base, expected, actual = (model.synthesize(TEXT, **SHORT).codes for model in models)
    assert np.array_equal(expected, actual) and not np.array_equal(base, actual)


def test_renamed_files_find_each_other(files):
    files[1].rename(files[1].with_name("codec.gguf"))
    assert catalog.open_family(files[0].rename(files[0].with_name("my voice.gguf")))[0] == "my voice"


def test_the_weight_cache_tells_files_of_one_name_apart(checkpoint, files):
    with load(files[0], "cpu") as first:
        before = first.synthesize(TEXT, **SHORT)
    write_qwen3(checkpoint("qwen3-ending"), files[0].parent, "Q8_0")
    with load(files[0], "cpu") as second, load(files[0], "cpu", quantization="exact") as exact:
        assert not np.array_equal(second.synthesize(TEXT, **SHORT).codes, before.codes)
        assert np.array_equal(*(model.synthesize(TEXT, **SHORT).codes for model in (second, exact)))


def test_sparks_language_model_takes_the_codec_beside_it_or_else_the_hubs(hub, tiny, checkpoint, clip, tmp_path):
    original = checkpoint("spark-0.5b")
    (tmp_path / "alone").mkdir()
    alone = write_spark(original, tmp_path / "alone/spark.gguf", "F32")
    with pytest.raises(CheckpointError, match="Could not download Spark-TTS"):
        load(alone)

    beside = shutil.copytree(original, tmp_path / "beside", ignore=shutil.ignore_patterns("LLM"))
    with load(write_spark(original, beside / "spark.gguf", "Q8_0"), "cpu") as model:
        assert model.info.quantization == "Q8_0" and len(model.synthesize(TEXT, **SHORT).audio)

    hub.repositories["SparkAudio/Spark-TTS-0.5B"], hub.withheld = original, {"LLM/model.safetensors"}
    with load(alone, "cpu", quantization="exact") as model:
        assert_same_speech(tiny("spark-0.5b"), model, prompt_speech=clip, prompt_text="A recording.")


@pytest.mark.parametrize("which", [0, 1], ids=["talker", "codec"])
@pytest.mark.parametrize("size", [0, 3, 20, 900, 3000, -100])
def test_a_truncated_file_is_named(files, which, size):
    files[which].write_bytes(files[which].read_bytes()[:size])
    with pytest.raises(CheckpointError, match=rf"{files[which].name} is damaged or incomplete \(it is truncated"):
        load(files[0])


@pytest.mark.parametrize(("kind", "named"), [(999, "999"), (int(Type.Q8_K), r"15 \(Q8_K\)")])
def test_an_unknown_tensor_type_is_named(files, kind, named):
    data, name = bytearray(files[0].read_bytes()), b"talker.codec_head.weight"
    struct.pack_into("<I", data, data.index(name) + len(name) + 4 + 2 * 8, kind)
    files[0].write_bytes(data)
    with pytest.raises(CheckpointError, match=f"the tensor talker.codec_head.weight has the type {named}, which"):
        load(files[0])


@pytest.mark.parametrize("architecture", ["audiocpp", "qwen3tts", "qwen3-tts", "qwen2"])
def test_another_layout_is_named(tmp_path, architecture):
    path = write(tmp_path / "other.gguf", architecture, {}, {"token_embd.weight": torch.ones(2, 32)})
    with pytest.raises(
        CheckpointError, match=f"layout that we do not read .architecture '{architecture}'.*qwentts.cpp"
    ):
        load(path)


def test_other_slips_are_named(files, clip, tmp_path):
    with pytest.raises(CheckpointError, match=r"is only a codec. Give the talker's file"):
        load(files[1])
    with pytest.raises(CheckpointError, match=r"absent\.gguf is missing"):
        load("absent.gguf")
    (tmp_path / "one.wav").write_bytes(clip)
    (tmp_path / "one.txt").write_text("A recording.")
    with pytest.raises(InvalidRequest, match="A GGUF file cannot be tuned"):
        finetune(tmp_path, files[0], tmp_path / "out")
    with pytest.raises(InvalidRequest, match="A GGUF file cannot be merged into"):
        merge(files[0], tmp_path / "out")
    files[1].write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(CheckpointError, match=rf"{files[1].name} is damaged or incomplete \(it is not a GGUF file"):
        load(files[0])
    files[1].unlink()
    with pytest.raises(CheckpointError, match=r"codec's file is missing beside .* Put qwen-tokenizer-12hz-Q8_0\.gguf"):
        load(files[0])


def test_a_config_that_does_not_fit_names_the_file_and_no_temporary_one(checkpoint, files):
    data, key = bytearray(files[0].read_bytes()), b"qwen3-tts.talker.block_count"
    struct.pack_into("<I", data, data.index(key) + len(key) + 4, 10**6)
    files[0].write_bytes(data)
    with pytest.raises(CheckpointError, match=rf"^{files[0]} \(as config\.json\) is damaged.*num_hidden_layers"):
        load(files[0])


def test_the_missing_extra_is_named_before_any_download(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    for model in (files[0], files[0].parent, NAME):
        with pytest.raises(CheckpointError, match=r'pip install "\.\[gguf\]"'):
            load(model, quantization="Q8_0")
