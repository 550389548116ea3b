"""Files of named tensors: safetensors, whole or sharded, and PyTorch's pickles."""

import pickle
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Protocol

import torch
from loguru import logger
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..errors import CheckpointError
from .files import read_json, reading


class TensorReader(Protocol):
    def names(self) -> Collection[str]: ...

    def read(self, name: str) -> Tensor:
        """The stored tensor, which may be a view of the mapped file."""


def shard_index(path: Path) -> Path:
    return path.with_name(f"{path.name}.index.json")


class SafetensorsReader:
    """Reads `path`, or else the shards that the index beside it lists."""

    def __init__(self, path: Path) -> None:
        shards = [path]
        if not path.exists() and shard_index(path).exists():
            with reading(shard_index(path)) as index:
                names = sorted(set(read_json(index)["weight_map"].values()))
                if any(Path(name).name != name for name in names):
                    raise ValueError("it names a shard outside its folder")
                shards = [path.with_name(name) for name in names]
        self._shards: dict[str, Path] = {}
        for shard in shards:
            with reading(shard), safe_open(shard, "pt") as file:
                self._shards |= dict.fromkeys(file.keys(), shard)

    def names(self) -> Collection[str]:
        return self._shards.keys()

    def read(self, name: str) -> Tensor:
        # Each tensor gets its own mapping, so that its pages leave this process when the tensor is freed.
        with reading(self._shards[name]) as shard, safe_open(shard, "pt") as file:
            return file.get_tensor(name)


class PickleReader:
    """A `torch.save`d state dict, bare or inside a training checkpoint. Nothing that it names is run."""

    # Pages that were read stay in this process until their mapping is freed, and each new mapping parses the whole
    # pickle again. So one mapping serves this many bytes, or one larger tensor.
    MAPPING_BYTES = 32 << 20

    def __init__(self, path: Path) -> None:
        self.path = path
        _check_unpickler(path)
        with reading(path):
            self._mapped = zipfile.is_zipfile(path)  # the format from before PyTorch 1.6 can only be read whole
            self._load()

    def _load(self) -> None:
        try:
            stored = torch.load(self.path, map_location="cpu", weights_only=True, mmap=self._mapped)
        except pickle.UnpicklingError as error:  # PyTorch's own message advises turning the check off
            raise ValueError("it holds something other than tensors, which is never loaded") from error
        self._tensors: dict[str, Tensor] = stored.get("state_dict", stored)
        self._served = 0

    def names(self) -> Collection[str]:
        return self._tensors.keys()

    def read(self, name: str) -> Tensor:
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


def open_tensors(path: Path) -> TensorReader:
    return SafetensorsReader(path) if path.suffix == ".safetensors" else PickleReader(path)


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".safetensors":
        save_file(tensors, path, metadata={"format": "pt"})
    else:
        torch.save(tensors, path)
