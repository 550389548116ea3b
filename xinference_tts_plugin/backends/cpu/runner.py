"""Swaps a family's shared layers for kernels. Quantising them is the last of the inference passes."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import nn

from ...modeling.attention import PrefixAttention
from ...modeling.depth_decoder import DepthDecoder
from ...modeling.family import Codec
from ...modeling.passes import compute_weights, swap
from ...modeling.sampler import Sampler
from ...modeling.streaming import Conv
from ...modeling.transformer import Transformer
from ...utils.heap import return_freed_memory
from ..pytorch import TorchRunner
from ..runner import Placement
from .attention import KernelAttention
from .depth_decoder import KernelDepthDecoder
from .layers import KernelGelu, KernelLinear, kernel_conv
from .packing import SKIPPING
from .sampler import KernelSampler
from .thread_pool import ThreadPool, shared_pool
from .transformer import KernelTransformer
from .variants import Matrix, Variant, chosen_variant
from .weight_cache import WeightCache


def use_kernels(module: nn.Module, kind: type[Matrix], pool: ThreadPool, coarse: type[Matrix] | None = None) -> None:
    """Replace every layer under `module` that has a kernel, and make the rest float32."""

    def replacement_for(layer: nn.Module) -> nn.Module | None:
        match layer:
            case Transformer():
                return KernelTransformer(layer, kind, pool, coarse)
            case DepthDecoder():
                return KernelDepthDecoder(layer, kind, pool, coarse)
            case nn.GELU(approximate="tanh"):
                return KernelGelu(pool)
            case nn.Linear():
                return KernelLinear(layer, kind, pool)
            case Conv():
                return kernel_conv(layer, kind, pool)
            case PrefixAttention():
                return KernelAttention(kind, pool)
            case Sampler():
                return KernelSampler(layer)
        return None

    swap(module, replacement_for)
    compute_weights(module, empty=SKIPPING.get())
    module.float()


def int8_layers(codec: Codec, variant: Variant) -> list[str]:
    """The names of the codec's layers that may be quantised."""
    patterns = [codec.int8_safe, codec.int8_sensitive] if variant.fast_int8 else [codec.int8_safe]
    named = (name for name, layer in codec.named_modules() if isinstance(layer, nn.Linear))
    return [name for name in named if any(pattern and re.fullmatch(pattern, name) for pattern in patterns)]


class CpuRunner(TorchRunner):
    batch_invariant = True

    def convert(self, placement: Placement) -> None:
        variant, pool, model, codec = chosen_variant(), shared_pool(), self.family.model, self.family.codec
        self.name = f"numba-{variant.name}"
        kind = variant.float32 if placement.quantization == "exact" else variant.int8
        coarse = variant.int4 if placement.quantization == "int4" else None

        def convert_codec() -> None:
            for name in int8_layers(codec, variant):
                codec.set_submodule(name, KernelLinear(cast(nn.Linear, codec.get_submodule(name)), kind, pool))
            use_kernels(codec, variant.float32, pool)

        # One part at a time, so that a first load never holds both in private memory.
        cache = WeightCache(self.family, f"{variant.name} {placement.quantization}")
        cache.convert("model", model, lambda: use_kernels(model, kind, pool, coarse))
        cache.convert("codec", codec, convert_codec)
        return_freed_memory()

    @contextmanager
    def running(self, *, codec: bool = False) -> Iterator[None]:
        # PyTorch has little left to do, and its OpenMP threads would spin against ours after each operation.
        # Its setting also becomes the default for new threads, so another thread restores that default.
        restore = threading.Thread(target=torch.set_num_threads, args=(torch.get_num_threads(),))
        torch.set_num_threads(1)
        restore.start()
        restore.join()
        yield
