"""Speech that a browser plays while it is being made.

Gradio's own streaming player needs a system FFmpeg and starts late, so studio.js fetches raw samples from here.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

LINGER_SECONDS = 60  # after a take's end, for a browser that has yet to ask for it


class LiveAudio:
    """The 16-bit samples of one take so far. Fetching them needs the token, which only its visitor gets."""

    def __init__(self, cancel: Callable[[], None]) -> None:
        self.token = secrets.token_urlsafe()
        self.pcm = bytearray()
        self.stopped = False
        self._ended: float | None = None
        self._cancel = cancel
        self._changed = threading.Condition()

    @property
    def is_stale(self) -> bool:
        return self._ended is not None and time.monotonic() - self._ended > LINGER_SECONDS

    def write(self, data: bytes) -> None:
        with self._changed:
            self.pcm += data
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._ended = time.monotonic()
            self._changed.notify_all()

    def stop(self) -> None:
        self.stopped = True
        self._cancel()
        self.close()

    def listen(self) -> Iterator[bytes]:
        sent = 0
        while True:
            with self._changed:
                while len(self.pcm) == sent and self._ended is None:
                    self._changed.wait()
                data = bytes(self.pcm[sent:])
            if not data:
                return
            sent += len(data)
            yield data


class LiveStreams:
    """Each visitor's latest take."""

    def __init__(self) -> None:
        self._latest: dict[str, LiveAudio] = {}
        self._lock = threading.RLock()
        self.route = Route("/live/{token}", self._serve)

    @contextmanager
    def start(self, session: str, cancel: Callable[[], None]) -> Iterator[LiveAudio]:
        live = LiveAudio(cancel)
        with self._lock:
            self.stop(session)
            self._latest[session] = live
        try:
            yield live
        finally:
            live.close()

    def stop(self, session: str) -> None:
        with self._lock:
            if (live := self._latest.pop(session, None)) is not None:
                live.stop()

    def tidy(self) -> None:
        with self._lock:
            self._latest = {session: take for session, take in self._latest.items() if not take.is_stale}

    def _serve(self, request: Request) -> Response:
        for live in list(self._latest.values()):
            if secrets.compare_digest(live.token.encode(), request.path_params["token"].encode()):
                return StreamingResponse(live.listen(), media_type="audio/pcm")
        return Response(status_code=404)
