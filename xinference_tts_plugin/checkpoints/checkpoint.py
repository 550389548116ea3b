"""Strict loading of a folder's tensors into modules, and saving them again in the same layout."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from ..errors import CheckpointError
from .export import ExportedFile
from .lazy_weights import QuantizedMatrix, set_lazy_weight
from .manifest import TRAINING
from .names import WeightFile
from .tensors import ExportReader, open_tensors, shard_paths, write_tensors
from .weight_norm import GAIN, old_name, weight_norm

MAPPED_BYTES = 1 << 16  # a tensor this large is left in its file, and so is read only if something needs its values


class _NoInitialisation(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"]
        return function(*args, **kwargs or {})


@contextmanager
def without_weights() -> Iterator[None]:
    """Build modules on the meta device. Initialising them there would import PyTorch's compiler, which is slow."""
    with torch.device("meta"), _NoInitialisation():
        yield


class StoredTensors:
    """An open `WeightFile`, which remembers the tensors that were asked for."""

    def __init__(self, folder: Path, file: WeightFile, exported: ExportedFile | None = None) -> None:
        self.file, self._exported = file, exported.tensors if exported else {}
        self.path = exported.path if exported else folder / file.path
        self._reader = ExportReader(exported) if exported else open_tensors(self.path)
        names = self._reader.names()
        self._prefix = f"{file.wrapper}." if any(name.startswith(f"{file.wrapper}.") for name in names) else ""
        self.names = {name.removeprefix(self._prefix) for name in names if name.startswith(self._prefix)}
        self._claimed: set[str] = set()
        self._mapped: set[int] = set()  # addresses

    def stored_name(self, own: str) -> str:
        """As this very file spells it."""
        name = self.file.stored_name(own) or own
        old = old_name(name)
        return old if old in self.names else name

    def read(self, name: str) -> Tensor:
        """A view of the file, unless it is an int8 export with a scale for each row."""
        self._claimed.add(name)
        tensor = self._reader.read(self._prefix + name)
        scales = name.removesuffix("weight") + "scales"
        if tensor.dtype == torch.int8 and scales in self.names:
            return tensor * self.read_checked(scales, tensor.shape[:1])[:, None].float()
        return tensor

    def quantized(self, name: str, shape: torch.Size) -> QuantizedMatrix | None:
        """The tensor, unread, if it is quantised and has this shape."""
        stored = self._exported.get(name)
        if stored is None or stored.dequantize is None or stored.shape != shape:
            return None
        self._claimed.add(name)
        return QuantizedMatrix(stored)

    def read_checked(self, name: str, shape: torch.Size) -> Tensor:
        if name not in self.names:
            raise CheckpointError(f"{self.path} lacks the tensor {name}. Download it again.")
        tensor = self.read(name)
        if tensor.shape != shape:
            raise CheckpointError(
                f"{self.path}: the tensor {name} has shape {list(tensor.shape)}, but the model's config "
                f"calls for {list(shape)}. The two files do not belong together."
            )
        if not tensor.is_floating_point():
            raise CheckpointError(
                f"{self.path}: the tensor {name} has the type {tensor.dtype}. Use an export with floats."
            )
        return tensor

    def as_weight(self, view: Tensor) -> Tensor:
        """The view or a copy. Two weights never share memory, even if a pickle stores them once."""
        if view.nbytes < MAPPED_BYTES or view.data_ptr() in self._mapped:
            return view.clone()
        self._mapped.add(view.data_ptr())
        return view

    def refuse_extras(self) -> None:
        if extra := sorted(name for name in self.names - self._claimed if not self.file.is_unused(name)):
            more = f" and {len(extra) - 1} more" if len(extra) > 1 else ""
            raise CheckpointError(f"{self.path} holds the tensor {extra[0]}{more}, which this model has no use for.")


@dataclass(frozen=True)
class Checkpoint:
    """A folder and its family's table. Modules are given by the first part of their names in that table."""

    folder: Path
    files: Sequence[WeightFile]
    exported: Mapping[str, ExportedFile] = field(default_factory=dict)  # in place of some of the folder's files

    def paths(self) -> Iterator[Path]:
        """Of the files that hold its tensors."""
        for file in self.files:
            exported = self.exported.get(file.path)
            yield from [exported.path] if exported else shard_paths(self.folder / file.path)

    def _open(self, file: WeightFile) -> StoredTensors:
        return StoredTensors(self.folder, file, self.exported.get(file.path))

    def load(self, modules: nn.Module, check_only: Iterable[str] = ()) -> None:
        """Fill every child of `modules`. Those in `check_only` are checked now, and stay on the meta device."""
        for file in self.files:
            stored = self._open(file)
            for name, module in modules.named_children():
                _fill(module, name, stored, check_only=name in check_only)
            stored.refuse_extras()
        for own in modules.state_dict():
            if not any(file.stored_name(own) for file in self.files):
                raise LookupError(f"The family's table of names has no row for {own}.")

    def load_part(self, module: nn.Module, name: str) -> None:
        for file in self._files_of(name):
            _fill(module, name, self._open(file), check_only=False)

    def file_of(self, name: str) -> WeightFile:
        """The one file that holds a module."""
        (file,) = self._files_of(name)
        return file

    def _files_of(self, name: str) -> list[WeightFile]:
        return [file for file in self.files if any(own.partition(".")[0] == name for own in file.names)]

    def save(self, modules: nn.Module, folder: Path, left_out: Collection[Path] = ()) -> None:
        """Copy the checkpoint to a new folder, with the tensors that `modules` hold in place of the stored ones."""
        weights = [f"{Path(file.path).stem}-*-of-*.safetensors" for file in self.files]
        weights += [f"{Path(file.path).name}*" for file in self.files]
        _copy_files(self.folder, folder, [".*", TRAINING, *weights], left_out)
        loaded = {own: tensor for own, tensor in modules.state_dict(keep_vars=True).items() if not tensor.is_meta}
        for file in self.files:
            stored = self._open(file)
            ours = {stored.stored_name(own): tensor for own, tensor in loaded.items() if file.stored_name(own)}
            kept = {id(ours[name]) for name in stored.names & ours.keys()}
            untied = {name for name, tensor in ours.items() if id(tensor) not in kept}
            tensors = {
                name: ours[name] if name in ours else stored.read(name)
                for name in sorted(stored.names | untied)
                if not name.endswith(".scales") and not name.startswith(file.dropped)  # int8 is saved as floats
            }
            write_tensors(folder / file.path, tensors)


def _copy_files(source: Path, target: Path, ignored: Sequence[str], left_out: Collection[Path]) -> None:
    """Unlike `shutil.copytree`, it keeps an error's number, and does not copy a read-only folder's permissions."""
    target.mkdir(parents=True)
    for path in source.iterdir():
        if path not in left_out and not any(fnmatch(path.name, pattern) for pattern in ignored):
            if path.is_dir():
                _copy_files(path, target / path.name, ignored, left_out)
            else:
                shutil.copyfile(path, target / path.name)


def _fill(module: nn.Module, prefix: str, stored: StoredTensors, *, check_only: bool) -> None:
    """Give `module` those of its tensors that belong in this file."""
    _match_weight_norm(module, prefix, stored)
    tied: dict[Tensor, list[str]] = defaultdict(list)
    for own, placeholder in module.state_dict(prefix=f"{prefix}.", keep_vars=True).items():
        if stored.file.stored_name(own):
            tied[placeholder].append(own)
    for placeholder, owns in tied.items():
        # A tied weight may be stored under any of its names.
        names = [stored.stored_name(own) for own in owns]
        names = [name for name in names if name in stored.names] or names
        places = [(module.get_submodule(".".join(own.split(".")[1:-1])), own.rpartition(".")[2]) for own in owns]
        is_matrix = all(isinstance(layer, nn.Linear | nn.Embedding) and name == "weight" for layer, name in places)
        if is_matrix and (matrix := stored.quantized(names[0], placeholder.shape)):
            for layer, _ in () if check_only else places:
                set_lazy_weight(layer, matrix)
            continue
        tensor, *_ = [stored.read_checked(name, placeholder.shape) for name in names]
        if check_only:
            continue
        tensor = stored.as_weight(tensor)
        if isinstance(placeholder, nn.Parameter):
            tensor = nn.Parameter(tensor)
        for layer, attribute in places:
            setattr(layer, attribute, tensor)


def _match_weight_norm(module: nn.Module, prefix: str, stored: StoredTensors) -> None:
    """Checkpoints of one model differ in whether its weight norm has been folded. The modules follow the file."""
    for own, layer in list(module.named_modules(prefix=prefix)):
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d) and stored.file.stored_name(f"{own}.weight"):
            if not parametrize.is_parametrized(layer):
                if stored.stored_name(f"{own}.{GAIN}") in stored.names:
                    weight_norm(layer)
            elif stored.stored_name(f"{own}.weight") in stored.names:
                parametrize.remove_parametrizations(layer, "weight")
