"""Swaps a family's shared layers for kernels: int8 in the frame model, float32 in the codec."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from ...modeling.attention import PrefixAttention
from ...modeling.depth_decoder import CodeWriter
from ...modeling.family import FrameFamily
from ...modeling.sampler import Sampler
from ...modeling.streaming import Conv
from ...modeling.transformer import Transformer
from ...utils.heap import return_freed_memory
from ..runner import Runner, swap
from .attention import KernelAttention
from .codebooks import KernelWriter
from .layers import KernelGelu, KernelLinear, kernel_conv
from .sampler import KernelSampler
from .thread_pool import Team, shared_team
from .transformer import KernelTransformer
from .variants import Matrix, Variant, chosen_variant


def use_kernels(module: nn.Module, kind: type[Matrix], team: Team, coarse: type[Matrix] | None = None) -> None:
    """Replace every layer under `module` that has a kernel, and make the rest float32."""

    def stand_in(layer: nn.Module) -> nn.Module | None:
        match layer:
            case Transformer():
                return KernelTransformer(layer, kind, team, coarse)
            case CodeWriter():
                return KernelWriter(layer, kind, team, coarse)
            case nn.GELU(approximate="tanh"):
                return KernelGelu(team)
            case nn.Linear():
                return KernelLinear(layer, kind, team)
            case Conv():
                return kernel_conv(layer, kind, team)
            case PrefixAttention():
                return KernelAttention(kind, team)
            case Sampler():
                return KernelSampler(layer)
        return None

    swap(module, stand_in)
    module.float()


def int8_parts(family: FrameFamily, variant: Variant) -> list[nn.Module]:
    """The parts of the codec that are quantised."""
    parts = [family.tolerant, family.sensitive if variant.fast_int8 else None]
    return [part for part in parts if part is not None]


class CpuRunner(Runner):
    invariant = True

    def __init__(self, family: FrameFamily, rows: int, quantization: str) -> None:
        self.variant, team = chosen_variant(), shared_team()
        use_kernels(family.model, self.variant.int8, team, self.variant.int4 if quantization == "int4" else None)
        for part in int8_parts(family, self.variant):
            use_kernels(part, self.variant.int8, team)
        use_kernels(family.codec, self.variant.float32, team)
        return_freed_memory()
        super().__init__(family, torch.device("cpu"), rows)

    @property
    def name(self) -> str:
        return f"numba-{self.variant.name}"

    @contextmanager
    def running(self, *, codec: bool = False) -> Iterator[None]:
        # What is left to PyTorch is small, and its OpenMP threads would spin against ours after each operation.
        # Its setting holds for the calling thread and for threads to come, so another thread puts the latter back.
        restore = threading.Thread(target=torch.set_num_threads, args=(torch.get_num_threads(),))
        torch.set_num_threads(1)
        restore.start()
        restore.join()
        yield
