"""Cancelling a request from another thread, which stops the server's work on it."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from .errors import HungUp, Unreachable

POLL_SECONDS = 0.1


class CancellableRequest:
    """The connection of one request, which any thread may close."""

    def __init__(self) -> None:
        self.is_closed = False
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None

    @contextmanager
    def sending(self) -> Iterator[dict[str, Any]]:
        """Send the request in this block, with what it gives as httpx's `extensions`."""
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
        """Only a shutdown wakes a thread that waits on the socket."""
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
