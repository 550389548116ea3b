"""Resolves a name, a clip or a description to the prepared voice that one model needs."""

import hashlib
from dataclasses import dataclass
from typing import Any

from loguru import logger

from ..audio import decode_clip
from ..backends import encode_clip
from ..errors import InvalidRequest
from ..modeling.family import Clip, Family, Options
from ..voices import Directory, Voice
from ..voices.builtin import BUILT_IN, built_in_voice
from ..voices.cache import VoiceCache
from ..voices.names import CLIENT_NAMES, DEFAULT, fold, unknown_voice
from ..voices.transcribe import transcribe
from .request import SpeechRequest

CACHED_VOICES = 32

VoiceSource = str | Voice  # a preset, or a voice of the library


@dataclass(frozen=True)
class Speaker:
    voice: Any  # prepared by the family; None leaves it to the model
    instruct: str | None
    options: Options


class VoiceResolver:
    """Resolves names for one model, which encodes each recording once."""

    def __init__(self, family: Family) -> None:
        self._family, self._capabilities = family, family.capabilities
        self._presets = {fold(preset): preset for preset in family.capabilities.presets}
        self._prepared = VoiceCache(CACHED_VOICES)
        self._warned_about: str | None = None

    def speaker(
        self, request: SpeechRequest, name: str | None, directory: Directory, *, tagged: bool = False
    ) -> Speaker:
        """Who speaks as `name`: the request's voice or, if `tagged`, that of a `[voice NAME]` tag in its text."""
        key, shared = fold(name or DEFAULT), request.shared
        placeholder = key == DEFAULT or (key in CLIENT_NAMES and not tagged and self._find(key, directory) is None)
        other_choice = "prompt_speech" if shared.prompt_speech is not None else " and ".join(_attributes(request.own))
        if placeholder and (other_choice or (self._capabilities.designs and shared.instruct)):
            return self._as_requested(request)
        if other_choice and not tagged:
            raise InvalidRequest(
                f"Both voice {str(name)[:80]!r} and {other_choice} say who speaks. Leave one of them out."
            )

        if name is None and not self._capabilities.needs_voice:
            source: VoiceSource | None = next(iter(self._capabilities.presets), None)
        else:
            source = self._resolve(name or DEFAULT, directory)
        if source is None:
            if self._capabilities.needs_voice:
                raise InvalidRequest("This model has no voice of its own. Send a recording to clone as prompt_speech.")
            return Speaker(None, shared.instruct, request.own)
        return self._prepare(source, request, tagged)

    def find_usable(self, name: str, directory: Directory) -> VoiceSource | None:
        """What a name stands for, if this model can speak it."""
        try:
            source = self._resolve(name, directory)
        except InvalidRequest:
            return None
        return None if source is None or self._why_unusable(source) else source

    def _as_requested(self, request: SpeechRequest) -> Speaker:
        shared, voice = request.shared, None
        if (recording := shared.prompt_speech) is not None:
            digest = hashlib.sha256(recording).hexdigest()
            voice = self._clone(recording, digest, shared.prompt_text, shared.transcribe)
        return Speaker(voice, shared.instruct, request.own)

    def _prepare(self, source: VoiceSource, request: SpeechRequest, tagged: bool) -> Speaker:
        own, instruct = request.own, request.shared.instruct
        own = own.model_copy(update={name: type(own).model_fields[name].default for name in _attributes(own)})
        if isinstance(source, str):
            return Speaker(self._family.prepare_voice(source), instruct, own)
        if reason := self._why_unusable(source):
            raise InvalidRequest(reason)
        if self._capabilities.clones:
            voice = self._clone(source.recording, source.digest, source.transcript, request.shared.transcribe)
            return Speaker(voice, instruct, own)
        # On this model the request's instruct describes the speaker whom a tag takes over from.
        return Speaker(None, source.description if tagged or not instruct else f"{source.description} {instruct}", own)

    def _resolve(self, name: str, directory: Directory) -> VoiceSource | None:
        end = directory.aliases.get(fold(name), name)
        if fold(name) == DEFAULT or fold(end) == DEFAULT:
            return self._default(directory, CLIENT_NAMES.get(fold(end)))
        if (source := self._find(fold(end), directory)) is not None:
            return source
        if fold(end) in CLIENT_NAMES:
            return self._default(directory, CLIENT_NAMES[fold(end)])
        built_in = BUILT_IN if self._capabilities.clones or self._capabilities.designs else ()
        error = unknown_voice(end, directory.known, [DEFAULT, *self._capabilities.presets, *built_in])
        raise error if end == name else InvalidRequest(f"{name[:80]!r} is an alias of a voice that is missing. {error}")

    def _find(self, key: str, directory: Directory) -> VoiceSource | None:
        return self._presets.get(key) or directory.voices.get(key) or (built_in_voice(key) if key in BUILT_IN else None)

    def _default(self, directory: Directory, gender: str | None) -> VoiceSource | None:
        """The operator's choice if this model can speak it, or else the model's own, of this gender if it has one."""
        chosen = directory.aliases.get(DEFAULT)
        source = None if chosen is None else self._find(fold(chosen), directory)
        if source is not None and not self._why_unusable(source):
            return source
        if chosen not in (None, self._warned_about):
            self._warned_about = chosen
            logger.warning("This model cannot speak as {!r}, the default voice, and keeps its own default.", chosen)
        if self._capabilities.presets:
            return self._capabilities.presets[0]
        fitting_first = sorted(BUILT_IN, key=lambda name: gender not in (None, BUILT_IN[name].gender))
        return next((voice for voice in map(built_in_voice, fitting_first) if not self._why_unusable(voice)), None)

    def _why_unusable(self, source: VoiceSource) -> str | None:
        """Why this model cannot speak in a voice."""
        capabilities = self._capabilities
        if isinstance(source, str):
            return None
        if capabilities.clones:
            if source.seconds <= capabilities.max_clip_seconds:
                return None
            return (
                f"The recording of voice {source.name!r} is too long for this model: {source.seconds:.1f} s. "
                f"Save it again with {capabilities.max_clip_seconds:g} s or less."
            )
        if capabilities.designs:
            if source.description:
                return None
            return (
                f"This model cannot clone, and voice {source.name!r} has no description. "
                "Save it with one, or use a model that clones."
            )
        return (
            f"This model cannot clone, so it cannot speak as {source.name!r}. "
            f"Use a model that clones, or choose from: {', '.join([DEFAULT, *capabilities.presets])}."
        )

    def _clone(self, recording: bytes, digest: str, transcript: str | None, may_transcribe: bool) -> Any:
        listen = may_transcribe and transcript is None

        def encode() -> Any:
            samples, rate = decode_clip(recording, self._capabilities.max_clip_seconds)
            words = transcribe(recording) if listen else transcript
            if listen and not words:
                raise InvalidRequest("Whisper heard no words in the recording. Give its transcript, or another clip.")
            return encode_clip(self._family, Clip(samples, rate, words))

        return self._prepared.get((digest, transcript, listen), encode)


def _attributes(own: Options) -> list[str]:
    """Those of a family's own options that say who speaks."""
    if not own.chooses_voice():
        return []
    return [name for name, value in own if type(own).model_construct(**{name: value}).chooses_voice()]
