"""One stream on the CPU, stage by stage, beside what this machine's memory and arithmetic allow.

python -m benchmarks.limits FOLDER [FOLDER ...]

The work is counted as the model defines it, so a convolution that takes a short cut can come out under 1x.
The stages take turns here, each with all the cores.
"""

from __future__ import annotations

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numba import njit
from torch import nn

from xinference_tts_plugin import Model, load
from xinference_tts_plugin.backends.cpu import depth_decoder, layers, runner, transformer
from xinference_tts_plugin.backends.cpu.attention import KernelAttention
from xinference_tts_plugin.backends.cpu.thread_pool import shared_pool
from xinference_tts_plugin.backends.cpu.variants import chosen_variant
from xinference_tts_plugin.backends.threads import thread_count
from xinference_tts_plugin.modeling.sampler import SamplingBatch

from .compare import TEXT

GIGA = 1e9


def rate_of(amount: float, work: Callable[[], object], tries: int = 5) -> float:
    def seconds() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return amount / median(seconds() for _ in range(tries))


@njit(nogil=True)
def _read(rows: np.ndarray) -> int:
    """Four streams at once, which some cores read faster than one."""
    seen = np.int32(0)
    for i in range(rows.shape[1]):
        seen = np.int32(seen | rows[0, i] | rows[1, i] | rows[2, i] | rows[3, i])
    return seen


@torch.inference_mode()
def machine() -> dict[str, float]:
    """Bytes a second from memory, and operations a second in float32 and in int8."""
    threads, variant = thread_count(), chosen_variant()
    memory = np.ones((threads, 4, 2**26 // threads), np.int32)
    with ThreadPoolExecutor(threads) as pool:
        read = max(rate_of(memory.nbytes, lambda how=how: list(pool.map(how, memory))) for how in (np.max, _read))
    x, layer = torch.randn(1536, 1024), nn.Linear(1024, 1024)
    floats, integers = (layers.KernelLinear(layer, kind, shared_pool()) for kind in (variant.float32, variant.int8))
    theirs = partial(nn.functional.conv1d, x.T.contiguous(), layer.weight[:, :, None])  # this one goes to oneDNN
    rate = partial(rate_of, 2 * x.numel() * 1024)
    return {
        "read": read,
        "float32": max(map(rate, [partial(floats, x), partial(layer, x), theirs])),
        "int8": rate(partial(integers, x)),
    }


def _bytes(*matrices: Any) -> int:
    return sum(matrix.tiles.nbytes + matrix.scales.nbytes for matrix in matrices)


def frame_bytes(model: nn.Module) -> int:
    """The weights that one frame reads. What only builds prompts is kept in an `nn.Sequential`."""
    total = 0
    for part in model.children():
        match part:
            case layers.KernelLinear():
                total += _bytes(part.matrix)
            case transformer.KernelTransformer():
                total += _bytes(*part.weights[:4])
            case depth_decoder.KernelDepthDecoder():
                one_head = _bytes(part.heads) // len(part.heads.bias)
                total += part.count * (_bytes(*part.transformer.weights[:4], part.projection) + one_head)
    return total


@contextmanager
def counting(family: Any) -> Iterator[Counter[str]]:
    """The steps, the seconds of their kernels, and the codec's operations."""
    counts = Counter[str]()
    quantised = {
        layer for layer in family.codec.modules() if type(getattr(layer, "matrix", None)) is chosen_variant().int8
    }
    inside = False  # a frame, and not a prompt or the codec

    def timed(kernel: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            start, result = time.perf_counter(), kernel(*arguments)
            counts["kernels"] += (time.perf_counter() - start) * inside
            return result

        return run

    def enter(layer: nn.Module, inputs: Any) -> None:
        nonlocal inside
        inside = layer is family.model.backbone and inputs[0].shape[1] == 1
        counts["steps"] += inside

    def compute(layer: nn.Module, inputs: Any, output: torch.Tensor) -> None:
        match layer:
            case layers.KernelLinear():
                terms = layer.inputs
            case layers.KernelConv():
                taps = (layer.left + layer.right) // layer.dilation + 1
                terms = taps * (1 if isinstance(layer, layers.DepthwiseConv) else layer.inputs)
            case layers.KernelGroupedConv():
                terms = (layer.reach + 1) * layer.inputs // layer.groups
            case KernelAttention():
                terms = 2 * float(inputs[3].float().mean())
            case transformer.KernelTransformer():
                c = layer.config
                terms = c.layers * (c.head_dim * (c.heads + sum(c.qkv_heads)) + 3 * c.mlp_width)
            case _:
                return
        counts["int8" if layer in quantised else "float32"] += 2 * terms * output.numel()

    with ExitStack() as stack:
        for module, name in (transformer, "forward"), (layers, "linear"), (depth_decoder, "_generate"):
            stack.enter_context(patch.object(module, name, timed(getattr(module, name))))
        for part in family.model.backbone, family.codec:
            stack.enter_context(part.register_forward_pre_hook(enter))
        for layer in family.codec.modules():
            if hasattr(layer, "matrix") or not list(layer.children()):
                stack.enter_context(layer.register_forward_hook(compute))
        yield counts


def sampling_seconds(model: nn.Module) -> float:
    """What a frame's draws take inside the small stack's kernel, where they cannot be timed."""
    draw = SamplingBatch(
        torch.tensor([[0.9, 50, 0.9, 1]]), *torch.zeros(2, 1, dtype=torch.int64), torch.zeros(1, dtype=bool)
    )
    writers = (part for part in model.children() if isinstance(part, depth_decoder.KernelDepthDecoder))
    return sum(w.count / rate_of(1, partial(model.sampler, torch.randn(1, w.ids), draw, 0)) for w in writers)


def take(model: Model, frames: int) -> list[float]:
    """The machine is measured on both sides of the speech, since a shared one changes from minute to minute."""
    family: Any = model._family
    before = machine()
    with counting(family) as counts:
        speech = model.stream(TEXT, seed=0, max_new_tokens=frames).collect()
    rates = {name: (rate + before[name]) / 2 for name, rate in machine().items()}
    stages, steps = speech.timings.stages, counts["steps"]  # Spark-TTS spends some steps on a speaker, not on frames
    stepping = stages["big_stack"] + stages["small_stack"] + stages["host"]
    transformers = counts["kernels"] - steps * sampling_seconds(family.model)
    return [
        speech.timings.real_time_factor,
        *(1000 * stages[stage] / steps for stage in ("big_stack", "small_stack")),
        1000 * stages["codec"] / speech.codes.shape[1],
        transformers / (steps * frame_bytes(family.model) / rates["read"]),
        stages["codec"] / sum(counts[kind] / rates[kind] for kind in ("float32", "int8")),
        (stepping - transformers) / (stepping + stages["codec"]),
        *(rate / GIGA for rate in rates.values()),
    ]


def row(folder: Path, quantization: str, seconds: float, takes: int) -> str:
    with (
        patch.object(runner, "overlap_pays", return_value=False),
        load(folder, "cpu", quantization=quantization) as model,
    ):
        model.stream(TEXT, max_new_tokens=1).collect()  # leaves the prompt in the cache
        frames = round(seconds / model._engine.limits.frame_seconds)
        figures = np.median([take(model, frames) for _ in range(takes)], axis=0)
    cells = "{:.2f} | {:.1f} | {:.1f} | {:.1f} | {:.2f}x | {:.2f}x | {:.1%} | {:.0f}, {:.0f}, {:.0f}".format(*figures)
    return f"| {folder.name} {quantization} | {cells} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=4, help="of audio (default 4)")
    parser.add_argument("--takes", type=int, default=3, help="whose medians are shown (default 3)")
    parser.add_argument("--quantization", action="append", choices=["int8", "int4"])
    arguments = parser.parse_args()
    print(
        "| Model | RTF | Big stack, ms a frame | Small stack | Codec | Transformers / reading | Codec / arithmetic "
        "| Python and sampling | GB/s, GFLOP/s, int8 GOP/s |\n" + "|---" * 9 + "|"
    )
    for folder in arguments.folders:
        for quantization in arguments.quantization or ["int8"]:
            print(row(folder, quantization, arguments.seconds, arguments.takes), flush=True)


if __name__ == "__main__":
    main()
