"""One interface to a model in this process or on a server, for books and benchmarks. It loads no PyTorch."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ..client import Reply
from .local import LocalSynthesizer
from .served import ServedSynthesizer

__all__ = ["LocalSynthesizer", "ServedSynthesizer", "Synthesizer"]


class Synthesizer(Protocol):
    """Many threads may call one at once. `identity` and `voice_content` go into the keys of a book's stored takes."""

    info: Mapping[str, Any]  # the fields of `ModelInfo`
    identity: str  # changes when the model would sound different
    listener: str  # changes when `transcribe` would hear differently

    def voice_content(self, name: str) -> str:
        """A string that changes when the name comes to stand for another voice."""

    def speak(self, text: str, options: Mapping[str, Any], stop: threading.Event) -> Reply:
        """The text as a whole WAV file."""

    def transcribe(self, wav: bytes, language: str | None) -> str:
        """What Whisper hears in a clip, where the model runs."""

    def stream(self, text: str, options: Mapping[str, Any], on_chunk: Callable[[float], None]) -> Mapping[str, float]:
        """Passes each chunk's length in seconds to `on_chunk`, and returns the time per stage."""
