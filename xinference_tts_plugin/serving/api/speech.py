"""`POST /v1/audio/speech` for our models: from the body to a replica, and from its chunks to the response."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator
from typing import Any

from fastapi import Request, Response

from ...audio import FORMATS
from ...errors import InvalidRequest, ModelLost
from ...text.limits import check_length
from ...text.markup import voices_mentioned
from ...utils.wire import PROBLEMS, PROBLEMS_HEADER, SAMPLE_RATE_HEADER, SEED_HEADER
from ...voices import Library
from ..replica.messages import AudioChunk, ReplicaRequest
from . import replicas, speech_json
from .access import RunningModel
from .body import Body, SpeechBody, assumed_rate
from .errors import as_api_errors, report
from .metrics import measured
from .streaming import AudioStreamResponse, while_connected

_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # or a proxy would hold the audio back

Chunks = AsyncGenerator[AudioChunk]


async def respond(request: Request, model: RunningModel, body: Body) -> Response:
    async with as_api_errors(model):
        asked = await SpeechBody.parse(body)
        prepared = await prepare(model, asked)
        # The status waits for the first audio, because no later error can change it.
        _, first, rest = await while_connected(request.receive, begin(model, prepared, route="http"))
    headers = _headers(first, asked)
    media_type = _media_type(first, asked)
    if asked.stream:
        return AudioStreamResponse(_stream(model, first, rest, asked), rest, headers=headers, media_type=media_type)
    await rest.aclose()
    return Response(await asyncio.to_thread(_content, first, asked), headers=headers, media_type=media_type)


async def prepare(model: RunningModel, asked: SpeechBody) -> ReplicaRequest:
    """Look up the voices that a request names, here where the library is."""
    for name, value in asked.options.items():
        if _is_nested(value):  # no option is nested, and deep nesting cannot be pickled for a replica
            raise InvalidRequest(f"Invalid {name[:80]!r}: it holds a list or an object inside another.")
    if not isinstance(asked.options.get("voice"), str | None):
        raise InvalidRequest("The voice must be a name, as text.")
    voice = (asked.options.get("voice") or "").strip() or "default"
    check_length(len(asked.text))
    directory = await asyncio.to_thread(lambda: Library().directory([voice, *voices_mentioned(asked.text)], model.name))
    return ReplicaRequest(asked.text, {**asked.options, "voice": voice}, directory, asked.container, asked.stream)


async def begin(model: RunningModel, request: ReplicaRequest, *, route: str) -> tuple[Any, AudioChunk, Chunks]:
    """Returns the replica, its first chunk and the rest. A replica lost before that chunk is replaced, once."""

    async def start_on(replica: Any) -> tuple[Any, AudioChunk, Chunks]:
        chunks = measured(model.uid, replicas.chunks(replica, request), route=route)
        return replica, await anext(chunks), chunks

    chosen = await model.replica()
    try:
        return await start_on(chosen)
    except ModelLost:
        for _ in range(2 * (model.replicas - 1)):  # other callers advance the rotation too
            if (other := await model.replica()).uid != chosen.uid:
                return await start_on(other)
        raise


def _is_nested(value: object) -> bool:
    parts = [*value.values()] if isinstance(value, dict) else value
    return isinstance(parts, list) and any(isinstance(part, dict | list) for part in parts)


async def _stream(model: RunningModel, first: AudioChunk, chunks: Chunks, asked: SpeechBody) -> AsyncGenerator[bytes]:
    yield _content(first, asked)
    try:
        async for chunk in chunks:
            if content := _content(chunk, asked):
                yield content
    except Exception as error:
        status = await report(error, model)
        if asked.events:
            yield speech_json.error_event(status.detail)
        raise  # which breaks the connection, for the clients that skip events they do not know


def _content(chunk: AudioChunk, asked: SpeechBody) -> bytes:
    if asked.events:
        return speech_json.events(chunk, timestamps=asked.timestamps)
    return speech_json.with_timestamps(chunk, asked.container) if asked.timestamps else chunk.audio


def _media_type(first: AudioChunk, asked: SpeechBody) -> str:
    if asked.events:
        return "text/event-stream"
    if asked.timestamps:
        return "application/json"
    unusual = assumed_rate(asked.container) not in (None, first.sample_rate)
    return FORMATS[asked.container].content_type + (f";rate={first.sample_rate};channels=1" if unusual else "")


def _headers(first: AudioChunk, asked: SpeechBody) -> dict[str, str]:
    headers = {SEED_HEADER: str(first.seed), SAMPLE_RATE_HEADER: str(first.sample_rate)}
    if asked.stream:
        return headers | _UNBUFFERED
    if counts := Counter(segment["problem"] for segment in first.segments if segment["problem"]):
        headers[PROBLEMS_HEADER] = ", ".join(f"{kind}={counts[kind]}" for kind in PROBLEMS)
    return headers
