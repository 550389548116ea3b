"""Opening the model that a command names, in this process or on a server."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InvalidRequest

if TYPE_CHECKING:
    from ..synthesizers import Synthesizer


@contextmanager
def open_synthesizer(model: str, endpoint: str | None, api_key: str | None, **settings: Any) -> Iterator[Synthesizer]:
    """`settings` are arguments of `load`."""
    from ..client import Server
    from ..synthesizers import LocalSynthesizer, ServedSynthesizer

    if endpoint:
        if given := [f"--{name.replace('_', '-')}" for name, value in settings.items() if value not in ("auto", None)]:
            raise InvalidRequest(f"With --endpoint, the server chooses how to run the model. Leave {given[0]} out.")
        with Server(endpoint, api_key) as server:
            yield ServedSynthesizer(server, model, api_key)
    else:
        from .. import catalog, load

        in_catalog = model.lower() in map(str.lower, catalog.entries())
        with load(model, **settings) as loaded:
            yield LocalSynthesizer(loaded, None if in_catalog else Path(model).expanduser())
