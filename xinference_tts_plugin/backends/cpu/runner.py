"""Swaps a family's shared layers for kernels. Quantising them is the last of the inference passes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from ...modeling.attention import PrefixAttention
from ...modeling.depth_decoder import DepthDecoder
from ...modeling.family import Codec, FrameFamily
from ...modeling.passes import compute_weights, swap
from ...modeling.sampler import Sampler
from ...modeling.streaming import Conv, StreamState
from ...modeling.transformer import Transformer
from ...utils.heap import return_freed_memory
from ..conversion_cache import ConversionCache
from ..pytorch import TorchRunner
from ..q8 import Q8
from ..runner import Batch, Placement, StepOutput
from ..threads import keep_pytorch_on_this_thread
from .attention import KernelAttention
from .depth_decoder import KernelDepthDecoder
from .layers import KernelGelu, KernelGroupedConv, KernelLinear, kernel_conv
from .overlap import overlap_pays
from .packing import SKIPPING
from .sampler import KernelSampler
from .thread_pool import ThreadPool, shared_pool
from .transformer import KernelTransformer
from .variants import Matrix, Variant, chosen_variant
from .weight_cache import convert_cached


def _kernel_for(
    layer: nn.Module, kind: type[Matrix], pool: ThreadPool, coarse: type[Matrix] | None
) -> nn.Module | None:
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
        case nn.Conv1d(stride=(1,), padding=(0,), dilation=(1,), bias=Tensor()) if layer.groups > 1:
            return KernelGroupedConv(layer, kind, pool)
        case PrefixAttention():
            return KernelAttention(layer, kind, pool)
        case Sampler():
            return KernelSampler(layer)
    return None


def use_kernels(module: nn.Module, kind: type[Matrix], pool: ThreadPool, coarse: type[Matrix] | None = None) -> None:
    """Replace every layer under `module` that has a kernel, and make the rest float32."""
    swap(module, lambda layer: _kernel_for(layer, kind, pool, coarse))
    compute_weights(module, empty=SKIPPING.get())
    module.float()


def quantize_codec(codec: Codec, variant: Variant, pool: ThreadPool) -> None:
    """Replace the layers that the codec allows in integers, where the processor gains by that.

    Keys and values that it caches become bfloat16, whose rounding is far smaller than int8's.
    """
    sensitive = variant.int8 if variant.fast_int8 else None
    choices = (codec.int8_safe, variant.int8), (codec.int8_sensitive, sensitive), (codec.int16_safe, variant.int16)
    kinds: dict[int, type[Matrix]] = {}  # by the layer's id, so that each is freed once it is replaced
    for name, layer in codec.named_modules():
        if isinstance(layer, PrefixAttention):
            layer.cache_dtype = torch.bfloat16
        for pattern, kind in choices:
            if (
                kind
                and pattern
                and re.fullmatch(pattern, name)
                and isinstance(layer, nn.Linear | nn.Conv1d | Transformer)
            ):
                kinds.setdefault(id(layer), kind)
    swap(codec, lambda layer: _kernel_for(layer, kinds[id(layer)], pool, None) if id(layer) in kinds else None)


class CpuRunner(TorchRunner):
    batch_invariant = True

    def __init__(self, family: FrameFamily, placement: Placement, max_batch: int | None) -> None:
        self._pool = shared_pool()
        super().__init__(family, placement, max_batch)
        self.concurrent_codec = overlap_pays(family.model.backbone, self._pool)

    def convert(self, placement: Placement) -> None:
        variant, pool, model, codec = chosen_variant(), self._pool, self.family.model, self.family.codec
        self.name = f"numba-{variant.name}"
        kind = {"exact": variant.float32, Q8: variant.q8}.get(placement.quantization, variant.int8)
        coarse = variant.int4 if placement.quantization == "int4" else None

        def convert_codec() -> None:
            if placement.quantization != "exact":
                quantize_codec(codec, variant, pool)
            use_kernels(codec, variant.float32, pool)

        # One part at a time, so that a first load never holds both in private memory.
        cache = ConversionCache(self.family, "cpu", f"{variant.name} {placement.quantization}")
        convert_cached(cache, "model", model, lambda: use_kernels(model, kind, pool, coarse))
        convert_cached(cache, "codec", codec, convert_codec)
        return_freed_memory()

    @contextmanager
    def running(self, *, codec: bool = False) -> Iterator[None]:
        keep_pytorch_on_this_thread()
        if codec:
            self._pool.use_second_lane()
        yield

    def prefill(self, x: Tensor, slot: int, start: int) -> None:
        with self._pool.calling():
            super().prefill(x, slot, start)

    def step(self, x: Tensor, batch: Batch) -> StepOutput:
        with self._pool.calling():
            return super().step(x, batch)

    def decode(self, codes: np.ndarray, state: StreamState) -> np.ndarray:
        with self._pool.calling():
            return super().decode(codes, state)

    def decode_stepwise(self, codes: np.ndarray, state: StreamState) -> Iterator[np.ndarray]:
        steps = super().decode_stepwise(codes, state)
        while True:
            with self._pool.calling():
                samples = next(steps, None)
            if samples is None:
                return
            yield samples
