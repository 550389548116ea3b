"""The small transformer that writes a frame's further codes, one in each pass."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..checkpoints.weights import frozen
from .sampler import Draw, Nucleus, Sampler
from .transformer import Run, Transformer


class Written(NamedTuple):
    codes: Tensor  # [rows, count]
    logits: Iterable[Tensor]  # for each code, [rows, ids]


class CodeWriter(nn.Module):
    """Each code has a head and a table of its own, or all share one. `first` is the first one's number in the noise."""

    def __init__(
        self,
        transformer: Transformer,
        heads: Iterable[nn.Linear],
        tables: Tensor,  # [count or 1, ids, width]
        nucleus: Nucleus,
        *,
        first: int,
        count: int,
        narrow: nn.Linear | None = None,  # from the tables' width to the transformer's
    ) -> None:
        super().__init__()
        self.transformer, self.tables = transformer, frozen(tables)
        self.heads: Any = nn.ModuleList(heads)
        self.sampler, self.narrow, self.first, self.count = Sampler(nucleus), narrow, first, count

    def forward(self, x: Tensor, draw: Draw, seen: Tensor | None = None, given: Tensor | None = None) -> Written:
        """Go on from x [rows, steps, width]. `seen` is [rows, count, ids]. Codes that are `given` are not drawn."""
        run, codes, logits = Run(self.transformer, len(x), x.shape[1] + self.count - 1), [], []
        for k in range(self.count):
            hidden = run(x if self.narrow is None else self.narrow(x))[:, -1]
            logits.append(self.heads[k % len(self.heads)](hidden))
            drawn = self.sampler(logits[k], draw, self.first + k, seen=None if seen is None else seen[:, k])
            codes.append(drawn if given is None else given[:, k])
            if k + 1 < self.count:
                x = self.tables[k % len(self.tables)][codes[k][:, None]]
        return Written(torch.stack(codes, dim=1), logits)
