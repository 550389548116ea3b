"""The released checkpoints' sizes. Each folder is a tiny checkpoint's config files and tokenizer, with these put in."""

import json

from tests.tiny import cosyvoice3, fish, fishaudio, qwen3, spark
from tests.tiny.qwen3 import stack
from tests.tiny.seeded import write_json

KINDS = (
    "qwen3-0.6b-customvoice",
    "qwen3-0.6b-base",
    "qwen3-1.7b-customvoice",
    "qwen3-1.7b-base",
    "qwen3-1.7b-voicedesign",
    "fish-1.4",
    "fish-1.5",
    "fishaudio-s1",
    "fishaudio-s2",
    "spark-0.5b",
    "cosyvoice3-0.5b",
)
QWEN2 = {
    "hidden_size": 896,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "intermediate_size": 4864,
}


def write_configs(kind, folder):
    family, _, variant = kind.partition("-")
    folder.mkdir(parents=True, exist_ok=True)
    writers = {"qwen3": _qwen3, "fish": _fish, "fishaudio": write_fishaudio, "spark": _spark, "cosyvoice3": _cosyvoice3}
    writers[family](variant, folder)


def _update(path, changes):
    def merged(old, new):
        if isinstance(old, dict) and new:
            return old | {key: merged(old.get(key), value) for key, value in new.items()}
        return new

    write_json(path, merged(json.loads(path.read_text(encoding="utf-8")), changes))


def _qwen3(variant, folder):
    size, _, model_type = variant.partition("-")
    qwen3.write_configs(model_type, folder)
    label, width = {"0.6b": ("0b6", 1024), "1.7b": ("1b7", 2048)}[size]
    talker = stack(width, 28, 16, 8, 128, 3 * width) | {
        "vocab_size": 3072,
        "text_vocab_size": 151936,
        "text_hidden_size": 2048,
        "num_code_groups": 16,
        "code_predictor_config": stack(1024, 5, 16, 8, 128, 3072, vocab_size=2048),
    }
    # The released config leaves the speaker encoder's sizes to the code's defaults.
    _update(folder / "config.json", {"tts_model_size": label, "talker_config": talker, "speaker_encoder_config": {}})
    decoder = stack(512, 8, 16, 16, 64, 1024) | {
        "num_quantizers": 16,
        "codebook_size": 2048,
        "codebook_dim": 512,
        "latent_dim": 1024,
        "decoder_dim": 1536,
    }
    encoder = stack(512, 8, 8, 8, 64, 2048, num_filters=64, codebook_size=2048, codebook_dim=256)
    _update(folder / "speech_tokenizer/config.json", {"decoder_config": decoder, "encoder_config": encoder})


def _fish(version, folder):
    fish.write_configs(version, folder)
    (folder / "codec.json").unlink()  # the released codec's sizes are in the code
    sizes = {"dim": 1024, "n_layer": 24, "n_fast_layer": 4, "n_head": 16, "intermediate_size": 4096}
    own = {"1.4": {"vocab_size": 32000, "max_seq_len": 4096}, "1.5": {"vocab_size": 102048, "max_seq_len": 8192}}
    write_json(folder / "config.json", fish.CONFIG | sizes | own[version])


def write_fishaudio(variant, folder):
    """Returns the control tokens' ids. S1's speech tokens come last, since upstream fails if it draws a later id."""
    vocab_size = 155776
    ids = fishaudio.write_configs(variant, folder, vocab_size - 256 - len(fish.MERGES) - len(fishaudio.CONTROLS))
    (folder / "codec.json").unlink()
    slow = fishaudio.SLOW | {"vocab_size": vocab_size}
    if variant == "s1":
        sizes = {"dim": 1024, "n_head": 16, "n_local_heads": 8, "head_dim": 64, "intermediate_size": 3072}
        config = fishaudio.s1_config(slow | sizes | {"n_layer": 28, "head_dim": 128, "max_seq_len": 8192}, sizes, 4)
    else:
        sizes = {"dim": 2560, "n_head": 32, "n_local_heads": 8, "head_dim": 128, "intermediate_size": 9728}
        config = fishaudio.s2_config(slow | sizes | {"n_layer": 36, "max_seq_len": 32768}, sizes, 4)
    write_json(folder / "config.json", config)
    return ids


def _spark(variant, folder):
    spark.write_configs(variant, folder)
    _update(folder / "LLM/config.json", QWEN2)
    vocos = {"vocos_dim": 384, "vocos_intermediate_dim": 2048, "vocos_num_layers": 12}
    bicodec = {
        "mel_params": {"num_mels": 128},
        "encoder": vocos,
        "quantizer": {"input_dim": 1024},
        "speaker_encoder": {"out_dim": 1024, "latent_dim": 128},
        "prenet": vocos,
        "decoder": {"input_channel": 1024, "channels": 1536},
    }
    _update(folder / "BiCodec/config.yaml", {"audio_tokenizer": bicodec})
    wav2vec2 = {
        "conv_dim": [512] * 7,
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_attention_heads": 16,
        "num_conv_pos_embeddings": 128,
        "num_conv_pos_embedding_groups": 16,
        "codevector_dim": 768,
        "proj_codevector_dim": 768,
    }
    _update(folder / "wav2vec2-large-xlsr-53/config.json", wav2vec2)


def _cosyvoice3(variant, folder):
    cosyvoice3.write_configs(variant, folder)
    _update(folder / "CosyVoice-BlankEN/config.json", QWEN2)
    config = (folder / "cosyvoice3.yaml").read_text(encoding="utf-8")
    for tiny, released in {
        f"speech_token_size: {cosyvoice3.CODES}": "speech_token_size: 6561",
        f"vocab_size: {cosyvoice3.CODES}": "vocab_size: 6561",
        "spk_embed_dim: 80": "spk_embed_dim: 192",
        "{channels: 20}": "{channels: 1024}",
        " dim: 48": " dim: 1024",
        "depth: 2": "depth: 22",
        "heads: 3": "heads: 16",
        "dim_head: 12": "dim_head: 64",
        "base_channels: 24": "base_channels: 512",
        "[3, 7]": "[3, 7, 11]",
        "[[1, 3], [1, 5]]": str([[1, 3, 5]] * 3),
        "[[1], [1], [3]]": str([[1, 3, 5]] * 3),
        "cond_channels: 12": "cond_channels: 512",
    }.items():
        config = config.replace(tiny, released)
    (folder / "cosyvoice3.yaml").write_text(config, encoding="utf-8")
