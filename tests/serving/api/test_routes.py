"""Xinference's real speech route with ours in place, in this process. Only the cluster behind it is a stand-in."""

import asyncio
import json
from dataclasses import asdict
from types import SimpleNamespace

import httpx
import pytest
from fastapi import APIRouter, FastAPI, HTTPException, Request
from fastapi.security import SecurityScopes
from fastapi.testclient import TestClient
from xinference.api.restful_api import RESTfulAPI
from xinference.api.routers import audio

from xinference_tts_plugin.errors import SynthesisFailed
from xinference_tts_plugin.pipeline.request_pipeline import Timings
from xinference_tts_plugin.serving.api import body, replicas, routes
from xinference_tts_plugin.serving.replica.messages import AudioChunk, ModelDetails, ReplicaRequest
from xinference_tts_plugin.serving.xinference import internals

PATH = "/v1/audio/speech"
TIMINGS = asdict(Timings(first_audio=0.1, total=0.2, audio=1.0, stages={}, underruns=0))


class Stream:
    """A replica's stream, which breaks down after its first audio if the text is "Fail."."""

    def __init__(self, tts_request):
        self.fails = tts_request.text == "Fail."
        self.chunks = [AudioChunk(b"au", (), 1, 24000), AudioChunk(b"dio", (), 1, 24000, TIMINGS)]

    async def __anext__(self):
        if self.fails and self.chunks[0].last:
            raise SynthesisFailed("The device is gone.")
        return self.chunks.pop(0).pack()

    async def destroy(self):
        pass


class Cluster:
    """A supervisor and its models: "ours" on our engine, and others that answer with what they were asked."""

    uid = b"model"

    async def describe_model(self, uid):
        return {"model_name": uid, "model_engine": "tts-plugin" if uid == "ours" else None}

    async def list_models(self):
        return {uid: await self.describe_model(uid) for uid in ("ours", "other")}

    async def get_instance_info(self, name, uid):
        return [{"model_uid": uid}]

    async def model_details(self, names, directory):
        return ModelDetails({}, {})

    async def get_model(self, uid):
        return self

    async def speech(self, tts_request=None, **asked):
        if tts_request is None:
            return repr(asked).encode()
        return Stream(tts_request) if tts_request.live else AudioChunk(b"audio", (), 1, 24000, TIMINGS).pack()

    async def cancel_stream(self, tts_request):
        pass

    async def decrease_serve_count(self):
        self.released = True


class Keys:
    """A key is the name of the one model that it may use."""

    async def __call__(self, request: Request, scopes: SecurityScopes):
        if "authorization" not in request.headers or scopes.scopes != ["models:read"]:
            raise HTTPException(401)

    def validate_model_access(self, token, uid, kind):
        return (token, kind) == (uid, "audio")


class Api(RESTfulAPI):
    def __init__(self, keys):
        self._app, self._router = FastAPI(), APIRouter()
        self._app.state.api = self
        self._auth_service = self._advanced_auth_service = keys

    async def _get_supervisor_ref(self):
        return Cluster()

    async def _report_error_event(self, uid, content):
        pass


def client(plugin=True, keys=None):
    api = Api(keys)
    if plugin:
        routes.register(internals.Api(api))
    audio.register_routes(api)
    api._app.include_router(api._router)
    return TestClient(api._app, raise_server_exceptions=False)


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        ({"json": {"model": "other", "input": "", "voice": "", "kwargs": '{"a": 1}', "response_format": "m4a"}}, 200),
        ({"json": {"input": "x" * 2000, "model": "other", "stream_format": "?", "voice": "a"}}, 200),
        ({"data": {"model": "other", "input": "Hi."}, "files": {"prompt_latent": b"\0" * 2000}}, 200),
        ({"data": {"model": "other", "input": "Hi.", "prompt_speech": "not a file"}}, 422),
        ({"json": {"model": "other", "input": "Hi.", "kwargs": "{"}}, 500),
    ],
)
def test_another_model_s_request_is_untouched(sent, status, monkeypatch):
    monkeypatch.setattr(body, "MAX_BYTES", 100)
    with_us, without = (client(plugin).post(PATH, **sent) for plugin in (True, False))
    assert with_us.status_code == without.status_code == status
    assert (with_us.headers, with_us.content) == (without.headers, without.content)


@pytest.mark.parametrize(("key", "status"), [(None, 401), ("other", 403), ("ours", 200)])
def test_a_caller_needs_a_key_for_the_model(key, status):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    reply = client(keys=Keys()).post(PATH, json={"model": "ours", "input": "Hi."}, headers=headers)
    assert reply.status_code == status


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        (b'{"model": "ours"', 400, "not valid JSON"),
        (b"\xff\xfe\xfd", 400, "not valid JSON"),
        (b"[]", 400, "must be a JSON object"),
        (b'{"input": "Hi."}', 400, "needs the field 'model'"),
        ({"input": 7}, 400, "needs the field 'input'"),
        ({"stream": "perhaps"}, 400, "Invalid stream"),
        ({"kwargs": [1]}, 400, "Invalid kwargs"),
        ({"voice": {"name": "anna"}}, 400, "Invalid voice"),
        ({"stream_format": "json"}, 400, "'audio' or 'sse'"),
        ({"stream_format": "sse", "stream": False}, 400, "stream is false"),
        ({"timestamps": True, "stream": True}, 400, "Set stream_format to 'sse'"),
        ({"respons_format": "wav"}, 400, "Did you mean 'response_format'"),
        ({"instructions": "Calm.", "instruct": "Loud."}, 400, "both are given"),
        ({"prompt_speech": "clip.wav"}, 400, "uploaded file"),
        ({"kwargs": "{"}, 400, "'kwargs' is not valid JSON"),
        ({"kwargs": '{"voice": 7}'}, 400, "voice must be a name"),
        ({"speed": 2, "kwargs": '{"speed": 3}'}, 400, "both as a field and inside kwargs"),
        ({"input": "x" * 1000}, 413, "the limit is 1,000"),
        ({"input": "字" * 40, "stream": False}, 413, "at most 100 bytes of text, not 120. Ask for a stream"),
        (dict.fromkeys(map(str, range(101)), 1) | {"input": ""}, 400, "more than 100 fields"),
    ],
)
def test_a_bad_body_is_refused_with_the_cause(sent, status, cause, monkeypatch):
    monkeypatch.setattr(body, "MAX_JSON_BYTES", 1000)
    monkeypatch.setattr(body, "MAX_WHOLE_BYTES", 100)
    content = sent if isinstance(sent, bytes) else json.dumps({"model": "ours", "input": "Hi."} | sent)
    reply = client().post(PATH, content=content, headers={"Content-Type": "application/json"})
    assert reply.status_code == status
    assert cause in reply.json()["detail"] == reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("kind", "start"),
    [
        ("application/json", b'{"model": "ours", "input": "'),
        ("application/json", b'{"input": "'),
        ("application/json", b'{"kwargs": {"model": "other"}, "model": "ours", "input": "'),
        ("application/json", b'{"model": ["other"], "input": "'),
        ("application/json", b'not JSON "model": "other"'),
        ("multipart/form-data; boundary=b", b'--b\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n'),
    ],
)
def test_an_oversized_body_is_not_read_to_its_end(kind, start, monkeypatch):
    monkeypatch.setattr(body, "MAX_BYTES", 1000)
    blocks = iter([start, *[b"x" * 100] * 100])

    async def content():
        for block in blocks:
            yield block

    async def post():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(client().app), base_url="http://test") as http:
            return await http.post(PATH, content=content(), headers={"Content-Type": kind})

    assert asyncio.run(post()).status_code == 413
    assert len([*blocks]) == 90


@pytest.mark.parametrize("model", ["ours", "other"])
def test_speech_does_not_depend_on_where_xinference_keeps_its_api_object(model):
    http = client()
    del http.app.state.api
    assert http.post(PATH, json={"model": model, "input": "Hi.", "stream": False}).status_code == 200


def test_a_failure_to_add_our_routes_leaves_the_speech_route_alone(monkeypatch):
    api = Api(None)
    monkeypatch.setattr(routes, "ROUTES", [*routes.ROUTES, "a broken entry"])
    with pytest.raises(ValueError, match="unpack"):
        routes.register(internals.Api(api))
    assert api.create_speech.__func__ is RESTfulAPI.create_speech
    assert not api._app.user_middleware


@pytest.mark.parametrize("stream_format", ["audio", "sse"])
def test_a_failure_in_mid_stream_never_ends_the_body(stream_format):
    app, sent = client().app, []

    async def watched(scope, receive, send):
        async def note(message):
            sent.append(message)
            await send(message)

        await app(scope, receive, note)

    with pytest.raises(SynthesisFailed):
        TestClient(watched).post(PATH, json={"model": "ours", "input": "Fail.", "stream_format": stream_format})
    start, *parts = sent
    assert start["status"] == 200
    assert all(part["more_body"] for part in parts)
    if stream_format == "sse":
        delta, error = (json.loads(part["body"].removeprefix(b"data: ")) for part in parts)
        assert (delta["type"], error["type"]) == ("speech.audio.delta", "error")
        assert error["error"]["message"] == "The device is gone."
    else:
        assert [part["body"] for part in parts] == [b"au"]


def test_a_stream_that_opens_after_its_caller_has_gone_is_released():
    async def hang_up_early():
        called, answered, destroyed = asyncio.Event(), asyncio.Event(), asyncio.Event()

        async def destroy():
            destroyed.set()

        async def speech(**asked):
            called.set()
            await answered.wait()
            return SimpleNamespace(destroy=destroy)

        replica = Cluster()
        replica.speech = speech
        request = ReplicaRequest("Hi.", {}, None, "pcm", live=True)
        reading = asyncio.ensure_future(anext(replicas.chunks(replica, request)))
        await called.wait()
        reading.cancel()
        await asyncio.sleep(0)
        answered.set()
        await asyncio.wait([reading])
        assert reading.cancelled()
        assert destroyed.is_set()
        assert replica.released

    asyncio.run(hang_up_early())
