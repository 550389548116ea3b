"""The API process's end of an order.

It goes through the actor's own `speech`, so Xinference's request limits, metrics and out-of-memory handling apply.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from contextlib import suppress
from typing import Any

from xinference.api.restful_api import _release_model_stream

from ...errors import ModelLost, SynthesisFailed
from ..replica.messages import Addition, Order, Piece
from .replicas import answer, outcome

_releases: set[asyncio.Task[None]] = set()  # the event loop does not keep its tasks alive


async def pieces(replica: Any, order: Order) -> AsyncGenerator[Piece, None]:
    """The reply up to its last piece, or else an error. Cancelling or closing this stops the replica's work."""
    call = replica.speech(input="", voice="", stream=order.live, order=order)
    if not order.live:
        yield Piece.unpack(await answer(replica, call))
        return
    # Never cancelled: a stream that the replica opened and we did not hear of would keep its place for ever.
    opening, lost = asyncio.ensure_future(call), False
    try:
        stream = await outcome(replica, opening)
        while (packed := await answer(replica, anext(stream, None))) is not None:
            piece = Piece.unpack(packed)
            yield piece
            if piece.last:
                return
        raise SynthesisFailed("The model stopped before the end of the speech.")
    except ModelLost:
        lost = True
        raise
    finally:
        release = asyncio.create_task(_release(replica, order, opening))
        _releases.add(release)
        release.add_done_callback(_releases.discard)
        if not lost:
            with suppress(ModelLost):
                await outcome(replica, release)


async def check(replica: Any, order: Order) -> None:
    await answer(replica, replica.check(order))


async def dictate(replica: Any, addition: Addition) -> None:
    await answer(replica, replica.dictate(addition))


async def _release(replica: Any, order: Order, opening: Awaitable[Any]) -> None:
    """End the replica's work, drop its generator and give back the place under `request_limits`."""
    with suppress(Exception):  # a refused order holds nothing, and nor does a process that has died
        stream = await opening
        stream._gc_destroy = False  # or it would do this again when collected, while blocking the event loop
        try:
            await asyncio.gather(replica.hang_up(order.id), stream.destroy())
        finally:
            await _release_model_stream(replica, stream)
