"""Finding a running model for a caller, by the same steps as Xinference's own routes.

A route's scopes say who may call it at all. This adds a key's access to one model, the audit record and the trace.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException, Request, Response, WebSocket
from fastapi.security import SecurityScopes
from fastapi.security.utils import get_authorization_scheme_param
from starlette.requests import HTTPConnection

from ...errors import InvalidRequest
from ...utils.wire import ENGINE, names_our_engine
from ...voices import Directory
from ..replica.inquiry import Answer
from . import replicas

READ, WRITE = "models:read", "models:write"  # what speaking needs, and what launching needs

# A browser cannot set a header on a WebSocket, so it offers two subprotocols: ours, and its key after this prefix.
SUBPROTOCOL, _KEY_PREFIX = "xinference-tts", "bearer."
_LONGEST_UID = 400


@dataclass(frozen=True)
class Served:
    """One of our models, which the caller may use."""

    uid: str
    name: str
    api: Any  # Xinference's `RESTfulAPI`
    replicas: int = 1

    async def replica(self) -> Any:
        """The actor whose turn it is. Ask once per order."""
        return await replicas.next_replica(await self.api._get_supervisor_ref(), self.uid, self.replicas)

    async def inquire(self, names: tuple[str, ...], directory: Directory) -> Answer:
        replica = await self.replica()
        return await replicas.answer(replica, replica.inquire(names, directory))

    async def report(self, error: Exception) -> None:
        """Add a failure to the model's events, which the web UI shows."""
        await self.api._report_error_event(self.uid, str(error))


async def find(caller: HTTPConnection, uid: str) -> Served | None:
    """None unless `uid` is running on our engine. Raises a 403 if it is, and the caller's key is for other models."""
    if len(uid) > _LONGEST_UID or not uid.isprintable():  # Xinference would write it to its log as it is
        raise InvalidRequest(f"No model can have the uid {uid[:80]!r}. Give that of a running one.")
    api = caller.app.state.api
    description = await replicas.describe(await api._get_supervisor_ref(), uid)
    if description is None or not _ours(description):
        return None
    api._set_trace_model(uid)
    api._set_trace_model_type("audio")
    api._check_model_access(caller, uid, "audio")
    return Served(uid, description["model_name"], api, description.get("replica", 1))


async def require(caller: HTTPConnection, uid: str) -> Served:
    if (model := await find(caller, uid)) is None:
        raise HTTPException(404, f"No model {uid[:80]!r} is running on the engine {ENGINE}. Launch it.")
    return model


async def admit(socket: WebSocket) -> Served:
    """The model in a WebSocket's URL. Xinference's list of addresses, its keys and its audit see only HTTP."""
    api, request = socket.app.state.api, _as_request(socket)
    outcome: Served | HTTPException

    async def decide(request: Request) -> Response:
        nonlocal outcome
        try:
            if not api._is_ip_allowed(address := request.client.host if request.client else ""):
                raise HTTPException(403, f"Access denied for IP: {address}")
            if api.is_authenticated():
                scheme, token = get_authorization_scheme_param(request.headers.get("authorization"))
                await api._auth_service(request, SecurityScopes([READ]), token if scheme.lower() == "bearer" else None)
            if not (uid := request.query_params.get("model")):
                raise HTTPException(400, "Name a model in the URL, as ?model=UID.")
            outcome = await require(request, uid)
        except HTTPException as refusal:
            outcome = refusal
            return Response(status_code=refusal.status_code)
        return Response()

    await api._audit_middleware(request, decide)
    if isinstance(outcome, HTTPException):
        raise outcome
    return outcome


def _as_request(socket: WebSocket) -> Request:
    offered = socket.scope.get("subprotocols", ())
    keys = [f"Bearer {name.removeprefix(_KEY_PREFIX)}" for name in offered if name.startswith(_KEY_PREFIX)]
    headers = [(name, value) for name, value in socket.headers.raw if name != b"sec-websocket-protocol"]
    if keys and "authorization" not in socket.headers:
        headers.append((b"authorization", keys[0].encode()))
    return Request({**socket.scope, "type": "http", "method": "GET", "headers": headers, "state": {}})


async def running(caller: HTTPConnection) -> dict[str, str]:
    """The names of those of our models that the caller may use, by uid."""
    models = await (await caller.app.state.api._get_supervisor_ref()).list_models()
    return {uid: model["model_name"] for uid, model in models.items() if _ours(model) and _may_use(caller, uid)}


async def require_any(caller: HTTPConnection) -> None:
    """The library is for those who could speak with it, and so not for a key that is limited to other models."""
    if not (_may_use(caller, None) or await running(caller)):
        raise HTTPException(403, f"API key does not have access to any running model of the engine {ENGINE}")


def _may_use(caller: HTTPConnection, uid: str | None) -> bool:
    """None stands for every audio model. Only API keys are limited to some."""
    key = getattr(caller.state, "authenticated_api_key", None)
    return key is None or key.has_model_access(uid or "", "audio")


def _ours(description: Mapping[str, Any]) -> bool:
    return names_our_engine(description.get("model_engine"))
