"""The instruction sets that the kernels can be built for, and how each wants its matrices laid out.

A matrix is cut into tiles two vectors of outputs wide. Its Python class names its layout, so numba compiles and
caches a kernel once for each layout that it meets, and no instruction is ever emitted that was not asked for.
"""

import ctypes
import os
import sys
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from llvmlite import binding
from numba import config

from ...errors import unknown
from .primitives import ARM

GROUP = 64  # inputs that are rotated together and share a scale
# A group of int8 activations: its bytes, a float32 scale, and the int32 that undoes the weights' offset.
GROUP_BYTES = GROUP + 8
WIDE_GROUP = 128  # inputs that share a scale in int16; a row's last group may be shorter
WIDE_GROUP_BYTES = 4 + 2 * WIDE_GROUP  # of activations: a float32 scale, then the values
# int8 and int4 are dealt out over this many planes, since a core reads several streams faster than it reads one.
PLANES = 4
AT_HWCAP, HWCAP_ASIMDDP = 16, 1 << 20  # how Linux on ARM reports the dot product


class Matrix(NamedTuple):
    """One matrix for each layer."""

    tiles: np.ndarray  # uint8 [layers, planes, tiles, bytes]
    scales: np.ndarray  # bfloat16 as int16 [layers, tiles, groups * columns]; floats have no groups
    bias: np.ndarray  # float32 [layers, tiles, columns]


class Float512(Matrix): ...


class Float256(Matrix): ...


class Int16Vnni(Matrix): ...


class Int16Avx2(Matrix): ...


class Q8Vnni(Matrix): ...


class Q8Avx2(Matrix): ...


class Q8Plain(Matrix): ...


class Int8Vnni(Matrix): ...


class Int8Avx2(Matrix): ...


class Int8Neon(Matrix): ...


class Int8Plain(Matrix): ...


class Int4Vnni(Matrix): ...


class Int4Avx2(Matrix): ...


class Int4Neon(Matrix): ...


class Int4Plain(Matrix): ...


@dataclass(frozen=True)
class Layout:
    lanes: int  # floats in a vector, which on ARM is a pair of registers
    rows: tuple[int, ...]  # how many a tile serves at once: as many as the registers allow, then the remainders
    dot: Literal["vnni", "avx2", "neon", "plain"] | None = None  # None: float32
    bits: int = 32  # of a weight
    offset: float = 0  # added to the stored weights, since x86 multiplies unsigned bytes by signed ones
    q8: bool = False  # the inputs are 16 bits, and the weights are as in GGUF's Q8_0, with float32 scales

    @property
    def columns(self) -> int:
        return 2 * self.lanes

    @property
    def prefetch(self) -> int:
        """Bytes ahead of the weights in hand. AVX-512 (on Zen 5) gains by a distance that slows AVX2 (on Zen 3)."""
        return 8192 if self.lanes == 16 else 2048


LAYOUTS: dict[Any, Layout] = {
    Float512: Layout(16, (8, 4, 2, 1)),
    Float256: Layout(8, (6, 4, 2, 1)),  # six rows fill AVX2's 16 registers, and NEON's 32 of half the size
    Int16Vnni: Layout(16, (8, 4, 2, 1), "vnni", 16),
    Int16Avx2: Layout(8, (6, 4, 2, 1), "avx2", 16),
    Q8Vnni: Layout(16, (8, 4, 2, 1), "vnni", 16, q8=True),
    Q8Avx2: Layout(8, (4, 2, 1), "avx2", 16, q8=True),
    Q8Plain: Layout(8, (2, 1), "plain", 16, q8=True),
    Int8Vnni: Layout(16, (8, 4, 2, 1), "vnni", 8, offset=128),
    Int8Avx2: Layout(8, (4, 2, 1), "avx2", 8, offset=128),
    Int8Neon: Layout(8, (4, 2, 1), "neon", 8),
    Int8Plain: Layout(8, (2, 1), "plain", 8),
    Int4Vnni: Layout(16, (8, 4, 2, 1), "vnni", 4, offset=7.5),
    Int4Avx2: Layout(8, (4, 2, 1), "avx2", 4, offset=7.5),
    Int4Neon: Layout(8, (4, 2, 1), "neon", 4, offset=7.5),
    Int4Plain: Layout(8, (2, 1), "plain", 4, offset=7.5),
}


@dataclass(frozen=True)
class Variant:
    name: str
    features: frozenset[str]
    float32: type[Matrix]
    int8: type[Matrix]
    int4: type[Matrix]
    q8: type[Matrix]
    int16: type[Matrix] | None = None  # where it is faster than float32
    fast_int8: bool = False  # its int8 products are much faster than any wider ones


AVX512_VNNI = frozenset({"avx512f", "avx512bw", "avx512vnni"})
VARIANTS = (
    Variant("vnni", AVX512_VNNI, Float512, Int8Vnni, Int4Vnni, Q8Vnni, Int16Vnni, fast_int8=True),
    Variant("avx2", frozenset({"avx2", "fma"}), Float256, Int8Avx2, Int4Avx2, Q8Avx2, Int16Avx2),
    Variant("neon", frozenset({"dotprod"}), Float256, Int8Neon, Int4Neon, Q8Plain, fast_int8=True),
    Variant("plain", frozenset(), Float256, Int8Plain, Int4Plain, Q8Plain),
)


def _arm_features() -> set[str]:
    """From the operating system, because LLVM's list of an ARM host's features leaves the dot product out."""
    if sys.platform == "linux":
        return {"dotprod"} if ctypes.CDLL(None).getauxval(AT_HWCAP) & HWCAP_ASIMDDP else set()
    return {"dotprod"} if sys.platform == "darwin" else set()  # all Apple silicon has it


def _x86_features() -> set[str]:
    try:
        flags = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
    except RuntimeError:  # LLVM cannot tell on this platform
        flags = ""
    return {flag[1:] for flag in flags.split(",") if flag.startswith("+") and config.ENABLE_AVX}


def available_variants() -> dict[str, Variant]:
    """Those that this processor can run, best first. An instruction that it lacks would abort the process."""
    features = _arm_features() if ARM else _x86_features()
    return {variant.name: variant for variant in VARIANTS if variant.features <= features}


def chosen_variant() -> Variant:
    available = available_variants()
    name = os.environ.get("XINFERENCE_TTS_KERNELS") or next(iter(available))
    if name not in available:
        raise unknown("XINFERENCE_TTS_KERNELS for this processor:", name, available)
    return available[name]
