"""A launch's options and files, which the worker checks before it starts the model's process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ... import catalog
from ...catalog.hubs import cached, check_access, missing
from ...errors import CheckpointError, InvalidRequest, unknown
from ...utils.extras import missing_extra
from ...utils.wire import BACKEND_ENGINES, ENGINE, GGUF_QUANTIZATIONS, QUANTIZATIONS, engine_of, opted_in
from . import internals

UNSET = "none"  # Xinference's word for a quantization that was not given

_TYPES = {"text": (str,), "a whole number": (int,), "a number": (int, float)}
_OPTIONS = {
    **dict.fromkeys(("backend", "device", "dtype", "adapter"), "text"),
    **dict.fromkeys(("max_batch", "max_requests"), "a whole number"),
    "adapter_scale": "a number",
}


def load_arguments(spec: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments of `load` for a launch."""
    quantization, choices = _gguf(spec) or (spec.quantization or UNSET).lower(), (*QUANTIZATIONS, *GGUF_QUANTIZATIONS)
    if quantization not in (UNSET, *choices):
        raise unknown("quantization", quantization, (UNSET, *choices))
    arguments = {"quantization": "auto" if quantization == UNSET else quantization}
    for spelling, value in options.items():
        if value is None:
            continue
        name = spelling.replace("-", "_")
        if name not in _OPTIONS:
            raise unknown("launch option", spelling, _OPTIONS)
        if type(value) not in _TYPES[_OPTIONS[name]]:
            raise InvalidRequest(f"The launch option {spelling!r} must be {_OPTIONS[name]}, not {value!r}.")
        arguments[name] = value
    if (backend := _backend(spec)) and arguments.setdefault("backend", backend) != backend:
        raise InvalidRequest(f"The engine {spec.engine} has its own backend. Leave that option out, or use {ENGINE}.")
    return arguments


def adjust_spec(spec: Any, quantization: str | None) -> Any:
    """A registered fine-tune has a single spec, and Xinference drops the quantization that its launch asks for."""
    # Xinference links a fine-tune into this folder, which a new worker has just removed for being empty.
    Path(internals.CacheManager(spec).get_cache_dir()).parent.mkdir(parents=True, exist_ok=True)
    asked = (quantization or UNSET).lower()
    return spec if asked in (UNSET, (spec.quantization or UNSET).lower()) else spec.copy(update={"quantization": asked})


@contextmanager
def downloading(spec: Any, manager: Any) -> Iterator[None]:
    """Around Xinference's download. A missing extra is reported first, and not after gigabytes have arrived."""
    for extra in filter(None, ["gguf" if _gguf(spec) else None, _backend(spec)]):
        if message := missing_extra("This launch", extra):
            raise InvalidRequest(message)
    _link_from_hub_cache(spec, manager)
    try:
        yield
    except Exception as error:
        if entry := _catalog_entry(spec):
            check_access(entry, spec.model_hub, error)
        raise


def _link_from_hub_cache(spec: Any, manager: Any) -> None:
    """Xinference would ask the hub even for a model that is complete in that hub's own cache."""
    entry = _catalog_entry(spec)
    if entry is None or manager.get_cache_status():
        return
    # A folder that a built-in engine shares should hold the whole repository, which `load` may not have fetched.
    if entry.files and not spec.cache_config and not opted_in("HF_HUB_OFFLINE"):
        return
    if folder := cached(entry, spec.model_hub, entry.files, entry.contents):
        internals.create_symlink(str(folder), manager.get_cache_dir())


def complete_download(spec: Any, folder: str) -> None:
    """Xinference treats any download folder that exists as complete. Fetch what ours still lacks."""
    entry = _catalog_entry(spec)
    if entry is None or folder != internals.CacheManager(spec).get_cache_dir():
        return  # the user's own files
    if missing(Path(folder), entry.contents):
        internals.create_symlink(str(catalog.download(entry, spec.model_hub)), folder)


def model_files(spec: Any, model_path: str) -> Path:
    """What `load` is to open. All models' GGUF files share a folder, and a file's codec is not beside a link to it."""
    path, entry = Path(model_path), _catalog_entry(spec)
    if entry and _gguf(spec) and (path / entry.contents[0]).is_file():
        return path / entry.contents[0]
    is_registered_file = path.is_file() and model_path == internals.CacheManager(spec).get_cache_dir()
    return path.readlink() if is_registered_file else path


def check_family(spec: Any, folder: Path, adapter: str | None = None) -> None:
    """Refuse to serve a folder under the name, and so the licence, of a model of another family."""
    if (entry := _catalog_entry(spec)) is None:
        return
    if (found := catalog.recognise(folder, adapter=adapter, quantization=_gguf(spec))).family != entry.family:
        raise CheckpointError(
            f"{folder} holds a {found.family} model, but {entry.name} is a {entry.family} model. "
            f"Launch it under a name of its own family, such as {found.name}, or give a folder that holds {entry.name}."
        )


def _catalog_entry(spec: Any) -> catalog.Entry | None:
    """None for a fine-tune, whose files are the user's."""
    entry = None if getattr(spec, "model_uri", None) else catalog.entries().get(spec.model_name)
    return entry.as_gguf(gguf) if entry and (gguf := _gguf(spec)) else entry


def _gguf(spec: Any) -> str | None:
    return catalog.gguf_quantization(spec.quantization)


def _backend(spec: Any) -> str | None:
    return BACKEND_ENGINES.get(engine_of(spec))
