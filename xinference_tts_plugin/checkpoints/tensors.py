"""Files of named tensors: safetensors, whole or sharded, PyTorch's pickles, and other programs' exports."""

import os
import pickle
import re
import weakref
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import torch
from loguru import logger
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..errors import CheckpointError
from ..utils.heap import drop_pages
from .export import ExportedFile
from .files import read_json, reading
from .lazy_weights import QuantizedMatrix


class TensorReader(Protocol):
    def names(self) -> Collection[str]: ...

    def read(self, name: str) -> Tensor:
        """The stored tensor, which may be a view of the mapped file."""


def shard_index(path: Path) -> Path:
    return path.with_name(f"{path.name}.index.json")


def shard_paths(path: Path) -> list[Path]:
    """`path`, or else the shards that the index beside it lists."""
    has_shards = shard_index(path).exists() or any(path.parent.glob(f"{path.stem}-*-of-*{path.suffix}"))
    if path.exists() or not has_shards:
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


class ExportReader:
    def __init__(self, file: ExportedFile) -> None:
        self._tensors = file.tensors

    def names(self) -> Collection[str]:
        return self._tensors.keys()

    def read(self, name: str) -> Tensor:
        stored = self._tensors[name]
        if stored.dequantize:
            return QuantizedMatrix(stored)()
        view = torch.from_numpy(stored.data)
        return view if stored.data.flags.owndata else _dropping_pages(view)


class _Ignored:
    """Takes the place of an object in a pickle, and keeps nothing of it."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


# A trainer that is set up by Hydra pickles OmegaConf's lists among its optimizer's settings.
_SETTINGS: list[Any] = [
    (_Ignored, name)
    for name in (
        *("omegaconf.listconfig.ListConfig", "omegaconf.dictconfig.DictConfig", "omegaconf.nodes.AnyNode"),
        *("omegaconf.base.ContainerMetadata", "omegaconf.base.Metadata", "typing.Any", "collections.defaultdict"),
        *("builtins.list", "builtins.dict", "builtins.int"),
    )
]
_COUNTERS = ("epoch", "step")  # which a trainer may store among the tensors


class PickleReader:
    """A `torch.save`d state dict, bare or inside a training checkpoint. Nothing that it names is run."""

    def __init__(self, path: Path, *, training_state: bool) -> None:
        self.path = path
        _check_unpickler(path)
        with reading(path):
            self._mapped = zipfile.is_zipfile(path)  # the format from before PyTorch 1.6 can only be read whole
            try:
                with torch.serialization.safe_globals(_SETTINGS if training_state else []):
                    stored = torch.load(path, map_location="cpu", weights_only=True, mmap=self._mapped)
            except pickle.UnpicklingError as error:  # PyTorch's own message advises turning the check off
                raise ValueError("it holds something other than tensors, which is never loaded") from error
            entries = stored.get("state_dict", stored).items()
            self._tensors: dict[str, Tensor] = {name: value for name, value in entries if name not in _COUNTERS}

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


def open_tensors(path: Path, *, training_state: bool = False) -> TensorReader:
    """With `training_state`, a pickle may also hold an optimizer's settings."""
    if path.suffix == ".safetensors":
        return SafetensorsReader(path)
    return PickleReader(path, training_state=training_state)


def _unshared(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """Safetensors refuses shared memory, and a pickle stores all that a view is cut from. Only those are copied."""
    addresses: set[int] = set()
    for name, given in tensors.items():
        tensor = given.detach().cpu().contiguous()
        if tensor.untyped_storage().nbytes() != tensor.nbytes or tensor.data_ptr() in addresses:
            tensor = tensor.clone()
        addresses.add(tensor.data_ptr())
        yield name, tensor


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Both libraries have their own error for a failed write. It becomes an `OSError` again."""
    tensors = dict(_unshared(tensors))
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        if path.suffix == ".safetensors":
            path.touch()
            mode = path.stat().st_mode
            save_file(tensors, path, metadata={"format": "pt"})
            with suppress(OSError):  # some file systems have no permissions
                path.chmod(mode)  # the library's file is private, so a server under another account could not read it
        else:
            with path.open("wb") as file:
                torch.save(tensors, file)
    except (SafetensorError, RuntimeError) as error:
        if isinstance(error.__context__, OSError):
            raise error.__context__ from None
        if code := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from error
        raise
