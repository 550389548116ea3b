"""What a family adds to be fine-tuned, and to load fine-tunes. `training/` holds the one loop that uses it."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch.nn.functional as F
from torch import Tensor

from ..checkpoints.adapters import read_adapter
from ..checkpoints.files import other_base, reading
from ..checkpoints.lazy_weights import compute_weights
from ..checkpoints.manifest import SPEAKERS, Manifest, VoiceEntry
from ..checkpoints.names import WeightFile
from ..checkpoints.tensors import open_tensors, write_tensors
from .family import Clip, FrameFamily
from .merging import merge, stored_names

IGNORED = -100  # a label that carries no loss
FOREIGN_VOICE = "finetuned"  # the preset of a fine-tune that does not name its speaker
DIGEST_VALUES = 64  # of each tensor


@dataclass(frozen=True)
class Recipe:
    """A family's default settings for training."""

    lora_learning_rate: float
    full_learning_rate: float
    rank: int
    epochs: int
    weight_decay: float = 0.0
    betas: tuple[float, float] = (0.9, 0.999)
    max_grad_norm: float = 1.0


@dataclass(frozen=True)
class TrainedSpeaker:
    """One recording of a speaker, encoded. Training and speech make the same prompt from it."""

    name: str
    tensors: Mapping[str, Tensor]  # from `encode`
    transcript: str = ""
    recording: str = ""


class TrainingSequence(NamedTuple):
    inputs: Tensor  # [steps, width]
    labels: Tensor  # [n, ...]: what follows each of the last n steps


def summed_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, -2).float(), labels.flatten(), ignore_index=IGNORED, reduction="sum")


class TunableFamily(FrameFamily):
    """Its trained speakers become presets. `prepare_voice` finds them in `trained_voices`."""

    recipe: Recipe

    def __init__(self) -> None:
        super().__init__()
        self.trained_speakers: list[TrainedSpeaker] = []
        self.trained_voices: dict[str, Any] = {}

    @abstractmethod
    def encode(self, clip: Clip) -> dict[str, Tensor]:
        """A recording's "codes" [frames, codebooks], and all else that `trained_voice` needs. They are stored."""

    @abstractmethod
    def trained_voice(self, speaker: TrainedSpeaker) -> Any:
        """The prepared voice with which a speaker is trained, and then speaks."""

    @abstractmethod
    def sequence(self, text: str, codes: Tensor, voice: Any) -> TrainingSequence:
        """The prompt of `begin`, and the inputs that generation would add to it if it chose these codes."""

    def loss(self, hidden: Tensor, labels: Tensor) -> Tensor:
        """The sum over some labelled steps, from the backbone's output [n, width]."""
        return summed_cross_entropy(self.model(hidden), labels)

    @property
    def module_names(self) -> WeightFile:
        """The names of upstream's modules, which its trainer's adapters use. Most checkpoints have them too."""
        return self.checkpoint.file_of("model")

    def foreign_speakers(self, folder: Path) -> list[TrainedSpeaker]:
        """The speakers of a fine-tune that another trainer has left in this folder."""
        return []

    @classmethod
    def open(cls, folder: Path, **arguments: Any) -> Self:
        family = super().open(folder, **arguments)
        if manifest := Manifest.find(folder):
            family._add_stored_speakers(folder, manifest)
        return family

    def merge_adapter(self, path: Path, scale: float) -> None:
        self.origin = self.origin.adapted(path, scale)
        compute_weights(self.model)  # those of a quantised file
        manifest = Manifest.find(folder := path if path.is_dir() else path.parent)
        if manifest and manifest.base_digest not in (None, self.weights_digest()):
            differs = f"whose weights differ from those in {self.checkpoint.folder}"
            raise other_base(path, f"it was trained from {manifest.base}, {differs}")
        merge(self.model, (self.module_names, self.checkpoint.file_of("model")), read_adapter(path), scale)
        if manifest:
            self._add_stored_speakers(folder, manifest)
        else:
            self.add_speakers(self.foreign_speakers(folder))

    def weights_digest(self) -> str:
        """Tells language models of one shape apart. It reads little, and survives a cast to bfloat16."""
        digest, weights = hashlib.sha256(), self.model.state_dict()
        names = stored_names(self.model, self.module_names)
        for own in sorted(names, key=names.__getitem__):
            digest.update(weights[own].flatten()[:DIGEST_VALUES].bfloat16().float().cpu().numpy().tobytes())
        return digest.hexdigest()

    def add_speakers(self, speakers: Sequence[TrainedSpeaker]) -> None:
        """They come before the other presets, and replace those of the same name."""
        names = {speaker.name.lower() for speaker in speakers}
        self.trained_speakers = [*speakers, *(old for old in self.trained_speakers if old.name.lower() not in names)]
        self.trained_voices = {speaker.name: self.trained_voice(speaker) for speaker in self.trained_speakers}
        others = (preset for preset in self.capabilities.presets if preset.lower() not in names)
        self.capabilities = replace(self.capabilities, presets=(*(speaker.name for speaker in speakers), *others))

    def save(self, folder: Path) -> None:
        super().save(folder)
        if self.trained_speakers:
            write_speakers(folder, self.trained_speakers, Manifest())

    def _add_stored_speakers(self, folder: Path, manifest: Manifest) -> None:
        with reading(folder / SPEAKERS) as path:
            reader = open_tensors(path)
            tensors: list[dict[str, Tensor]] = [{} for _ in manifest.voices]
            for stored in reader.names():
                number, _, name = stored.partition(".")
                tensors[int(number)][name] = reader.read(stored).clone()
            pairs = zip(manifest.voices, tensors, strict=True)
            self.add_speakers([TrainedSpeaker(tensors=own, **voice.model_dump()) for voice, own in pairs])


def write_speakers(folder: Path, speakers: Sequence[TrainedSpeaker], manifest: Manifest) -> None:
    tensors = {
        f"{number}.{name}": tensor
        for number, speaker in enumerate(speakers)
        for name, tensor in speaker.tensors.items()
    }
    write_tensors(folder / SPEAKERS, tensors)
    voices = [VoiceEntry(name=s.name, transcript=s.transcript, recording=s.recording) for s in speakers]
    manifest.model_copy(update={"voices": voices}).write(folder)
