"""The limit on the size of an HTTP request's body, for the server's routes and the studio."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.types import Message, Receive

from ..errors import InvalidRequest


class TooLarge(InvalidRequest):
    """Answered with 413."""


def too_large(limit: int) -> TooLarge:
    return TooLarge(f"The body is too large: the limit is {limit:,} bytes. Send less at a time.")


def limited(request: Request, limit: int, exempt: Callable[[bytearray], Awaitable[bool]] | None = None) -> Receive:
    """The request's `receive`, which raises at the limit unless `exempt` accepts the bytes up to there."""
    if exempt is None and int(request.headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    receive = request.receive
    size = 0
    head = bytearray()
    exempted = False

    async def receive_within_limit() -> Message:
        nonlocal size, exempted
        message = await receive()
        size += len(data := message.get("body", b""))
        if exempt and not exempted:
            head.extend(data)
            exempted = size > limit and await exempt(head)
        if size > limit and not exempted:
            raise too_large(limit)
        return message

    return receive_within_limit
