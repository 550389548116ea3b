"""An operator's opt-in for Open WebUI, which asks for the list of voices without its key."""

from __future__ import annotations

import asyncio
from typing import Any

from fastapi import Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.routing import Match
from starlette.types import Scope

from ...utils.wire import VOICES, opted_in
from . import voice_list as menu
from .errors import as_statuses

SWITCH = "XINFERENCE_TTS_PUBLIC_VOICE_NAMES"


def register(api: Any) -> None:
    """Call this before the guarded route of the same path is added."""
    if api.is_authenticated() and opted_in(SWITCH):
        api._router.add_api_route(VOICES, list_names, route_class_override=_Keyless, include_in_schema=False)


async def list_names() -> Response:
    async with as_statuses():
        voices = await asyncio.to_thread(menu.whole_library)
    return JSONResponse({"voices": [{"id": v["id"], "name": v["name"]} for v in voices if not v["problem"]]})


class _Keyless(APIRoute):
    """Leaves a request that has a key, good or bad, or that asks about a model, to the guarded route."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if scope["type"] != "http" or scope["query_string"] or "authorization" in Headers(scope=scope):
            return Match.NONE, {}
        return super().matches(scope)
