"""The shared sampler as one Triton kernel. PyTorch needs about seventy, and a frame samples up to sixteen times.

It does not sort. The ids that top-k and top-p keep are the first of the ranking, so it takes the winner of the race
among all ids, and while that one is not kept, runs the race again among those that rank above it.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...modeling import sampler
from ...modeling.sampler import Sampler, SamplingBatch, TopPMode

GOLDEN, NOISE_BITS, REDRAW = map(tl.constexpr, (sampler.GOLDEN, sampler.NOISE_BITS, sampler.REDRAW))
SHIFT_1, FACTOR_1, SHIFT_2, FACTOR_2 = (tl.constexpr(number) for step in sampler.MIX for number in step)
AFTER_TOP_K, UNTEMPERED = tl.constexpr(TopPMode.AFTER_TOP_K.value), tl.constexpr(TopPMode.UNTEMPERED.value)
NEVER = tl.constexpr(-torch.inf)


@triton.jit
def _top_bits(x, shift: tl.constexpr):  # type: ignore[no-untyped-def]
    return (x.to(tl.uint64) >> shift).to(tl.int64)


@triton.jit
def _mix(x):  # type: ignore[no-untyped-def]
    x = (x ^ _top_bits(x, SHIFT_1)) * FACTOR_1
    return (x ^ _top_bits(x, SHIFT_2)) * FACTOR_2


@triton.jit
def _gumbel_noise(seed, step, codebook, ids):  # type: ignore[no-untyped-def]
    key = _mix(_mix(seed + GOLDEN) + (step * 256 + codebook) * GOLDEN)
    bits = _top_bits(_mix(key + ids.to(tl.int64) * GOLDEN), 64 - NOISE_BITS)
    return -tl.log(-tl.log((bits.to(tl.float32) + 0.5) / 2**NOISE_BITS))


@triton.jit
def _sum_of_largest(shares, count):  # type: ignore[no-untyped-def]
    """Positive floats are in the order of their bits, so the least of them can be found bit by bit."""
    bits, least = shares.to(tl.int32, bitcast=True), tl.full([], 0, tl.int32)
    for place in range(31):
        trial = least | 1 << 30 - place
        least = tl.where(tl.sum((bits >= trial).to(tl.int32)) >= count, trial, least)
    ties = count - tl.sum((bits > least).to(tl.int32))
    return tl.sum(tl.where(bits > least, shares, 0)) + ties * least.to(tl.float32, bitcast=True)


@triton.jit(do_not_specialize=["codebook"])
def _sample(  # type: ignore[no-untyped-def]
    logits,
    settings,
    seeds,
    steps,
    not_finite,
    seen,
    banned,
    repeated,
    out,
    codebook,
    MODE: tl.constexpr,
    IDS: tl.constexpr,
    LANES: tl.constexpr,
):
    row, ids = tl.program_id(0), tl.arange(0, LANES)
    cells, inside = row * IDS + ids, ids < IDS
    temperature, top_p = tl.load(settings + 4 * row), tl.load(settings + 4 * row + 2)
    top_k, penalty = tl.load(settings + 4 * row + 1), tl.load(settings + 4 * row + 3)
    seed, step = tl.load(seeds + row), tl.load(steps + row)

    x = tl.load(logits + cells, inside, 0).to(tl.float32)
    finite = tl.abs(x) < -NEVER
    tl.store(not_finite + row, 1, tl.min(finite.to(tl.int32)) == 0)
    x = tl.where(finite, x, 0)
    if seen is not None:
        x = tl.where(tl.load(seen + cells, inside, 0), tl.where(x < 0, x * penalty, x / penalty), x)
    if banned is not None:
        x = tl.where(tl.load(banned + cells, inside, 0), NEVER, x)
    x = tl.where(inside, x, NEVER)

    top = tl.max(x)
    lead = tl.where(x == top, 0, x - top)
    tempered = lead / tl.where(temperature > 0, temperature, 1)
    shares = tl.exp(lead if MODE == UNTEMPERED else tempered)
    count = tl.where((top_k > 0) & (top_k < IDS), top_k, IDS).to(tl.int32)
    total = tl.sum(shares)
    if MODE == AFTER_TOP_K:  # noqa: SIM102 (only this condition is decided at compile time)
        if (top_p < 1) & (count < IDS):
            total = _sum_of_largest(shares, count)

    race = tl.where(temperature > 0, tempered + _gumbel_noise(seed, step, codebook, ids), lead)
    winner, rejected = tl.full([], 0, tl.int32), tl.full([], 1, tl.int1)
    while rejected:
        winner = tl.argmax(race, 0)
        logit = tl.max(tl.where(ids == winner, x, NEVER))
        above = (x > logit) | ((x == logit) & (ids < winner))
        rank = tl.sum(above.to(tl.int32))
        if MODE == UNTEMPERED:
            in_nucleus = tl.sum(tl.where(above | (ids == winner), shares, 0)) <= top_p * total
        else:
            in_nucleus = tl.sum(tl.where(above, shares, 0)) < top_p * total
        rejected = (rank > 0) & ((rank >= count) | ((top_p < 1) & ~in_nucleus))
        race = tl.where(above, race, NEVER)

    if repeated is not None:
        rest = tl.where(ids == winner, NEVER, tempered + _gumbel_noise(seed, step, REDRAW + codebook, ids))
        redraws = tl.load(repeated + row * IDS + winner) & (temperature > 0) & (tl.max(rest) > NEVER)
        winner = tl.where(redraws, tl.argmax(rest, 0), winner)
    tl.store(out + row, winner)


class TritonSampler(Sampler):
    def forward(
        self,
        logits: Tensor,
        sampling: SamplingBatch,
        codebook: int,
        *,
        seen: Tensor | None = None,
        banned: Tensor | None = None,
        repeated: Tensor | None = None,
    ) -> Tensor:
        rows, ids = logits.shape
        masks = [None if mask is None else mask.expand(rows, ids).contiguous() for mask in (seen, banned, repeated)]
        out, lanes = torch.empty_like(sampling.seeds), triton.next_power_of_2(ids)
        sizes, warps = (self.top_p_mode.value, ids, lanes), min(16, max(4, lanes // 256))
        _sample[(rows,)](logits.contiguous(), *sampling, *masks, out, codebook, *sizes, num_warps=warps)
        return out
