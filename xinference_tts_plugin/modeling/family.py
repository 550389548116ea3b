"""The protocol between a family of models and the rest of the plugin.

Modules hold weights and requests hold state. A family never changes while it serves: all that a segment in progress
knows is in its `Generation`, its `StreamState` and its slot of the key/value cache.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from ..checkpoints.checkpoint import Checkpoint, without_weights
from ..checkpoints.export import Export
from ..checkpoints.origin import Origin
from ..errors import InvalidRequest
from . import passes
from .depth_decoder import DepthDecoder
from .sampler import Sampling, SamplingBatch
from .streaming import StreamState
from .transformer import Transformer

M = TypeVar("M", bound=nn.Module)


class Options(BaseModel):
    """A family's own request options. It subclasses this with a default and a description for each."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def respell(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Turn spellings that this family's users know from elsewhere into the shared ones."""
        return given

    def segment_bytes(self) -> int | None:
        """The length of segment that the caller asked for, in place of `Capabilities.segment_bytes`."""
        return None

    def chooses_voice(self) -> bool:
        """Whether these options say who speaks, so that no default voice may be added to them."""
        return False


@dataclass(frozen=True)
class Capabilities:
    """What a loaded checkpoint can do. Requests are checked against this before a family sees them."""

    sample_rate: int
    languages: tuple[str, ...]  # ISO 639-1
    sampling: Sampling  # the defaults
    sampling_options: tuple[str, ...] = ("temperature", "top_k", "top_p", "repetition_penalty", "max_new_tokens")
    max_new_tokens: int = 0  # the most that a request may ask for
    presets: tuple[str, ...] = ()  # named speakers, the default one first
    clones: bool = False
    needs_voice: bool = False  # it cannot speak without a preset or a clip
    instructs: bool = False
    designs: bool = False  # it invents a speaker from a description, anew in each segment
    options: type[Options] = Options
    tags: tuple[str, ...] = ()  # spellings in a text that the model performs, such as "[breath]"; see `utils.tags`
    phonemes: str | None = None  # it takes pronunciations as "ipa", or as "tags" of ARPAbet and pinyin
    durations: bool = False  # it knows how long each sound lasts, so its words need no aligner
    segment_bytes: int = 300  # the length of text, in UTF-8, that it reads comfortably in one go
    max_clip_seconds: float = 60.0


@dataclass(frozen=True)
class Clip:
    """A recording as mono float32 at its own rate, with no gain or trimming."""

    samples: np.ndarray
    sample_rate: int
    transcript: str | None = None


@dataclass(frozen=True)
class SegmentInput:
    """One segment to speak, with everything that decides how it sounds."""

    text: str
    voice: Any  # from the family's `prepare_voice` or `Generation.kept_voice`; None when the caller gave none
    language: str | None  # one of `Capabilities.languages`; None leaves it to the model
    instruct: str | None
    options: Any  # an instance of `Capabilities.options`
    sampling: Sampling
    seed: int
    live: bool  # somebody listens while it is being made


class Family(ABC):
    """An architecture. Its constructor takes a checkpoint's folder, and raises `CheckpointError` if that is bad."""

    capabilities: Capabilities
    codebooks = 0  # codes in a frame
    supports_backends = False  # otherwise it runs on the CPU, as stored

    @classmethod
    def open(cls, folder: Path, **arguments: Any) -> Self:
        """The family with its weights."""
        return cls(folder, **arguments)  # type: ignore[call-arg]

    @staticmethod
    @abstractmethod
    def recognises(folder: Path) -> bool:
        """Whether the folder is meant to be one of this family's checkpoints, even a damaged one."""

    @staticmethod
    def recognises_language_model(folder: Path) -> bool:
        """Whether the folder holds a fine-tune of this family's language model, without the rest of a checkpoint."""
        return False

    def merge_adapter(self, path: Path, scale: float) -> None:
        """Change the weights as the fine-tune in a file or folder does, `scale` times as much."""
        raise InvalidRequest("This model takes no adapter. Leave it out, or give the model that it was trained from.")

    @abstractmethod
    def prepare_voice(self, source: str | Clip) -> Any:
        """Turn a preset's name or a recording into a value that can be cached. Runs beside the engine's thread."""

    def invents_voice(self, segment: SegmentInput) -> bool:
        """Whether the model invents a speaker here, which later segments take from `Generation.kept_voice`."""
        return False

    def shortest_segment(self, voice: Any) -> int:
        """UTF-8 bytes of text below which it speaks badly in this voice. A shorter sentence is joined to the next."""
        return 0

    def release_encoders(self) -> None:  # noqa: B027
        """Free the networks that turn a clip into a voice. The next clip loads them again."""


class Utterance(NamedTuple):
    samples: np.ndarray
    # Given the segment's text in parts, the seconds at which each starts and ends. It runs beside the engine's thread.
    locate: Callable[[Sequence[str]], list[tuple[float, float]]] | None = None


class SegmentFamily(Family):
    """A model with no frame loop, which turns a whole segment into samples."""

    @abstractmethod
    def speak(self, segment: SegmentInput) -> Utterance: ...


class Generation(ABC):
    """The host's side of generating one segment with a `FrameModel`."""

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
    """The language model. `forward` gives the logits that follow outputs of the backbone, and is differentiable.

    `frame` is one step of generation, and needs the family's inference passes. A backend may quantise every
    `Transformer`, `DepthDecoder` and `nn.Linear` in it.
    """

    backbone: Transformer
    sampler: nn.Module  # of a frame's first token: a `Sampler`, or a module that is called like one
    depth_decoder: DepthDecoder  # if a frame has several codes

    @abstractmethod
    def frame(self, hidden: Tensor, sampling: SamplingBatch, controls: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """From the backbone's output [rows, width], choose tokens [rows, n] and embed them [rows, width].

        Shapes are fixed and no value is read on the host, so that the step can be captured as a graph.
        """


class Codec(nn.Module, ABC):
    """Float32, but for the layers that it names. A backend may swap each shared layer in it."""

    # It takes a batch of streams, its state soon stops changing shape and it never syncs, so a chunk can be a CUDA
    # graph. With no look-ahead, a state of zeros must also be the same as an empty one.
    capturable = True
    int8_safe: str | None = None  # a pattern for the names of linear layers that a backend may quantise
    int8_sensitive: str | None = None  # of those to quantise only where int8 is much faster than int16
    # A pattern for the first layers, which see few rows and so wait on their weights. They end before the first long
    # convolution that stays float32: rounding would magnify the little by which its result depends on the chunks.
    int16_safe: str | None = None

    @abstractmethod
    def forward(self, codes: Tensor, state: StreamState) -> Tensor:
        """From the next codes [frames, codebooks], possibly none, the samples that are final by now.

        After `state.last` that is all of them. How the codes are cut into chunks does not change the samples,
        unless the codec looks less far ahead for a live stream. In a batch, all tensors have the streams first.
        """


class StepwiseCodec(Codec):
    """A codec that decodes a whole file's segment all at its end. The engine serves listeners between its steps."""

    @abstractmethod
    def steps(self, codes: Tensor, state: StreamState) -> Iterator[Tensor]:
        """The samples of `forward` in pieces, each after a short stretch of work. A piece may be empty."""

    def forward(self, codes: Tensor, state: StreamState) -> Tensor:
        return torch.cat(list(self.steps(codes, state)))


class FrameFamily(Family, nn.Module):
    """A language model that generates frames of codes, and a codec that turns them into samples.

    The constructor reads only configs and tokenizers. `open` also loads the weights, after which the family can be
    trained and saved. `optimize` then prepares it for generation, and cannot be undone.
    """

    supports_backends = True

    checkpoint: Checkpoint
    origin: Origin  # from `open`
    unmodified = False  # a caller's promise that the weights are still as stored, so that a backend may cache them
    lazy_weights = False  # `optimize` leaves the pass `compute_weights` to the backend
    model: FrameModel
    codec: Codec
    frame_samples: int
    look_ahead: int = 0  # frames that the codec must see beyond a frame before it gives its samples
    codec_block: int = 1  # frames whose samples the codec gives at once in a stream

    def __init__(self) -> None:
        super().__init__()
        self.optimized = False
        self._encoders: dict[nn.Module, Any] = {}

    @classmethod
    def open(cls, folder: Path, **arguments: Any) -> Self:
        """Every child but the model and the codec is a clip encoder. It is checked now, and read by `loaded`.

        Large weights are copy-on-write views of their files until a backend takes them.
        """
        origin = Origin.of(folder, arguments)
        with without_weights():
            family = super().open(folder, **arguments)
        return family._with_weights(origin)

    @classmethod
    def open_export(cls, export: Export, **arguments: Any) -> Self:
        """The same from another program's files. A quantised matrix stays in its file until a backend takes it."""
        origin = Origin.of_export(export, arguments)
        with export.configs() as folder, without_weights():
            family = super().open(folder, **arguments)
        family.checkpoint = replace(family.checkpoint, folder=origin.folder, exported=export.weights)
        return family._with_weights(origin)

    def _with_weights(self, origin: Origin) -> Self:
        self.origin = origin
        self.checkpoint.load(self, check_only=dict(self.named_children()).keys() - {"model", "codec"})
        return self

    def save(self, folder: Path) -> None:
        """Write a new folder in the layout of the one that was opened."""
        if self.optimized:
            raise ValueError("A family cannot be saved after its inference passes. Open it again.")
        passes.compute_weights(self.model)
        self.checkpoint.save(self, folder, left_out=self.origin.adapter)

    def optimize(self) -> Self:
        """Apply the inference passes. A family extends this with its own."""
        self.optimized = True
        self.eval().requires_grad_(False)
        for apply in passes.LAZY if self.lazy_weights else passes.SHARED:
            apply(self.model)
            apply(self.codec)
        return self

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def stored_quantization(self) -> str | None:
        """Of the language model's file."""
        exported = self.checkpoint.exported.get(self.checkpoint.file_of("model").path)
        return exported.quantization if exported else None

    def loaded(self, encoder: M) -> M:
        """A float32 copy of a clip encoder, with its weights. Encoders are large, so they are read on first use."""
        if (ready := self._encoders.get(encoder)) is None:
            ready = self._mapped(encoder).to(self.device, torch.float32)
            passes.copy_weights(ready)
            self._encoders[encoder] = ready
        return ready

    def loaded_once(self, encoder: M) -> M:
        """`loaded`, for one call that runs each linear layer once. A CPU then holds only one of them at a time."""
        if self.device.type != "cpu":
            return self.loaded(encoder)
        ready = self._mapped(encoder).float()
        for layer in ready.modules():
            if isinstance(layer, nn.Linear):
                layer.register_forward_hook(lambda layer, *_: delattr(layer, "weight"))
        return ready

    def _mapped(self, encoder: M) -> M:
        mapped = copy.deepcopy(encoder)
        self.checkpoint.load_part(mapped, next(name for name, child in self.named_children() if child is encoder))
        passes.compute_weights(mapped)
        return mapped.eval().requires_grad_(False)

    def release_encoders(self) -> None:
        self._encoders.clear()

    def limit_codec_cache(self, size: float) -> None:
        """Tells a codec that caches its earlier results how many bytes the device has left for them."""

    @abstractmethod
    def begin(self, segment: SegmentInput) -> Generation:
        """Build the prompt. The user's text never becomes a control token."""

    def start_codec(self, segment: SegmentInput, generation: Generation) -> StreamState:
        """The codec's state before a segment's first chunk. Asked for when that chunk's frames exist."""
        return StreamState()
