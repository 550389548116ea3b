"""The one sampler: settings per row, and noise that depends on nothing but (seed, step, codebook, id)."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor, nn

# SplitMix64's constants, as signed 64-bit integers.
GOLDEN = 0x9E3779B97F4A7C15 - 2**64
MIX = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
NOISE_BITS = 23
REDRAW = 128  # added to a codebook's number for the noise of its second draw


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0  # 0 is greedy
    top_k: int = 0  # 0 keeps every id
    top_p: float = 1.0
    repetition_penalty: float = 1.0

    def row(self) -> tuple[float, float, float, float]:
        """These settings as a row of `SamplingBatch.settings`."""
        return self.temperature, self.top_k, self.top_p, self.repetition_penalty


class TopPMode(IntEnum):
    """Whose probabilities top-p adds up. Each family was tuned with one of these."""

    AFTER_TOP_K = 0  # tempered, renormalised over the top k; the id that crosses p stays
    WHOLE = 1  # tempered, over all ids; the id that crosses p stays
    UNTEMPERED = 2  # before the temperature, over all ids; the id that crosses p goes


class SamplingBatch(NamedTuple):
    """One step's sampling inputs for a batch of rows."""

    settings: Tensor  # [rows, 4] float32, each a `Sampling.row()`
    seeds: Tensor  # [rows] int64
    steps: Tensor  # [rows] int64: how many steps each row has taken
    not_finite: Tensor  # [rows] bool, set by the sampler where logits are not finite


def _mix(x: Tensor) -> Tensor:
    for shift, factor in MIX:
        x = (x ^ ((x >> shift) & (2 ** (64 - shift) - 1))) * factor
    return x


def gumbel_noise(sampling: SamplingBatch, codebook: int, ids: Tensor) -> Tensor:
    """Noise for `ids` [rows, n], by hashing: there is no generator whose state the rows could share."""
    key = _mix(_mix(sampling.seeds + GOLDEN) + (sampling.steps * 256 + codebook) * GOLDEN)
    bits = (_mix(key[:, None] + ids * GOLDEN) >> (64 - NOISE_BITS)) & (2**NOISE_BITS - 1)
    return -torch.log(-torch.log((bits.float() + 0.5) / 2**NOISE_BITS))


class Sampler(nn.Module):
    def __init__(self, top_p_mode: TopPMode) -> None:
        super().__init__()
        self.top_p_mode = top_p_mode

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
        """Choose an id for each row of `logits`.

        The masks [rows, ids] say what is penalised, what is forbidden, and what is rejected if it is drawn: then one
        more draw, from all the other ids, is final. A greedy choice is never rejected.
        """
        logits = logits.float()
        sampling.not_finite.logical_or_(~logits.isfinite().all(-1))
        temperature, top_k, top_p, penalty = sampling.settings[:, :, None].unbind(1)
        if seen is not None:
            logits = torch.where(seen, torch.where(logits < 0, logits * penalty, logits / penalty), logits)
        if banned is not None:
            logits = logits.masked_fill(banned, -torch.inf)

        ranked, ids = logits.sort(dim=-1, descending=True, stable=True)
        tempered = (ranked - ranked[:, :1]) / torch.where(temperature > 0, temperature, 1.0)
        rank = torch.arange(logits.shape[-1], device=logits.device)
        kept = (rank < top_k) | (top_k == 0)
        kept = kept & ((top_p >= 1) | self._in_nucleus(ranked, tempered, kept, top_p))
        kept = (kept & (temperature > 0)) | (rank == 0)

        race = (tempered + gumbel_noise(sampling, codebook, ids)).masked_fill(~kept, -torch.inf)
        winner = race.argmax(-1, keepdim=True)
        if repeated is not None:
            rest = (tempered + gumbel_noise(sampling, REDRAW + codebook, ids)).scatter(-1, winner, -torch.inf)
            lead, second = rest.max(-1, keepdim=True)
            rejected = repeated.gather(-1, ids.gather(-1, winner)) & (temperature > 0) & (lead > -torch.inf)
            winner = torch.where(rejected, second, winner)
        return ids.gather(-1, winner)[:, 0]

    def _in_nucleus(self, ranked: Tensor, tempered: Tensor, in_top_k: Tensor, top_p: Tensor) -> Tensor:
        if self.top_p_mode is TopPMode.UNTEMPERED:
            return ranked.softmax(-1).cumsum(-1) <= top_p
        if self.top_p_mode is TopPMode.AFTER_TOP_K:
            tempered = tempered.masked_fill(~in_top_k, -torch.inf)
        shares = tempered.softmax(-1)
        return shares.cumsum(-1) - shares < top_p
