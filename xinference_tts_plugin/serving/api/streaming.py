"""Responses that notice a caller who has gone, and that cannot pass a failure off as their end."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Mapping
from contextlib import aclosing, suppress
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

T = TypeVar("T")

MAX_STALL = 600.0  # seconds without room for a chunk. A player leaves minutes of speech in the sockets' buffers

_BROKEN = "xinference_tts_plugin.broken"


async def while_connected(receive: Receive, work: Awaitable[T]) -> T:
    """Cancel `work` and raise `ClientDisconnect` if the caller hangs up first. The body must have been read."""

    async def hang_up() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working, listening = asyncio.ensure_future(work), asyncio.create_task(hang_up())
    try:
        await asyncio.wait([working, listening], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        listening.cancel()
        await asyncio.wait([working, listening])
    if working.cancelled():
        raise ClientDisconnect
    return working.result()


class LiveResponse(StreamingResponse):
    """Sends `first` and then the `rest`, and closes that and its `source` however the response ends."""

    def __init__(
        self,
        first: bytes,
        rest: AsyncGenerator[bytes, None],
        source: AsyncGenerator[object, None],
        headers: Mapping[str, str],
        media_type: str,
    ) -> None:
        async def body() -> AsyncIterator[bytes]:
            yield first
            async for data in rest:
                yield data

        super().__init__(body(), headers=headers, media_type=media_type)
        self._rest, self._source = rest, source

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_or_give_up(message: Message) -> None:
            try:
                async with asyncio.timeout(MAX_STALL):
                    await send(message)
            except TimeoutError:
                scope[_BROKEN] = True
                raise ClientDisconnect from None

        async with aclosing(self._source), aclosing(self._rest):
            try:
                with suppress(ClientDisconnect):
                    await while_connected(receive, self.stream_response(send_or_give_up))
            except Exception:
                scope[_BROKEN] = True
                raise


class AbortBrokenResponses:
    """Xinference's middleware ends a body properly even after an error. This goes outside it and holds that back.

    The server then drops the connection, which every HTTP client reports.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unless_a_false_end(message: Message) -> None:
            if not (scope.get(_BROKEN) and message["type"] == "http.response.body" and not message.get("more_body")):
                await send(message)

        await self._app(scope, receive, send_unless_a_false_end)
