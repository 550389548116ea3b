"""The table of our routes, and adding them to Xinference's API process."""

from collections.abc import Callable
from typing import Any

from fastapi import Request, Response, Security
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.routing import Match
from starlette.types import Scope

from ...utils.wire import ALIASES, MODELS, SOCKET, SPEECH, TRANSCRIPT, VOICES, opted_in
from ...voices import Directory
from ..xinference import internals
from . import access, speech, voices, websocket
from .access import READ, WRITE
from .body import Body
from .errors import ApiError, as_api_errors, error_response
from .streaming import AbortBrokenResponses

PUBLIC_VOICE_NAMES = "XINFERENCE_TTS_PUBLIC_VOICE_NAMES"  # for Open WebUI, which lists voices without its key


async def list_audio_models(request: Request) -> Response:
    running = await access.running(request)
    return JSONResponse({"models": [{"id": uid, "name": name} for uid, name in running.items()]})


async def describe_audio_model(request: Request, uid: str) -> Response:
    model = await access.require(request, uid)
    return JSONResponse((await model.details((), Directory())).info)


ROUTES: tuple[tuple[str, str, str, Callable[..., Any]], ...] = (
    ("GET", MODELS, READ, list_audio_models),
    ("GET", MODELS + "/{uid}", READ, describe_audio_model),
    ("GET", VOICES, READ, voices.list_voices),
    ("POST", VOICES, WRITE, voices.add_voice),
    ("POST", TRANSCRIPT, READ, voices.transcribe_voice),
    ("GET", ALIASES, READ, voices.list_aliases),
    ("POST", ALIASES, WRITE, voices.add_alias),
    ("DELETE", ALIASES + "/{name}", WRITE, voices.delete_alias),
    ("GET", VOICES + "/{name}", READ, voices.describe_voice),
    ("GET", VOICES + "/{name}/recording", READ, voices.get_voice_recording),
    ("PATCH", VOICES + "/{name}", WRITE, voices.change_voice),
    ("DELETE", VOICES + "/{name}", WRITE, voices.delete_voice),
)


def attach(routers: Any) -> None:
    internals.patch_routers(routers, register)


def register(api: internals.Api) -> None:
    api.app.state.tts_api = api  # where `access` finds it
    api.app.add_exception_handler(ApiError, error_response)
    api.app.add_api_websocket_route(SOCKET, websocket.serve_socket)  # which authenticates its callers itself
    if api.has_auth and opted_in(PUBLIC_VOICE_NAMES):  # before the guarded route of the same path
        names = as_api_errors()(voices.list_voice_names)
        api.router.add_api_route(VOICES, names, route_class_override=_KeylessRoute, include_in_schema=False)
    for method, path, scope, endpoint in ROUTES:
        guards = [Security(api.authenticate, scopes=[scope])] if api.has_auth else []
        api.router.add_api_route(path, as_api_errors()(endpoint), methods=[method], dependencies=guards)
    # Last, because other models' requests pass through these, and an error above must leave them alone.
    api.app.add_middleware(AbortBrokenResponses)
    api.replace_speech_endpoint(_dispatch_by_engine)


def _dispatch_by_engine(their_endpoint: Callable[..., Any]) -> Callable[..., Any]:
    theirs = APIRoute(SPEECH, their_endpoint, methods=["POST"]).get_route_handler()

    async def create_speech(request: Request) -> Response:
        async with as_api_errors():
            body = await Body.read(request)
            model = await access.find(request, uid := body.text("model"))
            if model is None:
                await access.refuse_unknown(request, uid)
        return await (theirs(request) if model is None else speech.respond(request, model, body))

    return create_speech


class _KeylessRoute(APIRoute):
    """Leaves a request that has a key, good or bad, or that asks about a model, to the guarded route."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if scope["type"] != "http" or scope["query_string"] or "authorization" in Headers(scope=scope):
            return Match.NONE, {}
        return super().matches(scope)
