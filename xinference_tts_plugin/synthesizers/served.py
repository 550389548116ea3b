"""A model on a Xinference server."""

import asyncio
import json
import threading
from collections.abc import Callable, Mapping
from typing import Any

from ..client import Reply, Server
from ..voices.names import DEFAULT, fold


class ServedSynthesizer:
    """`api_key` is for `stream`, which opens the WebSocket: no other route reports the time per stage."""

    def __init__(self, server: Server, uid: str, api_key: str | None = None) -> None:
        self._server = server
        self._uid = uid
        self._api_key = api_key
        described = server.describe(uid)  # first, since its error says how to get a model that is not running
        self.info: Mapping[str, Any] = server.abilities(uid)
        self.identity = f"served {described.get('model_name')} {described.get('quantization')}"
        self.listener = f"served {server.endpoint}"

    def voice_content(self, name: str) -> str:
        voices = {fold(entry["name"]): entry for entry in self._server.voices(self._uid)}
        entry = voices.get(fold(name), voices[DEFAULT])  # a name such as "alloy" is not listed, and means the default
        target = entry["target"] or entry["name"]
        digest = self._server.voice(target)["digest"] if entry["seconds"] else None  # a preset has no recording
        return json.dumps([target, digest, entry["transcript"], entry["description"]])

    def speak(self, text: str, options: Mapping[str, Any], stop: threading.Event) -> Reply:
        return self._server.speak(self._uid, text, options, stop)

    def transcribe(self, wav: bytes, language: str | None) -> str:
        return self._server.transcribe(wav, language)

    def stream(self, text: str, options: Mapping[str, Any], on_chunk: Callable[[float], None]) -> Mapping[str, float]:
        from ..agent import connect

        async def turn(rate: int) -> Mapping[str, float]:
            stages = {}
            async with connect(self._server.endpoint, self._uid, self._api_key, sample_rate=rate, **options) as socket:
                async for event in socket.speak(text):
                    if isinstance(event, bytes):
                        on_chunk(len(event) / 2 / rate)
                    elif event["type"] == "done":
                        stages = event["timings"]["stages"]
            return stages

        return asyncio.run(turn(self.info["sample_rate"]))
