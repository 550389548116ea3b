"""The WebSocket for agents: what each message does. docs/agents.md has the protocol."""

import asyncio
import base64
import json
import secrets
from collections import deque
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from ...errors import InvalidRequest, Overloaded, unknown, validated
from ...text.segments import FLUSH
from ...utils.wire import absent
from ..replica.messages import ReplicaRequest
from . import access, replicas, speech
from .access import RunningModel
from .body import SpeechBody, assumed_rate, json_object
from .errors import as_api_errors
from .transcript import Transcript
from .turns import Turn

MAX_MESSAGE = 8 * 2**20  # characters, which leaves room for a recording
MAX_WAITING = 100_000  # characters in the turns that are not done
MAX_TURNS = 16  # that are not done

_FIELDS = {"settings": None, "text": {"text"}, "flush": set(), "end": set(), "interrupt": {"played", "turn"}}
_FORMATS = ("pcm", "mulaw", "alaw")
_REFUSED = 1008  # the close code for a breach of policy


class _Replies(BaseModel):
    """The settings that this route reads. The others are the model's options."""

    response_format: str = "pcm"
    timestamps: bool = False


class _Interruption(BaseModel, strict=True, allow_inf_nan=False):
    played: float | None = Field(default=None, ge=0)  # seconds of the turn's audio
    turn: int | None = None


async def serve_socket(socket: WebSocket) -> None:
    # A refusal comes as an event, since a browser cannot read the status of a handshake.
    offered = socket.scope.get("subprotocols", ())
    await socket.accept(access.SUBPROTOCOL if access.SUBPROTOCOL in offered else None)
    await Session(socket).run()


class Session:
    """Messages are handled in order. Each turn is a task, and they speak one after another."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._seed = secrets.randbits(31)  # for every turn, unless the caller chooses one
        self._options: dict[str, Any] = {}
        self._settings: ReplicaRequest | None = None
        self._count = 0
        self._open: Turn | None = None
        self._turns: dict[Turn, asyncio.Task[None]] = {}
        self._recent: deque[Turn] = deque(maxlen=2 * MAX_TURNS)  # a turn is done long before it has been played
        self._announces = False
        self._speaking = asyncio.Lock()

    async def run(self) -> None:
        try:
            async with as_api_errors():
                model = await access.admit(self._socket)
        except HTTPException as refusal:
            await self._send(_error(refusal))
            with suppress(WebSocketDisconnect, RuntimeError):
                await self._socket.close(_REFUSED)
            return
        try:
            while (frame := await self._socket.receive())["type"] != "websocket.disconnect":
                try:
                    async with as_api_errors(model):
                        await self._handle(model, *_parse(frame.get("text")))
                except HTTPException as error:
                    await self._send(_error(error))
        finally:
            await self._stop()

    async def _handle(self, model: RunningModel, kind: str, fields: dict[str, Any]) -> None:
        match kind:
            case "settings":
                await self._configure(await access.admit(self._socket), fields)
            case "text":
                if not isinstance(text := fields.get("text"), str):
                    raise InvalidRequest("A text message needs the field 'text', as a string.")
                if text:
                    await self._write(model, text)
            case "flush" if self._open is not None:
                await self._write(model, FLUSH)
            case "end":
                (self._open or await self._begin(model)).end()
                self._open = None
            case "interrupt":
                await self._interrupt(validated(_Interruption, fields))

    async def _interrupt(self, asked: _Interruption) -> None:
        known = (turn for turn in reversed(self._recent) if asked.turn in (None, turn.number) and turn.has_started)
        turn = next(known, None)
        answer: dict[str, Any] = {"type": "interrupted", "turns": await self._stop()}
        if asked.played is not None:
            transcript = turn.transcript if turn else Transcript()
            answer |= {"turn": turn and turn.number, **transcript.heard(asked.played)}
        await self._send(answer)

    async def _configure(self, model: RunningModel, changes: Mapping[str, Any]) -> None:
        """Settings that the model refuses change nothing."""
        options = {name: value for name, value in (self._options | _decoded(changes)).items() if not absent(value)}
        settings = await self._prepare(model, options)
        replica = await model.replica()
        await replicas.call(replica, replica.check_request(settings))
        self._options = options
        self._settings = settings
        self._announces = validated(_Replies, options).timestamps
        await self._send({"type": "settings", **{key: settings.options[key] for key in ("sample_rate", "seed")}})

    async def _prepare(self, model: RunningModel, options: Mapping[str, Any]) -> ReplicaRequest:
        """The voice is looked up here and kept, so that a change to the library does not change who speaks."""
        seed = self._seed if options.get("seed", -1) == -1 else options["seed"]
        if (container := validated(_Replies, options).response_format.lower()) not in _FORMATS:
            raise unknown("format", container, _FORMATS)
        own = {name: value for name, value in options.items() if name not in _Replies.model_fields}
        filled = {"sample_rate": assumed_rate(container), **own, "seed": seed}
        return await speech.prepare(model, SpeechBody(text="", options=filled, container=container, stream=True))

    async def _write(self, model: RunningModel, text: str) -> None:
        if self._open is not None and self._open not in self._turns:
            return  # the rest of a turn that has failed
        if (self._open.size if self._open else 0) + len(text) > MAX_WAITING:
            raise HTTPException(413, f"A turn has at most {MAX_WAITING:,} characters. Send this text in more turns.")
        if sum(turn.size for turn in self._turns) + len(text) > MAX_WAITING:
            raise Overloaded(f"At most {MAX_WAITING:,} characters may wait. Send this text again after a turn is done.")
        (self._open or await self._begin(model)).write(text)

    async def _begin(self, model: RunningModel) -> Turn:
        if len(self._turns) >= MAX_TURNS:
            raise Overloaded(f"At most {MAX_TURNS} turns may wait. Send this again after one is done.")
        self._settings = self._settings or await self._prepare(model, self._options)
        self._count += 1
        self._open = turn = Turn(self._count, self._settings, announces=self._announces)
        self._recent.append(turn)
        self._turns[turn] = asyncio.create_task(self._speak(model, turn))
        return turn

    async def _speak(self, model: RunningModel, turn: Turn) -> None:
        async with AsyncExitStack() as speaking:
            await speaking.enter_async_context(self._speaking)
            try:
                async with as_api_errors(model):
                    # Asked again for each turn, since a key may be revoked while its connection lasts.
                    ending = await turn.speak(await access.admit(self._socket), self._send, speaking.aclose)
            except HTTPException as error:
                ending = _error(error, turn.number)
            await self._send(ending)
            self._turns.pop(turn, None)

    async def _stop(self) -> list[int]:
        """Drop every turn that is not done. Once this returns they send nothing, and hold no request slot."""
        turns = self._turns
        self._turns = {}
        self._open = None
        for task in turns.values():
            task.cancel()
        await asyncio.gather(*turns.values(), return_exceptions=True)
        return [turn.number for turn in turns]

    async def _send(self, message: bytes | dict[str, Any]) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # the caller has gone, and `run` will notice
            if isinstance(message, bytes):
                await self._socket.send_bytes(message)
            else:
                await self._socket.send_text(json.dumps(message))


def _parse(text: str | None) -> tuple[str, dict[str, Any]]:
    if text is None:
        raise InvalidRequest("Send JSON in text frames. This frame was binary.")
    if len(text) > MAX_MESSAGE:
        raise HTTPException(413, f"The message has {len(text):,} characters, and the limit is {MAX_MESSAGE:,}.")
    fields = json_object(text, "The message")
    if not isinstance(kind := fields.pop("type", None), str):
        raise InvalidRequest(f"A message needs a 'type', one of: {', '.join(_FIELDS)}.")
    if kind not in _FIELDS:
        raise unknown("message type", kind, _FIELDS)
    if (allowed := _FIELDS[kind]) is not None and (stray := fields.keys() - allowed):
        raise InvalidRequest(f"A {kind} message has no field {min(stray)[:80]!r}. Options go in a settings message.")
    return kind, fields


def _decoded(options: Mapping[str, Any]) -> dict[str, Any]:
    if (recording := options.get("prompt_speech")) is None:
        return dict(options)
    try:
        return {**options, "prompt_speech": base64.b64decode(recording, validate=True)}
    except (TypeError, ValueError):
        raise InvalidRequest("Send prompt_speech as the bytes of a recording, in base64.") from None


def _error(error: HTTPException, turn: int | None = None) -> dict[str, Any]:
    wait = (error.headers or {}).get("Retry-After")
    fields = {"status": error.status_code, "message": error.detail, "retry_after": wait and int(wait)}
    return {"type": "error", "turn": turn, **fields}
