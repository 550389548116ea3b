"""Spark-TTS with the real token ids, codebook sizes and frame rate. Only "ending" ever ends by itself."""

import json

import torch

from .seeded import deviation, times, write_bpe, write_json, write_listed_weights

WIDTH, LOOK_AHEAD = 32, 26
END_LOGITS = {"0.5b": -200.0, "ending": 1.9}

# The released tokenizer's ids for the tokens that prompts and codes are made of.
MARKERS = {
    "endoftext": 151643,
    "im_end": 151645,
    "task_tts": 165137,
    "task_controllable_tts": 165143,
    "start_content": 165146,
    "start_style_label": 165147,
    "start_acoustic_token": 165149,
    "start_global_token": 165150,
    "start_semantic_token": 165151,
    "end_content": 165152,
    "end_style_label": 165153,
    "end_acoustic_token": 165155,
    "end_global_token": 165156,
    "end_semantic_token": 165157,
}
SERIES = {
    "bicodec_global": range(151665, 155761),
    "bicodec_semantic": range(155761, 163953),
    "pitch_label": range(164965, 164970),
    "speed_label": range(164986, 164991),
    "gender": range(165032, 165034),
}
ENDS = [MARKERS[name] for name in ("im_end", "end_semantic_token", "endoftext")]

LLM = {
    "model_type": "qwen2",
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "intermediate_size": 72,
    "rope_theta": 1e6,
    "rms_norm_eps": 1e-6,
    "vocab_size": 166000,
    "tie_word_embeddings": True,
}
AUDIO = {"sample_rate": 16000, "latent_hop_length": 320, "ref_segment_duration": 2, "volume_normalize": True}
VOCOS = {"vocos_dim": 20, "vocos_intermediate_dim": 36, "sample_ratios": [1, 1]}
BICODEC = {
    "mel_params": {
        "sample_rate": 16000,
        "n_fft": 1024,
        "win_length": 640,
        "hop_length": 320,
        "mel_fmin": 10,
        "mel_fmax": None,
        "num_mels": 32,
    },
    "encoder": VOCOS | {"vocos_num_layers": 1},
    "quantizer": {"input_dim": 28, "codebook_size": 8192, "codebook_dim": 8},
    "speaker_encoder": {"out_dim": 24, "latent_dim": 12, "token_num": 32, "fsq_levels": [4] * 6},
    "prenet": VOCOS | {"vocos_num_layers": 3},
    "decoder": {"input_channel": 24, "channels": 64, "rates": [8, 5, 4, 2], "kernel_sizes": [16, 11, 8, 4]},
}
WAV2VEC2 = {
    "conv_dim": [8] * 7,
    "conv_kernel": [10, 3, 3, 3, 3, 2, 2],
    "conv_stride": [5, 2, 2, 2, 2, 2, 2],
    "conv_bias": True,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_attention_heads": 2,
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
    "layer_norm_eps": 1e-5,
    "do_stable_layer_norm": True,
    "feat_extract_norm": "layer",
}


def weight_files(variant):
    return {
        "LLM/model.safetensors": "spark-llm",
        "BiCodec/model.safetensors": "spark-bicodec",
        "wav2vec2-large-xlsr-53/pytorch_model.bin": "spark-wav2vec2",
    }


def write_configs(variant, folder):
    # JSON is YAML too.
    write_json(folder / "config.yaml", AUDIO)
    write_json(folder / "BiCodec/config.yaml", {"audio_tokenizer": BICODEC})
    write_json(folder / "wav2vec2-large-xlsr-53/config.json", WAV2VEC2)
    write_json(folder / "LLM/config.json", LLM)
    write_bpe(folder / "LLM")
    vocab = json.loads((folder / "LLM/vocab.json").read_text(encoding="utf-8"))
    numbered = {f"{name}_{n}": token for name, tokens in SERIES.items() for n, token in enumerate(tokens)}
    added = [{"id": token, "content": f"<|{name}|>"} for name, token in (MARKERS | numbered).items()]
    write_json(folder / "LLM/tokenizer.json", {"added_tokens": added, "model": {"vocab": vocab}})


def build(variant, folder):
    write_configs(variant, folder)

    # No layer writes to the first channel, so the tied head can push the end tokens up or down for good.
    first = torch.eye(WIDTH)[0]

    def place_ends(table):
        table[:, 0] = 1
        table[ENDS, 0] += END_LOGITS[variant] * 4
        return table

    rules = {
        r"embed_tokens": lambda table: place_ends(deviation(0.5)(table)),
        r"^model.*(o|down)_proj": lambda weight: weight * (1 - first[:, None]),
        # Half of the signs are turned, or a tied head would only ever repeat its input.
        r"^model\.norm": lambda gain: gain * torch.tensor([1, -1]).repeat(WIDTH // 2),
        r"^model\.": torch.Tensor.bfloat16,
        r"codebook": deviation(1),
        r"alpha$": lambda alpha: 1 + alpha,
        r"norm\.scale\.bias": lambda bias: 1 + bias,
        r"norm\.(scale|shift)\.weight|convnext.*gamma|block\.3\.weight": times(0.3),
        r"^decoder\.model\.6\.weight": lambda weight: 0.2 * (weight - weight.mean(-1, keepdim=True)),
        r"running_mean": times(0.1),
        r"num_batches_tracked": torch.Tensor.long,
    }
    write_listed_weights(folder, weight_files(variant), rules)
