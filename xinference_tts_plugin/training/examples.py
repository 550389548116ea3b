"""Recordings as the model sees them. Their codes stay on disk, and are read for the step that needs them."""

import hashlib
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..audio import decode_clip
from ..errors import InvalidRequest
from ..modeling.family import Clip
from ..modeling.tunable import TrainedSpeaker, TunableFamily
from ..utils.files import fingerprint
from ..utils.labels import one_line
from .cache import RecordingCache
from .dataset import MAX_SECONDS, Recording, read_recording

HELD_OUT = 0.05  # by default
REFERENCE_SECONDS = 8.0  # a speaker's prompt is made from the recording that is nearest to this length


@dataclass(frozen=True)
class Example:
    text: str
    codes: Tensor  # [frames, codebooks]
    voice: Any

    @property
    def labels(self) -> int:
        """Its weight in a mean loss: the frames and the end."""
        return len(self.codes) + 1


class Encoder:
    """Each recording goes through the family's encoders once, whichever run asks."""

    def __init__(self, family: TunableFamily, cache: RecordingCache) -> None:
        self._family, self._cache = family, cache
        self._base = fingerprint(family.checkpoint.folder)[:16]

    def codes(self, recording: Recording) -> Tensor:
        def compute() -> dict[str, np.ndarray]:
            return {"codes": self._encode(recording)["codes"].astype(np.int32)}

        return torch.from_numpy(self._cache.get(f"codes-{self._base}", recording.digest, compute)["codes"]).long()

    def speaker(self, reference: Recording) -> TrainedSpeaker:
        arrays = self._cache.get(f"speaker-{self._base}", reference.digest, lambda: self._encode(reference))
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return TrainedSpeaker(reference.speaker, tensors, reference.text, one_line(reference.audio.name))

    @torch.no_grad()
    def _encode(self, recording: Recording) -> dict[str, np.ndarray]:
        data = read_recording(recording.audio)
        if hashlib.sha256(data).hexdigest() != recording.digest:
            raise InvalidRequest(f"{recording.audio} has changed since it was checked. Run the command again.")
        samples, rate = decode_clip(data, min(MAX_SECONDS, self._family.capabilities.max_clip_seconds))
        encoded = self._family.encode(Clip(samples, rate, recording.text))
        return {name: tensor.cpu().numpy() for name, tensor in encoded.items()}


def references(recordings: Sequence[Recording], voices: Sequence[str]) -> list[Recording]:
    by_speaker: dict[str, Recording] = {}
    for recording in sorted(recordings, key=lambda recording: abs(recording.seconds - REFERENCE_SECONDS)):
        by_speaker.setdefault(recording.speaker, recording)
    return [by_speaker[voice] for voice in voices]


def split(
    recordings: Sequence[Recording], kept: Sequence[Recording], share: float | None, seed: int
) -> tuple[list[Recording], list[Recording]]:
    """Those to train on, which include all of `kept`, and those held out. A share that was asked for is rounded up."""
    count = round(HELD_OUT * len(recordings)) if share is None else math.ceil(round(share * len(recordings), 6))
    prompts = set(map(id, kept))
    candidates = [index for index, recording in enumerate(recordings) if id(recording) not in prompts]
    held = set(random.Random(seed).sample(candidates, min(count, len(candidates))))
    return [r for i, r in enumerate(recordings) if i not in held], [recordings[i] for i in sorted(held)]


def batch_indices(count: int, size: int, seed: int, step: int) -> list[int]:
    """Which of `count` recordings a step takes, from 1 on. It needs no state, so a resumed run takes the same ones."""
    epoch, start = divmod((step - 1) * size, count)
    orders = [np.random.RandomState([seed, epoch + later]).permutation(count) for later in (0, 1)]
    return np.concatenate(orders)[start : start + size].tolist()
