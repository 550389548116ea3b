"""Speech that a browser plays while it is being made.

Gradio's own streaming player needs a system FFmpeg and starts late, so player.js fetches raw samples.
"""

import asyncio
import time
from collections.abc import AsyncIterator

LINGER_SECONDS = 60  # after a take's end, for a browser that has yet to ask for it
POLL_SECONDS = 0.01


class LiveAudio:
    """The 16-bit samples of one take so far."""

    def __init__(self, stamp: float) -> None:
        self.stamp = stamp
        self.sample_rate: int | None = None  # until the first audio
        self.pcm = bytearray()
        self.ended: float | None = None

    @property
    def is_stale(self) -> bool:
        return self.ended is not None and time.monotonic() - self.ended > LINGER_SECONDS

    def close(self) -> None:
        self.ended = time.monotonic()

    async def listen(self) -> AsyncIterator[bytes]:
        sent = 0
        while self.ended is None or sent < len(self.pcm):
            if data := bytes(self.pcm[sent : sent + 2**20]):
                sent += len(data)
                yield data
            else:
                await asyncio.sleep(POLL_SECONDS)
