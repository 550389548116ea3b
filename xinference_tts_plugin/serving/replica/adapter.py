"""The model object that Xinference builds in its worker, pickles to a process of its own and calls there.

Unpickling imports this module first, and importing `xinference.model` imports it too (through the hook), so it
must not import that at the top. Nor anything heavy: the processes of all other models load it as well.
"""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import shutil
import weakref
from collections.abc import AsyncIterator, Iterable, MutableMapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ...errors import InvalidRequest, ModelLost, Overloaded, SynthesisFailed
from ...utils.extras import missing_extra
from ...utils.heap import share_arenas
from ...utils.wire import BACKEND_ENGINES, ENGINE, engine_of
from ..xinference.launch import check_family, complete_download, load_arguments, model_files
from .messages import ModelDetails, ReplicaRequest, TextChunk

if TYPE_CHECKING:
    from ...pipeline.model import Model
    from ...pipeline.speech import SpeechStream
    from ...voices import Directory
    from .synthesis import ChunkStream

_EXIT_DELAY = 1.0  # seconds for the errors to reach their callers


class SpeechModel:
    allow_batch = True  # without it Xinference lets in one caller at a time
    engine = ENGINE

    @classmethod
    def match(cls, spec: Any) -> bool:
        return engine_of(spec) == cls.engine

    is_model_family_supported = match

    @classmethod
    def check_lib(cls) -> bool | tuple[bool, str]:
        """Whether the engine can run here, or else why not."""
        backend = BACKEND_ENGINES.get(cls.engine)
        message = backend and missing_extra(f"The engine {cls.engine}", backend)
        return (False, message) if message else True

    def __init__(self, model_uid: str, model_path: str, spec: Any, /, **options: Any) -> None:
        self.model_uid = model_uid
        self.model_family = spec
        self.model_ability = spec.model_ability
        self._arguments = load_arguments(spec, options)
        self._model: Model | None = None
        self._streams: MutableMapping[str, ChunkStream] = {}  # by request id
        complete_download(spec, model_path)
        self._files = model_files(spec, model_path)

    def load(self) -> None:
        share_arenas()
        logging.getLogger("xinference.core.model").addFilter(_without_traceback)
        from ...pipeline.model import load

        check_family(self.model_family, self._files, self._arguments.get("adapter"))
        self._model = load(self._files, **self._arguments)
        self._streams = weakref.WeakValueDictionary()  # made here because it cannot be pickled
        gc.freeze()  # or each full collection would walk all of PyTorch and Xinference, with every stream waiting

    def stop(self) -> None:
        if self._model is not None:
            self._model.close()

    async def model_details(self, names: tuple[str, ...], directory: Directory) -> ModelDetails:
        """Xinference's actor forwards the calls that it does not know, outside its request limits and metrics."""
        model = self._loaded
        voices = {}

        def resolve() -> None:
            for name in ("default", *model.info.voices, *names):
                if (role := model.role(name, directory)) is not None:
                    voices[name] = (role, True) if isinstance(role, str) else (role.name, False)

        await asyncio.to_thread(resolve)
        return ModelDetails(asdict(model.info), voices)

    async def check_request(self, request: ReplicaRequest) -> None:
        """Raise what the request's options would. This also prepares its voice, ahead of the first words."""
        (await self._start((), request, request.directory)).close()

    async def append_text(self, chunk: TextChunk) -> None:
        if (stream := self._streams.get(chunk.request_id)) and stream.text:  # one that has ended reports why itself
            stream.text.add(chunk)

    async def cancel_stream(self, request_id: str) -> None:
        if stream := self._streams.pop(request_id, None):
            stream.close()

    async def speech(self, *fields: object, tts_request: object = None, **kw: object) -> bytes | AsyncIterator[bytes]:
        """Xinference passes its route's fields too, but our route puts everything in `tts_request`."""
        from .synthesis import ChunkStream, IncrementalText, whole_file

        if not isinstance(request := tts_request, ReplicaRequest):
            raise SynthesisFailed(
                "The request did not come through xinference-tts-plugin's route. Unless the model was still starting, "
                "check that the plugin is installed and switched on where the supervisor runs."
            )
        if not request.live:
            return await whole_file(await self._start(request.text, request, request.directory), request.container)

        text = IncrementalText(request.directory) if request.incremental else None
        try:
            speech = await self._start(text or request.text, request, text.directory if text else request.directory)
        except BaseException:
            if text:
                text.close()
            raise
        self._streams[request.id] = stream = ChunkStream(speech, request.container, text)
        return stream.packed()

    @property
    def _loaded(self) -> Model:
        assert self._model is not None, "Xinference calls load() first"
        return self._model

    async def _start(self, text: str | Iterable[str], request: ReplicaRequest, directory: Directory) -> SpeechStream:
        from .synthesis import in_own_thread

        try:
            return await in_own_thread(
                self._loaded.start, text, request.options, live=request.live, directory=directory, mark_ends=True
            )
        except ModelLost:
            # Xinference replaces a process that has ended, but would send requests to this one for ever.
            asyncio.get_running_loop().call_later(_EXIT_DELAY, os._exit, 1)
            raise


def _without_traceback(record: logging.LogRecord) -> bool:
    """Xinference logs every error with one, but a refused request is no fault of the server."""
    if record.exc_info and isinstance(record.exc_info[1], InvalidRequest | Overloaded):
        record.exc_info = None
        record.levelno, record.levelname = logging.WARNING, "WARNING"
    return True


class OpenVinoModel(SpeechModel):
    engine = f"{ENGINE}-openvino"


class TensorRtModel(SpeechModel):
    engine = f"{ENGINE}-tensorrt"

    @classmethod
    def check_lib(cls) -> bool | tuple[bool, str]:
        return super().check_lib() if shutil.which("nvidia-smi") else (False, "TensorRT needs an NVIDIA GPU.")
