"""What the layouts share: a transformer's sizes and tensor names, and a byte-level BPE."""

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from gguf import TokenType

from ..names import under
from .file import GgufFile

BYTES = 256  # the first tokens

ATTENTION_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_norm": f"attn_{part}_norm" for part in "qk"},
}
BLOCK_NAMES = ATTENTION_NAMES | {f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")}
SIZES = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "rope_theta": "rope.freq_base",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
}
DECODER_NAMES = {
    "model.embed_tokens": "token_embd",
    **under("model.layers.{i}", "blk.{i}", BLOCK_NAMES),
    "model.norm": "output_norm",
    "lm_head": "output",
}


def as_json(value: Any) -> bytes:
    return json.dumps(value).encode()


def stack_config(file: GgufFile, prefix: str) -> dict[str, Any]:
    sizes = SIZES | ({"head_dim": "attention.key_length"} if f"{prefix}.attention.key_length" in file else {})
    return {name: file[f"{prefix}.{key}"] for name, key in sizes.items()}


def tokenizer_files(file: GgufFile) -> dict[str, bytes]:
    tokens = list(zip(file["tokenizer.ggml.tokens"], file["tokenizer.ggml.token_type"], strict=True))
    vocab = {token: number for number, (token, kind) in enumerate(tokens) if kind == TokenType.NORMAL}
    special = (TokenType.CONTROL, TokenType.USER_DEFINED)
    added = [{"id": number, "content": token} for number, (token, kind) in enumerate(tokens) if kind in special]
    merges = restored_merges(list(vocab), file["tokenizer.ggml.merges"])
    return {
        "vocab.json": as_json(vocab),
        "merges.txt": "".join(f"{merge}\n" for merge in merges).encode(),
        "tokenizer.json": as_json({"model": {"vocab": vocab}, "added_tokens": added}),
    }


def restored_merges(tokens: Sequence[str], stored: Sequence[str]) -> list[str]:
    """A converter may drop the merges that start with "#", as if they were comments.

    The merges make the tokens in order, so the earlier ones split a lost merge's token into its two halves.
    """
    by_token = {merge.replace(" ", ""): merge for merge in stored}
    ranks: dict[str, int] = {}
    for token in tokens[BYTES:]:
        merge = by_token.get(token) or " ".join(_split(token, ranks))
        if merge.count(" ") != 1:
            raise ValueError(f"no merge makes the token {token!r}")
        ranks[merge] = len(ranks)
    return list(ranks)


def _split(token: str, ranks: Mapping[str, int]) -> list[str]:
    parts = list(token)
    while known := [(ranks[pair], i) for i, pair in enumerate(map(" ".join, pairwise(parts))) if pair in ranks]:
        _, i = min(known)
        parts[i : i + 2] = [parts[i] + parts[i + 1]]
    return parts
