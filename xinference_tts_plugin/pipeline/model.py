"""`load` and the model object: the path of a request, top to bottom."""

from __future__ import annotations

import gc
import os
import weakref
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any, Self

import torch
from loguru import logger

from ..alignment.aligner import prepare_aligner
from ..backends import Placement
from ..engine import start_engine
from ..engine.loop import CLOSED
from ..errors import InvalidRequest, SpeechError, SynthesisFailed, breakdown
from ..modeling.family import Family, FrameFamily
from ..text.segments import TextSettings, segments, voice_names
from ..text.segments import warm_up as warm_up_text
from ..utils.heap import return_freed_memory
from ..voices import Directory, Library, LibraryError
from .opening import open_placed
from .request import SpeechRequest, Text, checked_text
from .request_pipeline import RequestPipeline
from .speech import Speech, SpeechStream
from .voice_resolver import Speaker, VoiceResolver, VoiceSource


@dataclass(frozen=True)
class ModelInfo:
    """What a loaded model can do, and how it runs."""

    name: str
    sample_rate: int
    voices: tuple[str, ...]
    languages: tuple[str, ...]
    clones: bool
    instructs: bool
    designs: bool  # it invents a speaker from a description, anew in each segment
    tags: tuple[str, ...]  # spellings in a text that the model performs
    phonemes: str | None  # how it takes pronunciations: "ipa" or "tags"
    options: Mapping[str, Any]  # the family's own, each with its JSON schema
    sampling: Mapping[str, float]  # the settings that it has, each with its default
    segment_bytes: int  # the length of text, in UTF-8, that it reads in one go
    device: str
    dtype: str
    quantization: str
    backend: str


def load(
    name_or_folder: str | os.PathLike[str],
    device: str = "auto",
    dtype: str = "auto",
    quantization: str = "auto",
    *,
    hub: str | None = None,
    max_batch: int | None = None,
    max_requests: int = 64,
    backend: str = "auto",
    adapter: str | os.PathLike[str] | None = None,
    adapter_scale: float | None = None,
) -> Model:
    """Load a model of the catalog, a checkpoint folder or a GGUF file, and warm it up.

    `max_batch` bounds the segments that advance in one step; past `max_requests` at once, callers get `Overloaded`.
    `adapter` is a fine-tune's folder or file, which is merged into the weights `adapter_scale` times.
    """
    for label, bound in (("max_batch", 1 if max_batch is None else max_batch), ("max_requests", max_requests)):
        if type(bound) is not int or bound < 1:
            raise InvalidRequest(f"Invalid {label} {bound!r}: it must be a whole number, 1 or more.")
    settings = device, dtype, quantization, backend
    name, family, placement = open_placed(name_or_folder, *settings, hub, adapter, adapter_scale)
    if isinstance(family, FrameFamily):
        family.unmodified = True
    return Model(name, family, placement, max_batch, max_requests)


class Model:
    """A loaded model. Call it from many threads at once: that is how requests come to share a batch."""

    def __init__(
        self, name: str, family: Family, placement: Placement, max_batch: int | None, max_requests: int
    ) -> None:
        self._engine = start_engine(family, placement, max_batch, max_requests)
        self._name = name
        self._family: Family | None = family
        self._resolver: VoiceResolver | None = VoiceResolver(family)
        self._stop_engine = weakref.finalize(self, self._engine.close)
        try:
            self._warm_up(family)
            if placement.device == "cpu":  # the default voice is encoded, and many callers want no other
                family.release_encoders()
                return_freed_memory()
        except BaseException:
            self._stop_engine()
            raise
        capabilities = family.capabilities
        defaults = asdict(capabilities.sampling)
        self.info = ModelInfo(
            name=name,
            sample_rate=capabilities.sample_rate,
            voices=capabilities.presets,
            languages=capabilities.languages,
            clones=capabilities.clones,
            instructs=capabilities.instructs,
            designs=capabilities.designs,
            tags=capabilities.tags,
            phonemes=capabilities.phonemes,
            options=capabilities.options.model_json_schema()["properties"],
            sampling={name: value for name, value in defaults.items() if name in capabilities.sampling_options},
            segment_bytes=capabilities.segment_bytes,
            device=placement.device,
            dtype=placement.dtype,
            quantization=placement.quantization,
            backend=self._engine.backend,
        )

    def synthesize(self, text: Text, **options: Any) -> Speech:
        """Speak a text whole."""
        return self.start(text, options, live=False).collect()

    def stream(self, text: Text, **options: Any) -> SpeechStream:
        """Speak a text, giving its audio while it is being made. Bad input is refused by this call, not later."""
        return self.start(text, options, live=True)

    def start(
        self,
        text: Text,
        options: Mapping[str, Any],
        *,
        live: bool,
        directory: Directory | None = None,
        mark_ends: bool = False,
    ) -> SpeechStream:
        """Either of the above as a stream, which another thread can close. `live` work is scheduled for a listener.

        A server's replica is given a `directory` of voices, since the library is not on its disk. It reports
        each segment as it ends, which `mark_ends` shows with an empty chunk.
        """
        family, resolver = self._family, self._resolver
        if family is None or resolver is None:
            raise SynthesisFailed(CLOSED)
        request = SpeechRequest.parse(options, family.capabilities)
        text = checked_text(text)
        if request.shared.word_timestamps and not family.capabilities.durations:
            prepare_aligner()

        @cache
        def speaker_for(tag: str | None) -> Speaker:
            name = request.shared.voice if tag is None else tag
            voices = directory or Library().directory([name], self._name)
            try:
                return resolver.speaker(request, name, voices, tagged=tag is not None)
            except SpeechError:
                raise
            except Exception as error:
                raise breakdown(error) from error

        pipeline = RequestPipeline(family, self._engine, request, live=live, mark_ends=mark_ends)
        stream = SpeechStream(pipeline, owner=self)
        try:
            tags = (
                voice_names(text, family.capabilities.tags, request.shared.normalize) if isinstance(text, str) else []
            )
            voices = [speaker_for(tag).voice for tag in [None, *tags]]
            pipeline.begin(segments(text, _text_settings(request, family, voices)), speaker_for)
        except BaseException:
            stream.close()
            raise
        return stream

    def role(self, name: str, directory: Directory) -> VoiceSource | None:
        """The preset or the voice that a name stands for, if this model can speak it."""
        return self._resolver.find_usable(name, directory) if self._resolver else None

    def close(self) -> None:
        """End the open streams with an error, and free the model's memory."""
        self._stop_engine()
        self._family = self._resolver = None
        gc.collect()
        return_freed_memory()
        if self.info.device.startswith("cuda"):
            torch.cuda.empty_cache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _warm_up(self, family: Family) -> None:
        """Speak once, so that no caller waits for a kernel to be compiled or for the default voice to be encoded."""
        warm_up_text()
        frames = min(self._engine.limits.look_ahead + 4, family.capabilities.max_new_tokens) or None
        options = {"voice": "default", "seed": 0, "max_new_tokens": frames}
        try:
            self.stream("Hello.", **options).collect()
        except LibraryError as error:  # it fails the requests that need it, not the model
            logger.warning("Warming up without the voice library: {}", error)
            self.start("Hello.", options, live=True, directory=Directory()).collect()


def _text_settings(request: SpeechRequest, family: Family, voices: list[Any]) -> TextSettings:
    """The same for a stream and a whole file, so that a seed gives the same speech in both.

    `voices` are the request's own, and then those that its text names.
    """
    shared, capabilities = request.shared, family.capabilities
    settings = TextSettings(
        request.language, shared.normalize, capabilities.tags, shared.lexicon, capabilities.segment_bytes
    )
    settings = replace(settings, phonemes=capabilities.phonemes, find_words=True)
    if (asked := request.own.segment_bytes()) is not None:
        return replace(settings, max_bytes=asked, min_bytes=asked, whole_bytes=asked)
    shortest = max(map(family.shortest_segment, voices))
    return settings.cut_for(drifts=capabilities.designs, has_voice=voices[0] is not None, shortest=shortest)
