"""`merge`: a fine-tune and its base as one folder in the hub's layout."""

import os
from pathlib import Path

from .. import catalog
from ..errors import InvalidRequest
from ..utils.files import creating_folder


def merge(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    adapter: str | os.PathLike[str] | None = None,
    adapter_scale: float | None = None,
    hub: str | None = None,
) -> Path:
    """Write what `load` would load from these arguments to a new folder, and return that."""
    folder, found = Path(output).expanduser().resolve(), catalog.locate(model, adapter)
    found.refuse_export("merged into")
    if found.adapter is None:
        raise InvalidRequest(f"{found.name} is a whole model, so there is nothing to merge. Give an adapter.")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InvalidRequest(f"{folder} already exists, and is never overwritten. Name a new folder.")
    check_apart(folder, found.folder)
    _, family = catalog.open_family(model, hub, adapter, adapter_scale)
    with creating_folder(folder) as partial:
        family.save(partial)  # type: ignore[attr-defined]
    return folder


def check_apart(output: Path, base: Path | None) -> None:
    if base is not None and (output.is_relative_to(base.resolve()) or base.resolve().is_relative_to(output)):
        raise InvalidRequest(
            f"The output {output} overlaps the base model, which is never changed. Name another folder."
        )
