"""Tiny checkpoints as the GGUF files of qwentts.cpp and llama.cpp, with their quirks. None of our reader takes part."""

import json
import re

import gguf
import numpy as np
from safetensors.torch import load_file

Type = gguf.GGMLQuantizationType

# Applied one after another to a tensor's name on the hub.
BLOCKS = (
    (r"input_layernorm", "attn_norm"),
    (r"post_attention_layernorm", "ffn_norm"),
    (r"self_attn\.o_proj", "attn_output"),
    (r"self_attn\.(.)_proj", r"attn_\1"),
    (r"self_attn\.(.)_norm", r"attn_\1_norm"),
    (r"mlp\.(\w+)_proj", r"ffn_\1"),
    (r"mlp\.fc1", "ffn_up"),
    (r"mlp\.fc2", "ffn_down"),
    (r"self_attn_layer_scale\.scale", "attn_scale"),
    (r"mlp_layer_scale\.scale", "ffn_scale"),
    (r"model\.layers", "blk"),
    (r"model\.norm", "output_norm"),
)
QWEN2 = (*BLOCKS, (r"model\.embed_tokens", "token_embd"), ("lm_head", "output"))
QWEN3 = (
    *BLOCKS,
    (r"talker\.code_predictor", "code_pred"),
    (r"model\.(\w+)_embedding", r"\1_embd"),
    (r"text_projection\.linear_", "text_proj."),
    (r"small_to_mtp_projection", "mtp_proj"),
    (r"speaker_encoder\.blocks\.0\.conv", "spk_enc.conv0"),
    (r"speaker_encoder\.blocks", "spk_enc.blk"),
    (r"speaker_encoder", "spk_enc"),
    (r"res2net_block\.blocks\.(\d+)\.conv", r"res2net.\1"),
    (r"(tdnn\d?|mfa)\.conv", r"\1"),
    (r"se_block", "se"),
    (r"^decoder\.pre_transformer\.layers", "tok_dec.pre_tfm.blk"),
    (r"^decoder\.pre_transformer", "tok_dec.pre_tfm"),
    (r"^decoder\.decoder\.5", "tok_dec.dec.5.snake"),
    (r"^decoder\.decoder", "tok_dec.dec"),
    (r"^decoder\.quantizer\.r", "tok_dec."),
    (r"^decoder", "tok_dec"),
    (r"(pre_conv|dwconv|conv\d)\.conv", r"\1"),
    (r"(upsample\.\d)\.\d", r"\1"),
    (r"(dec\.\d)\.block\.0", r"\1.snake"),
    (r"(dec\.\d)\.block\.1\.conv", r"\1.conv_t"),
    (r"(dec\.\d)\.block\.(\d)", lambda match: f"{match[1]}.res.{int(match[2]) - 2}"),
    (r"^encoder\.encoder\.layers\.(\d+)\.block\.(\d)\.conv", r"tok_enc.res.\1.blk.\2"),
    (r"^encoder\.encoder\.layers\.(\d+)\.conv", r"tok_enc.conv.\1"),
    (r"^encoder\.encoder_transformer\.layers", "tok_enc.blk"),
    (r"^encoder\.downsample\.conv", "tok_enc.downsample"),
    (r"^encoder\.quantizer\.(semantic|acoustic)\w+", r"tok_enc.vq_\1"),
    (r"(vq\.)?layers\.(\d+)\._?codebook\.embed\w+", r"\2.codebook"),
)


def read(path):
    return json.loads(path.read_bytes())


def stored_as(name, array, quantization):
    """Vectors and codebooks stay float32, and what does not fill whole blocks becomes float16."""
    kind = Type[quantization]
    if array.ndim == 1 or ".vq_" in name:
        return Type.F32
    return Type.F16 if array.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] else kind


def write(path, architecture, keys, tensors, quantization="F32", renames=()):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        for pattern, replacement in renames:
            name = re.sub(pattern, replacement, name)
        array = np.asarray(tensor.float())
        kind = stored_as(name, array, quantization)
        if quantization != "F32" and array.ndim > 1 and len(array) == 1:
            array = array[0]
        writer.add_tensor(name, gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def stack_keys(prefix, c):
    return {
        f"{prefix}.embedding_length": c["hidden_size"],
        f"{prefix}.feed_forward_length": c["intermediate_size"],
        f"{prefix}.block_count": c["num_hidden_layers"],
        f"{prefix}.attention.head_count": c["num_attention_heads"],
        f"{prefix}.attention.head_count_kv": c["num_key_value_heads"],
        f"{prefix}.rope.freq_base": float(c["rope_theta"]),
        f"{prefix}.attention.layer_norm_rms_epsilon": c["rms_norm_eps"],
    }


def tokenizer_keys(folder, added, size, keeps=lambda merge: True):
    tokens = {number: (token, 1) for token, number in read(folder / "vocab.json").items()}
    tokens |= {token["id"]: (token["content"], 4) for token in added}
    texts, kinds = zip(*(tokens.get(number, (f"[PAD{number}]", 5)) for number in range(size)), strict=True)
    merges = list(filter(keeps, (folder / "merges.txt").read_text(encoding="utf-8").splitlines()))
    return {
        "tokenizer.ggml.tokens": list(texts),
        "tokenizer.ggml.token_type": list(kinds),
        "tokenizer.ggml.merges": merges,
    }


def write_spark(folder, path, quantization):
    c = read(folder / "LLM/config.json")
    added = read(folder / "LLM/tokenizer.json")["added_tokens"]
    keys = stack_keys("qwen2", c) | tokenizer_keys(folder / "LLM", added, c["vocab_size"])
    tensors = load_file(folder / "LLM/model.safetensors")
    tensors.pop("lm_head.weight", None)
    return write(path, "qwen2", keys, tensors, quantization, QWEN2)


def write_qwen3(folder, target, quantization):
    """Both files. Returns the talker's."""
    config = read(folder / "config.json")
    talker, kind = config["talker_config"], config["tts_model_type"]
    keys = {"model_size": config["tts_model_size"], "model_type": kind, "num_code_groups": talker["num_code_groups"]}
    for prefix, c in ("talker", talker), ("code_pred", talker["code_predictor_config"]):
        keys |= stack_keys(prefix, c)
        keys |= {f"{prefix}.vocab_size": c["vocab_size"], f"{prefix}.attention.key_length": c["head_dim"]}
    keys |= {f"talker.{key}": talker[key] for key in ("text_vocab_size", "text_hidden_size")}
    for key, value in talker.items():
        if key.startswith("codec_") and isinstance(value, int):
            keys[key.replace("codec_", "codec.").replace("_token", "")] = value
    keys |= {f"text.{key.replace('_token', '')}": value for key, value in config.items() if key.endswith("_token_id")}
    for name, ids in ("language", talker["codec_language_id"]), ("speaker", talker["spk_id"]):
        if ids:
            keys |= {f"codec.{name}_names": list(ids), f"codec.{name}_ids": list(ids.values())}
    if talker["spk_id"]:
        keys["codec.speaker_dialects"] = [talker["spk_is_dialect"][name] or "" for name in talker["spk_id"]]
    keys = {f"qwen3-tts.{key}": value for key, value in keys.items()}
    keys |= {f"generation.{key}": value for key, value in read(folder / "generation_config.json").items()}
    keys |= tokenizer_keys(folder, [], talker["text_vocab_size"], keeps=lambda merge: not merge.startswith("#"))

    _write_codec(folder / "speech_tokenizer", target / f"qwen-tokenizer-12hz-{quantization}.gguf", quantization)
    path = target / f"qwen-talker-0.6b-{kind.replace('_', '')}-{quantization}.gguf"
    return write(path, "qwen3-tts", keys, load_file(folder / "model.safetensors"), quantization, QWEN3)


def _write_codec(folder, path, quantization):
    keys = read(folder / "config.json")
    for half in ("decoder", "encoder"):
        keys |= {f"{half}.{key}": value for key, value in keys.pop(f"{half}_config").items()}
    tensors = load_file(folder / "model.safetensors")
    for name in list(tensors):
        if name.endswith("_sum"):
            tensors[name] = tensors[name] / tensors.pop(re.sub(r"\w+$", "cluster_usage", name)).clamp(min=1e-5)[:, None]
        elif re.search(r"\.initialized$|^decoder\.quantizer.*input_proj", name):
            del tensors[name]
    keys = {f"qwen3-tts-tokenizer.{key}": value for key, value in keys.items()}
    write(path, "qwen3-tts-tokenizer", keys, tensors, quantization, QWEN3)
