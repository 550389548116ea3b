"""`/v1/audio/voices`: the library, which lies on the disk of the API process."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Json

from ...audio import decode_clip
from ...errors import InvalidRequest, validated
from ...voices import Library, UnknownVoice, Voice
from ...voices.builtin import BUILT_IN, built_in_voice
from ...voices.transcribe import transcribe
from ...voices.voice import MAX_SECONDS
from . import access, voice_list
from .body import Body
from .errors import ApiError
from .streaming import while_connected

T = TypeVar("T")

# By a file's first bytes. A caller chose them, so no type here is one that a browser would run.
_MEDIA_TYPES = {
    rb"RIFF....WAVE": "audio/wav",
    rb"OggS": "audio/ogg",
    rb"fLaC": "audio/flac",
    rb"\xff[\xf0\xf1\xf8\xf9]": "audio/aac",
    rb"ID3|\xff[\xe0-\xff]": "audio/mpeg",
    rb"....ftyp": "audio/mp4",
    rb"\x1a\x45\xdf\xa3": "audio/webm",
}

# One thread, so that waiting clips do not fill the pool that every other route needs.
_whisper = ThreadPoolExecutor(1, "whisper")


class _NewVoice(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    recording: bytes
    transcript: str | None = None
    description: str | None = None
    attributes: Json[dict[str, Any]] = {}
    model: str | None = None
    seed: int | None = None
    replace: bool = False


class _NewAlias(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    target: str
    model: str | None = None


async def list_voices(request: Request, model: str | None = None) -> Response:
    if model is not None:
        return JSONResponse({"voices": await voice_list.for_model(await access.require(request, model))})
    await access.require_any(request)
    return JSONResponse({"voices": await asyncio.to_thread(voice_list.whole_library)})


async def list_voice_names() -> Response:
    voices = await asyncio.to_thread(voice_list.whole_library)
    return JSONResponse({"voices": [{"id": v["id"], "name": v["name"]} for v in voices if not v["problem"]]})


async def add_voice(request: Request) -> Response:
    body = await Body.read(request)
    values = await body.values()
    if values.pop("type", "audio_sample") != "audio_sample":
        raise InvalidRequest("A voice is made from an audio_sample here. For a description, use `voices design`.")
    values.pop("consent", None)  # the id of a recording that only OpenAI keeps
    if is_openai := "audio_sample" in values and "recording" not in values:
        values["recording"] = values.pop("audio_sample")
    given = {key: value for key, value in values.items() if value != ""}  # as forms send an empty field
    new = validated(_NewVoice, given | {"name": body.text("name"), "recording": _recording(values)})
    voice = await asyncio.to_thread(Library().add, Voice(**new.model_dump(exclude={"replace"})), new.replace)
    extra = {"object": "audio.voice", "type": "audio_sample", "created_at": int(time.time())} if is_openai else {}
    return JSONResponse(_described(voice, "saved") | extra, 201)


async def list_aliases(request: Request) -> Response:
    await access.require_any(request)
    return JSONResponse({"aliases": list(map(asdict, await asyncio.to_thread(Library().aliases)))})


async def add_alias(request: Request) -> Response:
    alias = validated(_NewAlias, await (await Body.read(request)).values())
    await asyncio.to_thread(Library().alias, alias.name, alias.target, alias.model)
    return Response(status_code=204)


async def delete_alias(name: str, model: str | None = None) -> Response:
    await asyncio.to_thread(Library().unalias, name, model)
    return Response(status_code=204)


async def describe_voice(request: Request, name: str) -> Response:
    await access.require_any(request)
    voice = await _with_voice(name, Library.get)
    built_in = voice.name in BUILT_IN and voice is built_in_voice(voice.name)
    return JSONResponse(_described(voice, "built-in" if built_in else "saved"))


async def get_voice_recording(request: Request, name: str) -> Response:
    await access.require_any(request)
    recording = (await _with_voice(name, Library.get)).recording
    matching = (kind for start, kind in _MEDIA_TYPES.items() if re.match(start, recording, re.DOTALL))
    headers = {"X-Content-Type-Options": "nosniff"}
    return Response(recording, headers=headers, media_type=next(matching, "application/octet-stream"))


async def change_voice(request: Request, name: str) -> Response:
    body = await Body.read(request)
    corrects = "transcript" in body.fields
    transcript = body.text("transcript") if corrects else None
    if "name" in body.fields or not corrects:
        await _with_voice(name, Library.rename, name := body.text("name"))
    if transcript is not None:
        await _with_voice(name, Library.set_transcript, transcript)
    return Response(status_code=204)


async def delete_voice(name: str) -> Response:
    await _with_voice(name, Library.remove)
    return Response(status_code=204)


async def transcribe_voice(request: Request) -> Response:
    await access.require_any(request)
    values = await (await Body.read(request)).values()
    recording, language = _recording(values), str(values.get("language") or "") or None
    await asyncio.to_thread(decode_clip, recording, MAX_SECONDS)  # a bad clip need not wait to be refused
    words = asyncio.wrap_future(_whisper.submit(transcribe, recording, language))
    return JSONResponse({"transcript": await while_connected(request.receive, words)})


async def _with_voice(name: str, method: Callable[..., T], *arguments: str) -> T:
    """Call a method of the library off the event loop, and answer 404 for an unknown voice."""
    try:
        return await asyncio.to_thread(method, Library(), name, *arguments)
    except UnknownVoice as error:
        raise ApiError(404, str(error)) from None


def _recording(values: Mapping[str, Any]) -> bytes:
    if not isinstance(recording := values.get("recording"), bytes):
        raise InvalidRequest("Send the field 'recording' as an uploaded file, in a multipart body.")
    return recording


def _described(voice: Voice, kind: str) -> voice_list.Entry:
    return voice_list.entry(voice.name, kind, voice, digest=voice.digest)
