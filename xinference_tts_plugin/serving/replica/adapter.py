"""The model object that Xinference builds in its worker, pickles to a process of its own and calls there.

Unpickling imports this module first, and importing `xinference.model` imports it too (through the hook), so it
must not import that at the top. Nor anything heavy: the processes of all other models load it as well.
"""

from __future__ import annotations

import asyncio
import gc
import os
import weakref
from collections.abc import AsyncIterator, Iterable, MutableMapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import ModelLost, SynthesisFailed
from ...utils.heap import share_arenas
from ...utils.wire import names_our_engine
from ..xinference.launch import check_family, complete_download, load_arguments
from .incremental import Dictation
from .messages import Addition, Order

if TYPE_CHECKING:
    from ...pipeline.model import Model
    from ...pipeline.speech import SpeechStream
    from ...voices import Directory
    from .inquiry import Answer
    from .synthesis import Stream

_LAST_WORDS_SECONDS = 1.0  # for the errors to reach their callers


class SpeechModel:
    allow_batch = True  # without it Xinference lets in one caller at a time

    @classmethod
    def match(cls, spec: Any) -> bool:
        return names_our_engine(getattr(spec, "engine", None))

    is_model_family_supported = match

    @classmethod
    def check_lib(cls) -> bool:
        """The engine needs nothing beyond this package's own dependencies."""
        return True

    def __init__(self, model_uid: str, model_path: str, spec: Any, /, **options: Any) -> None:
        self.model_uid = model_uid
        self.model_family = spec
        self.model_ability = spec.model_ability
        self._folder = Path(model_path)
        self._arguments = load_arguments(spec, options)
        self._model: Model | None = None
        self._streams: MutableMapping[str, Stream] = {}  # by order
        complete_download(spec, model_path)

    def load(self) -> None:
        share_arenas()
        from ...pipeline.model import load

        check_family(self.model_family, self._folder)
        self._model = load(self._folder, **self._arguments)
        self._streams = weakref.WeakValueDictionary()  # which could not have been pickled
        gc.freeze()  # or each full collection would walk all of PyTorch and Xinference, with every stream waiting

    def stop(self) -> None:
        if self._model is not None:
            self._model.close()

    async def inquire(self, names: tuple[str, ...], directory: Directory) -> Answer:
        """Xinference's actor passes on a call that it does not know, outside its request limits and metrics."""
        from .inquiry import answer

        return await asyncio.to_thread(answer, self._loaded, names, directory)

    async def check(self, order: Order) -> None:
        """Raise what the order's options would. This also prepares its voice, ahead of the first words."""
        (await self._start((), order, order.directory)).close()

    async def dictate(self, addition: Addition) -> None:
        if (stream := self._streams.get(addition.order)) and stream.dictation:  # or else the stream says why not
            stream.dictation.add(addition)

    async def hang_up(self, order: str) -> None:
        if stream := self._streams.pop(order, None):
            stream.close()

    async def speech(
        self, *fields: object, order: Order | None = None, **kwargs: object
    ) -> bytes | AsyncIterator[bytes]:
        """Xinference passes its route's `fields` too, but our own route puts everything in the order."""
        from . import synthesis as replies

        if not isinstance(order, Order):
            raise SynthesisFailed(
                "The request did not come through xinference-tts-plugin's route. Unless the model was still starting, "
                "check that the plugin is installed and switched on where the supervisor runs."
            )
        if not order.live:
            return await replies.whole(await self._start(order.text, order, order.directory), order.container)

        text = Dictation(order.directory) if order.dictated else None
        try:
            speech = await self._start(text or order.text, order, text.directory if text else order.directory)
        except BaseException:
            if text:
                text.close()
            raise
        self._streams[order.id] = stream = replies.Stream(speech, order.container, text)
        return stream.packed()

    @property
    def _loaded(self) -> Model:
        assert self._model is not None, "Xinference calls load() first"
        return self._model

    async def _start(self, text: str | Iterable[str], order: Order, directory: Directory) -> SpeechStream:
        from .synthesis import aside

        try:
            return await aside(
                self._loaded.start, text, order.options, live=order.live, directory=directory, mark_ends=True
            )
        except ModelLost:
            # Xinference replaces a process that has ended, but would send requests to this one for ever.
            asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, os._exit, 1)
            raise
