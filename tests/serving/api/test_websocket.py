"""The WebSocket for agents: on the real server, and under Xinference's real authentication in this process."""

import asyncio
import json
import subprocess
import sys
import threading
import wave
from contextlib import ExitStack, aclosing
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_network
from pathlib import Path

import pytest
from starlette.websockets import WebSocketDisconnect
from websockets.sync import client as websockets
from xinference.api.oauth2.advanced.auth_service import AdvancedAuthService
from xinference.api.restful_api import RESTfulAPI

from tests.serving.api.test_library_routes import bearer, key, login
from tests.serving.api.test_routes import client
from tests.support.server import MAX_REQUESTS, assert_every_place_comes_free, every_place, socket_url
from tests.support.timing import ENDLESS_FRAMES, ENDLESS_TEXT
from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.agent import connect
from xinference_tts_plugin.serving.api.websocket import MAX_MESSAGE, MAX_TURNS, MAX_WAITING
from xinference_tts_plugin.utils.wire import SOCKET
from xinference_tts_plugin.voices import Library

ENDINGS = ("done", "error", "interrupted")


class Socket:
    """The bare protocol."""

    def __init__(self, socket):
        self.socket = socket

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def say(self, *pieces):
        for piece in pieces:
            self.send("text", text=piece)
        self.send("end")

    def until(self, *kinds):
        """The audio and the events, up to one of these kinds or else the end of a turn."""
        audio, events = b"", []
        while not events or events[-1]["type"] not in (*kinds, *ENDINGS):
            if isinstance(frame := self.socket.recv(60), bytes):
                audio += frame
            else:
                events.append(json.loads(frame))
        return audio, events

    def next(self, *kinds):
        return self.until(*kinds)[1][-1]


@pytest.fixture
def dial(server, served_piper):
    with ExitStack() as stack:
        yield lambda uid="Piper": Socket(
            stack.enter_context(websockets.connect(socket_url(server, uid), max_queue=None))
        )


def test_speech_and_its_timing_come_before_the_text_ends(dial):
    socket = dial()
    for piece in "Good mor", "ning to you. ", "And then we ", "went on":
        socket.send("text", text=piece)
    first, (started, sentence) = socket.until("sentence")
    assert (started["turn"], started["sample_rate"]) == (1, 24000)
    assert (sentence["source"], sentence["start"], sentence["problem"]) == ("Good morning to you.", 0, None)
    assert sentence["end"] == pytest.approx(len(first) / 48000) and sentence["end"] > 0.5

    socket.send("flush")
    second, (flushed,) = socket.until("sentence")
    assert flushed["source"] == "And then we went on"
    assert sentence["end"] < flushed["start"] < flushed["end"] == pytest.approx(len(first + second) / 48000)
    socket.send("end")
    assert socket.next()["timings"]["audio"] == flushed["end"]


def test_turns_that_are_sent_ahead_keep_their_order_seed_and_settings(dial):
    socket = dial()
    socket.say("One.")
    socket.say("Two.")
    (_, one), (_, two) = socket.until(), socket.until()
    assert [(events[1]["turn"], events[1]["source"]) for events in (one, two)] == [(1, "One."), (2, "Two.")]
    socket.send("settings", sample_rate=8000)
    assert socket.next("settings")["seed"] == one[0]["seed"] == two[0]["seed"]
    socket.say("Three.")
    audio, events = socket.until()
    assert events[1]["end"] == pytest.approx(len(audio) / 16000)


def test_an_interrupt_drops_every_turn_and_frees_its_place(dial, served_presets):
    socket = dial("presets")
    socket.send("settings", max_new_tokens=ENDLESS_FRAMES)
    for turn in range(1, 2 * MAX_REQUESTS + 2, 2):
        socket.say(ENDLESS_TEXT)
        socket.send("text", text="This turn waits")
        assert socket.next("started")["turn"] == turn
        assert isinstance(socket.socket.recv(60), bytes)
        socket.send("interrupt")
        assert socket.next() == {"type": "interrupted", "turns": [turn, turn + 1]}
    socket.send("settings", max_new_tokens=4)
    assert json.loads(socket.socket.recv(60))["type"] == "settings"
    socket.say("Hello.")
    assert socket.next()["type"] == "done"


def test_a_full_model_says_when_to_retry_and_a_dropped_connection_makes_room(dial, server, served_presets):
    socket = dial("presets")
    with every_place(server) as holders:
        socket.send("text", text="One too many")
        refusal = socket.next("started")
        assert (refusal["status"], refusal["retry_after"], refusal["turn"]) == (429, 1, 1)
        for holder in holders:
            holder.close_socket()
    assert_every_place_comes_free(server)


@pytest.mark.parametrize("tag", [("[voi", "ce side", "]"), ("<voi", 'ce name="side', '">')])
def test_a_tag_that_is_cut_across_pieces_names_a_voice_of_the_library(dial, served_presets, tag):
    socket = dial("presets")
    socket.send("settings", max_new_tokens=4)
    socket.next("settings")
    Library().alias("sidekick", "default")
    try:
        for name, ending in ("kick", "done"), ("car", "error"):
            socket.send("text", text=f"Hello there. So {tag[0]}")
            socket.send("text", text=tag[1])
            socket.next("started")
            socket.say(f"{name}{tag[2]} Hi.")
            assert (last := socket.next())["type"] == ending
    finally:
        Library().unalias("sidekick")
    assert last["status"] == 400 and "Unknown voice 'sidecar'" in last["message"]


def test_a_bad_message_leaves_the_connection_usable(dial):
    socket = dial()
    for message, status, cause in [
        (b"\0", 400, "binary"),
        ("{", 400, "not valid JSON"),
        ("[]", 400, "JSON object"),
        (" " * (MAX_MESSAGE + 1), 413, "the limit is"),
        ({"type": "flsh"}, 400, "Did you mean 'flush'"),
        ({"type": "text", "text": 7}, 400, "as a string"),
        ({"type": "text", "text": "Hi.", "voice": "a"}, 400, "no field 'voice'"),
        ({"type": "text", "text": "a" * (MAX_WAITING + 1)}, 413, "more turns"),
        ({"type": "settings", "sped": 2}, 400, "Did you mean 'speed'"),
        ({"type": "settings", "speed": 99}, 400, "Invalid speed"),
        ({"type": "settings", "voice": "nobody"}, 400, "Unknown voice"),
        ({"type": "settings", "voice": 7}, 400, "must be a name"),
        ({"type": "settings", "prompt_speech": "me.wav"}, 400, "base64"),
    ]:
        socket.socket.send(json.dumps(message) if isinstance(message, dict) else message)
        error = socket.next("settings")
        assert (error["status"], error["turn"]) == (status, None) and cause in error["message"]
    socket.say("[pause soon]", "The rest of this turn is dropped.")
    error = socket.next()
    assert (error["status"], error["turn"]) == (400, 1)
    socket.say("Hello.")
    assert [event["type"] for event in socket.until()[1]] == ["started", "sentence", "done"]


def test_the_client_recovers_from_a_turn_that_is_left_or_fails(server, served_piper):
    async def broken():
        yield "Hello"
        raise OSError("The chat model has gone.")

    async def talk():
        with pytest.raises(InvalidRequest, match="Unknown voice"):
            await connect(server.endpoint, "Piper", voice="nobody").__aenter__()
        async with connect(server.endpoint, "Piper") as speech:
            async with aclosing(speech.speak("This is left. " * 5)) as events:
                await anext(events)
            with pytest.raises(OSError, match="has gone"):
                [event async for event in speech.speak(broken())]
            return [event async for event in speech.speak("Goodbye.") if isinstance(event, dict)]

    assert [event.get("source") for event in asyncio.run(talk())] == [None, "Goodbye.", None]


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        for delta in {"role": "assistant"}, {"content": "Light is scat"}, {"content": "tered."}:
            self.wfile.write(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")


@pytest.mark.parametrize("scripted", [True, False])
def test_the_example_writes_a_reply(server, served_piper, tmp_path, scripted):
    line = [sys.executable, Path(__file__).parents[3] / "examples/agent.py", "Piper", "--endpoint", server.endpoint]
    with HTTPServer(("127.0.0.1", 0), Chat) as chat:
        if not scripted:
            threading.Thread(target=chat.handle_request, daemon=True).start()
            line += ["--chat", f"http://127.0.0.1:{chat.server_port}/v1", "--chat-model", "any"]
        run = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert ("Air scatters" if scripted else "Light is scattered.") in run.stdout, run.stderr
    with wave.open(str(tmp_path / "reply.wav")) as file:
        assert file.getnframes() > file.getframerate() / 2


@pytest.fixture
def auth(tmp_path):
    return AdvancedAuthService(str(tmp_path / "auth.db"), "signing" * 8, "encrypting" * 8)


def in_process(auth, uid="ours", **handshake):
    http = client(keys=auth)
    http.app.state.api._uid_to_model_name = {}
    return http.websocket_connect(f"{SOCKET}?model={uid}", **handshake)


def status(auth, uid="ours", **handshake):
    with in_process(auth, uid, **handshake) as socket:
        socket.send_json({"type": "interrupt"})
        if (event := socket.receive_json())["type"] == "interrupted":
            return 200
        with pytest.raises(WebSocketDisconnect):
            socket.receive_json()
        return event["status"]


def as_browser(token):
    return {"subprotocols": ["xinference-tts", *([f"bearer.{token}"] if token else [])]}


@pytest.mark.parametrize("showing", [lambda token: {"headers": bearer(token)}, as_browser], ids=["header", "browser"])
def test_a_caller_needs_a_key_for_the_model(auth, showing):
    tokens = None, "sk-wrong", login(auth, "models:list"), key(auth, "other")
    assert [status(auth, **showing(token)) for token in tokens] == [401, 401, 403, 403]
    tokens = key(auth), key(auth, "ours"), login(auth, "models:read")
    assert [status(auth, **showing(token)) for token in tokens] == [200, 200, 200]
    assert status(auth, "other", **showing(key(auth))) == 404
    assert status(auth, "", **showing(key(auth))) == 400


def test_the_list_of_allowed_addresses_holds(monkeypatch):
    assert status(None) == 200
    monkeypatch.setattr(RESTfulAPI, "_allowed_ip_list", [ip_network("192.0.2.0/24")])
    assert status(None) == 403


def test_each_turn_needs_the_permission_anew(auth):
    with in_process(auth, headers=bearer(login(auth, "models:read"))) as socket:
        socket.send_json({"type": "interrupt"})
        assert socket.receive_json()["type"] == "interrupted"
        auth.db.update_user(1, enabled=0)
        socket.send_json({"type": "end"})
        assert socket.receive_json()["status"] in (401, 403)


def test_only_so_many_turns_wait(dial, served_presets):
    socket = dial("presets")
    socket.send("settings", max_new_tokens=ENDLESS_FRAMES)
    socket.say(ENDLESS_TEXT)
    for _ in range(MAX_TURNS - 1):
        socket.say("This turn waits.")
    socket.send("end")
    refusal = socket.next()
    assert (refusal["status"], refusal["turn"]) == (429, None)
    socket.send("interrupt")
    assert len(socket.next()["turns"]) == MAX_TURNS
