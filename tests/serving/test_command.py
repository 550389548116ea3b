"""`xinference-tts serve`, run as a user runs it."""

import os
import re
import subprocess

import psutil
import pytest
from xinference.client import Client

from tests.support.server import SCRIPTS

SERVE = [SCRIPTS / "xinference-tts", "serve"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--host", "0.0.0.0"], "--allow-unauthenticated"),
        (["--model", "Pipr"], "Unknown model"),
        (["--model", "Piper", "--quantization", "int8"], "Unknown quantization"),
    ],
)
def test_a_mistake_is_refused_before_a_server_starts(arguments, message):
    result = subprocess.run([*SERVE, *arguments], capture_output=True, text=True)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Starting" not in result.stderr


@pytest.mark.server
def test_it_serves_on_localhost_and_leaves_no_process_behind(checkpoint, tmp_path):
    arguments = ["--model-path", checkpoint("fish-1.5"), "--quantization", "exact", "--port", "0"]
    env = os.environ | {"XINFERENCE_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    with psutil.Popen([*SERVE, *arguments], env=env, stdout=subprocess.PIPE, text=True) as serve:
        try:
            announcements = (re.match(r"Serving (\S+) at (\S+)", line) for line in serve.stdout)
            uid, endpoint = next(filter(None, announcements)).groups()
            assert uid == "FishSpeech-1.5"  # since no --model was given
            assert Client(endpoint).get_model(uid).speech("Hello.", max_new_tokens=4)
            family = serve.children(recursive=True)
            sockets = [socket for process in family for socket in process.net_connections()]
            assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        finally:
            serve.terminate()
        assert serve.wait() == 0
    assert [process for process in family if process.is_running() and process.status() != psutil.STATUS_ZOMBIE] == []
