"""The files of a fine-tune's folder, and the manifest that names its base and its voices. It needs no PyTorch."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from ..errors import CheckpointError
from .files import read_json, reading

VERSION = 1
MANIFEST = "xinference_tts.json"
SPEAKERS = "speakers.safetensors"  # the tensors of voice number N, as "N.name"
TRAINING = "training"  # the folder of a run's checkpoints, samples and losses
RUN, CHECKPOINTS = f"{TRAINING}/run.json", f"{TRAINING}/checkpoints"
PEFT_CONFIG, PEFT_WEIGHTS, WHOLE_WEIGHTS = "adapter_config.json", "adapter_model.safetensors", "model.safetensors"


class VoiceEntry(BaseModel):
    name: str
    transcript: str = ""  # of the recording that its prompt was made from
    recording: str = ""  # that file's name


class Manifest(BaseModel):
    version: int = VERSION
    base: str | None = None  # a name of the catalog, or a folder; None in a whole model
    base_digest: str | None = None
    step: int | None = None
    voices: list[VoiceEntry] = []

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        if not (folder / MANIFEST).exists():
            return None
        with reading(folder / MANIFEST) as path:
            stored = read_json(path)
            if stored["version"] > VERSION:
                raise CheckpointError(f"{path} is from a newer release. Upgrade xinference-tts-plugin.")
            return cls.model_validate(stored)

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(self.model_dump_json(indent=2, exclude_none=True), encoding="utf-8")


def has_run(folder: Path) -> bool:
    return (folder / RUN).exists()


def checkpoints_of(folder: Path) -> list[Path]:
    """Of the run in an output folder, the oldest first. Each is a fine-tune's folder itself."""
    return sorted((folder / CHECKPOINTS).glob("step-*"))
