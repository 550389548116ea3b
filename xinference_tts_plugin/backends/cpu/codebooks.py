"""All of a `CodeWriter`'s passes as one kernel call. Python between them would run from an emptied cache."""

from __future__ import annotations

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor, nn

from ...checkpoints.weights import frozen
from ...modeling.depth_decoder import CodeWriter, Written
from ...modeling.sampler import Draw
from .jit import entry
from .matmul import project
from .packing import pack
from .sampler import drawing, sample
from .thread_pool import Team
from .transformer import KernelTransformer, Stack, forward
from .variants import Matrix


@entry
def _write(
    board: np.ndarray,
    stack: Stack,
    narrow: Matrix,  # with no layers if there is none
    heads: Matrix,
    tables: np.ndarray,
    x: np.ndarray,
    cache: np.ndarray,
    draw: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    first: int,
    nucleus: int,
    seen: np.ndarray,  # [count, rows, ids or none]
    codes: np.ndarray,  # [rows, count]; those under 0 are to be drawn
    logits: np.ndarray,  # [count, rows, ids]
) -> None:
    rows, width = len(x), stack.norms.shape[2]
    slots, starts = np.arange(rows), np.zeros(rows, np.int64)
    no_mask, nothing = np.empty((0, 0), np.bool_), logits[0, :0]
    for k in range(len(logits)):
        if len(narrow.bias):
            wide, x = x, np.empty((rows, x.shape[1], width), f32)
            project(board, narrow, np.int64(0), wide.reshape(-1, wide.shape[2]), nothing, x.reshape(-1, width))
        hidden = forward(board, stack, x, cache, slots, starts)[:, -1].copy()
        project(board, heads, k % len(heads.bias), hidden, nothing, logits[k])
        drawn = sample(logits[k], draw, first + k, seen[k], no_mask, no_mask, nucleus)
        steps, x = x.shape[1], np.empty((rows, 1, tables.shape[2]), f32)
        for row in range(rows):
            starts[row] += steps
            if codes[row, k] < 0:
                codes[row, k] = drawn[row]
            source, target = tables[k % len(tables), codes[row, k]], x[row, 0]
            for i in range(len(target)):
                target[i] = source[i]


class KernelWriter(nn.Module):
    def __init__(self, source: CodeWriter, kind: type[Matrix], team: Team, coarse: type[Matrix] | None) -> None:
        super().__init__()
        self.transformer, self.team = KernelTransformer(source.transformer, kind, team, coarse), team
        self.heads = pack(kind, len(source.heads), ((head.weight, head.bias) for head in source.heads))
        self.narrow = kind(*(part[:0] for part in self.heads))
        if source.narrow is not None:
            self.narrow = pack(kind, 1, [(source.narrow.weight, source.narrow.bias)])
        self.tables, self.ids = frozen(source.tables.float()), source.heads[0].out_features
        self.first, self.count, self.nucleus = source.first, source.count, int(source.sampler.nucleus)

    def forward(self, x: Tensor, draw: Draw, seen: Tensor | None = None, given: Tensor | None = None) -> Written:
        c, (rows, steps, width), tables = self.transformer.config, x.shape, self.tables.numpy()
        codes = np.full((rows, self.count), -1) if given is None else given.numpy().copy()
        logits = np.empty((self.count, rows, self.ids), f32)
        masks = np.empty((self.count, rows, 0), bool) if seen is None else seen.numpy().transpose(1, 0, 2).copy()
        fits = width == tables.shape[2] and codes.shape == (rows, self.count) and codes.max() < tables.shape[1]
        if not fits or (seen is not None and masks.shape != logits.shape):
            raise ValueError(f"inputs {list(x.shape)}, masks or codes do not fit tables of shape {tables.shape}")
        cache = np.empty((c.layers, 2, rows, c.kv_heads, steps + self.count - 1, c.head_dim), f32)
        weights = self.transformer.stack, self.narrow, self.heads, tables
        inputs = np.ascontiguousarray(x.numpy()), cache, drawing(draw, rows), self.first, self.nucleus, masks
        _write(self.team.board(), *weights, *inputs, codes, logits)
        return Written(torch.from_numpy(codes), torch.from_numpy(logits))
