"""Finding a running model for a caller, by the same steps as Xinference's own routes.

A route's scopes say who may call it at all. This adds a key's access to one model, the audit record and the trace.
"""

from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException, Request, Response, WebSocket
from fastapi.security import SecurityScopes
from fastapi.security.utils import get_authorization_scheme_param
from starlette.requests import HTTPConnection

from ...errors import InvalidRequest
from ...utils.wire import ENGINE, names_our_engine
from ...voices import Directory
from ..replica.messages import ModelDetails
from ..xinference.internals import Api
from . import replicas

READ, WRITE = "models:read", "models:write"  # the scopes of speaking and of launching

# A browser cannot set a header on a WebSocket, so it offers two subprotocols: ours, and its key after this prefix.
SUBPROTOCOL = "xinference-tts"
_KEY_PREFIX = "bearer."
_LONGEST_UID = 400


class UnknownModel(InvalidRequest):
    """No running model has the uid."""


@dataclass(frozen=True)
class RunningModel:
    """One of our models, which the caller may use."""

    uid: str
    name: str
    api: Api
    replicas: int = 1

    async def replica(self) -> Any:
        """The next replica in the rotation. Ask once per request."""
        return await replicas.next_replica(await self.api.supervisor(), self.uid, self.replicas)

    async def details(self, names: tuple[str, ...], directory: Directory) -> ModelDetails:
        """Resolves the default voice, the presets and `names`, in that order. The directory needs no recordings."""
        replica = await self.replica()
        return await replicas.call(replica, replica.model_details(names, directory))


async def find(caller: HTTPConnection, uid: str) -> RunningModel | None:
    """None unless `uid` is running on our engine. Raises a 403 if it is, and the caller's key is for other models."""
    if len(uid) > _LONGEST_UID or not uid.isprintable():  # Xinference would write it to its log as it is
        raise InvalidRequest(f"No model can have the uid {uid[:80]!r}. Give that of a running one.")
    api: Api = caller.app.state.tts_api
    description = await replicas.describe(await api.supervisor(), uid)
    if description is None or not names_our_engine(description.get("model_engine")):
        return None
    api.check_access(caller, uid)
    return RunningModel(uid, description["model_name"], api, description.get("replica", 1))


async def refuse_unknown(caller: HTTPConnection, uid: str) -> None:
    """Raises a 404 if no engine has this model. Xinference's own route would stumble over our fields first."""
    api: Api = caller.app.state.tts_api
    if not await replicas.exists(await api.supervisor(), uid):
        api.check_access(caller, uid)
        raise UnknownModel(f"No model {uid[:80]!r} is running. Launch it, or check the spelling.")


async def require(caller: HTTPConnection, uid: str) -> RunningModel:
    if (model := await find(caller, uid)) is None:
        raise HTTPException(404, f"No model {uid[:80]!r} is running on the engine {ENGINE}. Launch it.")
    return model


async def admit(socket: WebSocket) -> RunningModel:
    """The model in a WebSocket's URL, after the IP, key and audit steps that Xinference applies only to HTTP."""
    api: Api = socket.app.state.tts_api
    outcome: RunningModel | HTTPException

    async def decide(request: Request) -> Response:
        nonlocal outcome
        try:
            if not api.allows_ip(address := request.client.host if request.client else ""):
                raise HTTPException(403, f"Access denied for IP: {address}")
            if api.has_auth:
                scheme, token = get_authorization_scheme_param(request.headers.get("authorization"))
                await api.authenticate(request, SecurityScopes([READ]), token if scheme.lower() == "bearer" else None)
            if not (uid := request.query_params.get("model")):
                raise HTTPException(400, "Name a model in the URL, as ?model=UID.")
            outcome = await require(request, uid)
        except HTTPException as refusal:
            outcome = refusal
            return Response(status_code=refusal.status_code)
        return Response()

    await api.audit(_as_request(socket), decide)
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
    api: Api = caller.app.state.tts_api
    return {
        uid: model["model_name"]
        for uid, model in (await (await api.supervisor()).list_models()).items()
        if names_our_engine(model.get("model_engine")) and api.may_use(caller, uid)
    }


async def require_any(caller: HTTPConnection) -> None:
    """Guards the voice library against a key that is limited to other engines' models."""
    if not (caller.app.state.tts_api.may_use(caller, "") or await running(caller)):
        raise HTTPException(403, f"API key does not have access to any running model of the engine {ENGINE}")
