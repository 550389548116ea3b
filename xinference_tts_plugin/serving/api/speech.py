"""`POST /v1/audio/speech` for our models: from the body to an order, and from its pieces to the response."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from typing import Any

from fastapi import Request, Response

from ...audio import FORMATS
from ...errors import InvalidRequest, ModelLost
from ...text.segments import voice_names
from ...utils.wire import PCM_RATE, PROBLEMS, PROBLEMS_HEADER, SAMPLE_RATE_HEADER, SEED_HEADER
from ...voices import Directory, Library
from ..replica.messages import Order, Piece
from . import payloads, transport
from .access import Served
from .body import Body, SpeechBody
from .errors import as_statuses, recorded
from .metrics import watched
from .streaming import LiveResponse, while_connected

_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # or a proxy would hold the audio back


async def respond(request: Request, model: Served, body: Body) -> Response:
    async with as_statuses(model):
        asked = await SpeechBody.parse(body)
        order = await order_for(model, asked)
        # The status waits for the first audio, because no later error can change it.
        _, first, pieces = await while_connected(request.receive, begin(model, order, route="http"))
    headers, media_type = _headers(first, asked), _media_type(first, asked)
    if asked.stream:
        return LiveResponse(_content(first, asked), _rest(model, pieces, asked), pieces, headers, media_type)
    await pieces.aclose()
    return Response(await asyncio.to_thread(_content, first, asked), headers=headers, media_type=media_type)


async def order_for(model: Served, asked: SpeechBody) -> Order:
    """Look up the voices that a request names, here where the library is."""
    for name, value in asked.options.items():
        if _is_nested(value):  # none of the models' options is, and deep nesting cannot be sent to a replica
            raise InvalidRequest(f"Invalid {name[:80]!r}: it holds a list or an object inside another.")
    if not isinstance(asked.options.get("voice"), str | None):
        raise InvalidRequest("The voice must be a name, as text.")
    voice = (asked.options.get("voice") or "").strip() or "default"

    def look_up() -> Directory:
        return Library().directory([voice, *voice_names(asked.text)], model.name)

    options = {**asked.options, "voice": voice}
    return Order(asked.text, options, await asyncio.to_thread(look_up), asked.container, live=asked.stream)


async def begin(model: Served, order: Order, *, route: str) -> tuple[Any, Piece, AsyncGenerator[Piece, None]]:
    """The replica that took an order, its first piece and the rest. Until that piece, another can stand in, once."""

    async def on(replica: Any) -> tuple[Any, Piece, AsyncGenerator[Piece, None]]:
        pieces = watched(model, transport.pieces(replica, order), route=route)
        return replica, await anext(pieces), pieces

    chosen = await model.replica()
    try:
        return await on(chosen)
    except ModelLost:
        for _ in range(2 * (model.replicas - 1)):  # other callers take turns too
            if (other := await model.replica()).uid != chosen.uid:
                return await on(other)
        raise


def _is_nested(value: object) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(isinstance(part, dict | list) for part in parts)


async def _rest(model: Served, pieces: AsyncIterator[Piece], asked: SpeechBody) -> AsyncGenerator[bytes, None]:
    try:
        async for piece in pieces:
            if content := _content(piece, asked):
                yield content
    except Exception as error:
        status = await recorded(error, model)
        if asked.events:
            yield payloads.error_event(status.detail)
        raise  # which breaks the connection, for the clients that skip events they do not know


def _content(piece: Piece, asked: SpeechBody) -> bytes:
    if asked.events:
        return payloads.events(piece, timestamps=asked.timestamps)
    return payloads.document(piece, asked.container) if asked.timestamps else piece.audio


def _media_type(first: Piece, asked: SpeechBody) -> str:
    if asked.events:
        return "text/event-stream"
    if asked.timestamps:
        return "application/json"
    unusual = asked.container == "pcm" and first.sample_rate != PCM_RATE
    return FORMATS[asked.container].content_type + (f";rate={first.sample_rate};channels=1" if unusual else "")


def _headers(first: Piece, asked: SpeechBody) -> dict[str, str]:
    headers = {SEED_HEADER: str(first.seed), SAMPLE_RATE_HEADER: str(first.sample_rate)}
    if asked.stream:
        return headers | _UNBUFFERED
    problems = _problems(first.segments)
    return headers | ({PROBLEMS_HEADER: problems} if problems else {})


def _problems(segments: Iterable[Mapping[str, Any]]) -> str | None:
    counts = Counter(segment["problem"] for segment in segments if segment["problem"])
    return ", ".join(f"{kind}={counts[kind]}" for kind in PROBLEMS) if counts else None
