"""Finds the base that a fine-tune needs. Ignoring an adapter would serve the base as if it were the fine-tune."""

import os
import re
from contextlib import suppress
from pathlib import Path

from loguru import logger

from ..checkpoints.files import other_base, read_json, reading
from ..checkpoints.manifest import PEFT_CONFIG, PEFT_WEIGHTS, Manifest, checkpoints_of, has_run
from ..errors import CheckpointError
from .entry import Entry, entries, find
from .recognition import family_of_folder, family_of_language_model

PEFT_FILES = {PEFT_CONFIG, PEFT_WEIGHTS, "adapter_model.bin"}
WEIGHT_SUFFIXES = {".safetensors", ".ckpt", ".pth", ".pt", ".bin"}
LORA_TENSOR = re.compile(rb"[._]lora_(A|B|down|up)")
HEADER_BYTES = 1 << 20  # both safetensors and PyTorch's files start with their tensors' names
ADVICE = "Load its base model, and give this as the adapter (--adapter)."


def base_of(folder: Path) -> Entry | Path | None:
    """The model that a fine-tune's folder lacks the rest of, or None if the folder should be a whole model."""
    if manifest := Manifest.find(folder):
        return None if manifest.base is None else _own_base(folder, manifest.base)
    if has_run(folder) and (checkpoints_of(folder) or not _holds_weights(folder)):
        last = "".join(f", or load the checkpoint {path}" for path in checkpoints_of(folder)[-1:])
        raise CheckpointError(f"The training in {folder} has not finished. Run its command again to resume{last}.")
    if not (folder / PEFT_CONFIG).exists() or _holds_weights(folder):
        return family_of_language_model(folder)
    named = _named_base(folder)
    if base := _local_base(named) or _entry_in(named) or family_of_language_model(folder):
        return base
    raise CheckpointError(f"{folder} is a LoRA adapter whose base, {named!r}, is not on this machine. {ADVICE}")


def check_base(adapter: Path, entry: Entry, *, by_name: bool) -> None:
    """Models of one shape take each other's adapters. A folder of weights is known only by its family."""
    if not (adapter / PEFT_CONFIG).exists() or Manifest.find(adapter):
        return
    named = _named_base(adapter)
    listed, local = _entry_in(named), _local_base(named)
    trained = listed or (local and family_of_folder(local)) or family_of_language_model(adapter)
    if trained is None:
        logger.warning("{} was trained from {!r}, which cannot be compared with this model.", adapter, named)
    elif trained.family != entry.family or (by_name and listed not in (None, entry)):
        raise other_base(adapter, f"it was trained from {named}, and this is {entry.name}")


def refuse_adapters(folder: Path) -> None:
    """Looks in the folder and in its subfolders, where some families keep their language model."""
    for path in sorted([*folder.glob("*"), *folder.glob("*/*")]):
        if path.name in PEFT_FILES or (path.suffix in WEIGHT_SUFFIXES and _has_lora_tensors(path)):
            raise CheckpointError(
                f"{path} belongs to a LoRA adapter. To use it, give it as the adapter (--adapter). "
                "To use the weights as they are, move the adapter out of the folder."
            )


def _own_base(folder: Path, base: str) -> Entry | Path:
    if not Path(base).is_absolute():
        return find(base)
    if not Path(base).is_dir():
        raise CheckpointError(f"{folder} was trained from {base}, which is no longer there. {ADVICE}")
    return Path(base)


def _holds_weights(folder: Path) -> bool:
    names = {name for entry in entries().values() for name in entry.contents if Path(name).suffix in WEIGHT_SUFFIXES}
    return any((folder / name).exists() for name in names)


def _named_base(adapter: Path) -> str:
    with reading(adapter / PEFT_CONFIG) as path:
        return str(read_json(path).get("base_model_name_or_path") or "")


def _local_base(named: str) -> Path | None:
    """A trainer may have been given only the subfolder with the language model."""
    if not os.path.isdir(named):  # noqa: PTH112 (never raises)
        return None
    folder = Path(named).absolute()
    return next((path for path in (folder, folder.parent) if family_of_folder(path)), None)


def _entry_in(named: str) -> Entry | None:
    """The model whose name is a part of a hub id or of a path on another machine."""
    parts = set(re.split(r"[/\\]|--", named.lower()))
    for entry in entries().values():
        if parts & {entry.name.lower(), *(source.id.lower().partition("/")[2] for source in entry.hubs.values())}:
            return entry
    return None


def _has_lora_tensors(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:  # if the model needs this file, its loader reports the error
        return LORA_TENSOR.search(file.read(HEADER_BYTES)) is not None
    return False
