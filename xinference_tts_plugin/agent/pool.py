"""Turns for an agent framework, on connections that are kept between them."""

import secrets
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import aclosing
from typing import Any, NamedTuple

from ..client.agent import Connection, open_connection
from ..utils.wire import through_closing


class TimedText(NamedTuple):
    """A word with the spaces and signs around it. Joined, those of a turn give its text."""

    text: str
    start: float  # seconds into the turn
    end: float


class ConnectionPool:
    """Each turn has a connection to itself, so that one can be interrupted while another goes on."""

    def __init__(self, endpoint: str, api_key: str | None) -> None:
        self._endpoint = endpoint
        self._api_key = api_key
        self._seed = secrets.randbits(31)  # the same voice on every connection
        self._idle: list[tuple[dict[str, Any], Connection]] = []

    async def warm_up(self, settings: dict[str, Any]) -> None:
        self._idle.append((settings, await self._take(settings)))

    async def speak(self, text: AsyncIterable[str], settings: dict[str, Any]) -> AsyncGenerator[bytes | TimedText]:
        """`settings` has the "model" and its options. Closing the generator, or cancelling its task, interrupts."""
        pieces: list[str] = []

        async def noted() -> AsyncIterator[str]:
            async for piece in text:
                pieces.append(piece)
                yield piece

        connection = await self._take(settings)
        done = 0
        try:
            async with aclosing(connection.speak(noted())) as events:
                async for event in events:
                    if isinstance(event, bytes):
                        yield event
                        continue
                    written = "".join(pieces)
                    for word in event.get("words", ()):
                        start, done = done, max(done, through_closing(written, word["source_end"]))
                        yield TimedText(written[start:done], word["start"], word["end"])
        finally:
            self._idle.append((settings, connection))

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop()[1].close()

    async def _take(self, settings: dict[str, Any]) -> Connection:
        while self._idle:
            made_with, connection = self._idle.pop()
            if made_with == settings and connection.is_open:
                return connection
            await connection.close()
        return await open_connection(self._endpoint, api_key=self._api_key, **{"seed": self._seed, **settings})
