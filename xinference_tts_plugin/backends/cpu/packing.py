"""Lays weights out in the order in which the tiles read them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..q8 import quantize_blocks
from .quantizing import quantize_weights, quantize_wide_weights
from .variants import LAYOUTS, PLANES, Layout, Matrix

CACHE_LINE = 64
AT_A_TIME = 1 << 18  # weights, so that the steps of quantising them stay in the cache
SKIPPING = ContextVar("skipping", default=False)


@contextmanager
def without_packing() -> Iterator[None]:
    """Build kernel layers with empty matrices, for the weight cache to fill."""
    token = SKIPPING.set(True)
    try:
        yield
    finally:
        SKIPPING.reset(token)


def pack(kind: type[Matrix], layers: int, matrices: Iterable[tuple[Tensor, Tensor | None]]) -> Matrix:
    """Pack `layers` pairs of weight [outputs, (taps,) inputs] and bias. They are taken one at a time, to bound memory.

    Under `without_packing` none is taken. Reading a lazy weight computes it, so read it in a generator.
    """
    if SKIPPING.get():
        return kind._make(np.empty(0) for _ in kind._fields)
    layout = LAYOUTS[kind]
    for layer, (weight, bias) in enumerate(matrices):
        parts = weight.detach().split(-(-AT_A_TIME // (weight[0].numel() * layout.columns)) * layout.columns)
        tiles, scales = (torch.cat(both) for both in zip(*(_tiles(p.float(), layout) for p in parts), strict=True))
        if layer == 0:
            count, planes, size = tiles.shape
            packed = kind(
                _aligned(layers, planes, count, size),
                np.empty((layers, *scales.shape), np.int16),
                np.zeros((layers, count, layout.columns), np.float32),
            )
        packed.tiles[layer], packed.scales[layer] = tiles.transpose(0, 1).numpy(), scales.numpy()
        if bias is not None:
            packed.bias[layer].reshape(-1)[: len(bias)] = bias.detach().float().numpy()
    return packed


def pack_linear(kind: type[Matrix], layers: Sequence[nn.Linear]) -> Matrix:
    return pack(kind, len(layers), ((layer.weight, layer.bias) for layer in layers))


def _tiles(weight: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """[tiles, planes, bytes] and their scales. Each column in turn has four bytes, for one input or for several."""
    weight = weight.reshape(len(weight), -1, weight.shape[-1])
    columns = F.pad(weight, (0, 0, 0, 0, 0, -len(weight) % layout.columns)).unflatten(0, (-1, layout.columns))
    if layout.q8:
        values, scales = quantize_blocks(columns)
        pairs, scales = values.view(torch.int16).flatten(2), scales.flatten(2).mT.contiguous()
        return _bytes(pairs.mT).flatten(1)[:, None], scales.flatten(1).view(torch.int16)
    if layout.bits == 16:
        values, scales = quantize_wide_weights(columns)
        pairs = values.contiguous().view(torch.int32).flatten(2)
        return _bytes(pairs.mT).flatten(1)[:, None], scales.flatten(2).mT.flatten(1).view(torch.int16)
    columns = columns.flatten(2)
    if not layout.dot:
        return _bytes(columns.mT).flatten(1)[:, None], torch.empty(len(columns), 0, dtype=torch.int16)
    values, scales = quantize_weights(columns, layout)
    quads = values.view(torch.int32).flatten(2)
    if layout.bits == 4:
        quads = quads[..., 0::2] | quads[..., 1::2] << 4
    planes = quads.unflatten(2, (-1, PLANES)).permute(0, 3, 2, 1)
    return _bytes(planes).flatten(2), scales[..., 0].mT.flatten(1).view(torch.int16)


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format).view(torch.uint8)


def _aligned(*shape: int) -> np.ndarray:
    size = math.prod(shape)
    block = np.empty(size + CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return block[start : start + size].reshape(shape)
