"""Strict reading of checkpoints. A module asks for each tensor by name and shape as it is built."""

from __future__ import annotations

import pickle
import re
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
from loguru import logger
from safetensors import safe_open
from torch import Tensor, nn

from ..errors import CheckpointError
from .files import reading

Shape = tuple[int, ...]
M = TypeVar("M", bound=nn.Module)

WEIGHT_NORM_SPELLINGS = (
    ("weight_g", "weight_v"),
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
)


class TensorFile(Protocol):
    path: Path

    def names(self) -> Collection[str]: ...

    def read(self, name: str, shape: Shape) -> Tensor:
        """The stored tensor, which may be a view of the mapped file. `shape` is what the reader expects."""


class SafetensorsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path), safe_open(path, "pt") as file:
            self._names = frozenset(file.keys())

    def names(self) -> Collection[str]:
        return self._names

    def read(self, name: str, shape: Shape) -> Tensor:
        # A mapping of its own for each tensor, so that its pages leave this process when the tensor does.
        with reading(self.path), safe_open(self.path, "pt") as file:
            return file.get_tensor(name)


class PickleFile:
    """A `torch.save`d state dict, bare or inside a training checkpoint. Nothing that it names is run."""

    # Pages that were read stay in this process until their mapping goes, and a new mapping parses the whole
    # pickle again. So a mapping serves this many bytes, and a larger tensor gets one to itself.
    MAPPING_BYTES = 32 << 20

    def __init__(self, path: Path) -> None:
        self.path = path
        _check_unpickler(path)
        with reading(path):
            self._mapped = zipfile.is_zipfile(path)  # the format from before PyTorch 1.6 can only be read whole
            self._load()
            self._names = frozenset(self._tensors.keys())

    def _load(self) -> None:
        try:
            stored = torch.load(self.path, map_location="cpu", weights_only=True, mmap=self._mapped)
        except pickle.UnpicklingError as error:  # PyTorch's own message advises turning the check off
            raise ValueError("it holds something other than tensors, which is never loaded") from error
        self._tensors: dict[str, Tensor] = stored.get("state_dict", stored)
        self._served = 0

    def names(self) -> Collection[str]:
        return self._names

    def read(self, name: str, shape: Shape) -> Tensor:
        with reading(self.path):
            size = self._tensors[name].nbytes
            if size > self._tensors[name].untyped_storage().nbytes():  # with strides of 0, any shape fits in 4 bytes
                raise ValueError(f"the tensor {name} is larger than its data")
            if self._mapped and self._served and self._served + size > self.MAPPING_BYTES:
                self._load()
            self._served += size
            return self._tensors[name].detach()


def _check_unpickler(path: Path) -> None:
    if torch.__version__ < "2.6":  # CVE-2025-32434
        raise CheckpointError(
            f"{path} is a pickle, and PyTorch {torch.__version__} would run code in it. Upgrade to 2.10 or newer."
        )
    if torch.__version__ < "2.10":  # CVE-2026-24747
        logger.warning("Before PyTorch 2.10 a crafted pickle can corrupt memory. Upgrade unless you trust {}", path)


def open_tensors(path: Path) -> TensorFile:
    return SafetensorsFile(path) if path.suffix == ".safetensors" else PickleFile(path)


@dataclass(frozen=True)
class Weights:
    """The tensors of a file under a prefix: `(weights / "layers.0").take("bias", 8)`."""

    file: TensorFile
    prefix: str = ""
    dry: bool = False  # check names and shapes, but give tensors with no data
    taken: set[str] = field(default_factory=set)

    @classmethod
    def open(cls, path: Path) -> Weights:
        return cls(open_tensors(path))

    def __truediv__(self, name: str | int) -> Weights:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.file.names()

    def unwrap(self, wrapper: str) -> Weights:
        """The tensors under `wrapper`, if training saved the model as that part of a larger module, or else these."""
        inner = self / wrapper
        return inner if any(name.startswith(inner.prefix) for name in self.file.names()) else self

    def view(self, name: str, *shape: int) -> Tensor:
        """A tensor left in the file, for a large table of which few rows are ever read."""
        name = self.prefix + name
        if name not in self.file.names():
            raise CheckpointError(f"{self.file.path} lacks the tensor {name}. Download it again.")
        tensor = self.file.read(name, shape)
        if tensor.shape != shape:
            raise CheckpointError(
                f"{self.file.path}: the tensor {name} has shape {list(tensor.shape)}, but the model's config "
                f"calls for {list(shape)}. The two files do not belong together."
            )
        if not (tensor.is_floating_point() or (tensor.dtype == torch.int8 and "scales" in self)):
            raise CheckpointError(
                f"{self.file.path}: the tensor {name} has the type {tensor.dtype}. Use an export with floats."
            )
        self.taken.add(name)
        return tensor.to("meta") if self.dry else tensor

    def take(self, name: str, *shape: int) -> Tensor:
        """A copy of a tensor, in the type that it is stored in."""
        return self.view(name, *shape).clone()

    def matrix(self, outputs: int, inputs: int, rows: Tensor | slice = slice(None)) -> Tensor:
        """Those `rows` of a linear layer's `weight`, which an int8 export stores beside a scale for each row."""
        weight = self.view("weight", outputs, inputs)[rows]
        if weight.dtype == torch.int8:
            return weight * self.view("scales", outputs)[rows, None].float()
        return weight.clone()

    def weight(self, *shape: int) -> Tensor:
        """The tensor `weight`, with weight norm folded in where the checkpoint stores that instead."""
        for gain, direction in WEIGHT_NORM_SPELLINGS:
            if gain in self and "weight" not in self:
                v = self.view(direction, *shape).float()
                g = self.view(gain, shape[0], *(1 for _ in shape[1:])).float()
                return g * v / torch.linalg.vector_norm(v, dim=tuple(range(1, v.ndim)), keepdim=True)
        return self.take("weight", *shape)

    def finish(self, *unused: str) -> None:
        """Fail if the file holds a tensor that nobody took and that matches none of the `unused` patterns."""
        left = set(self.file.names()) - self.taken
        if extra := sorted(name for name in left if not any(re.fullmatch(pattern, name) for pattern in unused)):
            more = f" and {len(extra) - 1} more" if len(extra) > 1 else ""
            raise CheckpointError(
                f"{self.file.path} holds the tensor {extra[0]}{more}, which this model has no use for."
            )


def frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


def filled(module: M, **tensors: Tensor | None) -> M:
    """`module`, built on the meta device, with these tensors in place of its own."""
    for name, tensor in tensors.items():
        setattr(module, name, None if tensor is None else frozen(tensor))
    return module


def linear_of(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    return filled(nn.Linear(weight.shape[1], weight.shape[0], device="meta"), weight=weight, bias=bias)


def linear(weights: Weights, inputs: int, outputs: int, *, bias: bool = True) -> nn.Linear:
    return linear_of(weights.weight(outputs, inputs), weights.take("bias", outputs) if bias else None)


def embedding(weights: Weights, rows: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(weights.take("weight", rows, width))


def layer_norm(weights: Weights, width: int, eps: float) -> nn.LayerNorm:
    norm = nn.LayerNorm(width, eps, device="meta")
    return filled(norm, weight=weights.take("weight", width), bias=weights.take("bias", width))


def conv1d(weights: Weights, inputs: int, outputs: int, kernel: int, *, bias: bool = True, **options: Any) -> nn.Conv1d:
    """A plain convolution over [batch, channels, time], for encoders, which see a whole clip at once."""
    conv = nn.Conv1d(inputs, outputs, kernel, device="meta", **options)
    return filled(conv, weight=weights.weight(*conv.weight.shape), bias=weights.take("bias", outputs) if bias else None)
