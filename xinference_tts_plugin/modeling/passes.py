"""Inference passes. Each rewrites the modules under a root in place, to give the same results with less work.

A pass that would copy large weights only says how to compute them. `compute_weights` then does so one at a time, so
that memory never holds two copies of a model. A backend that packs weights skips it, and reads each at most once.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..checkpoints.checkpoint import without_weights
from ..checkpoints.lazy_weights import compute_weights, frozen, set_lazy_weight, weight_rows
from .layers import Embeddings, LayerScale, Projections, Snake
from .streaming import Chain, Conv, ConvTranspose, Upsample
from .transformer import Attention, Block

L = TypeVar("L", bound=nn.Module)


def swap(root: nn.Module, replacement_for: Callable[[nn.Module], nn.Module | None]) -> None:
    """Replace each layer under `root` for which there is a replacement."""
    for name in [name for name, _ in root.named_children()]:
        if (replacement := replacement_for(getattr(root, name))) is None:
            swap(getattr(root, name), replacement_for)
        else:
            setattr(root, name, replacement)


def _bare_layer(kind: type[L], sizes: Sequence[int], bias: Tensor | None) -> L:
    """`sizes` are the constructor's: inputs, outputs and perhaps taps."""
    with without_weights():
        layer: Any = kind(*sizes)
    layer.bias = None if bias is None else frozen(bias)
    return layer


def _lazy_layer(kind: type[L], sizes: Sequence[int], weight: Callable[[], Tensor], bias: Tensor | None) -> L:
    layer = _bare_layer(kind, sizes, bias)
    set_lazy_weight(layer, weight)
    return layer


def linear_of(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    layer = _bare_layer(nn.Linear, weight.shape[::-1], bias)
    layer.weight = frozen(weight)
    return layer


def _neighbours(root: nn.Module) -> Iterator[tuple[dict[str, Any], str, str]]:
    """The layers of each `Chain` by name, with the names of each layer and the next."""
    for chain in [module for module in root.modules() if isinstance(module, Chain)]:
        names = list(chain._modules)
        for first, second in pairwise(names):
            if first in chain._modules:
                yield chain._modules, first, second


def fold_weight_norm(root: nn.Module) -> None:
    for layer in [module for module in root.modules() if parametrize.is_parametrized(module)]:
        # PyTorch's own way to remove a parametrization would compute the weight now.
        compute = layer.float().get_submodule("parametrizations.weight").__call__
        delattr(layer.__class__, "weight")  # a property of this layer's own class, which refers back to the layer
        layer.__class__ = parametrize.type_before_parametrizations(layer)
        del layer.parametrizations
        set_lazy_weight(layer, compute)


def fold_layer_scales(root: nn.Module) -> None:
    """Move each `LayerScale` into the linear layer before it."""

    def scaled(layer: nn.Linear, by: Any) -> nn.Linear:
        scale, sizes = by.scale.float(), (layer.in_features, layer.out_features)
        bias = None if layer.bias is None else scale * layer.bias
        return _lazy_layer(nn.Linear, sizes, lambda: scale[:, None] * layer.weight, bias)

    for layers, first, second in _neighbours(root):
        if isinstance(layers[first], nn.Linear) and isinstance(layers[second], LayerScale):
            layers[first] = scaled(layers[first], layers.pop(second))
    for block in [module for module in root.modules() if isinstance(module, Block)]:
        if isinstance(block.mlp_layer_scale, LayerScale):
            block.self_attn.o_proj = scaled(block.self_attn.o_proj, block.self_attn_layer_scale)
            block.mlp.down_proj = scaled(block.mlp.down_proj, block.mlp_layer_scale)
            block.self_attn_layer_scale = block.mlp_layer_scale = nn.Identity()


def fuse_projections(root: nn.Module) -> None:
    """Turn each `Projections` into one matrix product."""

    def fused(module: Any) -> nn.Module | None:
        if not isinstance(module, Projections):
            return None
        layers: list[Any] = list(module.values())
        bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
        sizes = layers[0].in_features, sum(layer.out_features for layer in layers)
        return _lazy_layer(nn.Linear, sizes, lambda: torch.cat([layer.weight for layer in layers]), bias)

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

    def polyphase(source: ConvTranspose, stride: int) -> Tensor:
        # Output `stride * t + phase` takes input `t - lag` through tap `stride * lag + phase`.
        weight, missing = source.weight, -source.kernel_size[0] % stride
        lags = (F.pad(weight, (0, missing)) if missing else weight).permute(2, 1, 0).split(stride)
        return torch.stack(lags[::-1], dim=-1).flatten(0, 1)

    for upsample in [module for module in root.modules() if isinstance(module, Upsample)]:
        source, stride = upsample.conv, upsample.stride
        assert isinstance(source, ConvTranspose) and source.bias is not None
        sizes = source.in_channels, stride * source.out_channels, math.ceil(source.kernel_size[0] / stride)
        upsample.conv = _lazy_layer(Conv, sizes, partial(polyphase, source, stride), source.bias.repeat(stride))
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

    def pointwise(layer: nn.Linear) -> Conv:
        sizes = layer.in_features, layer.out_features, 1
        return _lazy_layer(Conv, sizes, lambda: layer.weight[:, :, None], layer.bias)

    for layers, first, second in _neighbours(root):
        if isinstance(layers[first], Snake | nn.SiLU | nn.GELU | nn.LeakyReLU):
            if isinstance(layers[second], nn.Linear):
                layers[second] = pointwise(layers[second])
            conv = layers[second].conv if isinstance(layers[second], Upsample) else layers[second]
            if isinstance(conv, Conv):
                conv.activation = layers.pop(first)


class StackedEmbeddings(nn.Module):
    weight: Tensor

    def __init__(self, source: Embeddings) -> None:
        super().__init__()
        set_lazy_weight(self, lambda: torch.stack([table.weight for table in source]))  # type: ignore[misc]
        self.codebooks = nn.Buffer(torch.arange(len(source)), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        return self.weight[self.codebooks[: codes.shape[-1]], codes]


def stack_embeddings(root: nn.Module) -> None:
    """Turn each `Embeddings` into one lookup."""
    swap(root, lambda module: StackedEmbeddings(module) if isinstance(module, Embeddings) else None)


# The passes that every family gets, in an order in which each finds what it needs.
LAZY = (
    fold_weight_norm,
    fold_layer_scales,
    fuse_projections,
    split_rope_halves,
    lower_transposed_convs,
    fold_snakes,
    fuse_activations,
    stack_embeddings,
)
SHARED = (*LAZY, compute_weights)


def select_outputs(layer: nn.Linear, ids: Sequence[int] | Tensor) -> nn.Linear:
    """The layer with only these outputs, in this order. It cuts a head to the ids that may be sampled."""
    rows = torch.as_tensor(ids)
    return linear_of(weight_rows(layer, rows), None if layer.bias is None else layer.bias[rows])


def select_entries(table: Any, ids: Sequence[int] | Tensor) -> nn.Embedding:
    """The embedding table with only these ids, in this order."""
    return nn.Embedding.from_pretrained(weight_rows(table, torch.as_tensor(ids)))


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
