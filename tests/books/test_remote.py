import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import snapshot_download

from tests.books.test_producing import spoil_and_proof
from tests.support.whisper import MODEL, transcribe, word_error_rate
from xinference_tts_plugin import InvalidRequest, SynthesisFailed
from xinference_tts_plugin.books import Chapter, Document, Output, narrate
from xinference_tts_plugin.client import AccessRefused, HungUp, Server, Unreachable
from xinference_tts_plugin.synthesizers import ServedSynthesizer


@pytest.fixture
def scripted():
    """A client, the (status, headers, body) that its server will answer in turn, and the requests that it got."""
    answers, requests = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            status, headers, body = answers.pop(0)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        with Server(f"http://127.0.0.1:{http.server_port}/v1/", "sk-test") as client:
            yield client, answers, requests
        http.shutdown()


def test_a_full_queue_is_waited_out_and_problems_are_passed_on(scripted):
    client, answers, requests = scripted
    answers += [(429, {}, b""), (200, {"X-Speech-Problems": "runaway=0, silent=1", "X-Speech-Seed": "1"}, b"sound")]
    assert client.speak("m", "Hi.", {"voice": "anna", "seed": 1}) == (b"sound", "silent", 1)
    headers, body = requests[1]
    assert headers["Authorization"] == "Bearer sk-test"
    assert json.loads(body).items() >= {"voice": "anna", "stream": False, "kwargs": '{"seed": 1}'}.items()


@pytest.mark.parametrize(
    ("status", "error", "message"),
    [(400, InvalidRequest, "^Why$"), (401, AccessRefused, "API key"), (500, SynthesisFailed, "500: Why")],
)
def test_a_refusal_is_a_plain_error(scripted, status, error, message):
    client, answers, _ = scripted
    answers.append((status, {}, b'{"detail": "[address=127.0.0.1:1, pid=2] Why"}'))
    with pytest.raises(error, match=message):
        client.speak("m", "Hi.", {})


@pytest.mark.parametrize("name", ["", "..", "anna/recording"])
def test_a_name_cannot_lead_to_another_route(scripted, name):
    with pytest.raises(InvalidRequest, match="Invalid name"):
        scripted[0].delete_voice(name)


@pytest.fixture
def listening():
    """A stream that another thread reads, the server's end of it, and that thread's progress and outcome."""
    heard = threading.Event()

    def listen():
        with stream:
            for _ in stream:
                heard.set()

    with (
        ThreadPoolExecutor() as pool,
        socket.create_server(("127.0.0.1", 0)) as listener,
        Server(f"http://127.0.0.1:{listener.getsockname()[1]}") as client,
    ):
        stream = client.stream("m", "Hi.", {})
        outcome = pool.submit(listen)
        with listener.accept()[0] as connection:
            connection.settimeout(30)
            while not connection.recv(4096).endswith(b"}"):
                pass
            yield stream, connection, heard, outcome


FIRST_AUDIO = (
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nX-Speech-Seed: 1\r\nX-Sample-Rate: 8000\r\n\r\n2\r\nab\r\n"
)


def test_closing_a_stream_hangs_up_and_wakes_its_reader(listening):
    stream, connection, heard, outcome = listening
    connection.sendall(FIRST_AUDIO)
    assert heard.wait(30)
    stream.close()
    assert connection.recv(1) == b""
    assert outcome.exception(30) is None


def test_a_stream_can_be_closed_before_its_first_audio(listening):
    stream, connection, _, outcome = listening
    stream.close()
    assert connection.recv(1) == b""
    assert isinstance(outcome.exception(30), HungUp)


def test_a_stream_that_breaks_off_is_an_error(listening):
    _, connection, _, outcome = listening
    connection.sendall(FIRST_AUDIO)
    connection.close()
    assert isinstance(outcome.exception(30), SynthesisFailed)


def test_a_server_that_is_down_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with Server(address) as client, pytest.raises(Unreachable, match=f"No answer from {address}"):
            client.describe("m")


def test_a_book_is_read_through_xinference(server, served_piper, tmp_path):
    texts = "Please bring a warm coat.\n\nThe train leaves early.", "We will have dinner by the river."
    document = Document("Trip", None, None, tuple(map(Chapter, ("Going", "Coming"), texts)), None)
    with Server(server.endpoint) as client:
        with pytest.raises(InvalidRequest, match="No model 'absent' is running"):
            ServedSynthesizer(client, "absent")
        assert client.abilities("Piper")["sampling"].keys() == {"temperature"}
        arguments = document, ServedSynthesizer(client, "Piper"), Output(tmp_path / "trip.m4b"), tmp_path / "work"
        assert [narrate(*arguments, {}).spoken for _ in range(2)] == [3, 0]
        with pytest.raises(InvalidRequest, match="Unknown voice"):
            narrate(*arguments, {"voice": "nobody"})
    assert word_error_rate(" ".join(texts), transcribe((tmp_path / "trip.m4b").read_bytes())) < 0.15


def test_a_book_is_proofed_through_xinference(server, server_home, served_piper, tmp_path):
    (server_home / "whisper").symlink_to(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"]))

    def read(text, speaker, **settings):
        document = Document("Trip", None, "en", [Chapter("Going", text)])
        return narrate(document, speaker, Output(tmp_path / "trip.wav"), tmp_path / "work", {}, **settings)

    with Server(server.endpoint) as client:
        spoil_and_proof(read, ServedSynthesizer(client, "Piper"), tmp_path)
