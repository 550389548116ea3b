"""Enters the catalog in Xinference's tables of audio models."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, ClassVar

from ... import catalog
from ...utils.wire import ENGINE, GGUF_QUANTIZATIONS, runs_on_our_engine
from ..replica.adapter import OpenVinoModel, SpeechModel, TensorRtModel
from . import internals
from .launch import UNSET, adjust_spec, downloading

# Xinference's abilities decide which fields its speech page shows. "Voice design" is its instruction box.
_ABILITIES = {
    "cloning": "text2audio_voice_cloning",
    "instructions": "text2audio_voice_design",
    "design": "text2audio_voice_design",
}
_FILE_FILTERS = {"huggingface": "allow_patterns", "modelscope": "allow_file_pattern"}


class BuiltIn:
    """A placeholder engine for built-in models that have none, which Xinference would otherwise run only on ours.

    Xinference is told that it has no class, and then builds the model by its family, as it does without the plugin.
    """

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
    def adopt(cls, name: str, specs: list[Any]) -> None:
        classes = internals.SUPPORTED_ENGINES.setdefault(cls.ENGINE, [])
        if cls not in classes:
            classes.append(cls)
        cls.names.add(name)
        for spec in specs:
            spec.engine = cls.ENGINE
            internals.generate_engine_config_by_model_name(spec)


def attach(audio: Any) -> None:
    internals.patch_audio(audio, register, adjust_spec, downloading, BuiltIn)


def register() -> None:
    """Add our engine after the built-in ones, which therefore stay the default. Safe to repeat."""
    registry = internals.RegistryManager.get_registry("audio")
    internals.SUPPORTED_ENGINES.update({kind.engine: [kind] for kind in (SpeechModel, OpenVinoModel, TensorRtModel)})
    for name, entry in catalog.entries().items():
        if registry.find_model(name):  # the user's own model had this name first
            continue
        built_in = [spec for spec in internals.BUILTIN_AUDIO_MODELS.get(name, []) if not runs_on_our_engine(spec)]
        if built_in and all(spec.engine is None for spec in built_in) and name not in internals.AUDIO_ENGINES:
            BuiltIn.adopt(name, built_in)
        ours = [internals.AudioModelFamilyV2(**fields) for fields in _specs(entry, shared=bool(built_in))]
        internals.BUILTIN_AUDIO_MODELS[name] = built_in + ours
        internals.AUDIO_MODEL_DESCRIPTIONS.setdefault(name, [ours[0].to_version_info()])
        for spec in ours:
            internals.generate_engine_config_by_model_name(spec)
        if name not in registry.builtin_models:
            registry.builtin_models.append(name)
    for fine_tune in filter(runs_on_our_engine, registry.get_custom_models()):
        internals.generate_engine_config_by_model_name(fine_tune)


def _specs(entry: catalog.Entry, shared: bool) -> Iterator[dict[str, Any]]:
    """One spec per engine, hub and quantization, since Xinference chooses each by choosing a spec."""
    abilities = sorted({_ABILITIES[ability] for ability in entry.abilities if ability in _ABILITIES})
    for (engine, lacking), download in product(_engines(entry), _downloads(entry, shared)):
        if download["quantization"] in lacking:
            continue
        yield download | {
            "version": 2,
            "model_name": entry.name,
            "model_family": entry.family,
            "model_description": f"{entry.description} Licence: {entry.terms}.",
            "model_ability": ["text2audio", *abilities],
            "model_lang": ["auto", *entry.languages],
            "multilingual": len(entry.languages) > 1,
            "engine": engine,
        }


def _engines(entry: catalog.Entry) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Those that can run the model, each with the quantizations that it lacks."""
    yield ENGINE, ()
    if entry.supports_backends:
        yield OpenVinoModel.engine, ("int4",)
    if entry.flow_estimator:
        yield TensorRtModel.engine, ("int8", "int4")


def _downloads(entry: catalog.Entry, shared: bool) -> Iterator[dict[str, Any]]:
    def fields(hub: str, source: catalog.Source, files: Sequence[str] | None) -> dict[str, Any]:
        narrowed = {_FILE_FILTERS[hub]: list(files)} if files else None
        return {"model_hub": hub, "model_id": source.id, "model_revision": source.revision, "cache_config": narrowed}

    for hub, source in entry.hubs.items():
        # Engines of one name share a download folder, and the built-in one needs all the files.
        download = fields(hub, source, None if shared else entry.files)
        for quantization in (UNSET, *entry.quantizations):
            yield download | {"model_format": "pytorch", "quantization": quantization}
    for quantization in GGUF_QUANTIZATIONS if entry.gguf else ():
        gguf, folder = entry.as_gguf(quantization), f"{entry.name}-{quantization}"
        for hub, source in gguf.hubs.items():
            download = fields(hub, source, gguf.files)
            yield download | {"model_format": "ggufv2", "quantization": quantization, "cache_name": folder}
