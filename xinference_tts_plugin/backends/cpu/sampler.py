"""The shared sampler as a kernel. It ranks only as many ids as can win, where PyTorch sorts them all."""

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor, nn

from ...modeling.sampler import GOLDEN, MIX, NOISE_BITS, REDRAW, Sampler, SamplingBatch, TopPMode
from .elementwise import exp
from .jit import entry, inner, leaf
from .primitives import bits_of_float

AFTER_TOP_K, UNTEMPERED = int(TopPMode.AFTER_TOP_K), int(TopPMode.UNTEMPERED)
NO_MASK = np.empty((0, 0), np.bool_)
LOW_HALF = 2**32 - 1


@leaf
def _mix(x: np.int64) -> np.int64:
    bits = np.uint64(x)  # signed overflow is undefined here
    for shift, factor in MIX:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.int64(bits)


@leaf
def _stride(start: np.int64, count: np.int64) -> np.int64:
    return np.int64(np.uint64(start) + np.uint64(count) * np.uint64(GOLDEN))


@leaf
def _gumbel(key: np.int64, index: np.int64) -> f32:
    bits = np.uint64(_mix(_stride(key, index))) >> np.uint64(64 - NOISE_BITS)
    return -np.log(-np.log((f32(bits) + f32(0.5)) / f32(2**NOISE_BITS)))


@leaf
def _sift(heap: np.ndarray, size: int, node: int) -> None:
    value = heap[node]
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= value:
            break
        heap[node], node = heap[child], child
    heap[node] = value


@inner
def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """The ids of the `count` highest scores, best first, and the lower id first in a tie."""
    heap, size = np.empty(len(scores), np.int64), 0
    floor = f32(-np.inf)
    if 8 * count <= len(scores):  # the least of `count` blocks' maxima is no more than the score that ranks last
        floor, block = f32(np.inf), len(scores) // count
        for start in range(0, count * block, block):
            highest = scores[start]
            for score in scores[start : start + block]:
                highest = max(highest, score)
            floor = min(floor, highest)
    for index, score in enumerate(scores):
        if score >= floor and score > -np.inf:
            bits = np.int64(bits_of_float(score))
            heap[size] = (bits if bits >= 0 else -(bits & 0x7FFFFFFF)) * 2**32 + LOW_HALF - index
            size += 1
    for node in range(size // 2 - 1, -1, -1):
        _sift(heap, size, node)
    ids = np.empty(min(count, size), np.int64)
    for rank in range(len(ids)):
        ids[rank], size = LOW_HALF - (heap[0] & LOW_HALF), size - 1
        heap[0] = heap[size]
        _sift(heap, size, np.int64(0))
    return ids


@inner
def _choose(scores: np.ndarray, temperature: f32, top_k: int, top_p: f32, top_p_mode: int, key: np.int64) -> int:
    ids = _best(scores, 1 if temperature == 0 else top_k or len(scores))
    if len(ids) < 2:
        return ids[0] if len(ids) else 0
    heat = f32(1) if top_p_mode == UNTEMPERED else temperature
    highest, total = scores[ids[0]], f32(0)
    if top_p < 1 and top_p_mode == AFTER_TOP_K:
        for index in ids:
            total += exp((scores[index] - highest) / heat)
    elif top_p < 1:
        for index in range(len(scores)):
            total += exp((scores[index] - highest) / heat)
    winner, lead, mass = ids[0], f32(-np.inf), f32(0)
    for rank, index in enumerate(ids):
        if top_p < 1:
            share = exp((scores[index] - highest) / heat) / total
            if rank and (mass + share > top_p if top_p_mode == UNTEMPERED else mass >= top_p):
                break
            mass += share
        race = (scores[index] - highest) / temperature + _gumbel(key, index)
        if race > lead:
            winner, lead = index, race
    return winner


@inner
def _redraw(scores: np.ndarray, rejected: int, temperature: f32, key: np.int64) -> int:
    winner, lead, highest = rejected, f32(-np.inf), scores.max()
    for index in range(len(scores)):
        race = (scores[index] - highest) / temperature + _gumbel(key, np.int64(index))
        if race > lead and index != rejected:
            winner, lead = index, race
    return winner


@entry
def sample(
    logits: np.ndarray,
    sampling: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    codebook: int,
    seen: np.ndarray,
    banned: np.ndarray,
    repeated: np.ndarray,
    top_p_mode: int,
) -> np.ndarray:
    settings, seeds, steps, not_finite = sampling
    chosen = np.zeros(len(logits), np.int64)
    for row in range(len(logits)):
        scores, penalty = logits[row].copy(), settings[row, 3]
        finite = True
        for i in range(len(scores)):
            finite &= abs(scores[i]) < np.inf
        if not finite:
            not_finite[row] = True
            continue
        for i in range(seen.shape[1]):
            if seen[row, i]:
                scores[i] = scores[i] * penalty if scores[i] < 0 else scores[i] / penalty
        for i in range(banned.shape[1]):
            if banned[row, i]:
                scores[i] = -np.inf
        seed, place = _mix(_stride(seeds[row], np.int64(1))), steps[row] * 256 + codebook
        temperature, top_k, top_p = settings[row, 0], int(settings[row, 1]), settings[row, 2]
        chosen[row] = _choose(scores, temperature, top_k, top_p, top_p_mode, _mix(_stride(seed, place)))
        if len(repeated) and temperature > 0 and repeated[row, chosen[row]]:
            chosen[row] = _redraw(scores, chosen[row], temperature, _mix(_stride(seed, place + REDRAW)))
    return chosen


def sampling_arrays(sampling: SamplingBatch, rows: int) -> tuple[np.ndarray, ...]:
    """A `SamplingBatch` for a kernel, which writes to its `not_finite`."""
    if any(len(part) != rows for part in sampling):
        raise ValueError(f"the settings must be for {rows} rows")
    return *(np.ascontiguousarray(part.numpy()) for part in sampling[:3]), sampling.not_finite.numpy()


class KernelSampler(nn.Module):
    def __init__(self, source: Sampler) -> None:
        super().__init__()
        self.top_p_mode = int(source.top_p_mode)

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
        scores = np.ascontiguousarray(logits.numpy())
        masks = [NO_MASK if mask is None else np.ascontiguousarray(mask.numpy()) for mask in (seen, banned, repeated)]
        if any(mask is not NO_MASK and mask.shape != scores.shape for mask in masks):
            raise ValueError(f"the masks must fit logits of shape {scores.shape}")
        chosen = sample(scores, sampling_arrays(sampling, len(scores)), codebook, *masks, self.top_p_mode)
        return torch.from_numpy(chosen)
