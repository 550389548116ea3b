"""Streamed responses that stop when the caller disconnects, and that never look complete after an error."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

T = TypeVar("T")

MAX_STALL = 600.0  # seconds without room for a chunk. A player leaves minutes of speech in the sockets' buffers

_BROKEN = "xinference_tts_plugin.broken"


async def while_connected(receive: Receive, work: Awaitable[T]) -> T:
    """Cancel `work` and raise `ClientDisconnect` if the caller hangs up first. The body must have been read."""

    async def disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working, listening = asyncio.ensure_future(work), asyncio.create_task(disconnect())
    try:
        await asyncio.wait([working, listening], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        listening.cancel()
        await asyncio.wait([working, listening])
    if working.cancelled():
        raise ClientDisconnect
    return working.result()


class AudioStreamResponse(StreamingResponse):
    """Closes its `body` and that one's `source` however the response ends, even before the body has started."""

    def __init__(self, body: AsyncGenerator[bytes], source: AsyncGenerator[object], **options: Any) -> None:
        super().__init__(body, **options)
        self._body = body
        self._source = source

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_timeout(message: Message) -> None:
            try:
                async with asyncio.timeout(MAX_STALL):
                    await send(message)
            except TimeoutError:
                scope[_BROKEN] = True
                raise ClientDisconnect from None

        async with aclosing(self._source), aclosing(self._body):
            try:
                with suppress(ClientDisconnect):
                    await while_connected(receive, self.stream_response(send_with_timeout))
            except Exception:
                scope[_BROKEN] = True
                raise


class AbortBrokenResponses:
    """Xinference's middleware ends a body properly even after an error. This wraps it and withholds that end.

    The server then drops the connection, which every HTTP client reports.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unless_broken(message: Message) -> None:
            if not (scope.get(_BROKEN) and message["type"] == "http.response.body" and not message.get("more_body")):
                await send(message)

        await self._app(scope, receive, send_unless_broken)
