"""What the worker settles about a launch before it starts a process for the model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

from ... import catalog
from ...catalog.hubs import cached, missing
from ...errors import CheckpointError, InvalidRequest, unknown
from ...utils.wire import names_our_engine

UNSET = "none"  # Xinference's word for a quantization that was not given

_OPTIONS = {"device": str, "dtype": str, "max_batch": int, "max_requests": int}


def load_arguments(spec: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments of `load` for a launch."""
    quantization = (spec.quantization or UNSET).lower()
    if quantization not in (UNSET, *catalog.QUANTIZATIONS):
        raise unknown("quantization", quantization, (UNSET, *catalog.QUANTIZATIONS))
    arguments = {"quantization": "auto" if quantization == UNSET else quantization}
    for spelling, value in options.items():
        if value is None:
            continue
        name = spelling.replace("-", "_")
        if name not in _OPTIONS:
            raise unknown("launch option", spelling, _OPTIONS)
        if type(value) is not _OPTIONS[name]:
            kind = "a whole number" if _OPTIONS[name] is int else "text"
            raise InvalidRequest(f"The launch option {spelling!r} must be {kind}, not {value!r}.")
        arguments[name] = value
    return arguments


def hub_cache_first(download: Callable[[Any], str]) -> Callable[[Any], str]:
    """For `CacheManager.cache`, which asks the hub even for a model that is in a hub's own cache."""
    from xinference.model.utils import create_symlink

    @wraps(download)
    def cache(manager: Any) -> str:
        spec = manager._model_family
        entry = _catalog_entry(spec) if names_our_engine(getattr(spec, "engine", None)) else None
        # A folder that a built-in engine shares must hold the whole repository, which `load` may not have fetched.
        if entry is None or manager.get_cache_status() or (entry.files and not spec.cache_config):
            return download(manager)
        if folder := cached(entry, spec.model_hub, entry.files, entry.contents):
            create_symlink(str(folder), manager.get_cache_dir())
        return download(manager)

    return cache


def complete_download(spec: Any, folder: str) -> None:
    """Xinference takes any download folder that exists for a whole checkpoint. Fetch what ours still lacks."""
    from xinference.model.cache_manager import CacheManager
    from xinference.model.utils import create_symlink

    entry = _catalog_entry(spec)
    if entry is None or folder != CacheManager(spec).get_cache_dir():
        return  # the user's own files
    if missing(Path(folder), entry.contents):
        create_symlink(str(catalog.download(entry, spec.model_hub)), folder)


def check_family(spec: Any, folder: Path) -> None:
    """Refuse to serve a folder under the name, and so the licence, of a model of another family."""
    if (entry := _catalog_entry(spec)) and (found := catalog.recognise(folder)).family != entry.family:
        raise CheckpointError(
            f"{folder} holds a {found.family} model, but {entry.name} is a {entry.family} model. "
            f"Launch it under a name of its own family, such as {found.name}, or give a folder that holds {entry.name}."
        )


def _catalog_entry(spec: Any) -> catalog.Entry | None:
    """None for a fine-tune, whose files are the user's."""
    return None if getattr(spec, "model_uri", None) else catalog.entries().get(spec.model_name)
