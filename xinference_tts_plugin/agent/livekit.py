"""A speech service for LiveKit Agents, on the WebSocket."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, APIError, tts, utils
from livekit.agents.voice.io import TimedString

from ..client.errors import AccessRefused
from ..errors import InvalidRequest, SpeechError
from ..utils.wire import PCM_RATE
from .pool import ConnectionPool

__all__ = ["TTS"]


class TTS(tts.TTS):
    """`options` are those of a request, such as `voice` and `speed`."""

    def __init__(
        self,
        endpoint: str,
        model: str,
        *,
        api_key: str | None = None,
        sample_rate: int = PCM_RATE,
        word_timestamps: bool = True,
        **options: Any,
    ) -> None:
        capabilities = tts.TTSCapabilities(streaming=True, aligned_transcript=word_timestamps)
        super().__init__(capabilities=capabilities, sample_rate=sample_rate, num_channels=1)
        self._pool = ConnectionPool(endpoint, api_key)
        self._settings = {"model": model, "sample_rate": sample_rate, "word_timestamps": word_timestamps, **options}
        self._warming: asyncio.Task[None] | None = None

    @property
    def model(self) -> str:
        return str(self._settings["model"])

    @property
    def provider(self) -> str:
        return "Xinference"

    def update_options(self, **options: Any) -> None:
        """For the turns that begin after this."""
        self._settings = self._settings | options

    def prewarm(self) -> None:
        async def connect() -> None:
            with suppress(SpeechError):  # the first turn reports it
                await self._pool.warm_up(self._settings)

        self._warming = self._warming or asyncio.create_task(connect())

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        return self._synthesize_with_stream(text, conn_options=conn_options)

    def stream(self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS) -> tts.SynthesizeStream:
        return _Stream(tts=self, conn_options=conn_options)

    async def aclose(self) -> None:
        if self._warming:
            await utils.aio.cancel_and_wait(self._warming)
        await self._pool.close()


class _Stream(tts.SynthesizeStream):
    _tts: TTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        service, turn = self._tts, utils.shortuuid()
        output_emitter.initialize(
            request_id=turn, sample_rate=service.sample_rate, num_channels=1, mime_type="audio/pcm", stream=True
        )
        # A turn holds a place on the server, so it begins only with its first text.
        if not isinstance(first := await anext(self._input_ch, None), str):
            return
        self._mark_started()
        output_emitter.start_segment(segment_id=turn)
        try:
            async with aclosing(service._pool.speak(self._text(first), service._settings)) as events:
                async for event in events:
                    if isinstance(event, bytes):
                        output_emitter.push(event)
                    else:
                        output_emitter.push_timed_transcript(TimedString(event.text, event.start, event.end))
        except SpeechError as error:
            raise APIError(str(error), retryable=not isinstance(error, InvalidRequest | AccessRefused)) from error
        output_emitter.end_segment()

    async def _text(self, first: str) -> AsyncIterator[str]:
        """Up to the flush that ends the stream's one segment."""
        yield first
        while isinstance(piece := await anext(self._input_ch, None), str):
            yield piece
