"""Weights that are computed only when they are read, so that memory never holds two copies of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..utils.heap import drop_pages
from .export import ExportedTensor


def frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


@dataclass(frozen=True)
class QuantizedMatrix:
    """It stays in its file. Calling it gives some rows, or else all, as float32."""

    stored: ExportedTensor

    def __call__(self, rows: Tensor | None = None) -> Tensor:
        data, dequantize = self.stored.data, self.stored.dequantize
        assert dequantize is not None
        values = dequantize(data if rows is None else data[rows.flatten().cpu().numpy()])
        drop_pages(data.ctypes.data, data.nbytes)
        matrix = torch.from_numpy(np.ascontiguousarray(values))
        return matrix if rows is None else matrix.view(*rows.shape, self.stored.shape[1])


class LazyWeight:
    """Computes a layer's weight on each access. A parametrization would keep the sources alive in a reference cycle."""

    compute: Callable[[], Tensor]

    @property
    def weight(self) -> Tensor:
        return self.compute()


class LazyTable(LazyWeight):
    def forward(self, ids: Tensor) -> Tensor:
        return weight_rows(self, ids)


@cache
def _lazy_class(plain: type) -> type:
    lazy = LazyTable if issubclass(plain, nn.Embedding) else LazyWeight
    return type(f"Lazy{plain.__name__}", (lazy, plain), {"plain": plain})


def set_lazy_weight(layer: Any, compute: Callable[[], Tensor]) -> None:
    """Have the layer's weight computed whenever it is read, until `compute_weights`."""
    layer._parameters.pop("weight", None)
    layer.__class__, layer.compute = _lazy_class(layer.__class__), compute


def weight_rows(layer: Any, rows: Tensor) -> Tensor:
    """`layer.weight[rows]`, without dequantising the others."""
    compute = getattr(layer, "compute", None)
    return compute(rows) if isinstance(compute, QuantizedMatrix) else layer.weight[rows]


def compute_weights(root: nn.Module, *, empty: bool = False) -> None:
    """Store each lazy weight. With `empty` it gets no values, for a caller who has them already."""
    layers: list[Any] = [module for module in root.modules() if isinstance(module, LazyWeight)]
    for layer in layers:
        weight = torch.empty(0) if empty else layer.weight
        del layer.compute
        layer.__class__ = layer.plain
        layer.weight = frozen(weight)
