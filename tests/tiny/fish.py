"""Fish-Speech at the real sample rate and frame rate. Only "1.4-ending" and "1.5-ending" end by themselves.

"1.4" has the released layout. "1.5" also has a narrower fast stack with its own heads, and q/k/v biases.
"""

import base64

import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from .seeded import deviation, times, write_json, write_listed_weights

WIDTH = 64
MERGES = (("t", "h"), ("th", "e"), ("e", "r"), ("u", "s"), ("us", "er"), ("i", "n"))
CONTROLS = {
    "1.4": ["<|pad|>", "<|im_start|>", "<|im_end|>", "<|semantic|>", "<|mel|>"],
    # Upstream never reads special_tokens.json, and takes this order for granted.
    "1.5": [
        *(f"<|{name}|>" for name in ("begin_of_text", "end_of_text", "pad", "im_start", "im_end")),
        *(f"<|placeholder:{i}|>" for i in range(4)),
        *(f"<|{name}|>" for name in ("text", "voice", "interleave")),
        *(f"<|semantic:{i}|>" for i in range(1024)),
    ],
}
END_WEIGHTS = {"1.4": -30, "1.5": -30, "1.4-ending": -1, "1.5-ending": 5.4}
CONFIG = {
    "model_type": "dual_ar",
    "dim": WIDTH,
    "n_layer": 2,
    "n_fast_layer": 1,
    "n_head": 4,
    "n_local_heads": 2,
    "intermediate_size": 96,
    "rope_base": 1e6,
    "norm_eps": 1e-6,
    "num_codebooks": 8,
    "codebook_size": 1024,
    "tie_word_embeddings": False,
}
OWN = {
    "1.4": {"max_seq_len": 4096},
    "1.5": {
        "max_seq_len": 8192,
        "attention_qkv_bias": True,
        "fast_dim": 48,
        "fast_n_head": 3,
        "fast_n_local_heads": 1,
        "fast_intermediate_size": 80,
        "fast_attention_qkv_bias": None,
    },
}
CODEC = {
    "encoder_depths": [1, 1],
    "encoder_dims": [16, 48],  # with 4 channels for each codebook, upstream would leave its projections out
    "upsample_initial_channel": 32,
    "upsample_rates": [8, 8, 8],
    "upsample_kernel_sizes": [16, 16, 16],
    "resblock_kernel_sizes": [3, 5],
    "resblock_dilation_sizes": [[1, 3, 5], [2, 1, 4]],  # upstream takes exactly three
    "pre_conv_kernel_size": 5,
    "post_conv_kernel_size": 7,
}


def write_tokenizer_json(folder, controls):
    """The control tokens come first."""
    tokens = [*controls, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES)]
    ids = {token: i for i, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(ids, list(MERGES)))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(controls)
    tokenizer.save(str(folder / "tokenizer.json"))
    return ids


def write_tiktoken(folder, controls, unused=0):
    """A byte's id is its value, and the control tokens come last."""
    tokens = [*(bytes([byte]) for byte in range(256)), *("".join(merge).encode() for merge in MERGES)]
    tokens += [b"\xff%d" % number for number in range(unused)]  # no UTF-8 has that byte
    lines = (b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens))
    (folder / "tokenizer.tiktoken").write_bytes(b"".join(lines))
    ids = {token: i for i, token in enumerate(controls, start=len(tokens))}
    write_json(folder / "special_tokens.json", ids)
    return ids


def weight_files(variant):
    version = variant.removesuffix("-ending")
    return {"model.pth": f"fish-{version}", "firefly-gan-vq-fsq-8x1024-21hz-generator.pth": f"fish-{version}-codec"}


def write_configs(variant, folder):
    """Returns the control tokens' ids."""
    version = variant.removesuffix("-ending")
    ids = {"1.4": write_tokenizer_json, "1.5": write_tiktoken}[version](folder, CONTROLS[version])
    write_json(folder / "config.json", CONFIG | OWN[version] | {"vocab_size": max(ids.values()) + 1})
    write_json(folder / "codec.json", CODEC)
    return ids


def build(variant, folder):
    ids = write_configs(variant, folder)

    # Only the token's embedding writes to the first channel, so the head can push the end token up or down for good.
    first = torch.eye(WIDTH)[0]

    def place_end(head):
        head[ids["<|im_end|>"]] = END_WEIGHTS[variant] * first
        return head

    rules = {
        r"embeddings": deviation(0.5),
        r"^(embeddings|codebook_embeddings|output)\.": lambda table: table * (1 - first),
        r"^embeddings\.": lambda table: table + 2 * first,
        r"^layers\..*\.(wo|w2)\.": lambda weight: weight * (1 - first[:, None]),
        r"output\.": times(2),
        r"^output\.": place_end,
        r"^(?!backbone|head|quantizer)": torch.Tensor.bfloat16,
        r"gamma|convs2.*weight": times(0.3),
        r"conv_post\.conv\.weight": lambda weight: 2 * (weight - weight.mean(-1, keepdim=True)),
    }
    write_listed_weights(folder, weight_files(variant), rules)
