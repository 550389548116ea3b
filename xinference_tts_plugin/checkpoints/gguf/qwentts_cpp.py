"""Qwen3-TTS as qwentts.cpp writes it: one file with the talker and the tokenizer, and one with the codec."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from loguru import logger

from ...errors import CheckpointError
from ..export import Export, ExportedFile, ExportedTensor
from ..files import reading
from ..names import under
from .file import GgufFile
from .language_model import ATTENTION_NAMES, BLOCK_NAMES, as_json, stack_config, tokenizer_files

FAMILY, DESCRIPTION = "qwen3_tts", "Qwen3-TTS from qwentts.cpp"
TALKER, CODEC = "qwen3-tts", "qwen3-tts-tokenizer"  # the two architectures
CODEC_STEM = "qwen-tokenizer-12hz"

# The hub's tensor names, and the files'.
TALKER_NAMES = {
    **under("talker.model.layers.{i}", "talker.blk.{i}", BLOCK_NAMES),
    "talker.model.norm": "talker.output_norm",
    "talker.model.codec_embedding": "talker.codec_embd",
    "talker.model.text_embedding": "talker.text_embd",
    "talker.text_projection.linear_fc{i}": "talker.text_proj.fc{i}",
    **under("talker.code_predictor.model.layers.{i}", "code_pred.blk.{i}", BLOCK_NAMES),
    "talker.code_predictor.model.norm": "code_pred.output_norm",
    "talker.code_predictor.model.codec_embedding": "code_pred.codec_embd",
    "talker.code_predictor.lm_head": "code_pred.lm_head",
    "talker.code_predictor.small_to_mtp_projection": "code_pred.mtp_proj",
    **under(
        "speaker_encoder",
        "spk_enc",
        {
            "blocks.0.conv": "conv0",
            "blocks.{i}.tdnn{j}.conv": "blk.{i}.tdnn{j}",
            "blocks.{i}.res2net_block.blocks.{j}.conv": "blk.{i}.res2net.{j}",
            "blocks.{i}.se_block": "blk.{i}.se",
            "mfa.conv": "mfa",
            "asp.tdnn.conv": "asp.tdnn",
        },
    ),
}
SCALES = {"self_attn_layer_scale.scale": "attn_scale", "mlp_layer_scale.scale": "ffn_scale"}
DECODER_NAMES = {
    "pre_conv.conv": "pre_conv",
    "pre_transformer": "pre_tfm",
    **under("pre_transformer.layers.{i}", "pre_tfm.blk.{i}", BLOCK_NAMES | SCALES),
    **under("upsample.{i}.1", "upsample.{i}", {"dwconv.conv": "dwconv"}),
    "upsample.{i}.0.conv": "upsample.{i}.conv",
    "decoder": "dec",
    "decoder.5": "dec.5.snake",
    **{f"decoder.{n}.block.0": f"dec.{n}.snake" for n in range(1, 5)},
    "decoder.{i}.block.1.conv": "dec.{i}.conv_t",
    **{f"decoder.{{i}}.block.{unit + 2}": f"dec.{{i}}.res.{unit}" for unit in range(3)},
    **{f"decoder.{{i}}.block.{unit + 2}.conv{{j}}.conv": f"dec.{{i}}.res.{unit}.conv{{j}}" for unit in range(3)},
    **under("quantizer.rvq_first", "vq_first", {"vq.layers.{i}._codebook.embedding_sum": "{i}.codebook"}),
    **under("quantizer.rvq_rest", "vq_rest", {"vq.layers.{i}._codebook.embedding_sum": "{i}.codebook"}),
}
CODEBOOKS = {"layers.{i}.codebook.embed_sum": "{i}.codebook"}
ENCODER_NAMES = {
    "encoder.layers.{i}.conv": "conv.{i}",
    "encoder.layers.{i}.block.{j}.conv": "res.{i}.blk.{j}",
    **under(
        "encoder_transformer.layers.{i}",
        "blk.{i}",
        ATTENTION_NAMES | SCALES | {"mlp.fc1": "ffn_up", "mlp.fc2": "ffn_down"},
    ),
    "downsample.conv": "downsample",
    **under("quantizer.semantic_residual_vector_quantizer", "vq_semantic", CODEBOOKS),
    **under("quantizer.acoustic_residual_vector_quantizer", "vq_acoustic", CODEBOOKS),
}


def recognises(file: GgufFile) -> bool:
    """Other programs use the architecture's name for other layouts."""
    return file.architecture == TALKER and f"{TALKER}.codec.language_names" in file


def is_codec(path: Path) -> bool:
    """By its name, or by its content if it has been renamed."""
    try:
        return path.name.startswith(CODEC_STEM) or GgufFile(path).architecture == CODEC
    except CheckpointError:
        return False


def read(talker: GgufFile) -> Export:
    codec = _codec_beside(talker.path)
    with reading(talker.path):
        tensors = talker.tensors(TALKER_NAMES)
        generation = {key.replace("_do_sample", "_dosample"): v for key, v in talker.section("generation.").items()}
        texts = tokenizer_files(talker)
        texts |= {"config.json": as_json(_config(talker, tensors)), "generation_config.json": as_json(generation)}
    with reading(codec.path):
        halves = {f"{half}_config": codec.section(f"{CODEC}.{half}.") for half in ("decoder", "encoder")}
        texts["speech_tokenizer/config.json"] = as_json(codec.section(f"{CODEC}.") | halves)
        weights = {
            "model.safetensors": ExportedFile(talker.path, tensors),
            "speech_tokenizer/model.safetensors": ExportedFile(codec.path, dict(_codec_tensors(codec))),
        }
    return Export(talker.path, texts, weights)


def _codec_beside(talker: Path) -> GgufFile:
    """That of the talker's quantisation, or else the largest, which is the most precise."""
    expected = talker.with_name(f"{CODEC_STEM}-{talker.stem.rpartition('-')[2]}.gguf")
    if not (path := expected).is_file():
        others = [other for other in talker.parent.glob("*.gguf") if other != talker and other.is_file()]
        path = next(filter(is_codec, sorted(others, key=lambda other: -other.stat().st_size)), expected)
        if path == expected:
            raise CheckpointError(
                f"The codec's file is missing beside {talker}. Put {CODEC_STEM}-Q8_0.gguf, "
                "or another of its quantisations, into the same folder."
            )
        logger.info("The codec for {} is {}", talker.name, path)
    if (codec := GgufFile(path)).architecture != CODEC:
        raise CheckpointError(f"{path} is not the codec from qwentts.cpp. Download it again.")
    return codec


def _config(file: GgufFile, tensors: Mapping[str, ExportedTensor]) -> dict[str, Any]:
    def stack(name: str) -> dict[str, Any]:
        return stack_config(file, f"{TALKER}.{name}") | {"vocab_size": file[f"{TALKER}.{name}.vocab_size"]}

    def pairs(kind: str, values: str) -> dict[str, Any]:
        return dict(zip(codec.get(f"{kind}_names", ()), codec.get(f"{kind}_{values}", ()), strict=True))

    codec, text = file.section(f"{TALKER}.codec."), file.section(f"{TALKER}.text.")
    talker = stack("talker") | {f"codec_{key}": value for key, value in codec.items() if key.endswith("_id")}
    talker |= {key: file[f"{TALKER}.talker.{key}"] for key in ("text_vocab_size", "text_hidden_size")} | {
        "num_code_groups": file[f"{TALKER}.num_code_groups"],
        "code_predictor_config": stack("code_pred"),
        "codec_eos_token_id": file[f"{TALKER}.codec.eos_id"],
        "codec_language_id": pairs("language", "ids"),
        "spk_id": pairs("speaker", "ids"),
        "spk_is_dialect": {name: dialect or False for name, dialect in pairs("speaker", "dialects").items()},
    }
    config = {f"{key.removesuffix('_id')}_token_id": value for key, value in text.items()} | {
        "tts_model_type": file[f"{TALKER}.model_type"],
        "tts_model_size": file[f"{TALKER}.model_size"],
        "talker_config": talker,
    }
    if config["tts_model_type"] == "base":
        config["speaker_encoder_config"] = _speaker_encoder_config(file, tensors)
    return config


def _speaker_encoder_config(file: GgufFile, tensors: Mapping[str, ExportedTensor]) -> dict[str, Any]:
    """Its inner sizes are not stored, so they come from its tensors' shapes."""

    def shape(layer: str) -> tuple[int, ...]:
        return tensors[f"speaker_encoder.{layer}.weight"].shape

    first, last, blocks = shape("blocks.0.conv"), shape("mfa.conv"), (1, 2, 3)
    branches = [shape(f"blocks.{n}.res2net_block.blocks.0.conv") for n in blocks]
    widths = [shape(f"blocks.{n}.tdnn2.conv")[0] for n in blocks]
    return {
        "sample_rate": file.get(f"{TALKER}.spk_enc.sample_rate", 24000),
        "mel_dim": first[1],
        "enc_channels": [first[0], *widths, last[0]],
        "enc_kernel_sizes": [layer[2] for layer in (first, *branches, last)],
        "enc_res2net_scale": widths[0] // branches[0][0],
        "enc_se_channels": shape("blocks.1.se_block.conv1")[0],
        "enc_attention_channels": shape("asp.tdnn.conv")[0],
    }


def _codec_tensors(file: GgufFile) -> Iterator[tuple[str, ExportedTensor]]:
    names = under("decoder", "tok_dec", DECODER_NAMES) | under("encoder", "tok_enc", ENCODER_NAMES)
    for name, tensor in file.tensors(names).items():
        if name.endswith("_sum"):  # a codebook, already divided by its usage
            yield (
                re.sub(r"\w+$", "cluster_usage", name),
                ExportedTensor(tensor.shape[:1], np.ones(tensor.shape[0], "f")),
            )
        elif name.endswith(".conv.weight") and len(tensor.shape) == 2:  # ggml drops the axis of a lone output
            tensor = tensor._replace(shape=(1, *tensor.shape), data=tensor.data[None])
        yield name, tensor
