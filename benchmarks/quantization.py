"""What each quantisation costs on real weights: SmolLM2-135M through our transformer, against float32.

python -m benchmarks.quantization

Seeded weights have no outliers, so they cannot rank the schemes. The text is from Python's own manual.
"""

from __future__ import annotations

import copy
from pathlib import Path
from pydoc_data.topics import topics

import torch
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from torch import Tensor, nn

from xinference_tts_plugin.backends.cpu.runner import use_kernels
from xinference_tts_plugin.backends.cpu.thread_pool import shared_pool
from xinference_tts_plugin.backends.cpu.variants import chosen_variant
from xinference_tts_plugin.checkpoints.checkpoint import Checkpoint, without_weights
from xinference_tts_plugin.checkpoints.names import WeightFile, under
from xinference_tts_plugin.modeling.config import Qwen2Config
from xinference_tts_plugin.modeling.passes import compute_weights, fuse_projections, linear_of
from xinference_tts_plugin.modeling.transformer import LLAMA_NAMES, Transformer

MODEL = "HuggingFaceTB/SmolLM2-135M"
TOPICS, TOKENS = ("objects", "execmodel", "debugger", "exceptions"), 384


def log_probabilities(model: nn.ModuleDict, x: Tensor) -> Tensor:
    slots = torch.arange(len(x))
    hidden = model["stack"](x, model["stack"].new_cache(*x.shape[:2]), slots, torch.zeros_like(slots))
    return model["head"](hidden).float().log_softmax(-1)


@torch.inference_mode()
def main() -> None:
    folder = Path(snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]))
    c = Qwen2Config.read(folder / "config.json")
    with without_weights():
        stack, embedding = Transformer(c.transformer(c.rms_norm_eps)), nn.Embedding(c.vocab_size, c.hidden_size)
    names = under("stack", "model", LLAMA_NAMES) | {"table": "model.embed_tokens"}
    Checkpoint(folder, [WeightFile("model.safetensors", names)]).load(
        nn.ModuleDict({"stack": stack, "table": embedding})
    )
    fuse_projections(stack)
    compute_weights(stack)
    table = embedding.weight.float()
    exact = nn.ModuleDict({"stack": stack, "head": linear_of(table)}).float().requires_grad_(False)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = torch.tensor([tokenizer.encode(topics[name]).ids[:TOKENS] for name in TOPICS])
    expected = log_probabilities(exact, table[ids])
    perplexity = (-expected[:, :-1].gather(2, ids[:, 1:, None]).mean()).exp()
    print(f"{MODEL}, {ids.numel():,} tokens, perplexity {perplexity:.1f} in float32\n")

    variant = chosen_variant()
    schemes = {
        "int8": (variant.int8, None),
        "int4": (variant.int8, variant.int4),
        "every matrix in 4 bits": (variant.int4, None),
    }
    print("| Scheme | Top-1 agreement | KL |\n|---|---|---|")
    for name, (kind, coarse) in schemes.items():
        model = copy.deepcopy(exact)
        use_kernels(model, kind, shared_pool(), coarse)
        actual = log_probabilities(model, table[ids])
        agreement = (actual.argmax(-1) == expected.argmax(-1)).float().mean()
        print(f"| {name} | {agreement:.1%} | {(expected.exp() * (expected - actual)).sum(-1).mean():.4f} |", flush=True)


if __name__ == "__main__":
    main()
