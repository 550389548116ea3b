"""What each quantisation costs on real weights: SmolLM2-135M through our transformer, against float32.

python -m benchmarks.quantization [FILE.gguf ...]

Seeded weights have no outliers, so they cannot rank the schemes. The text is from Python's own manual.
Each file is that model as llama.cpp has quantised it, and gets the schemes on top of its own error.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import torch
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from torch import Tensor, nn

from xinference_tts_plugin.backends.cpu.runner import use_kernels
from xinference_tts_plugin.backends.cpu.thread_pool import shared_pool
from xinference_tts_plugin.backends.cpu.variants import chosen_variant
from xinference_tts_plugin.backends.openvino.graph import Precision
from xinference_tts_plugin.backends.openvino.part import OpenVinoLinear
from xinference_tts_plugin.backends.openvino.runtime import Network, as_arrays
from xinference_tts_plugin.backends.openvino.transformer import OpenVinoTransformer
from xinference_tts_plugin.checkpoints.checkpoint import Checkpoint, without_weights
from xinference_tts_plugin.checkpoints.export import ExportedFile
from xinference_tts_plugin.checkpoints.gguf.file import GgufFile
from xinference_tts_plugin.checkpoints.gguf.language_model import DECODER_NAMES
from xinference_tts_plugin.checkpoints.names import WeightFile, under
from xinference_tts_plugin.modeling.config import Qwen2Config
from xinference_tts_plugin.modeling.passes import compute_weights, fuse_projections, linear_of, split_rope_halves
from xinference_tts_plugin.modeling.transformer import LLAMA_NAMES, Transformer

MODEL, WEIGHTS = "HuggingFaceTB/SmolLM2-135M", "model.safetensors"
TOPICS, TOKENS = ("objects", "execmodel", "debugger", "exceptions"), 384


def open_model(folder: Path, gguf: Path | None) -> tuple[nn.ModuleDict, Tensor]:
    """The transformer with its head, and the embedding table."""
    c = Qwen2Config.read(folder / "config.json")
    with without_weights():  # llama.cpp stores a Llama's q and k for interleaved RoPE
        stack = Transformer(c.transformer(c.rms_norm_eps, rope_interleaved=gguf is not None))
        stored = nn.ModuleDict({"stack": stack, "table": nn.Embedding(c.vocab_size, c.hidden_size)})
    names = under("stack", "model", LLAMA_NAMES) | {"table": "model.embed_tokens"}
    exported = {WEIGHTS: ExportedFile(gguf, GgufFile(gguf).tensors(DECODER_NAMES))} if gguf else {}
    Checkpoint(folder, [WeightFile(WEIGHTS, names)], exported).load(stored)
    for apply in (fuse_projections, split_rope_halves, compute_weights):
        apply(stored)
    table = stored["table"].weight.float()
    return nn.ModuleDict({"stack": stack, "head": linear_of(table)}).float().requires_grad_(False), table


def log_probabilities(model: nn.ModuleDict, x: Tensor) -> Tensor:
    slots = torch.arange(len(x))
    hidden = model["stack"](x, model["stack"].new_cache(*x.shape[:2]), slots, torch.zeros_like(slots))
    return model["head"](hidden).float().log_softmax(-1)


def use_openvino(model: nn.ModuleDict) -> None:
    for name, kind in ("stack", OpenVinoTransformer), ("head", OpenVinoLinear):
        arrays = as_arrays(kind.graph(model[name], Precision(int8=True), []))
        model[name] = kind(model[name], Network(arrays, "cpu"))


def schemes() -> dict[str, Callable[[nn.ModuleDict], None]]:
    variant, pool = chosen_variant(), shared_pool()
    return {
        "exact": lambda model: None,
        "Q8_0": lambda model: use_kernels(model, variant.q8, pool),
        "int8": lambda model: use_kernels(model, variant.int8, pool),
        "int4": lambda model: use_kernels(model, variant.int8, pool, variant.int4),
        "int8 on OpenVINO": use_openvino,
    }


@torch.inference_mode()
def main() -> None:
    folder = Path(snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer.json", WEIGHTS]))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = torch.tensor([tokenizer.encode(topics[name]).ids[:TOKENS] for name in TOPICS])
    original, table = open_model(folder, None)
    expected = log_probabilities(original, table[ids])
    perplexity = (-expected[:, :-1].gather(2, ids[:, 1:, None]).mean()).exp()
    print(f"{MODEL}, {ids.numel():,} tokens, perplexity {perplexity:.1f} in float32\n")

    print("| Weights | Scheme | Top-1 agreement | KL |\n|---|---|---|---|")
    for gguf in (None, *map(Path, sys.argv[1:])):
        stored, table = open_model(folder, gguf)
        for name, convert in schemes().items():
            convert(model := copy.deepcopy(stored))
            actual = log_probabilities(model, table[ids])
            agreement = (actual.argmax(-1) == expected.argmax(-1)).float().mean()
            divergence = (expected.exp() * (expected - actual)).sum(-1).mean()
            print(f"| {gguf.name if gguf else 'original'} | {name} | {agreement:.1%} | {divergence:.5f} |", flush=True)


if __name__ == "__main__":
    main()
