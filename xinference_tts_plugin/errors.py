"""The errors that callers can act on. Every layer may raise them."""

from __future__ import annotations

# The start-up hook loads this module in every Python process, so it imports nothing until it must.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import TypeVar

    from pydantic import BaseModel

    M = TypeVar("M", bound=BaseModel)

NEEDS_MEMORY = "Load the model with a lower max_batch, free some memory on its device, or choose a smaller model."


class SpeechError(Exception):
    """The base of every error that this package raises on purpose."""


class InvalidRequest(SpeechError, ValueError):
    """The caller asked for something that cannot be done. The message names the cause and the fix."""


class CheckpointError(SpeechError):
    """A model's files are missing, damaged or not those of a model that we serve."""


class Overloaded(SpeechError):
    """The model's queue is full. The same request may succeed later."""


class SynthesisFailed(SpeechError):
    """A valid request broke down while it was being spoken."""


class ModelLost(SynthesisFailed):
    """It was the model that broke down, and the request may succeed once that has been loaded again."""


class TrainingFailed(SpeechError):
    """A training broke down. Its last good checkpoint is kept."""


def breakdown(error: Exception) -> SynthesisFailed:
    """A library's error as one of ours. Xinference would end the process for PyTorch's own out-of-memory error."""
    advice = f" {NEEDS_MEMORY}" if type(error).__name__.endswith("MemoryError") else ""
    failure = SynthesisFailed(f"Speech generation failed: {summary(error)}{advice}")
    failure.__cause__ = error
    return failure


def summary(error: BaseException) -> str:
    """Fit for a log, though a library's message may quote a caller's text."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in f"{type(error).__name__}: {error}"[:1000])


def unknown(kind: str, value: object, choices: Iterable[str]) -> InvalidRequest:
    """The error for a value that is none of `choices`, with the nearest one as a hint."""
    from difflib import get_close_matches

    names, given = list(choices), str(value)[:80]
    nearest = get_close_matches(given.lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InvalidRequest(f"Unknown {kind} {given!r}.{hint} Choose from: {', '.join(names)}.")


def validated(model: type[M], values: Mapping[str, object]) -> M:
    """`values` as a pydantic model, or else the first thing that is wrong with them."""
    from pydantic import ValidationError

    try:
        parsed = model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
    else:
        for name, value in values.items():
            if isinstance(value, bool) and type(getattr(parsed, name, None)) in (int, float):  # pydantic makes it 1
                raise InvalidRequest(f"Invalid {name} {str(value).lower()}: it must be a number.")
        return parsed
    cause = first["msg"].removeprefix("Value error, ").rstrip(".")
    if not first["loc"]:
        raise InvalidRequest(f"{cause}.")
    name = str(first["loc"][0])
    if name not in model.model_fields:
        raise unknown("option", name, model.model_fields)
    bounds = {
        key: getattr(rule, key)
        for rule in model.model_fields[name].metadata
        for key in ("ge", "gt", "le")
        if hasattr(rule, key)
    }
    low, high = bounds.get("ge", bounds.get("gt")), bounds.get("le")
    span = "" if low is None or high is None else f" (the range is {low:g} to {high:g})"
    raise InvalidRequest(f"Invalid {name} {repr(first['input'])[:60]}: {cause}{span}.")
