"""One real Xinference server for the whole test session, the models on it, and a browser.

A launch takes many seconds, so share these models wherever a test can.
"""

import json
import os
import shutil
import subprocess
import sysconfig
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest
from websockets.sync import client as websockets

from tests.support.hub import Hub
from tests.support.timing import until
from xinference_tts_plugin.engine.loop import MAX_SILENCE
from xinference_tts_plugin.serving.launcher import LocalServer
from xinference_tts_plugin.utils.wire import SOCKET

SCRIPTS = Path(sysconfig.get_path("scripts"))
MAX_REQUESTS = 4


def socket_url(server, uid):
    return f"ws{server.endpoint.removeprefix('http')}{SOCKET}?model={uid}"


@contextmanager
def every_place(server):
    """WebSockets that hold all the places of "presets", each with a turn whose text has not ended."""

    def begins(socket):
        socket.send(json.dumps({"type": "text", "text": "Still to be"}))
        if (event := json.loads(socket.recv(60)))["type"] != "started":
            assert event["status"] == 429, event
            socket.send(json.dumps({"type": "end"}))
        return event["type"] == "started"

    with ExitStack() as stack:
        sockets = [stack.enter_context(websockets.connect(socket_url(server, "presets"))) for _ in range(MAX_REQUESTS)]
        for socket in sockets:
            # Any longer, and the engine would free the place of speech that is merely not read.
            until(partial(begins, socket), seconds=0.8 * MAX_SILENCE)
        yield sockets


def assert_every_place_comes_free(server):
    """A test that walks away from requests to "presets" ends with this, so that the next finds the model idle."""
    with every_place(server) as sockets:
        for socket in sockets:
            socket.send(json.dumps({"type": "interrupt"}))
            assert json.loads(socket.recv(60))["type"] == "interrupted"


def logged(server_home, text):
    """Waits for a line of the server's log that has this text, since a reply can end before its line is written."""
    log = server_home / "server.log"
    return until(lambda: next((line for line in log.read_text(errors="replace").splitlines() if text in line), None))


@pytest.fixture(scope="session")
def fake_hub():
    """The only hub that the server knows."""
    with Hub() as hub:
        yield hub


@pytest.fixture(scope="session")
def server_home(tmp_path_factory):
    return tmp_path_factory.mktemp("xinference")


@pytest.fixture(scope="session")
def server(server_home, fake_hub):
    env = {
        "XINFERENCE_HOME": str(server_home),
        "XINFERENCE_MODEL_SRC": "huggingface",
        "XINFERENCE_DOWNLOAD_MAX_ATTEMPTS": "1",
        "HF_ENDPOINT": fake_hub.endpoint,
        "HF_HUB_CACHE": str(server_home / "huggingface"),
        "HF_HUB_OFFLINE": "0",
        "XINFERENCE_TTS_WHISPER": str(server_home / "whisper"),  # for a test to fill
    }
    with LocalServer(env=env, log=server_home / "server.log") as running:
        yield running


@pytest.fixture(scope="session")
def xinference(server, server_home):
    """Runs Xinference's own command line against the server."""

    def run(command, *arguments):
        line = [SCRIPTS / "xinference", command, "--endpoint", server.endpoint, *map(str, arguments)]
        return subprocess.run(
            line, env={**os.environ, "XINFERENCE_HOME": str(server_home)}, capture_output=True, text=True
        )

    return run


@pytest.fixture(scope="session")
def launch_tiny(server, xinference, checkpoint):
    """Launches a tiny checkpoint from Xinference's command line, and returns the client's handle to it."""

    def launch(name, kind, uid, *options):
        launched = xinference(
            "launch",
            *("--model-name", name, "--model-type", "audio", "--model-engine", "tts-plugin"),
            *("--model-uid", uid, "--model-path", checkpoint(kind), "--device", "cpu", *options),
        )
        assert launched.returncode == 0, launched.stderr
        return server.client.get_model(uid)

    return launch


@pytest.fixture(scope="session")
def served_presets(launch_tiny):
    """The client's handle to a tiny model with preset speakers, whose uid is "presets"."""
    options = "--quantization", "int8", "--max-requests", MAX_REQUESTS
    return launch_tiny("Qwen3-TTS-12Hz-0.6B-CustomVoice", "qwen3-customvoice", "presets", *options)


@pytest.fixture(scope="session")
def served_cloner(launch_tiny):
    """The client's handle to a tiny Spark-TTS, which clones and has attributes, and whose uid is "cloner"."""
    return launch_tiny("Spark-TTS-0.5B", "spark-0.5b", "cloner")


@pytest.fixture(scope="session")
def served_piper(server, steady_piper):
    """The client's handle to the starter voice, whose uid is "Piper"."""
    return server.launch("Piper", model_path=steady_piper)


@pytest.fixture(scope="session")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Browser tests need `chromium` on the PATH.")
    return path


@pytest.fixture
def tab(chromium):
    """A page in headless Chromium. Playwright holds an event loop while it runs, so it lasts for one test."""
    from playwright.sync_api import sync_playwright

    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=offline) as browser:
        page = browser.new_page(locale="en-US", viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(60_000)
        yield page
