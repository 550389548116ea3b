"""Enters the catalog in Xinference's tables of audio models."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar

from ... import catalog
from ...utils.wire import ENGINE
from ..replica.adapter import SpeechModel
from .hook import shielded
from .launch import UNSET, hub_cache_first

# Xinference's abilities decide which fields its speech page shows. "Voice design" is its instruction box.
_ABILITIES = {
    "cloning": "text2audio_voice_cloning",
    "instructions": "text2audio_voice_design",
    "design": "text2audio_voice_design",
}
_FILE_FILTERS = {"huggingface": "allow_patterns", "modelscope": "allow_file_pattern"}


class BuiltIn:
    """An engine for built-in models that have none. Xinference would otherwise run them on ours, and on no other."""

    ENGINE = "PyTorch"
    names: ClassVar[set[str]] = set()

    @classmethod
    def match(cls, spec: Any) -> bool:
        return spec.model_name in cls.names and spec.engine == cls.ENGINE

    is_model_family_supported = match

    @classmethod
    def check_lib(cls) -> bool:
        """Xinference checks no libraries for a model that has no engine."""
        return True

    @classmethod
    def adopt(cls, audio: Any, name: str, specs: list[Any]) -> None:
        classes = audio.engine_family.SUPPORTED_ENGINES.setdefault(cls.ENGINE, [])
        if cls not in classes:
            classes.append(cls)
        cls.names.add(name)
        for spec in specs:
            spec.engine = cls.ENGINE
            audio.generate_engine_config_by_model_name(spec)

    @classmethod
    def standing_aside(cls, find_class: Callable[..., Any]) -> Callable[..., Any]:
        """Given no class for an engine, Xinference builds the model by its family, as it does without us."""

        @wraps(find_class)
        def find(*arguments: Any, **options: Any) -> Any:
            found = find_class(*arguments, **options)
            return None if found is cls else found

        return find


def attach(audio: Any) -> None:
    """Extend `xinference.model.audio`, which rebuilds its tables at start-up and at each catalog refresh."""
    from xinference.model.cache_manager import CacheManager

    rebuild = audio._install

    def rebuild_and_register() -> None:
        rebuild()
        shielded(lambda: register(audio))

    audio.core.match_audio = _keeping_quantization(audio.core.match_audio)
    CacheManager.cache = hub_cache_first(CacheManager.cache)
    engines = audio.engine_family
    engines.check_engine_by_model_name_and_engine = BuiltIn.standing_aside(
        engines.check_engine_by_model_name_and_engine
    )
    audio._install = rebuild_and_register


def register(audio: Any) -> None:
    """Add our engine after the built-in ones, which therefore stay the default. Safe to repeat."""
    from xinference.model.custom import RegistryManager

    registry = RegistryManager.get_registry("audio")
    audio.engine_family.SUPPORTED_ENGINES[ENGINE] = [SpeechModel]
    for name, entry in catalog.entries().items():
        if registry.find_model(name):  # the user's own model had this name first
            continue
        built_in = [spec for spec in audio.BUILTIN_AUDIO_MODELS.get(name, []) if not SpeechModel.match(spec)]
        if built_in and all(spec.engine is None for spec in built_in) and name not in audio.AUDIO_ENGINES:
            BuiltIn.adopt(audio, name, built_in)
        ours = [audio.AudioModelFamilyV2(**fields) for fields in _specs(entry, shared=bool(built_in))]
        audio.BUILTIN_AUDIO_MODELS[name] = built_in + ours
        audio.AUDIO_MODEL_DESCRIPTIONS.setdefault(name, [ours[0].to_version_info()])
        audio.generate_engine_config_by_model_name(ours[0])
        if name not in registry.builtin_models:
            registry.builtin_models.append(name)
    for fine_tune in filter(SpeechModel.match, registry.get_custom_models()):
        audio.generate_engine_config_by_model_name(fine_tune)


def _specs(entry: catalog.Entry, shared: bool) -> Iterator[dict[str, Any]]:
    """One spec per hub and quantization, since Xinference chooses both by choosing a spec."""
    terms = entry.licence if entry.commercial else f"{entry.licence}, non-commercial use only"
    abilities = sorted({_ABILITIES[ability] for ability in entry.abilities if ability in _ABILITIES})
    for hub, source in entry.hubs.items():
        # Engines of one name share a download folder, so a part of the files would starve the built-in one.
        files = {_FILE_FILTERS[hub]: list(entry.files)} if entry.files and not shared else None
        for quantization in (UNSET, *entry.quantizations):
            yield {
                "version": 2,
                "model_name": entry.name,
                "model_family": entry.family,
                "model_description": f"{entry.description} Licence: {terms}.",
                "model_ability": ["text2audio", *abilities],
                "model_lang": ["auto", *entry.languages],
                "multilingual": len(entry.languages) > 1,
                "model_hub": hub,
                "model_id": source.id,
                "model_revision": source.revision,
                "cache_config": files,
                "engine": ENGINE,
                "model_format": "pytorch",
                "quantization": quantization,
            }


def _keeping_quantization(match_audio: Callable[..., Any]) -> Callable[..., Any]:
    """A registered fine-tune has a single spec, and Xinference drops the quantization that its launch asks for."""
    from xinference.model.cache_manager import CacheManager

    signature = inspect.signature(match_audio)

    @wraps(match_audio)
    def match(*arguments: Any, **options: Any) -> Any:
        spec = match_audio(*arguments, **options)
        if not SpeechModel.match(spec):
            return spec
        # It links a fine-tune into this folder, which a new worker has just removed for being empty.
        Path(CacheManager(spec).get_cache_dir()).parent.mkdir(parents=True, exist_ok=True)
        asked = (signature.bind(*arguments, **options).arguments.get("quantization") or UNSET).lower()
        return spec if asked == UNSET else spec.copy(update={"quantization": asked})

    return match
