"""A thread on which the codec runs beside the frames, for devices that have room for both."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager

from .decoding import Chunk


class CodecThread:
    """Decodes chunks by deadline while it is `running`, and otherwise at once, on the caller's thread.

    The most urgent chunk takes others of its length along, up to `batch` frames in all.
    """

    def __init__(self, decode: Callable[[Sequence[Chunk]], None], batch: int) -> None:
        self._decode, self._batch = decode, batch
        self._waiting: list[Chunk] = []
        self._changed = threading.Condition()
        self._running = False

    @contextmanager
    def running(self, setup: AbstractContextManager[None]) -> Iterator[None]:
        ready = Future[None]()
        thread = threading.Thread(target=self._serve, args=(setup, ready), name="tts-codec", daemon=True)
        self._running = True
        thread.start()
        try:
            ready.result()
            yield
        finally:
            with self._changed:
                self._running = False
                self._changed.notify()
            thread.join()

    def submit(self, chunks: Sequence[Chunk]) -> None:
        if not chunks:
            return
        with self._changed:
            self._waiting += chunks
            self._changed.notify()
        while not self._running and self._waiting:
            self._decode(self._take())

    def _take(self) -> list[Chunk]:
        self._waiting.sort(key=lambda chunk: chunk.deadline)
        frames = len(self._waiting[0].codes)
        rows = max(1, self._batch // frames) if frames else 1
        taken = [chunk for chunk in self._waiting if len(chunk.codes) == frames][:rows]
        self._waiting = [chunk for chunk in self._waiting if chunk not in taken]
        return taken

    def _next(self) -> list[Chunk]:
        """Nothing once the thread is to stop."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or not self._running)
            return self._take() if self._running else []

    def _serve(self, setup: AbstractContextManager[None], ready: Future[None]) -> None:
        try:
            with setup:
                ready.set_result(None)
                while chunks := self._next():
                    self._decode(chunks)
                    del chunks  # or it would keep a finished stream's state while the thread is idle
        except Exception as error:
            ready.set_exception(error)
