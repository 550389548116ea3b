"""The manual's way from nothing to a server with authentication, and the studio's command in front of that."""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect
from xinference.client import Client

from tests.studio.driving import choose, field, open_tab, says
from tests.support.server import SCRIPTS, logged
from xinference_tts_plugin.client import AccessRefused, Server
from xinference_tts_plugin.serving.launcher import LocalServer

FIRST_RUN = Path(__file__).parents[2] / "examples/first_run.py"
STUDIO = [SCRIPTS / "xinference-tts", "studio", "--port", "0"]


def test_the_command_wants_a_login_beyond_localhost():
    refused = subprocess.run([*STUDIO, "--host", "0.0.0.0"], capture_output=True, text=True)
    assert (refused.returncode, "--login" in refused.stderr) == (1, True)


@pytest.mark.server
@pytest.mark.download
def test_from_the_setup_token_to_speech_in_the_studio(browser, tmp_path):
    env = os.environ | {"ADMIN_PASSWORD": "a long secret", "XINFERENCE_TTS_STUDIO_PASSWORD": "open sesame"}
    guarded = {"XINFERENCE_AUTH_ADVANCED": "1", "XINFERENCE_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    subprocess.run([SCRIPTS / "xinference-tts", "download", "Piper"], check=True)  # the server has no network
    with LocalServer(env=guarded, log=tmp_path / "server.log") as server:
        token = logged(tmp_path, "Setup token:").split()[-1]
        command = [sys.executable, FIRST_RUN, "--endpoint", server.endpoint, "--setup-token", token]
        key = subprocess.check_output(command, env=env, text=True).strip()
        with pytest.raises(AccessRefused):
            Server(server.endpoint).models()

        command = [*STUDIO, "--endpoint", server.endpoint, "--api-key", key, "--login", "ada"]
        with (
            subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as studio,
            browser.new_page() as page,
        ):
            try:
                url = re.search(r"http://[\d.:]+", studio.stdout.readline())[0]
                assert httpx.get(f"{url}/config", timeout=60).status_code == 401
                poll = {"page": "speak", "locale": "en_US"}
                assert httpx.post(
                    f"{url}/studio/view", json=poll, cookies={"tts_studio_visitor": "x"}
                ).json().keys() == {"run"}
                page.goto(url)
                page.get_by_label("username").fill("ada")
                page.get_by_label("password").fill("open sesame")
                page.get_by_role("button", name="Login").click()
                expect(field(page, "speak-model")).to_have_value("Piper", timeout=180_000)  # it has started by itself
                field(page, "speak-text").fill("Hello.")
                page.click("#speak")
                expect(page.locator("#takes audio")).to_be_visible()

                open_tab(page, "tab.voices")
                choose(page, "example-clip", "miles")
                expect(field(page, "transcript")).not_to_have_value("")
                field(page, "clone-name").fill("Mine")
                page.click("#save-clone")
                says(page, "The server does not allow this studio to do that")  # a key cannot write

                assert Client(server.endpoint, api_key=key).get_model("Piper").speech("Hello.")
                server.processes.kill()
                says(page, "The server does not answer", "server-notice")
            finally:
                studio.terminate()
    assert studio.returncode == 0
