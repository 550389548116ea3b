"""Enters our routes in Xinference's API process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastapi import Request, Response, Security
from fastapi.routing import APIRoute

from ...utils.wire import MODELS, SOCKET, TRANSCRIPT, VOICES
from ..xinference.hook import shielded
from . import access, models, public_names, voices
from . import speech as speaking
from . import websocket as conversation
from .access import READ, WRITE
from .body import Body
from .errors import Status, as_statuses, error_response
from .streaming import AbortBrokenResponses

ROUTES: tuple[tuple[str, str, str, Callable[..., Any]], ...] = (
    ("GET", MODELS, READ, models.list_audio_models),
    ("GET", MODELS + "/{uid}", READ, models.describe_audio_model),
    ("GET", VOICES, READ, voices.list_voices),
    ("POST", VOICES, WRITE, voices.add_voice),
    ("POST", TRANSCRIPT, READ, voices.transcribe_voice),
    ("GET", VOICES + "/{name}", READ, voices.describe_voice),
    ("GET", VOICES + "/{name}/recording", READ, voices.get_voice_recording),
    ("PATCH", VOICES + "/{name}", WRITE, voices.rename_voice),
    ("DELETE", VOICES + "/{name}", WRITE, voices.delete_voice),
)


def attach(routers: Any) -> None:
    """Extend `xinference.api.routers`, which the server calls once its middleware is in place."""
    register_theirs = routers.register_all_routes

    def register_all_routes(api: Any) -> None:
        shielded(lambda: register(api))
        register_theirs(api)

    routers.register_all_routes = register_all_routes


def register(api: Any) -> None:
    _take_over_speech(api)
    api._app.add_api_websocket_route(SOCKET, conversation.converse)  # which guards itself
    public_names.register(api)
    api._app.add_exception_handler(Status, error_response)
    for method, path, scope, endpoint in ROUTES:
        guards = [Security(api._auth_service, scopes=[scope])] if api.is_authenticated() else []
        api._router.add_api_route(path, endpoint, methods=[method], dependencies=guards)


def _take_over_speech(api: Any) -> None:
    """Xinference goes on to make its route from `api.create_speech`, so ours gets its scopes and its request log."""
    theirs = APIRoute("/v1/audio/speech", api.create_speech, methods=["POST"]).get_route_handler()

    async def create_speech(request: Request) -> Response:
        async with as_statuses():
            body = await Body.read(request)
            model = await access.find(request, body.text("model"))
        return await (theirs(request) if model is None else speaking.respond(request, model, body))

    api._app.add_middleware(AbortBrokenResponses)
    api.create_speech = create_speech
