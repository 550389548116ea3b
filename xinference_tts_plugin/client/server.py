"""The server's routes as methods."""

import copy
import json
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import httpx

from ..errors import InvalidRequest, Overloaded, SpeechError
from ..utils.progress import Stopped
from ..utils.wire import (
    ALIASES,
    ENGINE,
    MODELS,
    NATIVE_RATE,
    PROBLEMS,
    PROBLEMS_HEADER,
    SEED_HEADER,
    SPEECH,
    TRANSCRIPT,
    VOICES,
)
from .address import authorization, base_url
from .errors import AccessRefused, ServerError, Unreachable, cause_of, launch_error, refusal
from .stream import CancellableRequest, EventStream, Stream

TIMEOUT = 600.0  # seconds, for an answer and for room in a full queue
FIRST_WAIT, LONGEST_WAIT = 0.1, 5.0
POLL_SECONDS = 0.25
MAX_POLLS_FOR_ERROR = 20  # a worker marks a launch as over before the supervisor records why


class Reply(NamedTuple):
    wav: bytes
    problem: str | None  # "runaway" or "silent", if a segment stayed so
    seed: int | None = None  # None from another engine's model


class Server:
    """Any number of threads may share one."""

    def __init__(self, endpoint: str, api_key: str | None = None) -> None:
        self.endpoint = base_url(endpoint)
        self.timeout = httpx.Timeout(TIMEOUT, connect=10)
        self._http = httpx.Client(
            base_url=self.endpoint,
            headers=authorization(api_key),
            # No keep-alive, because the server may close an idle connection just as it is reused.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )

    def impatient(self, seconds: float) -> Self:
        """The same connection, for calls that should give up after so long."""
        other = copy.copy(self)
        other.timeout = httpx.Timeout(seconds)
        return other

    def models(self) -> dict[str, str]:
        """The name of each model that runs on our engine, by its uid."""
        try:
            return {model["id"]: model["name"] for model in self._json("GET", MODELS)["models"]}
        except InvalidRequest:
            raise ServerError(f"{self.endpoint} lacks xinference-tts-plugin. Install it there, and restart.") from None

    def describe(self, model: str) -> dict[str, Any]:
        """What Xinference knows of a running model."""
        try:
            return self._json("GET", _child_path("/v1/models", model))
        except InvalidRequest as error:
            raise InvalidRequest(f"No model {model!r} is running at {self.endpoint}. Launch it. ({error})") from None

    def abilities(self, uid: str) -> dict[str, Any]:
        """The fields of a running model's `ModelInfo`."""
        return self._json("GET", _child_path(MODELS, uid))

    def launch(
        self,
        name: str,
        *,
        progress: Callable[[float], object] | None = None,
        stop: threading.Event | None = None,
        **options: Any,
    ) -> str:
        """Launch a model on our engine, and return its uid once it is ready. `progress` gets a fraction, 0 to 1.

        The options are those of Xinference's `launch_model`. A `model_path` is on the server's disk.
        Setting `stop` cancels the launch, which then raises `Stopped`.
        """
        fields = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in options.items()}
        fields |= {"model_name": name, "model_type": "audio", "model_engine": ENGINE}
        try:
            uid = self._json("POST", "/v1/models", params={"wait_ready": False}, json=fields)["model_uid"]
            self._wait_for_launch(name, uid, progress, stop or threading.Event())
        except (Unreachable, AccessRefused, Stopped):
            raise
        except SpeechError as error:
            raise launch_error(name, str(error)) from None
        return uid

    def terminate(self, uid: str) -> None:
        self.request("DELETE", _child_path("/v1/models", uid))

    def voices(self, uid: str | None = None) -> list[dict[str, Any]]:
        """The whole library, or else the names that one model can speak, "default" first."""
        return self._json("GET", VOICES, params={} if uid is None else {"model": uid})["voices"]

    def voice(self, name: str) -> dict[str, Any]:
        """A saved or built-in voice's details, with its recording's digest."""
        return self._json("GET", _child_path(VOICES, name))

    def recording(self, name: str) -> bytes:
        return self.request("GET", f"{_child_path(VOICES, name)}/recording").content

    def add_voice(self, name: str, recording: bytes, **details: Any) -> dict[str, Any]:
        """Save a voice, and return its details. They are `replace` and the fields of `Voice`, such as `transcript`."""
        fields = {**details, "name": name, "attributes": json.dumps(dict(details.get("attributes") or {}))}
        return self._json("POST", VOICES, data=fields, files={"recording": recording})

    def rename_voice(self, name: str, new: str) -> None:
        self.request("PATCH", _child_path(VOICES, name), json={"name": new})

    def set_transcript(self, name: str, transcript: str) -> None:
        self.request("PATCH", _child_path(VOICES, name), json={"transcript": transcript})

    def aliases(self) -> list[dict[str, Any]]:
        return self._json("GET", ALIASES)["aliases"]

    def add_alias(self, name: str, target: str, model: str | None = None) -> None:
        self.request("POST", ALIASES, json={"name": name, "target": target, "model": model})

    def delete_alias(self, name: str, model: str | None = None) -> None:
        self.request("DELETE", _child_path(ALIASES, name), params={} if model is None else {"model": model})

    def delete_voice(self, name: str) -> None:
        self.request("DELETE", _child_path(VOICES, name))

    def transcribe(self, recording: bytes, language: str | None = None) -> str:
        """What the server's Whisper hears in a clip."""
        fields = {"language": language} if language else {}
        return self._json("POST", TRANSCRIPT, data=fields, files={"recording": recording})["transcript"]

    def speak(self, model: str, text: str, options: Mapping[str, Any], stop: threading.Event | None = None) -> Reply:
        """A text as a whole WAV file. While the model's queue is full this waits. Setting `stop` hangs up."""
        body = _speech_body(model, text, options, "wav", stream=False)
        stop = stop or threading.Event()
        wait = FIRST_WAIT
        deadline = time.monotonic() + TIMEOUT
        while True:
            try:
                with closing(CancellableRequest()) as request, request.sending() as extensions:
                    request.close_on(stop)
                    response = self.request("POST", SPEECH, extensions=extensions, **body)
                break
            except Overloaded:
                if time.monotonic() > deadline or stop.wait(wait):
                    raise
                wait = min(2 * wait, LONGEST_WAIT)
        found = re.findall(r"(\w+)=[1-9]", response.headers.get(PROBLEMS_HEADER, ""))
        problem = next((kind for kind in PROBLEMS if kind in found), None)
        seed = response.headers.get(SEED_HEADER)
        return Reply(response.content, problem, None if seed is None else int(seed))

    def stream(self, uid: str, text: str, options: Mapping[str, Any]) -> Stream:
        """A text as 16-bit samples. Entering the result sends the request; a full queue is `Overloaded`."""
        options = {**options, "sample_rate": options.get("sample_rate") or NATIVE_RATE}
        body = _speech_body(uid, text, options, "pcm", stream=True)
        return Stream(self.endpoint, partial(self.request, "POST", SPEECH, **body))

    def stream_events(self, uid: str, text: str, options: Mapping[str, Any]) -> EventStream:
        """The same, and the result also learns which segments went wrong."""
        body = _speech_body(uid, text, {**options, "sample_rate": NATIVE_RATE}, "pcm", stream=True)
        body["json"] |= {"stream_format": "sse", "timestamps": True}
        return EventStream(self.endpoint, partial(self.request, "POST", SPEECH, **body))

    def request(self, method: str, path: str, *, stream: bool = False, **arguments: Any) -> httpx.Response:
        """The server's answer if it is a success, and otherwise one of our errors."""
        try:
            request = self._http.build_request(method, path, timeout=self.timeout, **arguments)
            response = self._http.send(request, stream=stream)
            if response.is_success:
                return response
            response.read()
        except httpx.RequestError as error:
            cause = cause_of(error)
            raise Unreachable(f"No answer from {self.endpoint} ({cause}). Check that Xinference runs there.") from error
        raise refusal(self.endpoint, response)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.close()

    def _json(self, method: str, path: str, **arguments: Any) -> Any:
        response = self.request(method, path, **arguments)
        try:
            return response.json()
        except ValueError:
            raise ServerError(f"{self.endpoint} does not answer as Xinference does. Check the address.") from None

    def _wait_for_launch(
        self, name: str, uid: str, progress: Callable[[float], object] | None, stop: threading.Event
    ) -> None:
        unexplained = 0
        while True:
            instances = self._json("GET", "/v1/models/instances", params={"model_name": name, "model_uid": uid})
            instance: dict[str, Any] = next(iter(instances), {"status": "TERMINATED"})
            replicas = instance.get("replica_statuses") or []
            for replica in replicas:
                if cause := replica.get("error_message"):
                    raise ServerError(cause)
            if instance["status"] in ("ERROR", "TERMINATED"):
                if (unexplained := unexplained + 1) > MAX_POLLS_FOR_ERROR:
                    raise ServerError("it was cancelled")
                time.sleep(POLL_SECONDS)
                continue
            # The first replica that is up marks the whole model as ready.
            ready = sum(part["status"] == "READY" for part in (instance, *replicas)) > instance["replica"]
            if stop.is_set() and (ready or replicas):  # any earlier, Xinference would not yet know what to cancel
                if ready:
                    self.terminate(uid)
                else:
                    self.request("POST", f"{_child_path('/v1/models', uid)}/cancel")
                raise Stopped(f"The launch of {name} was cancelled.")
            if progress is not None:
                progress(1.0 if ready else self._json("GET", f"{_child_path('/v1/models', uid)}/progress")["progress"])
            if ready:
                return
            time.sleep(POLL_SECONDS)


def _speech_body(model: str, text: str, options: Mapping[str, Any], container: str, *, stream: bool) -> dict[str, Any]:
    rest = dict(options)
    recording = rest.pop("prompt_speech", None)
    voice = rest.pop("voice", "")
    fields = {"model": model, "input": text, "voice": voice, "response_format": container, "stream": stream}
    fields["kwargs"] = json.dumps(rest)
    return {"json": fields} if recording is None else {"data": fields, "files": {"prompt_speech": recording}}


def _child_path(path: str, name: str) -> str:
    """Refuses a name that would turn the path into that of another route."""
    if not name.strip(".") or "/" in name:
        raise InvalidRequest(f"Invalid name {name[:80]!r}: it cannot be empty, be only dots or have a slash.")
    return f"{path}/{quote(name, safe='')}"
