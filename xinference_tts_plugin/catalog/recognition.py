"""Asks each family whether a folder is one of its own."""

from pathlib import Path
from typing import Any

from .entry import Entry, entries


def representatives() -> list[Entry]:
    """One model of each family."""
    return list({entry.family: entry for entry in entries().values()}.values())


def family_of_folder(folder: Path) -> Entry | None:
    return next((entry for entry in representatives() if _class_of(entry).recognises(folder)), None)


def family_of_language_model(folder: Path) -> Entry | None:
    return next((entry for entry in representatives() if _class_of(entry).recognises_language_model(folder)), None)


def _class_of(entry: Entry) -> Any:
    from hydra.utils import get_object

    return get_object(entry.model["_target_"])
