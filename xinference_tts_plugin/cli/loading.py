"""Opening the model that a command names, in this process or on a server."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InvalidRequest

if TYPE_CHECKING:
    from ..pipeline.model import Model
    from ..synthesizers import Synthesizer


def open_model(model: str, **settings: Any) -> Model:
    from .. import load

    return load(model, **_given(settings))


@contextmanager
def open_synthesizer(model: str, endpoint: str | None, api_key: str | None, **settings: Any) -> Iterator[Synthesizer]:
    """`settings` are arguments of `load`."""
    from ..client import Server
    from ..synthesizers import LocalSynthesizer, ServedSynthesizer

    if endpoint:
        if given := list(_given(settings)):
            flag = "--" + given[0].replace("_", "-")
            raise InvalidRequest(f"With --endpoint, the server chooses how to run the model. Leave {flag} out.")
        with Server(endpoint, api_key) as server:
            yield ServedSynthesizer(server, model, api_key)
    else:
        from .. import catalog

        in_catalog = model.lower() in map(str.lower, catalog.entries())
        with open_model(model, **settings) as loaded:
            yield LocalSynthesizer(loaded, None if in_catalog else Path(model).expanduser())


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value not in ("auto", None)}
