"""The small transformer that predicts a frame's further codes, one codebook after another."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .layers import Embeddings
from .sampler import Sampler, SamplingBatch
from .transformer import Transformer, TransformerConfig


class DepthOutput(NamedTuple):
    codes: Tensor  # [rows, count]
    logits: Iterable[Tensor]  # for each code, [rows, ids]


class DepthDecoder(nn.Module):
    """Predicts `count` codes. Each has its own head and embedding table, or all share one if `shared`.

    `inputs` is the width of what it reads. `first` is the first code's number in the sampler's noise.
    """

    def __init__(
        self, c: TransformerConfig, sampler: Sampler, *, inputs: int, ids: int, first: int, count: int, shared: bool
    ) -> None:
        super().__init__()
        self.sampler, self.first, self.count = sampler, first, count
        tables = range(1 if shared else count)
        self.embeddings: Any = Embeddings(nn.Embedding(ids, inputs) for _ in tables)
        self.projection = nn.Identity() if inputs == c.width else nn.Linear(inputs, c.width)
        self.transformer = Transformer(c)
        self.heads: Any = nn.ModuleList(nn.Linear(c.width, ids, bias=False) for _ in tables)

    def forward(self, prefix: Tensor, codes: Tensor) -> Tensor:
        """The logits [rows, count, ids] of `codes` [rows, count], which follow `prefix` [rows, steps, inputs]."""
        tables = len(self.heads)
        earlier = [self.embeddings[k % tables](codes[:, k, None]) for k in range(self.count - 1)]
        hidden = self.transformer(self.projection(torch.cat([prefix, *earlier], dim=1)))[:, -self.count :]
        return torch.stack([self.heads[k % tables](hidden[:, k]) for k in range(self.count)], dim=1)

    def generate(
        self, x: Tensor, sampling: SamplingBatch, seen: Tensor | None = None, forced: Tensor | None = None
    ) -> DepthOutput:
        """Sample the codes that follow the prefix x. `seen` is [rows, count, ids]. `forced` replaces the samples.

        It needs the pass `stack_embeddings`.
        """
        cache = self.transformer.new_cache(len(x), x.shape[1] + self.count - 1)
        slots, start = torch.arange(len(x), device=x.device), 0
        codes, logits = [], []
        for k in range(self.count):
            hidden = self.transformer(self.projection(x), cache, slots, torch.full_like(slots, start))[:, -1]
            start += x.shape[1]
            logits.append(self.heads[k % len(self.heads)](hidden))
            sampled = self.sampler(logits[k], sampling, self.first + k, seen=None if seen is None else seen[:, k])
            codes.append(sampled if forced is None else forced[:, k])
            if k + 1 < self.count:
                x = self.embeddings.weight[k % len(self.heads)][codes[k][:, None]]
        return DepthOutput(torch.stack(codes, dim=1), logits)
