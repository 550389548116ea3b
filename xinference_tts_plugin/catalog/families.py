"""From a name or a folder to a loaded family, through the `_target_` in the model's YAML file."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import CheckpointError, InvalidRequest
from ..utils.extras import missing_extra
from . import gguf
from .adapters import base_of, check_base, refuse_adapters
from .entry import Entry, entries, find
from .hubs import download, download_part, missing
from .recognition import family_of_folder, representatives

if TYPE_CHECKING:
    from ..checkpoints.export import Export
    from ..modeling.family import Family


@dataclass(frozen=True)
class Location:
    """Where a model's parts are, before anything is downloaded or read."""

    name: str  # what to call it
    entry: Entry
    folder: Path | None  # None for the entry's own download
    adapter: Path | None = None
    export: Export | None = field(default=None, repr=False, compare=False)  # in place of a folder

    def refuse_export(self, action: str) -> None:
        if self.export is not None:
            raise InvalidRequest(f"A GGUF file cannot be {action}. Give the model's name or its original folder.")


def open_family(
    name_or_folder: str | os.PathLike[str],
    hub: str | None = None,
    adapter: str | os.PathLike[str] | None = None,
    adapter_scale: float | None = None,
    quantization: str | None = None,
) -> tuple[str, Family]:
    """Load a model of the catalog, a folder or a GGUF file, and say what to call it.

    A name wins over a folder of that name. `quantization` is one of GGUF's, which chooses among files.
    """
    found = locate(name_or_folder, adapter, quantization=quantization)
    if adapter_scale is not None:
        if isinstance(adapter_scale, bool) or not isinstance(adapter_scale, Real) or not math.isfinite(adapter_scale):
            raise InvalidRequest(f"Invalid adapter_scale {adapter_scale!r}: it must be a number, such as 0.5.")
        if found.adapter is None:
            raise InvalidRequest("adapter_scale is given, but there is no adapter. Give one, or leave the scale out.")
    if found.entry.requires and (message := missing_extra(found.entry.name, found.entry.requires)):
        raise CheckpointError(message)
    family = _build(found.entry, _files(found, hub, quantization), hub)
    if found.adapter is not None:
        family.merge_adapter(found.adapter, 1.0 if adapter_scale is None else float(adapter_scale))
    return found.name, family


def locate(
    name_or_folder: str | os.PathLike[str],
    adapter: str | os.PathLike[str] | None = None,
    preferred: str | None = None,
    quantization: str | None = None,
) -> Location:
    """A fine-tune's own folder becomes the adapter of its base. For `preferred`, see `recognise`."""
    added = None if adapter is None else Path(adapter).expanduser().absolute()
    if added is not None and not os.path.exists(added):  # noqa: PTH110 (never raises)
        raise CheckpointError(f"The adapter {added} does not exist. Give its folder, or a checkpoint's file.")
    base: Entry | Path
    if _is_folder(name_or_folder):
        base = folder = Path(name_or_folder).expanduser().absolute()
        if file := gguf.file_at(folder, quantization):
            entry, export = gguf.read(file)
            if added is not None:
                check_base(added, entry, by_name=False)
            return Location(file.stem, _closest(entry, file, preferred), None, added, export)
        if not folder.is_dir():
            hint = " A checkpoint of a training goes with its base, as the adapter." if folder.is_file() else ""
            raise CheckpointError(
                f"{folder} is not a folder. Give a model's folder, a GGUF file or one of: {', '.join(entries())}.{hint}"
            )
        if (own_base := base_of(folder)) is not None:
            if added is not None:
                raise InvalidRequest(f"{folder} is an adapter itself. Merge it first, or give its base in its place.")
            base, added = own_base, folder
        name = folder.name
    else:
        base = find(str(name_or_folder))
        name = base.name
    if isinstance(base, Path):
        if added is None or not added.is_relative_to(base):
            refuse_adapters(base)
        found = Location(name, _best_match(base, preferred), base, added)
    else:
        found = Location(name, base, None, added)
    if adapter is not None and added is not None:
        check_base(added, found.entry, by_name=found.folder is None)
    return found


def _is_folder(value: str | os.PathLike[str]) -> bool:
    if not isinstance(value, str):
        return True
    if value.lower() in map(str.lower, entries()):
        return False
    return bool(value) and (Path(value).name != value or os.path.exists(value) or gguf.is_gguf(Path(value)))  # noqa: PTH110 (never raises)


def recognise(
    folder: Path,
    preferred: str | None = None,
    adapter: str | os.PathLike[str] | None = None,
    quantization: str | None = None,
) -> Entry:
    """The model of the folder's family whose files it matches best, or the `preferred` one if that is of the family."""
    return locate(folder, adapter, preferred, quantization).entry


def _best_match(folder: Path, preferred: str | None) -> Entry:
    if (entry := family_of_folder(folder)) is None:
        expected = "; ".join(f"for {e.family}, files like {', '.join(e.contents)}" for e in representatives())
        raise CheckpointError(f"{folder} holds no model that we know. Expected: {expected}.")
    return _closest(entry, folder, preferred)


def _closest(relative: Entry, path: Path, preferred: str | None) -> Entry:
    def distance(member: Entry) -> tuple[bool, bool, int]:
        is_named = member.gguf is not None and path.name.startswith(member.gguf.stems[0])
        return not is_named, member.name != preferred, len(missing(path, member.contents))

    return min((member for member in entries().values() if member.family == relative.family), key=distance)


def _files(found: Location, hub: str | None, quantization: str | None) -> Path | Export:
    """Downloads what is not on this machine."""
    if found.export is not None:
        return gguf.completed(found.entry, found.export, hub)
    if quantization is None:
        return found.folder or download(found.entry, hub)
    entry = found.entry.as_gguf(quantization)
    gguf.check_installed()
    return gguf.read(download(entry, hub) / entry.contents[0])[1]


def _build(entry: Entry, files: Path | Export, hub: str | None) -> Family:
    from hydra.utils import instantiate

    # As a partial, so that Hydra does not wrap the family's own errors.
    target = f"{entry.model['_target_']}.{'open' if isinstance(files, Path) else 'open_export'}"
    construct = instantiate(entry.model, _target_=target, _partial_=True, _convert_="all")
    # A user's own checkpoint gets nothing added.
    if entry.on_demand and isinstance(files, Path) and not missing(files, entry.contents):
        return construct(files, on_demand={name: partial(download_part, entry, name, hub) for name in entry.on_demand})
    return construct(files)
