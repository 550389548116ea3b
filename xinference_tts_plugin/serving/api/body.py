"""A request's body, as JSON or as a form, and what a speech request says in it."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any, Literal

from fastapi import Request
from pydantic import BaseModel, field_validator
from pydantic_core import from_json
from python_multipart import create_form_parser
from starlette.datastructures import UploadFile

from ...audio import FORMATS
from ...errors import InvalidRequest, unknown, validated
from ...text.characters import size
from ...utils.body_limit import TooLarge, limited, too_large
from ...utils.wire import NATIVE_RATE, PCM_RATE, SPEECH, absent
from . import access

MAX_BYTES = 64 * 2**20
MAX_JSON_BYTES = 16 * 2**20  # parsed, it can take twenty times as much
MAX_FIELDS = 100
MAX_WHOLE_BYTES = 250_000  # of text in a reply that is not streamed, and so held in memory: four hours of speech
_FORMS = ("multipart/form-data", "application/x-www-form-urlencoded")
_NOT_OPTIONS = ("model", "input", "request_id", "user")  # the last two only label a request
_REPLY_FIELDS = ("response_format", "stream_format", "timestamps")


@dataclass(frozen=True)
class Body:
    """Reading one leaves the request usable by another handler. Uploads stay in their temporary files."""

    fields: Mapping[str, Any]
    size: int
    limit: int

    @classmethod
    async def read(cls, request: Request) -> Body:
        limit = MAX_BYTES if _is_form(request) else min(MAX_BYTES, MAX_JSON_BYTES)
        exempt = partial(_is_for_another_engine, request) if request.url.path.endswith(SPEECH) else None
        receive = request.receive
        request._receive = limited(request, limit, exempt)  # this object keeps what it reads for the next handler
        try:
            if _is_form(request):
                form = await request.form(max_part_size=MAX_JSON_BYTES)
                sizes = (value.size or 0 if isinstance(value, UploadFile) else len(value) for value in form.values())
                return cls(dict(form), sum(sizes), limit)
            data = await request.body()
        finally:
            request._receive = receive
        return cls(json_object(data, "The body"), len(data), limit)

    def text(self, name: str) -> str:
        if not isinstance(value := self.fields.get(name), str):
            raise InvalidRequest(f"The body needs the field {name!r}, as text.")
        return value

    async def values(self) -> dict[str, Any]:
        """The fields, with each upload as bytes. Xinference may have read the body first, without our limit."""
        if self.size > self.limit:
            raise too_large(self.limit)
        return {
            name: await value.read() if isinstance(value, UploadFile) else value for name, value in self.fields.items()
        }


def _is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith(_FORMS)


async def _is_for_another_engine(request: Request, head: bytearray) -> bool:
    """Whether the start of a body names a model that is not ours, and to which our limit does not apply."""
    with suppress(ValueError):  # a malformed start, or an invalid uid, names no model
        uid = (await asyncio.to_thread(_complete_fields, request, bytes(head))).get("model")
        return isinstance(uid, str) and await access.find(request, uid) is None
    return False


def _complete_fields(request: Request, head: bytes) -> dict[str, Any]:
    if not _is_form(request):
        return parsed if isinstance(parsed := from_json(head, allow_partial=True), dict) else {}
    fields: list[Any] = []
    create_form_parser({"Content-Type": request.headers["content-type"].encode()}, fields.append, None).write(head)
    return {field.field_name.decode(): (field.value or b"").decode(errors="replace") for field in fields}


class _SpeechFields(BaseModel):
    """The fields that the route reads. Any other field is an option, which the model checks."""

    voice: str | None = None
    speed: float | None = None
    response_format: str | None = None
    format: str | None = None  # RAGFlow's name for it
    stream: bool | None = None
    stream_format: Literal["audio", "sse"] | None = None
    timestamps: bool | None = None
    kwargs: str | dict[str, Any] | None = None

    @field_validator("voice", mode="before")
    @classmethod
    def _custom_voice(cls, value: object) -> object:
        return value["id"] if isinstance(value, dict) and value.get("id") is not None else value


class _WordOption(BaseModel):
    word_timestamps: bool


@dataclass(frozen=True)
class SpeechBody:
    text: str
    options: Mapping[str, Any]  # by their names in Python; the model checks them
    container: str
    stream: bool
    events: bool = False
    timestamps: bool = False

    @classmethod
    async def parse(cls, body: Body) -> SpeechBody:
        values = {name: value for name, value in (await body.values()).items() if value not in (None, "")}
        fields = validated(_SpeechFields, values)
        container = (fields.response_format or fields.format or "mp3").lower()
        if container not in FORMATS:
            raise unknown("format", container, FORMATS)
        options = _options(fields, values)
        if options.get("sample_rate") == NATIVE_RATE:
            del options["sample_rate"]
        elif (rate := assumed_rate(container)) and options.get("sample_rate") in (None, ""):
            options["sample_rate"] = rate
        if wants_words(options):
            fields.timestamps = True
        text = body.text("input")
        stream = _streams(fields)
        if not stream and (length := size(text)) > MAX_WHOLE_BYTES:
            fix = "Ask for a stream, or send it in parts"
            raise TooLarge(f"A whole reply has at most {MAX_WHOLE_BYTES:,} bytes of text, not {length:,}. {fix}.")
        return cls(text, options, container, stream, fields.stream_format == "sse", bool(fields.timestamps))


def assumed_rate(container: str) -> int | None:
    """The rate that clients expect of a format with no header."""
    return PCM_RATE if container == "pcm" else FORMATS[container].rate


def wants_words(options: Mapping[str, Any]) -> bool:
    asked = options.get("word_timestamps")
    return not absent(asked) and validated(_WordOption, {"word_timestamps": asked}).word_timestamps


def _streams(fields: _SpeechFields) -> bool:
    if fields.stream_format == "sse":
        if fields.stream is False:
            raise InvalidRequest("stream_format 'sse' is a stream, but stream is false. Leave one of them out.")
        return True
    if fields.timestamps and fields.stream:
        raise InvalidRequest("A stream of plain audio has no room for timestamps. Set stream_format to 'sse'.")
    return not fields.timestamps and fields.stream is not False


def _options(fields: _SpeechFields, values: Mapping[str, Any]) -> dict[str, Any]:
    kwargs = fields.kwargs or {}
    options = json_object(kwargs, "The field 'kwargs'") if isinstance(kwargs, str) else dict(kwargs)
    options.pop("request_id", None)  # Xinference's own, which its route does not pass on either
    top_level = {key: value for key, value in values.items() if key not in (*_NOT_OPTIONS, *_SpeechFields.model_fields)}
    if len(top_level) + len(options) > MAX_FIELDS:
        raise InvalidRequest(f"The body has more than {MAX_FIELDS} fields, and no model has that many options.")
    for name in top_level:
        if not name.startswith("word") and get_close_matches(name[:80], _REPLY_FIELDS, cutoff=0.8):
            raise unknown("field", name, _REPLY_FIELDS)  # the model could not suggest these
    # Clients fill in an empty voice and a speed of 1.0, which must not count as options that the caller gave.
    top_level |= {"voice": (fields.voice or "").strip(), "speed": None if fields.speed == 1.0 else fields.speed}
    for name, value in top_level.items():
        if value not in (None, ""):
            if options.get(name) is not None:
                raise InvalidRequest(f"{name} is given both as a field and inside kwargs. Leave one of them out.")
            options[name] = value
    if (instructions := options.pop("instructions", None)) not in (None, ""):
        if options.get("instruct"):
            raise InvalidRequest("instructions is OpenAI's name for instruct, and both are given. Leave one out.")
        options["instruct"] = instructions
    # A caller's text must never name a file on the server.
    if not isinstance(options.get("prompt_speech"), bytes | None):
        raise InvalidRequest("Send prompt_speech as an uploaded file, in a multipart body.")
    return options


def json_object(text: str | bytes, what: str) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{what} is not valid JSON: {error}.") from None
    if not isinstance(parsed, dict):
        raise InvalidRequest(f"{what} must be a JSON object.")
    return parsed
