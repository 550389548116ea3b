"""From a GGUF quantisation, file or folder to the model's files."""

import os
from dataclasses import replace
from pathlib import Path

from ..checkpoints.export import Export
from ..errors import CheckpointError
from ..utils.extras import missing_extra
from ..utils.wire import GGUF_QUANTIZATIONS
from .entry import Entry
from .hubs import download
from .recognition import family_of_folder, representatives


def gguf_quantization(quantization: str) -> str | None:
    """As the files' names spell it, or None if it is not one of theirs."""
    return next((name for name in GGUF_QUANTIZATIONS if name == str(quantization).upper()), None)


def is_gguf(path: Path) -> bool:
    return path.suffix.lower() == ".gguf" and not os.path.isdir(path)  # noqa: PTH112 (never raises)


def check_installed() -> None:
    if message := missing_extra("A GGUF file", "gguf"):
        raise CheckpointError(message)


def file_at(path: Path, quantization: str | None) -> Path | None:
    """The GGUF file that a path stands for, if any: the path itself, or the one model in a folder."""
    if is_gguf(path):
        files = [path]
    elif quantization or (any(path.glob("*.gguf")) and family_of_folder(path) is None):
        check_installed()
        from ..checkpoints.gguf import model_files

        files = model_files(path)
    else:
        return None
    match [file for file in files if file.stem.upper().endswith(quantization or "")]:
        case [file]:
            return file
        case []:
            wanted = f"model in GGUF's {quantization}" if quantization else "model, only a codec's GGUF file"
            advice = "Give such a file, or leave the quantization out" if quantization else "Add the talker's file"
            raise CheckpointError(f"{path} holds no {wanted}. {advice}.")
        case several:
            raise CheckpointError(
                f"{path} holds several models. Give one of them: {', '.join(f.name for f in several)}."
            )


def read(path: Path) -> tuple[Entry, Export]:
    """A model of its family, and what the file holds."""
    check_installed()
    from ..checkpoints.gguf import read_gguf

    family, export = read_gguf(path)
    return next(entry for entry in representatives() if entry.family == family), export


def completed(entry: Entry, export: Export, hub: str | None) -> Export:
    """A language model gets its codec from the model's folder that it lies in, or else from the hub."""
    if export.whole:
        return export
    for folder in export.path.parents[:2]:
        if (found := family_of_folder(folder)) and found.family == entry.family:
            return export.completed(folder, entry.contents)
    lacking = export.lacking(entry.contents)
    return export.completed(download(replace(entry, files=lacking, contents=lacking), hub), entry.contents)
