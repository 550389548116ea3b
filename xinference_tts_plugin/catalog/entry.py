"""What the catalog says about a model, read from its YAML file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from omegaconf import OmegaConf
from pydantic import ConfigDict, TypeAdapter, with_config

from ..errors import unknown
from ..utils.wire import QUANTIZATIONS

HUBS = ("huggingface", "modelscope")
MODELS = Path(__file__).parent / "models"


@dataclass(frozen=True)
class Source:
    id: str
    revision: str


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Entry:
    name: str
    family: str  # also the name of its extra, if it has one
    description: str
    model: Mapping[str, Any]  # Hydra's `_target_`, and the constructor's arguments after the folder
    hubs: Mapping[str, Source]
    contents: tuple[str, ...]  # a download is complete once it holds all of these
    # A voice is designed from a description, and created from attributes.
    abilities: tuple[Literal["presets", "cloning", "instructions", "design", "creation"], ...]
    languages: tuple[str, ...]  # ISO 639-1
    size: int  # bytes to download
    licence: str
    commercial: bool  # the licence allows commercial use
    files: tuple[str, ...] | None = None  # patterns that narrow the download; None takes the whole repository
    on_demand: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # parts fetched on first use, by name
    quantizations: tuple[str, ...] = QUANTIZATIONS
    requires: str | None = None  # the import name of an optional package

    @property
    def readable_size(self) -> str:
        return f"{self.size / 1e9:.1f} GB" if self.size >= 1e9 else f"{self.size / 1e6:.0f} MB"


@cache
def _read(folder: Path) -> tuple[Entry, ...]:
    schema = TypeAdapter(Entry)
    files = sorted(folder.glob("*.yaml"))
    return tuple(schema.validate_python(OmegaConf.to_container(OmegaConf.load(f), resolve=True)) for f in files)


def entries() -> dict[str, Entry]:
    """Every model, by name."""
    return {entry.name: entry for entry in _read(MODELS)}


def find(name: str) -> Entry:
    """The model of that name, in any case."""
    for entry in entries().values():
        if entry.name.lower() == name.lower():
            return entry
    raise unknown("model", name, entries())
