"""Symmetric 8-bit weights in blocks, as in GGUF's Q8_0."""

import torch
import torch.nn.functional as F
from torch import Tensor

Q8 = "Q8_0"
Q8_BLOCK = 32


def quantize_blocks(weight: Tensor, block: int = Q8_BLOCK) -> tuple[Tensor, Tensor]:
    """[..., inputs] to values as int8 [..., blocks, block], and scales as float32 [..., blocks, 1].

    Each block's largest weight becomes 127, as in Q8_0, so weights from such a file get their own values back.
    """
    blocks = F.pad(weight, (0, -weight.shape[-1] % block)).unflatten(-1, (-1, block))
    scales = blocks.abs().amax(-1, keepdim=True).clamp_(min=1e-30) / 127
    return (blocks / scales).round_().to(torch.int8), scales
