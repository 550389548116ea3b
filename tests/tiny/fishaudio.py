"""S1-mini and S2-Pro in their hubs' layouts. Only "s1-ending" and "s2-ending" end by themselves."""

import torch

from tests.upstream import tensor_lists

from . import fish
from .seeded import deviation, save_shards, save_tensors, seeded_tensors, times, write_json

MODALITIES = [f"<|{name}|>" for name in ("pad", "im_start", "im_end", "text", "voice", "interleave")]
CONTROLS = [*MODALITIES, *(f"<|semantic:{code}|>" for code in range(4096))]
END_WEIGHTS = {"s1": -30, "s2": -30, "s1-ending": 13, "s2-ending": 28}
# As released, the slow heads are wider than the model, and only they have norms.
SLOW = {
    "dim": fish.WIDTH,
    "n_layer": 2,
    "n_head": 4,
    "n_local_heads": 2,
    "head_dim": 32,
    "intermediate_size": 96,
    "attention_qk_norm": True,
    "rope_base": 1e6,
    "norm_eps": 1e-6,
    "max_seq_len": 4096,
}
FAST = {"dim": fish.WIDTH, "n_head": 4, "n_local_heads": 1, "head_dim": 16, "intermediate_size": 80}
CODEC = {"encoder_dim": 4, "encoder_layers": 1, "decoder_dim": 64, "quantizer_layers": 2, "quantizer_window": 6}


def s1_config(slow, fast, fast_layers):
    own = {f"fast_{name}": value for name, value in fast.items()} | {"fast_attention_qk_norm": False}
    frames = {"n_fast_layer": fast_layers, "num_codebooks": 10, "codebook_size": 4096}
    return (
        {"model_type": "dual_ar", "tie_word_embeddings": False, "scale_codebook_embeddings": True} | slow | own | frames
    )


def s2_config(slow, fast, fast_layers):
    decoder = fast | {"attention_qk_norm": False, "n_layer": fast_layers, "num_codebooks": 10, "vocab_size": 4096}
    text = slow | {"tie_word_embeddings": True}
    return {"model_type": "fish_qwen3_omni", "text_config": text, "audio_decoder_config": decoder}


def weight_files(variant):
    if variant.startswith("s1"):
        return {"model.pth": "fishaudio-s1", "codec.pth": "fishaudio-codec"}
    return {"model.safetensors": "fishaudio-s2", "codec.pth": "fishaudio-codec"}


def write_configs(variant, folder, unused_tokens=4096):
    """Returns the control tokens' ids."""
    if variant.startswith("s1"):
        # Upstream's penalty takes codes for token ids. As released, none of them must be a speech token's.
        ids, config = fish.write_tiktoken(folder, CONTROLS, unused_tokens), s1_config
    else:
        ids, config = fish.write_tokenizer_json(folder, CONTROLS), s2_config
    write_json(folder / "config.json", config(SLOW | {"vocab_size": max(ids.values()) + 1}, FAST, 1))
    write_json(folder / "codec.json", CODEC)
    return ids


def build(variant, folder):
    write_weights(variant, folder, write_configs(variant, folder), tensor_lists.TINY, fish.WIDTH)


def write_weights(variant, folder, ids, lists, width):
    # Only a speech token's embedding writes to the first channel, so the head can push the end up or down for good.
    first = torch.eye(width)[0]

    def mark_speech(table):
        table[ids["<|semantic:0|>"] : ids["<|semantic:4095|>"] + 1] += 2 * first
        return table

    def place_end(head):
        head[ids["<|im_end|>"]] = END_WEIGHTS[variant] * first
        return head

    slow = r"^(text_model\.model\.)?"
    rules = {
        r"embeddings": deviation(0.5),
        rf"{slow}(embeddings|output)\.|codebook_embeddings": lambda table: table * (1 - first),
        rf"{slow}embeddings\.": mark_speech,
        rf"{slow}layers\..*\.(wo|w2)\.": lambda weight: weight * (1 - first[:, None]),
        r"output\.": times(2),
        r"^output\.|^text_model\.model\.embeddings\.": place_end,
        r"^(?!encoder|decoder|quantizer)": torch.Tensor.bfloat16,
        r"alpha": lambda alpha: 1 + 0.5 * alpha.tanh(),
        r"gamma|block\.\d\.block\.3\.conv\.weight": times(0.3),
        r"^encoder\.block\.0\.conv\.weight": times(10),
        r"^decoder\.model\.6\.conv\.weight": lambda weight: 0.5 * (weight - weight.mean(-1, keepdim=True)),
    }
    for file, name in weight_files(variant).items():
        # Upstream's codec lists its masks and its tables of angles too, which must not be noise.
        shapes = tensor_lists.read(lists / f"{name}.txt")
        shapes = {name: shape for name, shape in shapes.items() if not name.endswith(("freqs_cis", "causal_mask"))}
        (save_shards if file.endswith(".safetensors") else save_tensors)(folder / file, seeded_tensors(shapes, rules))
