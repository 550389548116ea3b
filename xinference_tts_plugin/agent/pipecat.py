"""A speech service for Pipecat, on the WebSocket."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from pipecat.frames.frames import ErrorFrame, Frame, StartFrame, TTSAudioRawFrame, TTSStoppedFrame
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TextAggregationMode, TTSService

from ..errors import SpeechError
from .pool import ConnectionPool

__all__ = ["XinferenceTTSService"]

SILENCE_SECONDS = 60.0  # after which Pipecat gives a turn up. The server says when one is done
_UNSPACED = re.compile("[\u3001-\u9fff\uff01-\uff60]")  # Pipecat would put a space after each character


class XinferenceTTSService(TTSService):
    """`options` are those of a request, such as `speed`. Other keywords go to Pipecat's `TTSService`."""

    def __init__(
        self,
        endpoint: str,
        model: str,
        *,
        api_key: str | None = None,
        voice: str | None = None,
        language: str | None = None,
        word_timestamps: bool = True,
        options: dict[str, Any] | None = None,
        **arguments: Any,
    ) -> None:
        # The server finds the sentences itself, and knows reasoning blocks and SSML that span several.
        defaults = {"text_aggregation_mode": TextAggregationMode.TOKEN, "stop_frame_timeout_s": SILENCE_SECONDS}
        super().__init__(
            settings=TTSSettings(model=model, voice=voice, language=language, extra=dict(options or {})),
            push_text_frames=not word_timestamps,
            push_start_frame=True,
            append_trailing_space=True,
            **(defaults | arguments),
        )
        self._word_timestamps = word_timestamps
        self._pool = ConnectionPool(endpoint, api_key)
        self._turns: dict[str, tuple[asyncio.Queue[str | None], asyncio.Task[None]]] = {}  # by Pipecat's context

    def can_generate_metrics(self) -> bool:
        return True

    async def start(self, frame: StartFrame) -> None:
        await super().start(frame)
        try:
            await self._pool.warm_up(self._request_settings())
        except SpeechError as error:
            await self.push_error(error_msg=str(error), exception=error)

    async def cleanup(self) -> None:
        await super().cleanup()
        for context_id in list(self._turns):
            await self.on_audio_context_interrupted(context_id)
        await self._pool.close()

    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame | None]:
        if context_id not in self._turns:
            pieces: asyncio.Queue[str | None] = asyncio.Queue()
            self._turns[context_id] = pieces, self.create_task(self._speak(context_id, pieces))
        self._turns[context_id][0].put_nowait(text)
        await self.start_tts_usage_metrics(text)
        yield None

    async def flush_audio(self, context_id: str | None = None) -> None:
        if turn := self._turns.get(context_id or self.get_active_audio_context_id()):
            turn[0].put_nowait(None)

    async def on_audio_context_interrupted(self, context_id: str) -> None:
        if turn := self._turns.pop(context_id, None):
            await self.cancel_task(turn[1])

    on_audio_context_completed = on_audio_context_interrupted

    def _request_settings(self) -> dict[str, Any]:
        chosen = self._settings
        named = {name: value for name in ("model", "voice", "language") if (value := getattr(chosen, name)) is not None}
        return {**chosen.extra, **named, "sample_rate": self.sample_rate, "word_timestamps": self._word_timestamps}

    async def _speak(self, context_id: str, pieces: asyncio.Queue[str | None]) -> None:
        async def text() -> AsyncIterator[str]:
            while (piece := await pieces.get()) is not None:
                yield piece

        try:
            async with aclosing(self._pool.speak(text(), self._request_settings())) as events:
                async for event in events:
                    if isinstance(event, bytes):
                        audio = TTSAudioRawFrame(event, self.sample_rate, 1, context_id=context_id)
                        await self.append_to_audio_context(context_id, audio)
                    else:
                        words = [(word, event.start) for word in event.text.split()]
                        await self.add_word_timestamps(words, context_id, bool(_UNSPACED.search(event.text)))
        except SpeechError as error:
            await self.append_to_audio_context(context_id, ErrorFrame(error=str(error), exception=error))
        await self.append_to_audio_context(context_id, TTSStoppedFrame(context_id=context_id))
        await self.remove_audio_context(context_id)
