"""From a name or a folder to a loaded family, through the `_target_` in the model's YAML file."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import CheckpointError, InvalidRequest
from .adapters import base_of, check_base, refuse_adapters
from .entry import Entry, entries, find
from .hubs import download, download_part, missing
from .recognition import family_of_folder, representatives

if TYPE_CHECKING:
    from ..modeling.family import Family


@dataclass(frozen=True)
class Location:
    """Where a model's parts are, before anything is downloaded or read."""

    name: str  # what to call it
    entry: Entry
    folder: Path | None  # None for the entry's own download
    adapter: Path | None = None


def open_family(
    name_or_folder: str | os.PathLike[str],
    hub: str | None = None,
    adapter: str | os.PathLike[str] | None = None,
    adapter_scale: float | None = None,
) -> tuple[str, Family]:
    """Load a model of the catalog or a folder, and say what to call it. A name wins over a folder of that name."""
    found = locate(name_or_folder, adapter)
    if adapter_scale is not None:
        if isinstance(adapter_scale, bool) or not isinstance(adapter_scale, Real) or not math.isfinite(adapter_scale):
            raise InvalidRequest(f"Invalid adapter_scale {adapter_scale!r}: it must be a number, such as 0.5.")
        if found.adapter is None:
            raise InvalidRequest("adapter_scale is given, but there is no adapter. Give one, or leave the scale out.")
    _check_installed(found.entry)
    family = _build(found.entry, found.folder or download(found.entry, hub), hub)
    if found.adapter is not None:
        family.merge_adapter(found.adapter, 1.0 if adapter_scale is None else float(adapter_scale))
    return found.name, family


def locate(
    name_or_folder: str | os.PathLike[str], adapter: str | os.PathLike[str] | None = None, preferred: str | None = None
) -> Location:
    """A fine-tune's own folder becomes the adapter of its base. For `preferred`, see `recognise`."""
    added = None if adapter is None else Path(adapter).expanduser().absolute()
    if added is not None and not os.path.exists(added):  # noqa: PTH110 (never raises)
        raise CheckpointError(f"The adapter {added} does not exist. Give its folder, or a checkpoint's file.")
    base: Entry | Path
    if _is_folder(name_or_folder):
        base = folder = Path(name_or_folder).expanduser().absolute()
        if not folder.is_dir():
            hint = " A checkpoint of a training goes with its base, as the adapter." if folder.is_file() else ""
            raise CheckpointError(
                f"{folder} is not a folder. Give a model's folder, or one of: {', '.join(entries())}.{hint}"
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
    return bool(value) and (Path(value).name != value or os.path.exists(value))  # noqa: PTH110 (never raises)


def recognise(folder: Path, preferred: str | None = None, adapter: str | os.PathLike[str] | None = None) -> Entry:
    """The model of the folder's family whose files it matches best, or the `preferred` one if that is of the family."""
    return locate(folder, adapter, preferred).entry


def _best_match(folder: Path, preferred: str | None) -> Entry:
    if (entry := family_of_folder(folder)) is None:
        expected = "; ".join(f"for {e.family}, files like {', '.join(e.contents)}" for e in representatives())
        raise CheckpointError(f"{folder} holds no model that we know. Expected: {expected}.")
    members = [member for member in entries().values() if member.family == entry.family]
    return min(members, key=lambda member: (member.name != preferred, len(missing(folder, member.contents))))


def _check_installed(entry: Entry) -> None:
    if entry.requires and find_spec(entry.requires) is None:
        raise CheckpointError(
            f"{entry.name} needs the optional '{entry.family}' extra. "
            f'Run pip install ".[{entry.family}]" in a clone of xinference-tts-plugin.'
        )


def _build(entry: Entry, folder: Path, hub: str | None) -> Family:
    from hydra.utils import instantiate

    # As a partial, so that Hydra does not wrap the family's own errors.
    construct = instantiate(entry.model, _target_=f"{entry.model['_target_']}.open", _partial_=True, _convert_="all")
    if entry.on_demand and not missing(folder, entry.contents):  # a user's own checkpoint gets nothing added
        return construct(folder, on_demand={name: partial(download_part, entry, name, hub) for name in entry.on_demand})
    return construct(folder)
