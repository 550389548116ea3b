"""Streaming, batched text-to-speech. Importing this package loads neither torch nor Xinference."""

from __future__ import annotations

from importlib import import_module

from .errors import CheckpointError, InvalidRequest, Overloaded, SpeechError, SynthesisFailed, TrainingFailed

# The start-up hook imports this package in every Python process, so even `typing` stays out.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from .pipeline.model import Model, load
    from .pipeline.speech import Speech, SpeechStream
    from .training.finetuning import finetune
    from .training.merging import merge

_HOMES = {
    "load": "pipeline.model",
    "Model": "pipeline.model",
    "Speech": "pipeline.speech",
    "SpeechStream": "pipeline.speech",
    "finetune": "training.finetuning",
    "merge": "training.merging",
}

__all__ = [
    "CheckpointError",
    "InvalidRequest",
    "Model",
    "Overloaded",
    "Speech",
    "SpeechError",
    "SpeechStream",
    "SynthesisFailed",
    "TrainingFailed",
    "finetune",
    "load",
    "merge",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
