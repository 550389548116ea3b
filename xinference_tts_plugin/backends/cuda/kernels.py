"""Swaps a family's shared layers for Triton kernels, once each has agreed with PyTorch in a trial."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ...modeling.passes import swap
from ...modeling.sampler import Sampler, Sampling, SamplingBatch
from ...modeling.streaming import Conv, StreamState
from ...modeling.transformer import Transformer
from .layers import TritonConv, TritonLinear
from .matmul import TILES
from .sampler import TritonSampler
from .transformer import TritonTransformer

AGREEMENT = 0.99  # cosine. A miscompiled kernel is far below it, and bfloat16's rounding far above.


def use_triton(root: nn.Module) -> None:
    """Replace all layers under `root` that have a kernel, or, if a trial fails, none."""
    like, replacements = next(root.parameters()), dict[nn.Module, nn.Module]()

    def try_out(layer: nn.Module) -> nn.Module | None:
        if (fast := _replacement_for(layer)) is None:
            return None
        for expected, actual in zip(_trial(layer, layer, like), _trial(fast, layer, like), strict=True):
            close = torch.cosine_similarity(expected.flatten().float(), actual.flatten().float(), dim=0) > AGREEMENT
            if not (close or torch.equal(expected, actual) or not expected.isfinite().all()):
                raise ArithmeticError(f"{type(fast).__name__} disagrees with PyTorch")
        replacements[layer] = fast
        return layer

    swap(root, try_out)
    swap(root, replacements.get)


def _replacement_for(layer: nn.Module) -> nn.Module | None:
    match layer:
        case Transformer():
            return TritonTransformer(layer)
        case nn.Linear():
            return TritonLinear(layer)
        case Conv(groups=1):
            return TritonConv(layer)
        case Sampler():
            return TritonSampler(layer.top_p_mode)
    return None


def _trial(layer: nn.Module, source: nn.Module, like: Tensor) -> Iterator[Tensor]:
    """The layer's outputs for seeded inputs that fit `source`. They use every tile, so no request compiles one."""
    sizes = [1, *(int(tile.most_rows) + 1 for tile in TILES[like.dtype][:-1])]

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=torch.Generator(like.device).manual_seed(0), device=like.device).to(like)

    for size in sizes:
        match source:
            case Transformer():
                slot = torch.zeros(1, dtype=torch.int64, device=like.device)
                yield layer(noise(1, size, source.config.width), source.new_cache(1, max(sizes)), slot, slot)
            case nn.Linear():
                yield layer(noise(size, source.in_features))
            case Conv():
                yield layer(noise(size + source.right, source.in_channels), StreamState())
            case Sampler() if size == 1:
                zero, settings = torch.zeros(1, device=like.device), Sampling(top_k=20, top_p=0.9).row()
                sampling = SamplingBatch(zero.new_tensor([settings]), zero.long(), zero.long(), zero.bool())
                yield torch.eye(100, device=like.device)[layer(noise(1, 100), sampling, 0)]
