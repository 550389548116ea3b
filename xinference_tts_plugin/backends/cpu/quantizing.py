"""Floats to integers, for weights at load and for activations in each product.

In 8 bits or fewer, both sides go through the same Hadamard rotation, which cancels in the product. It spreads a group's
outliers over the whole group, so that the group's scale wastes few bits.

In int16 a group is scaled by its Euclidean norm. No dot product exceeds the product of the norms, so it fits an int32.
"""

from typing import Any

import numpy as np
import scipy.linalg
import torch
import torch.nn.functional as F
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from ...modeling.sampler import GOLDEN
from .jit import leaf
from .primitives import F32, I8, I32, bits_of_float, call
from .variants import GROUP, LAYOUTS, WIDE_GROUP, WIDE_GROUP_BYTES, Layout
from .vectors import Code, Vector

# Signs with no pattern come first, or what a group's values have in common would gather in one place.
SIGNS = [1.0 - 2 * (GOLDEN >> lane & 1) for lane in range(GROUP)]
ROTATION = torch.tensor(SIGNS)[:, None] * torch.tensor(scipy.linalg.hadamard(GROUP)) / GROUP
INPUT_NORM, WEIGHT_NORM = 32700, 65400  # of a group in int16, with room for its rounding


def quantize_wide_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """[..., inputs] to values as int16 [..., inputs made even], and scales as bfloat16 [..., groups]."""
    inputs = weight.shape[-1]
    groups = F.pad(weight, (0, -inputs % WIDE_GROUP)).unflatten(-1, (-1, WIDE_GROUP))
    scales = torch.maximum(groups.norm(dim=-1) / WEIGHT_NORM, groups.abs().amax(-1) / 32767)
    scales = (1.004 * scales).clamp_(min=1e-30).bfloat16()
    return (groups / scales[..., None]).round_().to(torch.int16).flatten(-2)[..., : inputs + inputs % 2], scales


@leaf
def quantize_wide(x: np.ndarray, out: np.ndarray) -> None:
    """Write a row into int16 `out`, each group after the two halves of its scale."""
    out[-1] = 0  # an odd row's padding
    for group in range(-(-len(x) // WIDE_GROUP)):
        source, target = x[group * WIDE_GROUP : (group + 1) * WIDE_GROUP], out[group * WIDE_GROUP_BYTES // 2 :]
        squares = np.float32(1e-30)
        for i in range(len(source)):
            squares += source[i] * source[i]
        scale = np.sqrt(squares) / np.float32(INPUT_NORM)
        target[0], target[1] = bits_of_float(scale), bits_of_float(scale) >> 16
        values, inverse = target[2:], np.float32(1) / scale
        for i in range(len(source)):
            values[i] = np.int16(np.rint(source[i] * inverse))


def quantize_weights(weight: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """[..., inputs] to values as uint8 [..., groups, GROUP], and scales as bfloat16 [..., groups, 1]."""
    groups = F.pad(weight, (0, -weight.shape[-1] % GROUP)).unflatten(-1, (-1, GROUP)) @ ROTATION
    largest = groups.abs().amax(-1, keepdim=True).clamp_(min=1e-30)
    if layout.bits == 8:
        scales = (largest * (1.004 / 127)).bfloat16()  # a little over, so that its rounding overflows no weight
        values = groups.div_(scales).round_().to(torch.int8).view(torch.uint8)
        return values.add_(int(layout.offset)), scales

    def levels(scales: Tensor) -> Tensor:
        return (groups / scales).floor_().clamp_(-8, 7).add_(0.5)

    # With sixteen levels it pays to clip the largest weight, and then to fit the scale to the levels that came of it.
    scales = largest / 8.4
    for _ in range(2):
        chosen = levels(scales)
        fitted = torch.linalg.vecdot(chosen, groups) / torch.linalg.vecdot(chosen, chosen)
        scales = fitted[..., None].clamp_(min=1e-30)
    scales = scales.bfloat16()
    return levels(scales).add_(layout.offset).to(torch.uint8), scales


@intrinsic
def quantize_group(typing: Any, matrix: Any, x: Any, out: Any) -> Any:
    """Write up to `GROUP` floats from the start of x into out, as int8 with a scale and `matrix`'s offset."""
    floats, ints = Vector(F32, GROUP), Vector(I32, GROUP)
    layout = LAYOUTS[matrix.instance_class]

    def emit(context: Any, b: Any, signature: Any, values: Any) -> None:
        code = Code(context, b)
        (source, (size,), _), (target, _, _) = (code.array(signature.args[i], values[i]) for i in (1, 2))
        mask = code.mask(range(GROUP), b.trunc(size, I32))
        group = b.fmul(code.load_some(source, floats, mask), floats(SIGNS))
        for bit in (1 << power for power in range(GROUP.bit_length() - 1)):
            signs = floats([-1.0 if lane & bit else 1.0 for lane in range(GROUP)])
            group = code.fma(group, signs, code.pick(group, [lane ^ bit for lane in range(GROUP)]))
        # Compared as integers, a NaN is the largest magnitude, and so it reaches the scale.
        sizes = b.and_(b.bitcast(group, ints), ints([0x7FFFFFFF] * GROUP))
        if (layout.dot, layout.bits) == ("avx2", 8):
            # It adds two products with weights of up to 255 in an int16, so two neighbours may add up to 126 and
            # their rounding. That costs a third of a bit, and saves moving each weight's sign onto its input.
            pairs = b.fadd(group, code.pick(group, [lane ^ 1 for lane in range(GROUP)]))
            pairs = b.and_(b.bitcast(b.fmul(pairs, floats([127 / 126] * GROUP)), ints), ints([0x7FFFFFFF] * GROUP))
            sizes = call(b, f"llvm.smax.v{GROUP}i32", ints, sizes, pairs)
        largest = b.fadd(b.bitcast(call(b, f"llvm.vector.reduce.smax.v{GROUP}i32", I32, sizes), F32), F32(2.0**-100))
        scaled = b.fmul(group, code.splat(b.fdiv(F32(127), largest), GROUP))
        rounded = b.fptosi(call(b, f"llvm.rint.v{GROUP}f32", floats, scaled), ints)
        code.store(b.trunc(rounded, Vector(I8, GROUP)), target)
        code.store(b.fdiv(largest, F32(127)), target, GROUP)
        total = call(b, f"llvm.vector.reduce.add.v{GROUP}i32", I32, rounded)
        code.store(b.sdiv(b.mul(total, I32(int(-2 * layout.offset))), I32(2)), target, GROUP + 4)

    return types.void(matrix, x, out), emit
