"""Qwen3-TTS with four codebooks, at the real sample rate and frame rate. Only "ending" ever ends by itself."""

import torch

from .seeded import MERGES, deviation, times, write_bpe, write_json, write_listed_weights

MODEL_TYPES = {"customvoice": "custom_voice", "ending": "custom_voice", "base": "base", "voicedesign": "voice_design"}
CODEBOOKS, CODES, WIDTH = 4, 200, 64
MARKERS = ("pad", "bos", "eos_token", "think", "nothink", "think_bos", "think_eos")
LANGUAGES = (
    "chinese",
    "english",
    "german",
    "italian",
    "portuguese",
    "spanish",
    "japanese",
    "korean",
    "french",
    "russian",
)
SPEAKERS = ("serena", "vivian", "uncle_fu", "ryan", "aiden", "ono_anna", "sohee", "eric", "dylan")
DIALECTS = {"eric": "sichuan_dialect", "dylan": "beijing_dialect"}
END = CODES + MARKERS.index("eos_token")
# Upstream cuts its chat template off by position, so this word must be one token.
ASSISTANT = ("a s", "s i", "s t", "as si", "assi st", "an t", "assist ant")


def numbered(names, start):
    return {name: start + i for i, name in enumerate(names)}


def stack(width, layers, heads, kv_heads, head_dim, mlp_width, **more):
    return {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
        "intermediate_size": mlp_width,
        "rope_theta": 10000,
        "rms_norm_eps": 1e-6,
    } | more


def config(model_type, words):
    speakers = SPEAKERS if model_type == "custom_voice" else ()
    specials = numbered((f"{name}_token_id" for name in ("im_start", "im_end", "tts_pad", "tts_bos", "tts_eos")), words)
    talker = stack(WIDTH, 2, 6, 2, 16, 88) | numbered((f"codec_{name}_id" for name in MARKERS), CODES)
    talker |= {
        "vocab_size": CODES + 1024,
        "text_vocab_size": words + len(specials),
        "text_hidden_size": 36,
        "num_code_groups": CODEBOOKS,
        # As wide as the talker in the 0.6B models, and narrower in the 1.7B ones.
        "code_predictor_config": stack(WIDTH if speakers else 40, 1, 2, 1, 16, 72, vocab_size=CODES),
        "codec_language_id": numbered([*LANGUAGES, *DIALECTS.values()], CODES + 20),
        "spk_id": numbered(speakers, CODES + 40),
        "spk_is_dialect": {name: DIALECTS.get(name, False) for name in speakers},
    }
    return specials | {
        "model_type": "qwen3_tts",
        "tts_model_type": model_type,
        "tts_model_size": "1b7",
        "talker_config": talker,
        "speaker_encoder_config": {
            "enc_channels": [16, 16, 16, 16, 48],
            "enc_res2net_scale": 4,
            "enc_attention_channels": 7,
            "enc_se_channels": 5,
        },
    }


CODEC = {
    "input_sample_rate": 24000,
    "output_sample_rate": 24000,
    "decoder_config": stack(24, 2, 2, 2, 16, 40)
    | {
        "sliding_window": 9,
        "num_quantizers": CODEBOOKS,
        "codebook_size": CODES,
        "codebook_dim": 20,
        "latent_dim": 28,
        "decoder_dim": 48,
        "upsampling_ratios": [2, 2],
        "upsample_rates": [8, 5, 4, 3],
    },
    "encoder_config": stack(24, 1, 2, 2, 12, 40)
    | {
        "norm_eps": 1e-5,
        "num_filters": 2,
        "kernel_size": 7,
        "residual_kernel_size": 3,
        "last_kernel_size": 3,
        "compress": 2,
        "upsampling_ratios": [8, 6, 5, 4],
        "codebook_size": 128,  # upstream's encoder takes only a power of 2
        "codebook_dim": 10,
    },
}


def weight_files(variant):
    talker = "customvoice" if variant == "ending" else variant
    return {"model.safetensors": f"qwen3-{talker}", "speech_tokenizer/model.safetensors": "qwen3-codec"}


def write_configs(variant, folder):
    write_json(folder / "config.json", config(MODEL_TYPES[variant], write_bpe(folder, MERGES + ASSISTANT)))
    write_json(folder / "generation_config.json", {"temperature": 0.9, "top_k": 50, "max_new_tokens": 8192})
    write_json(folder / "speech_tokenizer" / "config.json", CODEC)


def build(variant, folder):
    write_configs(variant, folder)

    # Only one bias writes to the talker's first channel, so the head can push the end token up or down for good.
    first = torch.eye(WIDTH)[0]

    def place_end(head):
        head[END] = head[END] + 1.9 * first if variant == "ending" else -30 * first
        return head

    rules = {
        r"(text|codec)_embedding": deviation(0.5),
        r"linear_fc2\.bias": lambda bias: bias + 4 * first,
        r"linear_fc2\.weight": times(2),
        r"(o|down)_proj": times(0.5),
        r"^talker\.model.*(o|down)_proj|linear_fc2\.weight": lambda weight: weight * (1 - first[:, None]),
        r"codec_embedding|codec_head": lambda table: table * (1 - first),
        r"codec_head|lm_head": times(2),
        r"codec_head": place_end,
        r"^(talker|speaker_encoder)\.": torch.Tensor.bfloat16,
        r"embed(ding)?_sum": deviation(1),
        r"^encoder\.encoder\.layers\.0\.conv\.weight": times(10),
        r"\.(alpha|beta)$": lambda vector: vector - 1,
        r"^decoder\..*(conv2\.conv\.weight|gamma)": times(0.3),
        r"^decoder\.decoder\.6\.conv\.weight": lambda weight: 0.12 * (weight - weight.mean(-1, keepdim=True)),
    }
    write_listed_weights(folder, weight_files(variant), rules)
