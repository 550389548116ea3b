"""The names and conventions that the server's routes and their clients must agree on."""

import os
import re

ENGINE = "tts-plugin"
# Xinference's launch form can offer a backend only as an engine.
BACKEND_ENGINES = {f"{ENGINE}-{backend}": backend for backend in ("openvino", "tensorrt")}
QUANTIZATIONS = ("exact", "int8", "int4")
GGUF_QUANTIZATIONS = ("F32", "BF16", "Q8_0", "Q4_K_M")  # these choose files, where the others choose arithmetic
PROBLEMS = ("runaway", "silent")

SPEECH = "/v1/audio/speech"
SOCKET = f"{SPEECH}/ws"
MODELS = "/v1/audio/models"
VOICES = "/v1/audio/voices"
TRANSCRIPT = f"{VOICES}/_transcript"  # no voice's name starts with an underscore
ALIASES = f"{VOICES}/_aliases"

PCM_RATE = 24000  # OpenAI's, which its clients assume
NATIVE_RATE = "native"  # as a `sample_rate`: the model's own, even in pcm

SEED_HEADER = "X-Speech-Seed"
SAMPLE_RATE_HEADER = "X-Sample-Rate"
PROBLEMS_HEADER = "X-Speech-Problems"

_CLOSING = re.compile(r"(?:</[\w:-]+>|[^\w\s(\[{<“‘「『（《¿¡$€£¥]|_)+")


def names_our_engine(engine: str | None) -> bool:
    return (engine or "").lower() in (ENGINE, *BACKEND_ENGINES)


def engine_of(spec: object) -> str:
    return (getattr(spec, "engine", None) or "").lower()


def runs_on_our_engine(spec: object) -> bool:
    return names_our_engine(engine_of(spec))


def absent(value: object) -> bool:
    """Forms and clients send a field that was left empty as null or as an empty string."""
    return value is None or (isinstance(value, str) and not value.strip())


def without_address(message: str) -> str:
    """Xinference puts the address and process of the actor that raised an error in front of it."""
    return re.sub(r"\[address=[^ ]*, pid=\d+\] ", "", message)


def through_closing(text: str, end: int) -> int:
    """From the end of a word, the offset after the punctuation and the closing markup that belong to it."""
    closing = _CLOSING.match(text, end)
    return closing.end() if closing else end


def opted_in(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes")
