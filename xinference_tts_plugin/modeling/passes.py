"""Inference passes. Each rewrites the modules under a root in place, to give the same results with less work.

A pass frees what it replaces as it goes, so that memory never holds two copies of a model.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..checkpoints.checkpoint import without_weights
from .layers import Embeddings, LayerScale, Projections, Snake
from .streaming import Chain, Conv, ConvTranspose, Upsample
from .transformer import Attention, Block, Transformer


def swap(root: nn.Module, replacement_for: Callable[[nn.Module], nn.Module | None]) -> None:
    """Replace each layer under `root` for which there is a replacement."""
    for name in [name for name, _ in root.named_children()]:
        if (replacement := replacement_for(getattr(root, name))) is None:
            swap(getattr(root, name), replacement_for)
        else:
            setattr(root, name, replacement)


def frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


def _with_weights(layer: Any, weight: Tensor, bias: Tensor | None) -> Any:
    layer.weight = frozen(weight)
    layer.bias = None if bias is None else frozen(bias)
    return layer


def linear_of(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    with without_weights():
        return _with_weights(nn.Linear(weight.shape[1], weight.shape[0]), weight, bias)


def _conv_of(weight: Tensor, bias: Tensor | None) -> Conv:
    with without_weights():
        return _with_weights(Conv(weight.shape[1], weight.shape[0], weight.shape[2]), weight, bias)


def _neighbours(root: nn.Module) -> Iterator[tuple[dict[str, Any], str, str]]:
    """The layers of each `Chain` by name, with the names of each layer and the next."""
    for chain in [module for module in root.modules() if isinstance(module, Chain)]:
        names = list(chain._modules)
        for first, second in pairwise(names):
            if first in chain._modules:
                yield chain._modules, first, second


def fold_weight_norm(root: nn.Module) -> None:
    for layer in [module for module in root.modules() if parametrize.is_parametrized(module)]:
        parametrize.remove_parametrizations(layer.float(), "weight")


def fold_layer_scales(root: nn.Module) -> None:
    """Move each `LayerScale` into the linear layer before it."""

    def scaled(layer: nn.Linear, by: Any) -> nn.Linear:
        scale = by.scale.float()
        return linear_of(scale[:, None] * layer.weight, None if layer.bias is None else scale * layer.bias)

    for layers, first, second in _neighbours(root):
        if isinstance(layers[first], nn.Linear) and isinstance(layers[second], LayerScale):
            layers[first] = scaled(layers[first], layers.pop(second))
    for block in [module for module in root.modules() if isinstance(module, Block)]:
        if isinstance(block.mlp_layer_scale, LayerScale):
            block.self_attn.o_proj = scaled(block.self_attn.o_proj, block.self_attn_layer_scale)
            block.mlp.down_proj = scaled(block.mlp.down_proj, block.mlp_layer_scale)
            block.self_attn_layer_scale = block.mlp_layer_scale = nn.Identity()


class LazyFusion(nn.Module):
    """Has the weights of the one linear layer that does the work of a `Projections`. They are joined on each access."""

    def __init__(self, source: Projections) -> None:
        super().__init__()
        self.parts: Any = nn.ModuleList(source.values())
        self.out_features = sum(part.out_features for part in self.parts)

    @property
    def weight(self) -> Tensor:
        return torch.cat([part.weight for part in self.parts])

    @property
    def bias(self) -> Tensor | None:
        return None if self.parts[0].bias is None else torch.cat([part.bias for part in self.parts])


def defer_fusion(root: nn.Module) -> None:
    """Keep `fuse_projections` from copying the transformers, for a backend that reads each matrix at most once."""
    for transformer in [module for module in root.modules() if isinstance(module, Transformer)]:
        swap(transformer, lambda module: LazyFusion(module) if isinstance(module, Projections) else None)


def fuse_projections(root: nn.Module) -> None:
    """Turn each `Projections` into one matrix product."""

    def fused(module: Any) -> nn.Module | None:
        if not isinstance(module, Projections):
            return None
        fusion = LazyFusion(module)
        return linear_of(fusion.weight, fusion.bias)

    swap(root, fused)


def split_rope_halves(root: nn.Module) -> None:
    """Put the even channels of each q and k head before its odd ones, so that kernels need one kind of RoPE."""
    for attention in [module for module in root.modules() if isinstance(module, Attention)]:
        if (c := attention.config).rope_interleaved:
            order = torch.arange(c.head_dim).view(-1, 2).T.flatten()
            rows = torch.arange(attention.qkv.out_features).view(-1, c.head_dim)
            rows[: c.heads + c.kv_heads] = rows[: c.heads + c.kv_heads, order]
            attention.qkv = select_outputs(attention.qkv, rows.flatten())
            for norm in (attention.q_norm, attention.k_norm) if c.qk_norm else ():
                norm.weight = frozen(norm.get_parameter("weight")[order])
            attention.config = replace(c, rope_interleaved=False)


def lower_transposed_convs(root: nn.Module) -> None:
    """Run each transposed convolution as an ordinary one with `stride` times the channels, its polyphase form."""
    for upsample in [module for module in root.modules() if isinstance(module, Upsample)]:
        source, stride = upsample.conv, upsample.stride
        assert isinstance(source, ConvTranspose) and source.bias is not None
        # Output `stride * t + phase` takes input `t - lag` through tap `stride * lag + phase`.
        missing = -source.kernel_size[0] % stride
        lags = (F.pad(source.weight, (0, missing)) if missing else source.weight).permute(2, 1, 0).split(stride)
        weight = torch.stack(lags[::-1], dim=-1).flatten(0, 1)
        upsample.conv = _conv_of(weight, source.bias.repeat(stride))
        upsample.conv.left, upsample.conv.right = source.left, source.right


class FoldedSnake(Snake):
    def __init__(self, source: Snake) -> None:
        nn.Module.__init__(self)
        self.frequency, self.gain = map(frozen, source.float().coefficients())

    def coefficients(self) -> Iterable[Tensor]:
        return self.frequency, self.gain


def fold_snakes(root: nn.Module) -> None:
    """Compute each `Snake`'s coefficients once."""
    swap(root, lambda module: FoldedSnake(module) if isinstance(module, Snake) else None)


def fuse_activations(root: nn.Module) -> None:
    """Move each activation into the layer after it, as a `Conv` that a backend runs in one kernel."""
    for layers, first, second in _neighbours(root):
        if isinstance(layers[first], Snake | nn.SiLU | nn.GELU | nn.LeakyReLU):
            if isinstance(layers[second], nn.Linear):
                layers[second] = _conv_of(layers[second].weight[:, :, None], layers[second].bias)
            conv = layers[second].conv if isinstance(layers[second], Upsample) else layers[second]
            if isinstance(conv, Conv):
                conv.activation = layers.pop(first)


class StackedEmbeddings(nn.Module):
    def __init__(self, source: Embeddings) -> None:
        super().__init__()
        self.weight = frozen(torch.stack([table.weight for table in source]))  # type: ignore[misc]
        self.codebooks = nn.Buffer(torch.arange(len(source)), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        return self.weight[self.codebooks[: codes.shape[-1]], codes]


def stack_embeddings(root: nn.Module) -> None:
    """Turn each `Embeddings` into one lookup."""
    swap(root, lambda module: StackedEmbeddings(module) if isinstance(module, Embeddings) else None)


# The passes that every family gets, in an order in which each finds what it needs.
SHARED = (
    fold_weight_norm,
    fold_layer_scales,
    fuse_projections,
    split_rope_halves,
    lower_transposed_convs,
    fold_snakes,
    fuse_activations,
    stack_embeddings,
)


def select_outputs(layer: nn.Linear, ids: Sequence[int] | Tensor) -> nn.Linear:
    """The layer with only these outputs, in this order. It cuts a head to the ids that may be sampled."""
    rows = torch.as_tensor(ids)
    return linear_of(layer.weight[rows], None if layer.bias is None else layer.bias[rows])


def select_entries(table: Any, ids: Sequence[int] | Tensor) -> nn.Embedding:
    """The embedding table with only these ids, in this order."""
    return nn.Embedding.from_pretrained(table.weight[torch.as_tensor(ids)])


def copy_weights(root: nn.Module) -> None:
    """Move the weights that are still views of the checkpoint into memory, where they are aligned and stay resident."""
    for tensor in [*root.parameters(), *root.buffers()]:
        tensor.data = tensor.data.clone()


class OnHost(nn.Module):
    """Keeps a module on the CPU in its own dtype, where neither `to` nor a backend reaches it.

    A text embedding table then stays in the checkpoint's file, and only the rows that prompts use are ever read.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._call = module.__call__  # a module would be registered as a child

    def forward(self, x: Tensor, *arguments: Any) -> Tensor:
        return self._call(x.cpu(), *arguments).to(x.device)
