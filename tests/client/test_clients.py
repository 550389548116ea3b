"""Our own clients, when either end stops in the middle."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import httpx
import pytest
from websockets.asyncio.server import serve

from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.agent import connect
from xinference_tts_plugin.client import HungUp, LaunchFailed, Server, Unreachable


async def endless_text():
    while True:
        yield "And more. "
        await asyncio.sleep(0)


async def whole_turn(connection):
    await connection.write("Hi.")
    async for event in connection:
        yield event


@pytest.mark.parametrize("politely", [False, True])
@pytest.mark.parametrize("read", [lambda c: c.speak("Hi."), lambda c: c.speak(endless_text()), whole_turn])
def test_a_server_that_goes_in_mid_turn_is_an_error(read, politely):
    heard = asyncio.Event()

    async def half_a_turn(peer):
        await peer.recv()
        await peer.send(json.dumps({"type": "settings", "sample_rate": 8000}))
        await peer.recv()
        await peer.send(b"ab")
        await heard.wait()
        if not politely:
            peer.transport.abort()

    async def main():
        async with (
            serve(half_a_turn, "127.0.0.1", 0, max_queue=None) as server,
            connect(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "m") as connection,
        ):
            with pytest.raises(Unreachable, match="has closed"):
                async for event in read(connection):
                    assert event == b"ab"
                    heard.set()

    asyncio.run(main())
    assert heard.is_set()


@pytest.mark.parametrize(("endpoint", "key"), [("127.0.0.1:1", None), ("http://127.0.0.1:1", "two\nlines")])
def test_a_bad_address_or_key_is_refused_before_connecting(endpoint, key):
    with pytest.raises(InvalidRequest):
        asyncio.run(connect(endpoint, "m", key).__aenter__())


@pytest.fixture
def awaited():
    """A whole file that another thread waits for: the server's end of it, what stops it, and its outcome."""
    stop = threading.Event()
    with (
        ThreadPoolExecutor() as pool,
        socket.create_server(("127.0.0.1", 0)) as listener,
        Server(f"http://127.0.0.1:{listener.getsockname()[1]}") as client,
    ):
        outcome = pool.submit(client.speak, "m", "Hi.", {}, stop)
        with listener.accept()[0] as connection:
            connection.settimeout(30)
            while not connection.recv(4096).endswith(b"}"):
                pass
            yield connection, stop, outcome


def test_stopping_hangs_up_on_a_whole_file(awaited):
    connection, stop, outcome = awaited
    stop.set()
    assert connection.recv(1) == b""
    assert isinstance(outcome.exception(30), HungUp)


def test_half_a_file_is_an_error(awaited):
    connection, _, outcome = awaited
    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nab")
    connection.close()
    assert isinstance(outcome.exception(30), Unreachable)


@pytest.mark.parametrize("ending", ["READY", "ERROR"])
def test_a_launch_lasts_until_every_replica_has_answered(ending):
    states = [["READY"], ["READY", "CREATING"], ["TERMINATED"], ["READY", ending]]

    def answer(request):
        if request.method == "POST":
            return httpx.Response(200, json={"model_uid": "tts"})
        replicas = [{"status": status, "error_message": status == "ERROR" and "No room"} for status in states.pop(0)]
        return httpx.Response(200, json=[{"status": replicas[0]["status"], "replica": 2, "replica_statuses": replicas}])

    with Server("http://127.0.0.1:9") as server:
        server._http._transport, server._http._mounts = httpx.MockTransport(answer), {}
        with pytest.raises(LaunchFailed, match="No room") if ending == "ERROR" else nullcontext():
            server.launch("Piper", replica=2)
    assert not states
