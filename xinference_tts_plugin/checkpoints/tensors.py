"""Files of named tensors: safetensors, whole or sharded, and PyTorch's pickles."""

import pickle
import weakref
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, Protocol

import torch
from loguru import logger
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..errors import CheckpointError
from ..utils.heap import drop_pages
from .files import read_json, reading


class TensorReader(Protocol):
    def names(self) -> Collection[str]: ...

    def read(self, name: str) -> Tensor:
        """The stored tensor, which may be a view of the mapped file."""


def shard_index(path: Path) -> Path:
    return path.with_name(f"{path.name}.index.json")


def shard_paths(path: Path) -> list[Path]:
    """`path`, or else the shards that the index beside it lists."""
    if path.exists() or not shard_index(path).exists():
        return [path]
    with reading(shard_index(path)) as index:
        names = sorted(set(read_json(index)["weight_map"].values()))
        if any(Path(name).name != name for name in names):
            raise ValueError("it names a shard outside its folder")
        return [path.with_name(name) for name in names]


def _dropping_pages(view: Tensor) -> Tensor:
    """The same view of a mapped file. Its pages leave this process when it is freed, though the mapping stays."""
    if view.is_meta or not view.is_contiguous() or not view.numel():
        return view
    data = view.view(-1).view(torch.uint8).numpy()
    weakref.finalize(data, drop_pages, data.ctypes.data, data.nbytes).atexit = False
    return torch.from_numpy(data).view(view.dtype).view(view.shape)


class SafetensorsReader:
    def __init__(self, path: Path) -> None:
        self._shards: dict[str, tuple[Path, Any]] = {}
        for shard in shard_paths(path):
            with reading(shard):
                file = safe_open(shard, "pt")
                self._shards |= dict.fromkeys(file.keys(), (shard, file))

    def names(self) -> Collection[str]:
        return self._shards.keys()

    def read(self, name: str) -> Tensor:
        shard, file = self._shards[name]
        with reading(shard):
            return _dropping_pages(file.get_tensor(name))


class PickleReader:
    """A `torch.save`d state dict, bare or inside a training checkpoint. Nothing that it names is run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        _check_unpickler(path)
        with reading(path):
            self._mapped = zipfile.is_zipfile(path)  # the format from before PyTorch 1.6 can only be read whole
            try:
                stored = torch.load(path, map_location="cpu", weights_only=True, mmap=self._mapped)
            except pickle.UnpicklingError as error:  # PyTorch's own message advises turning the check off
                raise ValueError("it holds something other than tensors, which is never loaded") from error
            self._tensors: dict[str, Tensor] = stored.get("state_dict", stored)

    def names(self) -> Collection[str]:
        return self._tensors.keys()

    def read(self, name: str) -> Tensor:
        with reading(self.path):
            tensor = self._tensors[name].detach()
            if tensor.nbytes > tensor.untyped_storage().nbytes():  # with strides of 0, any shape fits in 4 bytes
                raise ValueError(f"the tensor {name} is larger than its data")
            return _dropping_pages(tensor) if self._mapped else tensor


def _check_unpickler(path: Path) -> None:
    if torch.__version__ < "2.6":  # CVE-2025-32434
        raise CheckpointError(
            f"{path} is a pickle, and PyTorch {torch.__version__} would run code in it. Upgrade to 2.10 or newer."
        )
    if torch.__version__ < "2.10":  # CVE-2026-24747
        logger.warning("Before PyTorch 2.10 a crafted pickle can corrupt memory. Upgrade unless you trust {}", path)


def open_tensors(path: Path) -> TensorReader:
    return SafetensorsReader(path) if path.suffix == ".safetensors" else PickleReader(path)


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".safetensors":
        save_file(tensors, path, metadata={"format": "pt"})
    else:
        torch.save(tensors, path)
