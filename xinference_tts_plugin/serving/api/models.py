"""`/v1/audio/models`: our running models, and what each can do."""

from __future__ import annotations

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from ...voices import Directory
from . import access
from .errors import as_statuses


async def list_audio_models(request: Request) -> Response:
    async with as_statuses():
        running = await access.running(request)
    return JSONResponse({"models": [{"id": uid, "name": name} for uid, name in running.items()]})


async def describe_audio_model(request: Request, uid: str) -> Response:
    async with as_statuses():
        model = await access.require(request, uid)
        return JSONResponse((await model.inquire((), Directory())).info)
