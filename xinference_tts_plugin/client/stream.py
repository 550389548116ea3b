"""A reply that is read while it is being spoken."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Self

import httpx

from ..errors import InvalidRequest, SynthesisFailed
from ..utils.wire import ENGINE, SAMPLE_RATE_HEADER, SEED_HEADER
from .cancel import CancellableRequest
from .errors import cause_of


class Stream:
    """Enter it, which waits for the first audio, and then iterate over its bytes. Any thread may close it."""

    seed: int
    sample_rate: int

    def __init__(self, endpoint: str, send: Callable[..., httpx.Response]) -> None:
        self._endpoint, self._send = endpoint, send
        self._request = CancellableRequest()

    def __enter__(self) -> Self:
        with self._request.sending() as extensions:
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
                if self._request.is_closed:
                    return
                yield data
        except httpx.RequestError as error:
            if not self._request.is_closed:
                raise SynthesisFailed(f"The speech from {self._endpoint} broke off: {cause_of(error)}") from error

    def close(self) -> None:
        """Hang up, which stops the server's work."""
        self._request.close()

    def __exit__(self, *exception: object) -> None:
        self.close()
        self._response.close()
