"""A filter in front of Gradio's HTTP API.

Left to itself, that API downloads a public URL given in place of an upload, relays one, and takes a body of any size.
"""

import json
import secrets
from collections.abc import Iterator
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..books.reading.container import MAX_FILE_BYTES
from ..utils.body_limit import TooLarge, limited
from .scratch import Scratch

COOKIE = "tts_studio_visitor"
COOKIE_SECONDS = 30 * 24 * 3600
MAX_UPLOAD_BYTES = MAX_FILE_BYTES
MAX_EVENT_BYTES = 16 * 2**20  # of all that a page's fields hold, as JSON
_FORM_BYTES = 2**16  # around an uploaded file

_API = "/gradio_api/"
_EVENTS = ("run/predict",)
_OTHERS = ("upload", "upload_progress", "info", "app_id", "startup-events")


class Gate:
    """Lets through only the routes that the page calls, with bodies of a bounded size and the studio's own files.

    It also gives each browser the cookie by which its work is found again.
    """

    def __init__(self, app: ASGIApp, scratch: Scratch) -> None:
        self._app = app
        self._scratch = scratch

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        _, in_api, route = scope["path"].partition(_API)
        try:
            if in_api:
                self._check_route(route)
            request = Request(scope, receive)
            if "transfer-encoding" in request.headers:  # so that a large body is refused before Gradio stores any
                raise HTTPException(411, "Send the body with a Content-Length.")
            receive = limited(request, MAX_UPLOAD_BYTES + _FORM_BYTES if route == "upload" else MAX_EVENT_BYTES)
            if route in _EVENTS:
                body = await Request(scope, receive).body()
                self._check_event(body)
                receive = _replaying(body, receive)
        except (HTTPException, TooLarge) as error:
            status, message = (413, str(error)) if isinstance(error, TooLarge) else (error.status_code, error.detail)
            return await JSONResponse({"error": message}, status)(scope, receive, send)
        except ClientDisconnect:
            return None
        await self._app(
            scope, receive, send if COOKIE in request.cookies or not _is_page(request) else _with_cookie(send)
        )
        if route == "upload":
            await run_in_threadpool(self._scratch.tidy)
        return None

    def _check_route(self, route: str) -> None:
        if route.startswith("file="):
            self._check_file(route.removeprefix("file="))
        elif route not in (*_EVENTS, *_OTHERS) and not route.startswith("heartbeat/"):
            raise HTTPException(403, "The studio does not offer this part of Gradio's API.")

    def _check_event(self, body: bytes) -> None:
        try:
            paths = list(_paths(json.loads(body)))
        except (ValueError, RecursionError):
            raise HTTPException(400, "An event must be JSON.") from None
        for path in paths:
            self._check_file(path)

    def _check_file(self, path: object) -> None:
        if not self._scratch.holds(path):
            raise HTTPException(403, "The studio reads no path or URL. Upload the file.")


def _is_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def _with_cookie(send: Send) -> Send:
    async def send_with_cookie(message: Message) -> None:
        if message["type"] == "http.response.start":
            cookie = f"{COOKIE}={secrets.token_hex()}; Max-Age={COOKIE_SECONDS}; Path=/; HttpOnly; SameSite=Lax"
            MutableHeaders(scope=message).append("Set-Cookie", cookie)
        await send(message)

    return send_with_cookie


def _paths(value: Any) -> Iterator[object]:
    """Gradio takes an object with a "path" for a file, in any field and at any depth."""
    if isinstance(value, dict):
        if "path" in value:
            yield value["path"]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _paths(item)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
