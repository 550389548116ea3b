"""Cost must grow in step with the input, and input past a limit must be cheap to refuse.

python -m benchmarks.scaling [NAME ...]

Each module of this package lists its `CASES`. A NAME is a module, such as `text`, or the start of some cases' names,
such as `text.chinese`. The exit status is 1 if any case fails. It needs Linux with glibc.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Case:
    """Only `work` is measured, in a process of its own. What `make` and `beyond` put in `tempfile` is removed."""

    name: str
    work: Callable[[Any], object]
    make: Callable[[int], Any] | None = None  # an input of this size
    usual: int = 0  # the size that users bring; ten times as much must still be within the limits
    beyond: Callable[[], Any] | None = None  # an input for which `work` must raise InvalidRequest
    refusal_seconds: float = 2.0
    refusal_megabytes: float = 200.0  # on top of the input itself
