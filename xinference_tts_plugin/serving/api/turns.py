"""One turn of an agent: its text goes to a replica while the speech comes back."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from fastapi import HTTPException

from ...text.lookahead import MAX_LOOKAHEAD
from ...text.markup import voices_mentioned
from ...text.segments import FLUSH
from ...voices import Directory, Library
from ..replica.messages import IDLE_SECONDS, AudioChunk, ReplicaRequest, TextChunk
from . import replicas, speech
from .access import RunningModel
from .transcript import Transcript

_OPENS = re.compile(r"[\[<]")
_OPEN_TAG = re.compile(r"\[[^\[\]]*$|<[^<>]*$")
_SENTENCE_FIELDS = ("start", "end", "source", "problem")

Send = Callable[[bytes | dict[str, Any]], Awaitable[None]]


class Turn:
    def __init__(self, number: int, settings: ReplicaRequest, *, announces: bool) -> None:
        self.number = number
        self.transcript = Transcript()
        self.has_started = False
        self._announces = announces
        self.size = 0  # characters so far
        self._request = replace(settings, incremental=True)
        self._unsent: list[str] = []
        self._ended = False
        self._changed = asyncio.Event()
        self._open_tag = ""
        self._named: set[str] = set()

    def write(self, text: str) -> None:
        self.size += len(text)
        self._unsent.append(text)
        if text != FLUSH:
            self.transcript.pieces.append(text)
        self._changed.set()

    def end(self) -> None:
        self._ended = True
        self._changed.set()

    async def speak(
        self, model: RunningModel, send: Send, after_audio: Callable[[], Awaitable[None]]
    ) -> dict[str, Any]:
        """Send the turn's audio and events, and return the one that ends it. Cancelling this stops the work.

        `after_audio` is called if the turn goes on only to wait for its words' times.
        """
        # The first chunk is an empty one, which says that the replica is ready for text.
        replica, chunk, chunks = await speech.begin(model, self._request, route="websocket")
        try:
            async with aclosing(chunks), asyncio.TaskGroup() as tasks:
                tasks.create_task(self._send_text(model, replica))
                self.has_started = True
                await send(self._event("started", sample_rate=chunk.sample_rate, seed=chunk.seed))
                async for chunk in chunks:
                    self.transcript.add(chunk)
                    for message in self._messages(chunk):
                        await send(message)
                    if chunk.ends_audio:
                        await after_audio()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return self._event("done", timings=chunk.timings)

    def _messages(self, chunk: AudioChunk) -> Iterator[bytes | dict[str, Any]]:
        for cue in chunk.begun if self._announces or chunk.has_words else ():
            offsets = (cue.words[0].source_start, cue.words[-1].source_end) if cue.words else (None, None)
            fields = {"start": cue.start, "source": cue.source, "source_start": offsets[0], "source_end": offsets[1]}
            yield self._event("sentence_started", **fields)
        if chunk.audio:
            yield chunk.audio
        for segment in chunk.segments:
            yield self._event("sentence", **{key: segment[key] for key in _SENTENCE_FIELDS})
        if words := chunk.words:
            yield self._event("words", words=words)
        for mark in chunk.marks:
            yield self._event("mark", **mark)

    def _event(self, kind: str, **fields: object) -> dict[str, Any]:
        return {"type": kind, "turn": self.number, **fields}

    async def _send_text(self, model: RunningModel, replica: Any) -> None:
        """One call at a time, each with all the text that has come since the last."""
        last = False
        while not last:
            try:
                async with asyncio.timeout(IDLE_SECONDS):
                    await self._changed.wait()
            except TimeoutError:
                raise HTTPException(408, f"The turn had no text for {IDLE_SECONDS} s. Send 'end' after it.") from None
            self._changed.clear()
            parts = tuple(self._unsent)
            last = self._ended
            self._unsent.clear()
            text = self._open_tag + "".join(parts)
            directory = await asyncio.to_thread(self._new_voices, text, model.name) if _OPENS.search(text) else None
            await replicas.call(replica, replica.append_text(TextChunk(self._request.id, parts, directory, last)))

    def _new_voices(self, text: str, model: str) -> Directory | None:
        """A tag may be split across messages, so one that is still open is read again with the next."""
        still_open = _OPEN_TAG.search(text[-MAX_LOOKAHEAD:])
        self._open_tag = still_open[0] if still_open else ""
        names = set(voices_mentioned(text)) - self._named
        self._named |= names
        return Library().directory(names, model) if names else None
