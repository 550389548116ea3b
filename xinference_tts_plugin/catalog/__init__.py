"""The models that we serve: one YAML file each in `models/`. Importing this loads neither torch nor a family."""

from ..utils.wire import QUANTIZATIONS
from .entry import HUBS, Entry, Source, entries, find
from .families import Location, locate, open_family, recognise
from .gguf import gguf_quantization
from .hubs import download

__all__ = [
    "HUBS",
    "QUANTIZATIONS",
    "Entry",
    "Location",
    "Source",
    "download",
    "entries",
    "find",
    "gguf_quantization",
    "locate",
    "open_family",
    "recognise",
]
