"""Requests that another thread can cancel, which stops the server's work on them."""

import base64
import json
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self

import httpx

from ..errors import InvalidRequest, SynthesisFailed
from ..utils.wire import ENGINE, SAMPLE_RATE_HEADER, SEED_HEADER
from .errors import HungUp, Unreachable, cause_of

POLL_SECONDS = 0.1


class CancellableRequest:
    """The connection of one request, which any thread may close."""

    def __init__(self) -> None:
        self.is_closed = False
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None

    @contextmanager
    def sending(self) -> Iterator[dict[str, Any]]:
        """Send the request in this block, passing the yielded value to httpx as `extensions`."""
        try:
            yield {"trace": self._note_socket}
        except BaseException as error:
            hung_up = self.is_closed and isinstance(error, Unreachable)
            self.close()
            if hung_up:
                raise HungUp("The speech was stopped before its first audio.") from None
            raise

    def close_on(self, stop: threading.Event) -> None:
        def watch() -> None:
            while not self.is_closed:
                if stop.wait(POLL_SECONDS):
                    self.close()

        threading.Thread(target=watch, name="tts-cancel", daemon=True).start()

    def close(self) -> None:
        """Hang up. The socket is shut down, because closing it would not wake a thread that waits on it."""
        with self._lock:
            self.is_closed = True
            if self._socket is not None:
                with self._socket, suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                self._socket = None

    def _note_socket(self, event: str, details: Mapping[str, Any]) -> None:
        """Keep a duplicate, because httpx may wrap its socket in TLS or close it."""
        if event.endswith(".connect_tcp.complete"):
            with self._lock:
                self._socket = details["return_value"].get_extra_info("socket").dup()
            if self.is_closed:
                self.close()


class Stream(CancellableRequest):
    """Enter it, which waits for the first audio, and then iterate over its bytes. Any thread may close it."""

    seed: int
    sample_rate: int

    def __init__(self, endpoint: str, send: Callable[..., httpx.Response]) -> None:
        super().__init__()
        self._endpoint = endpoint
        self._send = send

    def __enter__(self) -> Self:
        with self.sending() as extensions:
            self._response = self._send(stream=True, extensions=extensions)
        try:
            self.seed = int(self._response.headers[SEED_HEADER])
            self.sample_rate = int(self._response.headers[SAMPLE_RATE_HEADER])
        except (KeyError, ValueError):
            self.__exit__()
            raise InvalidRequest(f"This model does not run on the engine {ENGINE}. Launch it there.") from None
        return self

    def __iter__(self) -> Iterator[bytes]:
        """The bytes as they arrive, which may be in the middle of a sample. After `close` they just end."""
        try:
            for data in self._response.iter_bytes():
                if self.is_closed:
                    return
                yield data
        except httpx.RequestError as error:
            if not self.is_closed:
                raise SynthesisFailed(f"The speech from {self._endpoint} broke off: {cause_of(error)}") from error

    def __exit__(self, *exception: object) -> None:
        self.close()
        self._response.close()


class EventStream(Stream):
    """The audio of a reply that comes as server-sent events."""

    problem: str | None = None  # of the latest segment that had one

    def __iter__(self) -> Iterator[bytes]:
        rest = b""
        for data in super().__iter__():
            *events, rest = (rest + data).split(b"\n\n")
            for event in (json.loads(line.removeprefix(b"data: ")) for line in events):
                if event["type"] == "error":
                    raise SynthesisFailed(event["error"]["message"])
                self.problem = event.get("problem") or self.problem
                if "audio" in event:
                    yield base64.b64decode(event["audio"])
