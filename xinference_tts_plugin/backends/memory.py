"""Divides the GPU memory that a model's weights leave free."""

import torch
from loguru import logger

from ..modeling.family import FrameFamily
from ..modeling.kv_cache import KVCache
from .runner import slots_for

GPU_ROWS = 32
PLANNED_POSITIONS = 2048  # of each cache slot: a minute's reference, a segment's text and its speech
WORKSPACE = 1.5e9  # bytes, for activations, graphs and clip encoders


def cache_bytes(family: FrameFamily, rows: int) -> int:
    """The key/value cache for this batch size, once it has grown to `PLANNED_POSITIONS`."""
    backbone = family.model.backbone
    dtype, meta = next(backbone.parameters()).dtype, torch.device("meta")
    return KVCache.zeros(backbone.config, slots_for(rows) + 1, PLANNED_POSITIONS, dtype, meta).data.nbytes


def fit(family: FrameFamily, free: float, max_batch: int | None) -> int:
    """The batch size: `max_batch`, or else the largest whose cache fits. The codec's own cache may have the rest."""
    budget = free - WORKSPACE
    rows = max_batch or next((rows for rows in range(GPU_ROWS, 1, -1) if cache_bytes(family, rows) <= budget), 1)
    if max_batch is None and rows < GPU_ROWS:
        logger.info("The weights leave {:.1f} GB of the GPU free, so max_batch is {}", free / 1e9, rows)
    family.limit_codec_cache(max(0.0, budget - cache_bytes(family, rows)))
    return rows
