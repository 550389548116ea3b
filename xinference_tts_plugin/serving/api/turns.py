"""One turn of an agent: its text goes to a replica while the speech comes back."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from fastapi import HTTPException

from ...text.segments import voice_names
from ...voices import Directory, Library
from ..replica.incremental import IDLE_SECONDS
from ..replica.messages import Addition, Order, Piece
from . import speech as speaking
from . import transport
from .access import Served

_LONGEST_TAG = 1000

Send = Callable[[bytes | dict[str, Any]], Awaitable[None]]


class Turn:
    def __init__(self, number: int, settings: Order) -> None:
        self.number = number
        self.size = 0  # characters so far
        self._order = replace(settings, dictated=True)
        self._unsent: list[str] = []
        self._ended = False
        self._news = asyncio.Event()
        self._open_tag = ""
        self._named: set[str] = set()

    def write(self, piece: str) -> None:
        self.size += len(piece)
        self._unsent.append(piece)
        self._news.set()

    def end(self) -> None:
        self._ended = True
        self._news.set()

    async def speak(self, model: Served, send: Send) -> dict[str, Any]:
        """Send the turn's audio and events, and return the one that ends it. Cancelling this stops the work."""
        # The first piece is an empty one, which says that the replica is ready for text.
        replica, piece, pieces = await speaking.begin(model, self._order, route="websocket")
        try:
            async with aclosing(pieces), asyncio.TaskGroup() as beside:
                beside.create_task(self._dictate(model, replica))
                await send(self._event("started", sample_rate=piece.sample_rate, seed=piece.seed))
                async for piece in pieces:
                    await self._relay(piece, send)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return self._event("done", timings=piece.timings)

    async def _relay(self, piece: Piece, send: Send) -> None:
        if piece.audio:
            await send(piece.audio)
        for segment in piece.segments:
            await send(self._event("sentence", **{key: segment[key] for key in ("start", "end", "source", "problem")}))

    def _event(self, kind: str, **fields: object) -> dict[str, Any]:
        return {"type": kind, "turn": self.number, **fields}

    async def _dictate(self, model: Served, replica: Any) -> None:
        """One call at a time, each with all that has come since the last."""
        last = False
        while not last:
            try:
                async with asyncio.timeout(IDLE_SECONDS):
                    await self._news.wait()
            except TimeoutError:
                raise HTTPException(408, f"The turn had no text for {IDLE_SECONDS} s. Send 'end' after it.") from None
            self._news.clear()
            pieces, self._unsent, last = tuple(self._unsent), [], self._ended
            text = self._open_tag + "".join(pieces)
            directory = await asyncio.to_thread(self._new_voices, text, model.name) if "[" in text else None
            await transport.dictate(replica, Addition(self._order.id, pieces, directory, last))

    def _new_voices(self, text: str, model: str) -> Directory | None:
        """A tag may be cut across pieces, so one that is still open is read again with the next."""
        _, bracket, rest = text.rpartition("[")
        self._open_tag = "" if "]" in rest or len(rest) > _LONGEST_TAG else bracket + rest
        names = set(voice_names(text)) - self._named
        self._named |= names
        return Library().directory(names, model) if names else None
