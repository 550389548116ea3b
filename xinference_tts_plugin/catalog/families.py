"""From a name or a folder to a loaded family, through the `_target_` in the model's YAML file."""

from __future__ import annotations

import os
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import CheckpointError
from .adapters import refuse_adapters
from .entry import Entry, entries, find
from .hubs import download, download_part, missing

if TYPE_CHECKING:
    from ..modeling.family import Family


def open_family(name_or_folder: str | os.PathLike[str], hub: str | None = None) -> tuple[str, Family]:
    """Load a model of the catalog or a folder, and say what to call it. A name wins over a folder of that name."""
    if _is_folder(name_or_folder):
        folder = Path(name_or_folder).expanduser().absolute()
        entry = recognise(folder)
        _check_installed(entry)
        return folder.name, _build(entry, folder, hub)
    entry = find(str(name_or_folder))
    _check_installed(entry)
    return entry.name, _build(entry, download(entry, hub), hub)


def _is_folder(value: str | os.PathLike[str]) -> bool:
    if not isinstance(value, str):
        return True
    if value.lower() in map(str.lower, entries()):
        return False
    return bool(value) and (Path(value).name != value or os.path.exists(value))  # noqa: PTH110 (never raises)


def recognise(folder: Path, preferred: str | None = None) -> Entry:
    """The model of the folder's family whose files it matches best, or the `preferred` one if that is of the family."""
    from hydra.utils import get_object

    if not folder.is_dir():
        raise CheckpointError(f"{folder} is not a folder. Give a model's folder, or one of: {', '.join(entries())}.")
    refuse_adapters(folder)
    families = {entry.family: entry for entry in entries().values()}
    for entry in families.values():
        if get_object(entry.model["_target_"]).recognises(folder):
            members = [member for member in entries().values() if member.family == entry.family]
            return min(members, key=lambda member: (member.name != preferred, len(missing(folder, member.contents))))
    expected = "; ".join(f"for {name}, files like {', '.join(entry.contents)}" for name, entry in families.items())
    raise CheckpointError(f"{folder} holds no model that we know. Expected: {expected}.")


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
