"""A part of a model that runs as one network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import openvino as ov
import torch.nn.functional as F
from torch import Tensor, nn

from ..exported_estimator import ExportedEstimator, export_onnx, in_two_chunks
from .graph import Precision, parameter
from .runtime import Network, core


class Part(nn.Module, ABC):
    """Takes the place of `source`, and keeps none of its weights."""

    def __init__(self, source: Any, network: Network) -> None:
        super().__init__()
        self.network = network

    @staticmethod
    @abstractmethod
    def graph(source: Any, precision: Precision, examples: Sequence[Tensor]) -> ov.Model: ...

    @staticmethod
    @abstractmethod
    def probe(module: Any, examples: Sequence[Tensor]) -> Tensor:
        """Runs the source or the part on inputs that the source has had, in a way that also uses its state."""


class OpenVinoLinear(Part):
    @staticmethod
    def graph(source: nn.Linear, precision: Precision, examples: Sequence[Tensor]) -> ov.Model:
        x = parameter(-1, source.in_features)
        return ov.Model([precision.linear(x, source)], [x])

    @staticmethod
    def probe(module: nn.Module, examples: Sequence[Tensor]) -> Tensor:
        return module(examples[0])

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        (y,) = self.network(F.pad(rows, (0, 0, 0, self.network.padded(max(len(rows), 1)) - len(rows))))
        return y[: len(rows)].view(*x.shape[:-1], y.shape[-1])


class OpenVinoEstimator(Part):
    cache_dtype = ExportedEstimator.cache_dtype

    def __init__(self, source: Any, network: Network) -> None:
        super().__init__(source, network)
        self.exported = ExportedEstimator(source.shape, lambda inputs: network(*inputs), network.padded)

    @staticmethod
    def graph(source: Any, precision: Precision, examples: Sequence[Tensor]) -> ov.Model:
        return core().read_model(export_onnx(source, examples[0], examples[1], precision.in_float16))

    @staticmethod
    def probe(module: nn.Module, examples: Sequence[Tensor]) -> Tensor:
        return in_two_chunks(module, *examples)

    def forward(self, *arguments: Any) -> Any:
        return self.exported(*arguments)
