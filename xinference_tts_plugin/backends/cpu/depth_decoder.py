"""A `DepthDecoder` as one kernel call. Each pass evicts the CPU cache, so Python between passes is slow."""

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor, nn

from ...modeling.depth_decoder import DepthDecoder, DepthOutput
from ...modeling.sampler import SamplingBatch
from .jit import entry
from .matmul import project
from .packing import pack_linear
from .sampler import sample, sampling_arrays
from .thread_pool import ThreadPool
from .transformer import KernelTransformer, TransformerWeights, forward
from .variants import Matrix


@entry
def _generate(
    pool: np.ndarray,
    weights: TransformerWeights,
    projection: Matrix,  # with no layers if there is none
    heads: Matrix,
    tables: np.ndarray,
    x: np.ndarray,
    cache: np.ndarray,
    sampling: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    first: int,
    top_p_mode: int,
    seen: np.ndarray,  # [count, rows, ids or none]
    codes: np.ndarray,  # [rows, count]; those under 0 are to be drawn
    logits: np.ndarray,  # [count, rows, ids]
) -> None:
    rows, width = len(x), weights.norms.shape[2]
    slots, starts = np.arange(rows), np.zeros(rows, np.int64)
    no_mask, nothing = np.empty((0, 0), np.bool_), logits[0, :0]
    for k in range(len(logits)):
        if len(projection.bias):
            wide = x
            x = np.empty((rows, x.shape[1], width), f32)
            project(pool, projection, np.int64(0), wide.reshape(-1, wide.shape[2]), nothing, x.reshape(-1, width))
        hidden = forward(pool, weights, x, cache, slots, starts)[:, -1].copy()
        project(pool, heads, k % len(heads.bias), hidden, nothing, logits[k])
        drawn = sample(logits[k], sampling, first + k, seen[k], no_mask, no_mask, top_p_mode)
        steps = x.shape[1]
        x = np.empty((rows, 1, tables.shape[2]), f32)
        for row in range(rows):
            starts[row] += steps
            if codes[row, k] < 0:
                codes[row, k] = drawn[row]
            source, target = tables[k % len(tables), codes[row, k]], x[row, 0]
            for i in range(len(target)):
                target[i] = source[i]


class KernelDepthDecoder(nn.Module):
    def __init__(self, source: DepthDecoder, kind: type[Matrix], pool: ThreadPool, coarse: type[Matrix] | None) -> None:
        super().__init__()
        self.pool, self.first, self.count = pool, source.first, source.count
        self.top_p_mode = int(source.sampler.top_p_mode)
        self.embeddings = source.embeddings.float()
        self.ids = source.heads[0].out_features
        self.transformer = KernelTransformer(source.transformer, kind, pool, coarse)
        self.heads = pack_linear(kind, source.heads)
        self.projection = kind(*(part[:0] for part in self.heads))
        if isinstance(source.projection, nn.Linear):
            self.projection = pack_linear(kind, [source.projection])

    def generate(
        self, x: Tensor, sampling: SamplingBatch, seen: Tensor | None = None, forced: Tensor | None = None
    ) -> DepthOutput:
        rows, steps, width = x.shape
        c, tables = self.transformer.config, self.embeddings.weight.numpy()
        codes = np.full((rows, self.count), -1) if forced is None else forced.numpy().copy()
        logits = np.empty((self.count, rows, self.ids), f32)
        masks = np.empty((self.count, rows, 0), bool) if seen is None else seen.numpy().transpose(1, 0, 2).copy()
        fits = width == tables.shape[2] and codes.shape == (rows, self.count) and codes.max() < tables.shape[1]
        if not fits or (seen is not None and masks.shape != logits.shape):
            raise ValueError(f"inputs {list(x.shape)}, masks or codes do not fit tables of shape {tables.shape}")
        cache = np.empty((c.layers, 2, rows, c.kv_heads, steps + self.count - 1, c.head_dim), f32)
        weights = self.transformer.weights, self.projection, self.heads, tables
        settings = sampling_arrays(sampling, rows), self.first, self.top_p_mode, masks
        _generate(self.pool.wake(), *weights, np.ascontiguousarray(x.numpy()), cache, *settings, codes, logits)
        return DepthOutput(torch.from_numpy(codes), torch.from_numpy(logits))
