"""Tiny checkpoints with the real files' layout and seeded weights. They speak noise, quickly."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

# One kind for each way of making frames, and whether it needs a recording to clone.
SPEAKERS = {
    "qwen3-customvoice": False,
    "qwen3-base": True,
    "fish-1.4": False,
    "fish-1.5": False,
    "fishaudio-s1": False,
    "fishaudio-s2": False,
    "spark-0.5b": False,
    "cosyvoice3-0.5b": True,
}


def family_of(kind: str) -> tuple[ModuleType, str]:
    """The module `tests/tiny/<family>.py` and the variant, for a kind `<family>-<variant>` such as "qwen3-base"."""
    family, _, variant = kind.partition("-")
    return import_module(f"{__name__}.{family}"), variant


def build(kind: str, folder: Path) -> Path:
    family, variant = family_of(kind)
    folder.mkdir(parents=True, exist_ok=True)
    family.build(variant, folder)
    return folder
