"""Attention among the frames of a signal, for estimators that are not autoregressive."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class PrefixAttention(nn.Module):
    """Each query sees a prefix of the keys. That one form covers full attention, a chunk mask and padding."""

    cache_dtype = torch.float32  # of the keys and values; a backend may make it bfloat16

    def forward(self, q: Tensor, keys: Sequence[Tensor], values: Sequence[Tensor], visible: Tensor) -> Tensor:
        """All are [batch, frames, heads, size], keys and values in consecutive runs. `visible` is [batch, frames]."""
        k, v = (torch.cat(list(runs), dim=1).to(q.dtype).transpose(1, 2) for runs in (keys, values))
        mask = torch.arange(k.shape[2], device=k.device) < visible[:, None, :, None]
        return F.scaled_dot_product_attention(q.transpose(1, 2), k, v, mask).transpose(1, 2)
