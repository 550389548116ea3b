"""`finetune`: checks all that can be known early, prepares the data, and runs the loop."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .. import catalog
from ..errors import InvalidRequest
from ..utils.extras import missing_extra
from ..utils.progress import ProgressTracker, progress_bars, say
from .cache import RecordingCache
from .dataset import Dataset, inspect, prepare_texts
from .layouts import read_lines
from .merging import check_apart
from .run_folder import RunFolder
from .settings import Settings


def finetune(
    data: str | os.PathLike[str], model: str | os.PathLike[str], output: str | os.PathLike[str], **options: Any
) -> Path:
    """Train `model` on the recordings in `data`, and return the folder `output`, which `load` takes.

    It prints its progress. After an interruption the same call resumes. `options` are the command's, but `dry_run`.
    """
    settings = Settings.parse(options)
    folder = RunFolder(Path(output).expanduser().resolve())
    if settings.rank is not None and settings.method != "lora":
        raise InvalidRequest("--rank is a setting of LoRA. Leave it out, or use --method lora.")
    if message := missing_extra("Training", "train"):
        raise InvalidRequest(message)
    lines = read_lines(Path(data).expanduser(), settings.encoding)
    base = _tunable(model)
    check_apart(folder.path, base.folder)
    if any(line.audio and line.audio.resolve().is_relative_to(folder.path) for line in lines):
        raise InvalidRequest(f"The output {folder.path} holds the recordings. Name another folder.")
    folder.continues(settings, {})

    from .run import train  # PEFT and Accelerate take seconds to import

    train(lines, base, folder, settings)
    return folder.path


def review(data: str | os.PathLike[str], **options: Any) -> Dataset:
    """Report what `finetune` would find in the data, with no model."""
    settings = Settings.parse(options)
    lines = read_lines(Path(data).expanduser(), settings.encoding)
    with TemporaryDirectory() as scratch, progress_bars() as show:
        cache, tracker = RecordingCache.configured(Path(scratch)), ProgressTracker(show, None)
        dataset = inspect(lines, settings, cache, tracker)
        prepare_texts(dataset, settings, (), cache, tracker)
    for line in dataset.report():
        say(line)
    return dataset


def can_be_tuned(entry: catalog.Entry) -> bool:
    """Training needs the encoders that cloning does."""
    return "cloning" in entry.abilities


def cannot_be_tuned(name: str) -> InvalidRequest:
    choices = ", ".join(entry.name for entry in catalog.entries().values() if can_be_tuned(entry))
    return InvalidRequest(f"{name} cannot be tuned, as it has no encoder for recordings. Start from one of: {choices}.")


def _tunable(model: str | os.PathLike[str]) -> catalog.Location:
    """A folder's own abilities are known only once it is opened."""
    found = catalog.locate(model)
    found.refuse_export("tuned")
    if found.adapter is not None:
        raise InvalidRequest(f"{found.adapter} is an adapter. Start from its base, or run xinference-tts merge first.")
    relatives = [entry for entry in catalog.entries().values() if entry.family == found.entry.family]
    if not any(map(can_be_tuned, relatives if found.folder else [found.entry])):
        raise cannot_be_tuned(found.name)
    return found
