"""A client of the WebSocket for agents. It loads neither torch nor Xinference."""

from __future__ import annotations

import asyncio
import base64
import json
import math
import re
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlencode

from websockets.asyncio import client
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.protocol import State

from ..errors import InvalidRequest, Overloaded, SpeechError, SynthesisFailed
from ..utils.wire import SOCKET
from .address import authorization, base_url
from .errors import AccessRefused, Unreachable

Event = bytes | dict[str, Any]  # mono audio, or one of the protocol's JSON events


@asynccontextmanager
async def connect(endpoint: str, model: str, api_key: str | None = None, **settings: Any) -> AsyncIterator[Connection]:
    """Open a connection to a running model. A refused key, model or setting raises here."""
    connection = await open_connection(endpoint, model, api_key, **settings)
    try:
        yield connection
    finally:
        await connection.close()


async def open_connection(endpoint: str, model: str, api_key: str | None = None, **settings: Any) -> Connection:
    address = base_url(endpoint, ("http", "https", "ws", "wss"))
    url = f"{re.sub('^http', 'ws', address)}{SOCKET}?{urlencode({'model': model})}"
    headers = authorization(api_key)
    try:
        # A bounded queue would fill up when the caller reads at playback speed, and keep-alive pings would time out.
        socket = await client.connect(url, additional_headers=headers, compression=None, max_size=None, max_queue=None)
    except (OSError, WebSocketException) as error:
        raise Unreachable(f"No WebSocket at {endpoint} ({error}). Check that the plugin runs there.") from error
    connection = Connection(socket)
    try:
        with suppress(Unreachable):  # a server that refuses us has said why before closing
            await connection.configure(**settings)
        answer = await connection.receive()
        assert isinstance(answer, dict)
        if answer["type"] == "error":
            raise _exception(answer)
    except BaseException:
        await connection.close()
        raise
    return connection


class Connection:
    """Any task may send, while one reads: with `speak`, `receive` or `async for`."""

    sample_rate: int  # of the turn that is being read, and before the first, of the settings

    def __init__(self, socket: client.ClientConnection) -> None:
        self._socket = socket
        self._interrupts = 0  # that the server has yet to acknowledge

    @property
    def is_open(self) -> bool:
        return self._socket.state is State.OPEN

    async def close(self) -> None:
        await self._socket.close()

    async def configure(self, **settings: Any) -> None:
        """Change options for the turns that begin after this. The answer is a `settings` or an `error` event."""
        if isinstance(recording := settings.get("prompt_speech"), bytes):
            settings["prompt_speech"] = base64.b64encode(recording).decode()
        await self._send("settings", **settings)

    async def write(self, text: str) -> None:
        await self._send("text", text=text)

    async def flush(self) -> None:
        """Have what was written spoken, without waiting for the end of its sentence."""
        await self._send("flush")

    async def end(self) -> None:
        """End the turn. The next text begins another."""
        await self._send("end")

    async def interrupt(self, played: float | None = None, turn: int | None = None) -> None:
        """Drop every turn that is not done. Their audio that is already on its way is discarded.

        Given the seconds that were `played` of a turn, by default the latest, the answer has the text that was heard.
        """
        if played is not None and not 0 <= played < math.inf:
            raise InvalidRequest(f"Invalid played {played!r}: it must be a number of seconds, 0 or more.")
        fields = {} if played is None else {"played": float(played), "turn": turn and int(turn)}
        self._interrupts += 1
        await self._send("interrupt", **fields)

    async def receive(self) -> Event:
        while True:
            try:
                frame = await self._socket.recv()
            except ConnectionClosed as error:
                raise Unreachable(f"The connection has closed: {error}.") from error
            if isinstance(frame, str):
                event = json.loads(frame)
                if event["type"] == "interrupted":
                    self._interrupts -= 1
                if event["type"] == "started" or not hasattr(self, "sample_rate"):
                    self.sample_rate = event.get("sample_rate")
                return event
            if not self._interrupts:
                return frame

    async def __aiter__(self) -> AsyncIterator[Event]:
        while True:
            yield await self.receive()

    async def speak(self, text: str | AsyncIterable[str]) -> AsyncGenerator[Event, None]:
        """One turn's audio and events, up to `done` or `interrupted`. An error is raised, and so is one of `text`.

        Closing the generator early interrupts the turn.
        """
        while self._interrupts:  # what is left of an earlier turn
            await self.receive()
        writing = asyncio.create_task(self._write_turn(text))
        over = False
        try:
            while not over:
                event = await self.receive()
                if isinstance(event, dict):
                    if event["type"] == "error":
                        raise _exception(event)
                    over = event["type"] in ("done", "interrupted")
                    if over and writing.done():
                        writing.result()
                    elif over:
                        writing.cancel()
                yield event
        finally:
            if not writing.cancel() and not writing.cancelled():
                writing.exception()  # mark it as seen: it was raised above, or the reader got the same error
            if not over:
                with suppress(Unreachable):
                    await self.interrupt()

    async def _write_turn(self, text: str | AsyncIterable[str]) -> None:
        try:
            if isinstance(text, str):
                await self.write(text)
            else:
                async for piece in text:
                    if self._interrupts:  # more text would begin a new turn
                        return
                    await self.write(piece)
        except Exception:
            with suppress(Unreachable):
                await self.interrupt()  # which wakes the reader
            raise
        if not self._interrupts:
            await self.end()

    async def _send(self, kind: str, /, **fields: Any) -> None:
        try:
            await self._socket.send(json.dumps({**fields, "type": kind}))
        except ConnectionClosed as error:
            raise Unreachable(f"The connection has closed: {error}.") from error


def _exception(event: dict[str, Any]) -> SpeechError:
    default = InvalidRequest if event["status"] < 500 else SynthesisFailed
    return {401: AccessRefused, 403: AccessRefused, 429: Overloaded}.get(event["status"], default)(event["message"])
