"""Prepared voices, by the content that they were made from."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any


class VoiceCache:
    """Keeps the most recently used voices. Callers who want the same new one at once share one encoding."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._voices: OrderedDict[Hashable, Future[Any]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, prepare: Callable[[], Any]) -> Any:
        fresh: Future[Any] = Future()
        with self._lock:
            voice = self._voices.setdefault(key, fresh)
            self._voices.move_to_end(key)
        if voice is fresh:
            try:
                fresh.set_result(prepare())
            except BaseException as error:
                fresh.set_exception(error)
            with self._lock:
                if fresh.exception() is not None:
                    self._voices.pop(key, None)
                while len(self._voices) > self.size:
                    self._voices.popitem(last=False)
        return voice.result()
