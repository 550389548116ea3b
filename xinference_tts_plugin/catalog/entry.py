"""What the catalog says about a model, read from its YAML file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from omegaconf import OmegaConf
from pydantic import ConfigDict, TypeAdapter, with_config

from ..errors import InvalidRequest, unknown
from ..utils.wire import GGUF_QUANTIZATIONS, QUANTIZATIONS

HUBS = ("huggingface", "modelscope")
MODELS = Path(__file__).parent / "models"


@dataclass(frozen=True)
class Source:
    id: str
    revision: str


@dataclass(frozen=True)
class GgufSource:
    hubs: Mapping[str, Source]
    stems: tuple[str, ...]  # of the model's file and its codec's, each of which goes on with "-QUANTISATION.gguf"


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Entry:
    name: str
    family: str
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
    tags: tuple[str, ...] = ()  # that the model performs, unless its family lists them
    notice: str | None = None  # words that the licence wants shown wherever the model is offered
    gated: bool = False  # Hugging Face gives it only to those who have accepted its terms
    files: tuple[str, ...] | None = None  # patterns that narrow the download; None takes the whole repository
    on_demand: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # parts fetched on first use, by name
    quantizations: tuple[str, ...] = QUANTIZATIONS
    requires: str | None = None  # an extra, and the module that it installs
    gguf: GgufSource | None = None  # where its GGUF files are
    supports_backends: bool = True  # as its family says
    flow_estimator: bool = False  # its codec has one

    @property
    def all_quantizations(self) -> tuple[str, ...]:
        return self.quantizations + (GGUF_QUANTIZATIONS if self.gguf else ())

    def as_gguf(self, quantization: str) -> Self:
        """The same model, with its GGUF files as the download. The first of its `contents` is the one to load."""
        if self.gguf is None:
            raise InvalidRequest(
                f"{self.name} has no download in GGUF's {quantization}. "
                f"Choose from: {', '.join(('auto', *self.quantizations))}, or give the path of a GGUF file."
            )
        files = tuple(f"{stem}-{quantization}.gguf" for stem in self.gguf.stems)
        return replace(self, hubs=self.gguf.hubs, contents=files, files=files)

    @property
    def terms(self) -> str:
        """The licence, and what it means for a user."""
        terms = self.licence if self.commercial else f"{self.licence} (no commercial use)"
        return f"{terms}. {self.notice}" if self.notice else terms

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
