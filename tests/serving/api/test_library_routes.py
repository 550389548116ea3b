"""The voice and model routes under Xinference's real authentication, in this process."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from xinference.api.oauth2.advanced.auth_service import INITIAL_ADMIN_PERMISSIONS, AdvancedAuthService

from tests.serving.api.test_routes import client
from xinference_tts_plugin.serving.api import routes, voices
from xinference_tts_plugin.utils.wire import ALIASES, MODELS, SPEECH, TRANSCRIPT, VOICES
from xinference_tts_plugin.voices import Library, Voice

ROUTES = [(method, path.format(uid="ours", name="anna")) for method, path, _, _ in routes.ROUTES]


@pytest.fixture(autouse=True)
def library(tmp_path, monkeypatch, clip):
    monkeypatch.setenv("XINFERENCE_TTS_HOME", str(tmp_path))
    monkeypatch.setattr(voices, "transcribe", lambda recording, language: f"{len(recording)} bytes")
    Library().add(Voice("anna", clip, transcript="A recording."))
    return Library()


@pytest.fixture
def auth(tmp_path):
    return AdvancedAuthService(str(tmp_path / "auth.db"), "signing" * 8, "encrypting" * 8)


def login(auth, *permissions):
    name = f"user{auth.db.user_count()}"
    user = auth.db.create_user(name, None, permissions=[*permissions])
    return auth.create_access_token(user, name, [*permissions])


def key(auth, uid=None):
    owner = auth.db.create_user(f"user{auth.db.user_count()}", None, permissions=["admin"])
    limits = uid and [{"permission_type": "model_id", "permission_value": uid}]
    return auth.create_api_key_for_user(owner, f"key{owner}", model_permissions=limits)["key"]


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_route_needs_its_permission(auth, clip, method, path):
    http = client(keys=auth)
    writes = method != "GET" and path != TRANSCRIPT
    needed = "models:write" if writes else "models:read"
    body = {"POST": {"data": {"name": "ben"}, "files": {"recording": clip}}, "PATCH": {"json": {"name": "ben"}}}

    if path.startswith(ALIASES):
        body = {"POST": {"json": {"name": "ben", "target": "anna"}}}
        Library().alias("anna", "clara", "ours")
        path += "?model=ours" * (method == "DELETE")

    def status(token):
        return http.request(method, path, headers=bearer(token), **body.get(method, {})).status_code

    assert status(None) == status("sk-wrong") == 401
    assert status(login(auth, *{*INITIAL_ADMIN_PERMISSIONS} - {"admin", needed})) == 403
    assert status(key(auth)) == status(key(auth, "ours")) == (403 if writes else 200)
    if path != MODELS:
        assert status(key(auth, "other")) == 403
    assert status(login(auth, needed)) in (200, 201, 204)


def test_an_operator_can_list_names_and_nothing_else_without_a_key(auth, monkeypatch):
    monkeypatch.setenv(routes.PUBLIC_VOICE_NAMES, "1")
    http = client(keys=auth)
    listed = http.get(VOICES).json()["voices"]
    assert {"id": "anna", "name": "anna"} in listed
    assert all(voice.keys() == {"id", "name"} for voice in listed)
    assert "transcript" in http.get(VOICES, headers=bearer(key(auth))).json()["voices"][0]
    assert http.get(VOICES, headers=bearer("sk-wrong")).status_code == 401
    for method, path in {*ROUTES, ("GET", f"{VOICES}?model=ours")} - {("GET", VOICES)}:
        assert http.request(method, path).status_code == 401


@pytest.mark.parametrize("asked", [{}, {"stream_format": "sse"}, {"timestamps": True}])
def test_every_kind_of_speech_needs_a_key_for_its_model(auth, asked):
    http, body = client(keys=auth), {"model": "ours", "input": "Hi.", **asked}
    tokens = None, "sk-wrong", login(auth, "models:list"), key(auth, "other"), key(auth, "ours")
    statuses = [http.post(SPEECH, json=body, headers=bearer(token)).status_code for token in tokens]
    assert statuses == [401, 401, 403, 403, 200]


def test_a_limited_key_stays_limited_if_xinference_stops_noting_it_on_the_request(auth):
    class Forgetful:
        validate_model_access = staticmethod(auth.validate_model_access)

        async def __call__(self):
            pass

    http, other = client(keys=Forgetful()), bearer(key(auth, "other"))
    assert http.get(MODELS, headers=other).json() == {"models": []}
    for headers in other, {}:
        assert http.get(f"{VOICES}/anna/recording", headers=headers).status_code == 403
    assert http.get(f"{VOICES}/anna/recording", headers=bearer(key(auth, "ours"))).status_code == 200


@pytest.mark.parametrize("path", [path for method, path in ROUTES if method == "GET"])
def test_an_auth_service_that_cannot_check_a_model_s_access_refuses(path):
    async def lets_everybody_in():
        pass

    reply = client(keys=lets_everybody_in).get(path, headers=bearer("sk-any"))
    assert reply.status_code == 500
    assert "validate_model_access" in reply.json()["detail"]


def test_a_key_sees_only_its_own_models(auth):
    http, ours, other = client(keys=auth), bearer(key(auth, "ours")), bearer(key(auth, "other"))
    assert http.get(MODELS, headers=ours).json() == {"models": [{"id": "ours", "name": "ours"}]}
    assert http.get(MODELS, headers=other).json() == {"models": []}
    assert http.get(f"{VOICES}?model=ours", headers=other).status_code == 403


@pytest.mark.parametrize(
    ("method", "path", "sent", "status", "cause"),
    [
        ("GET", "/ana", {}, 404, "Did you mean 'anna'"),
        ("GET", "/ana/recording", {}, 404, "Unknown voice"),
        ("DELETE", "/ana", {}, 404, "Unknown voice"),
        ("PATCH", "/ana", {"json": {"name": "ben"}}, 404, "Unknown voice"),
        ("GET", "?model=other", {}, 404, "No model 'other' is running"),
        ("DELETE", "/clara", {}, 400, "built in"),
        ("PATCH", "/anna", {"json": {"name": "<b>"}}, 400, "Invalid name"),
        ("POST", "", {"json": {"name": "ben", "recording": "me.wav"}}, 400, "as an uploaded file"),
        ("POST", "/_transcript", {"files": {"recording": b"not audio"}}, 400, "not audio"),
    ],
)
def test_a_bad_request_gets_its_status(method, path, sent, status, cause):
    reply = client().request(method, VOICES + path, **sent)
    assert reply.status_code == status
    assert cause in reply.json()["detail"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "ANNA"}, "already a voice"),
        ({"name": ""}, "Invalid name"),
        ({"seed": "x"}, "Invalid seed"),
        ({"attributes": "[1]"}, "Invalid attributes"),
        ({"attributes": '{"a": [1]}'}, "Invalid attributes"),
        ({"transcrip": "Hi."}, "Did you mean 'transcript'"),
    ],
)
def test_a_bad_voice_is_not_saved(library, clip, fields, cause):
    before = library.list()
    reply = client().post(VOICES, data={"name": "ben"} | fields, files={"recording": clip})
    assert reply.status_code == 400
    assert cause in reply.json()["detail"]
    assert library.list() == before


def test_a_recording_is_typed_by_its_content_and_not_by_its_upload(clip):
    http = client()
    saved = http.post(VOICES, data={"name": "clara"}, files={"recording": ("a.html", clip, "text/html")}).json()
    assert (saved["kind"], saved["digest"]) == ("saved", hashlib.sha256(clip).hexdigest())
    assert http.get(f"{VOICES}/clara").json() == saved
    assert http.get(f"{VOICES}/miles").json()["kind"] == "built-in"
    for name, kind in ("clara", "audio/wav"), ("miles", "audio/ogg"):
        headers = http.get(f"{VOICES}/{name}/recording").headers
        assert (headers["Content-Type"], headers["X-Content-Type-Options"]) == (kind, "nosniff")


def test_a_damaged_voice_is_listed_and_can_be_deleted(library):
    http = client()
    (library.folder / "broken.voice").write_bytes(b"{")
    assert [voice["id"] for voice in http.get(VOICES).json()["voices"] if voice["problem"]] == ["broken.voice"]
    assert http.delete(f"{VOICES}/broken.voice").status_code == 204
    assert not any(voice.problem for voice in library.list())


def test_clips_are_transcribed_in_turn_while_other_routes_answer(monkeypatch, clip):
    begun, finish = threading.Semaphore(0), threading.Event()

    def transcribe(recording, language):
        begun.release()
        return str(finish.wait(60))

    monkeypatch.setattr(voices, "transcribe", transcribe)
    with client() as http, ThreadPoolExecutor() as pool:
        replies = [pool.submit(http.post, TRANSCRIPT, files={"recording": clip}) for _ in range(2)]
        assert begun.acquire(timeout=60)
        assert http.post(TRANSCRIPT, files={"recording": b"not audio"}).status_code == 400
        assert not begun.acquire(timeout=0.3)
        finish.set()
        assert [reply.result().json() for reply in replies] == [{"transcript": "True"}] * 2
