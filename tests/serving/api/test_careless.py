"""Callers who read slowly, crowd in or send anything at all, against a real server."""

import json
import random
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import httpx
import pytest
from websockets.sync import client as websockets

from tests.docs.interface import request_options
from tests.support.server import MAX_REQUESTS, assert_every_place_comes_free, every_place, socket_url
from xinference_tts_plugin.utils.wire import SPEECH, VOICES

SHORT = {"model": "presets", "input": "Hello.", "max_new_tokens": 2, "response_format": "pcm", "seed": 1}
FIELDS = ["model", "input", "instructions", "response_format", "stream", "stream_format", "timestamps", "kwargs"]
ODD = [
    *(None, True, 0, -1, 0.5, 1e308, 10**30, float("nan"), float("inf")),
    *("", " ", "native", "\0", "a\ud83d", "a\r\nSet-Cookie: b", "../anna", "é" * 3000, '{"seed": [1]}', "[" * 5000),
    *([], [[]], ["a"], {}, {"id": 1}, {"id": "\ud83d"}, {"\ud83d": "\ud83d"}, json.loads("[" * 600 + "]" * 600)),
]


@pytest.fixture
def http(server, served_presets):
    with httpx.Client(base_url=server.endpoint, timeout=120, headers={"Content-Type": "application/json"}) as client:
        yield client


def test_those_admitted_finish_after_others_were_refused(server, http):
    with every_place(server) as admitted:
        assert [http.post(SPEECH, json=SHORT).status_code for _ in range(MAX_REQUESTS)] == [429] * MAX_REQUESTS
        for caller in admitted:
            caller.send(json.dumps({"type": "end"}))
        for caller in admitted:
            events = (json.loads(frame)["type"] for frame in caller if isinstance(frame, str))
            assert next(kind for kind in events if kind != "sentence") == "done"


def test_callers_who_stop_reading_hold_up_nobody_and_can_go_on(server, http):
    long = json.dumps(SHORT | {"input": "[pause 60s] Hello. " * 10})  # far more than the sockets can hold
    alone = http.post(SPEECH, json=SHORT).content
    with ExitStack() as stack:
        slow = []
        for _ in range(MAX_REQUESTS - 1):
            call = stack.enter_context(closing(HTTPConnection(server.host, server.port, timeout=120)))
            call.request("POST", SPEECH, long, {"Content-Type": "application/json"})
            call.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
            slow.append(call.getresponse())
        assert [http.post(SPEECH, json=SHORT).content for _ in range(3)] == [alone] * 3
        assert all(len(reply.read()) > 600 * 48000 for reply in slow)
    assert_every_place_comes_free(server)


def odd_fields(names):
    """Each value in some of the fields, and each field with some of the values."""
    rng = random.Random(0)
    pairs = [(name, value) for name in names for value in rng.sample(ODD, 8)]
    return pairs + [(name, value) for value in ODD for name in rng.sample(names, 4)]


def test_no_value_in_a_field_is_a_fault_of_the_server(server, http):
    faults = []
    for name, value in odd_fields([*FIELDS, *sorted(request_options() - {"max_new_tokens"}), "\ud83d"]):
        reply = http.post(SPEECH, content=json.dumps(SHORT | {name: value}))
        if reply.status_code not in ((400, 404) if name == "model" else (200, 400)):
            faults.append((name, repr(value)[:30], reply.status_code, reply.text[:100]))
    assert not faults
    assert_every_place_comes_free(server)


def test_nor_is_one_in_a_setting(server, served_presets):
    faults = []
    with websockets.connect(socket_url(server, "presets")) as caller:
        for name, value in odd_fields([*sorted(request_options()), "type", "\ud83d"]):
            for given in (value, None):
                caller.send(json.dumps({"type": "settings", name: given}))
                if (event := json.loads(caller.recv(60))).get("status", 400) != 400:
                    faults.append((name, repr(value)[:30], event))
    assert not faults


@pytest.mark.parametrize("value", ODD, ids=lambda value: ascii(value)[:20])
def test_nor_is_one_that_names_a_voice(http, value):
    reply = http.patch(f"{VOICES}/nobody", content=json.dumps({"name": value}))
    assert reply.status_code in (400, 404), reply.text


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"model": "presest", "voice": {"id": "anna"}}, 404, "No model 'presest'"),
        ({"model": "presest", "kwargs": {"seed": 1}}, 404, "No model 'presest'"),
        ({"speed": True}, 400, "speed true: it must be a number"),
        ({"seed": True}, 400, "seed true: it must be a number"),
        ({"kwargs": {"temperature": False}}, 400, "temperature false: it must be a number"),
        ({"voice": "nobody", "stream": False}, 400, "Unknown voice"),
    ],
)
def test_a_refusal_has_its_status_and_no_traceback(http, server_home, fields, status, cause):
    log = server_home / "server.log"
    before = log.stat().st_size
    reply = http.post(SPEECH, json={"model": "presets", "input": "Hi."} | fields)
    assert reply.status_code == status and cause in reply.json()["detail"]
    assert b"Traceback" not in log.read_bytes()[before:]
