"""What a family of models gives the rest of the plugin.

Modules hold weights and requests hold state: a family never changes after it has loaded, and all that
a segment in progress knows lives in its `Utterance`, its `Carry` and its slot of the key/value cache.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from .encoders import OnFirstUse
from .sampler import Draw, Sampling
from .streaming import Carry
from .transformer import Transformer


class Options(BaseModel):
    """A family's own request options. It subclasses this with a default and a description for each."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def respell(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Turn spellings that this family's users know from elsewhere into the shared ones."""
        return given

    def segment_bytes(self) -> int | None:
        """The length of segment that the caller asked for, in place of `Traits.segment_bytes`."""
        return None

    def chooses_voice(self) -> bool:
        """Whether these options say who speaks, so that no default voice may be added to them."""
        return False


@dataclass(frozen=True)
class Traits:
    """What a loaded checkpoint can do. Requests are checked against this before a family sees them."""

    sample_rate: int
    languages: tuple[str, ...]  # ISO 639-1
    sampling: Sampling  # the defaults
    presets: tuple[str, ...] = ()  # named speakers, the default one first
    clones: bool = False
    needs_voice: bool = False  # it cannot speak without a preset or a clip
    instructs: bool = False
    drifts: bool = False  # it makes its speaker up afresh in each segment, and cannot keep one
    options: type[Options] = Options
    tags: tuple[str, ...] = ()  # spellings in a text that the model performs, such as "[breath]"
    segment_bytes: int = 300  # the length of text, in UTF-8, that it reads comfortably in one go
    max_clip_seconds: float = 60.0


@dataclass(frozen=True)
class Clip:
    """A recording as mono float32 at its own rate, with no gain or trimming."""

    samples: np.ndarray
    sample_rate: int
    transcript: str | None = None


@dataclass(frozen=True)
class Script:
    """One segment to speak, with everything that decides how it sounds."""

    text: str
    voice: Any  # from the family's `prepare_voice` or `Utterance.kept_voice`; None when the caller gave none
    language: str | None  # one of `Traits.languages`; None leaves it to the model
    instruct: str | None
    options: Any  # an instance of `Traits.options`
    sampling: Sampling
    seed: int
    live: bool  # somebody listens while it is being made


class Family(ABC):
    """A loaded checkpoint. Its constructor takes the folder, and fails with `CheckpointError`."""

    traits: Traits

    @staticmethod
    @abstractmethod
    def recognises(folder: Path) -> bool:
        """Whether the folder is meant to be one of this family's checkpoints, even a damaged one."""

    @abstractmethod
    def prepare_voice(self, source: str | Clip) -> Any:
        """Turn a preset's name or a recording into a value that can be cached. Runs beside the engine's thread."""

    def invents_voice(self, script: Script) -> bool:
        """Whether the model makes up a speaker here, whom later segments take from `Utterance.kept_voice`."""
        return False

    def shortest_segment(self, voice: Any) -> int:
        """UTF-8 bytes of text below which it speaks badly in this voice. A shorter sentence takes in the next."""
        return 0

    def release_encoders(self) -> None:
        """Let go of each attribute that is an `OnFirstUse`. The next clip loads it again."""
        for part in vars(self).values():
            if isinstance(part, OnFirstUse):
                part.release()


class SegmentFamily(Family):
    """A model with no frame loop, which turns a whole segment into samples."""

    @abstractmethod
    def speak(self, script: Script) -> np.ndarray: ...


class Utterance(ABC):
    """One segment on its way through a `FrameModel`."""

    pending: Tensor  # [steps, width]: inputs that the backbone has yet to see, at first the whole prompt
    ended: bool = False
    ran_out: bool = False  # it has reached a limit of the family's own without ending

    @abstractmethod
    def controls(self) -> Mapping[str, np.ndarray]:
        """This row's share of the next step's `controls`. Names, shapes and types never vary in a family."""

    @abstractmethod
    def advance(self, tokens: list[int], embedding: Tensor) -> list[int] | None:
        """Take this row of a step's result, and set `pending` or `ended`. Returns the frame's codes, if any."""

    def kept_voice(self) -> Any:
        """Once finished, the speaker that was invented, as a prepared voice."""
        raise NotImplementedError


class FrameModel(nn.Module, ABC):
    """The autoregressive part. A backend may quantise every `Transformer`, `CodeWriter` and `nn.Linear` in it."""

    backbone: Transformer

    @abstractmethod
    def frame(self, hidden: Tensor, draw: Draw, controls: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """From the backbone's output [rows, width], choose tokens [rows, n] and embed them [rows, width].

        Shapes are fixed and no value is read on the host, so that the step can be captured as a graph.
        """


class Codec(nn.Module, ABC):
    """Stays float32. A backend may swap every `Transformer`, `Conv` and `PrefixAttention` in it."""

    steady: bool = True  # its carry soon stops changing shape and it never syncs, so its chunks can be captured

    @abstractmethod
    def forward(self, codes: Tensor, carry: Carry) -> Tensor:
        """From the next codes [frames, codebooks], possibly none, the samples that are final by now.

        After `carry.last` that is all of them. How the codes are cut into chunks does not change the samples,
        unless the codec looks less far ahead for a live stream.
        """


class StepwiseCodec(Codec):
    """A codec that decodes a whole file's segment all at its end. The engine serves listeners between its steps."""

    @abstractmethod
    def steps(self, codes: Tensor, carry: Carry) -> Iterator[Tensor]:
        """The samples of `forward` in pieces, each after a short stretch of work. A piece may be empty."""

    def forward(self, codes: Tensor, carry: Carry) -> Tensor:
        return torch.cat(list(self.steps(codes, carry)))


class FrameFamily(Family):
    """A model that writes frames of codes, and a codec that turns them into samples."""

    model: FrameModel
    codec: Codec
    tolerant: nn.Module | None = None  # a part of the codec whose linear layers a backend may quantise too
    sensitive: nn.Module | None = None  # another, to be quantised only where float32 would cost much speed
    codebooks: int
    frame_samples: int
    max_frames: int  # the most that `max_new_tokens` may be
    look_ahead: int = 0  # frames that the codec must see beyond a frame before it gives its samples
    codec_block: int = 1  # frames whose samples the codec gives at once in a stream

    def limit_codec_cache(self, size: float) -> None:
        """Tells a codec that caches its earlier results how many bytes the device has left for them."""

    @abstractmethod
    def begin(self, script: Script) -> Utterance:
        """Build the prompt. The user's text never becomes a control token."""

    def start_codec(self, script: Script, utterance: Utterance) -> Carry:
        """The codec's state before a segment's first chunk. Asked for when that chunk's frames exist."""
        return Carry()
