"""What keeps a studio small and closed, however long it runs and whoever calls."""

import os
import socket
import threading
import time
from pathlib import Path

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import Response
from starlette.testclient import TestClient

from xinference_tts_plugin import Overloaded
from xinference_tts_plugin.client import Server
from xinference_tts_plugin.studio import gate, live, scratch, visitors
from xinference_tts_plugin.studio.app import Studio
from xinference_tts_plugin.studio.notices import Notice, UserError
from xinference_tts_plugin.studio.page import read_file
from xinference_tts_plugin.studio.scratch import Scratch


@pytest.fixture
def files(tmp_path):
    return Scratch(tmp_path / "studio")


@pytest.fixture
def gated(files):
    """A client of the gate, behind which each body is echoed."""

    async def echo(scope, receive, send):
        await Response(await Request(scope, receive).body())(scope, receive, send)

    return TestClient(gate.Gate(echo, files))


def event(path):
    return {"fn_index": 0, "data": ["text", [{"path": path, "meta": {"_type": "gradio.FileData"}}]]}


def age(path, seconds):
    for part in (path, *path.rglob("*")):
        os.utime(part, (time.time() - seconds,) * 2)


def test_a_field_names_only_the_studios_own_files(gated, files, tmp_path):
    route = "run/predict"
    ours, url = files.offer("take.wav", b"sound"), "http://127.0.0.1"
    assert gated.post(f"/gradio_api/{route}", json=event(ours)).json() == event(ours)
    assert gated.get(f"/gradio_api/file={ours}").is_success
    for path in (str(tmp_path / "note.txt"), f"{files.folder}/../note.txt", url, url + "/.." * 40 + ours, "", 7):
        assert gated.post(f"/gradio_api/{route}", json=event(path)).status_code == 403
        assert gated.get(f"/gradio_api/file={str(path).replace('/', '%2F')}").status_code == 403


@pytest.mark.parametrize(
    "route", ["file/x", "proxy=x", "call/predict", "api/predict", "run/predict/", "deep_link", "queue/join"]
)
def test_the_rest_of_gradios_api_is_closed(gated, route):
    assert gated.post(f"/gradio_api/{route}", json={}).status_code == 403


def test_a_body_has_a_limit(gated, monkeypatch):
    monkeypatch.setattr(gate, "MAX_EVENT_BYTES", 10)
    monkeypatch.setattr(gate, "MAX_UPLOAD_BYTES", 10)
    assert gated.post("/gradio_api/run/predict", json="fits").is_success
    for path in "/gradio_api/run/predict", "/gradio_api/upload", "/login":
        assert gated.post(path, content=b" " * 2**17).status_code == 413
        assert gated.post(path, content=iter([b"{}"])).status_code == 411
    assert gated.post("/gradio_api/run/predict", content=b"{").status_code == 400


def test_files_go_when_they_are_old_or_too_many_but_not_while_in_use(files, monkeypatch):
    stale, older, newer = (Path(files.offer("take.wav", content)) for content in (b"a", b"b", b"c"))
    with files.using(b"a visitor") as book:
        for path, seconds in (book, 3 * scratch.MAX_AGE), (stale.parent, 2 * scratch.MAX_AGE), (older.parent, 60):
            age(path, seconds)
        files.tidy()
        assert set(files.folder.iterdir()) == {book, older.parent, newer.parent}
        monkeypatch.setattr(scratch, "MAX_BYTES", 2 * scratch.LEAST_BYTES)
        files.tidy()
        assert set(files.folder.iterdir()) == {book, newer.parent}
    files.tidy()
    assert not book.exists() and read_file(str(newer)) == b"c"
    with pytest.raises(UserError, match="expired"):
        read_file(str(older))


def test_a_finished_takes_samples_are_forgotten(monkeypatch):
    monkeypatch.setattr(live, "LINGER_SECONDS", -1)
    everyone = visitors.Visitors()
    done, speaking = everyone.admit("a"), everyone.admit("b")
    done.live, speaking.live = live.LiveAudio(1), live.LiveAudio(1)
    done.live.close()
    everyone.tidy()
    assert done.live is None and speaking.live


def test_visitors_and_jobs_are_bounded_but_nobody_at_work_is_forgotten(monkeypatch):
    monkeypatch.setattr(visitors, "MAX_VISITORS", 2)
    monkeypatch.setattr(visitors, "MAX_JOBS", 1)
    everyone = visitors.Visitors()
    everyone.admit("busy").start("long", "long", 1, lambda job: job.stop.wait(30))
    with pytest.raises(Overloaded):
        everyone.admit("idle").start("long", "long", 1, print)
    everyone.admit("new")
    assert [visitor.token for visitor in everyone.all()] == ["busy", "new"]
    everyone.close()


def test_the_latest_press_wins_and_a_replaced_job_says_nothing():
    visitor, release = visitors.Visitors().admit("a"), threading.Event()

    def start(stamp):
        visitor.start("speak", "speak", stamp, lambda job: (release.wait(30), job.tell(Notice(str(stamp)))))
        return visitor.jobs["speak"]

    jobs = [start(stamp) for stamp in (1, 3, 2)]
    visitor.stop("speak", 2)
    release.set()
    assert [job.result.exception(30) for job in jobs] == [None] * 3 and visitor.notices["speak"].key == "3"


def test_uploads_lie_in_the_studios_own_folder_which_is_bounded_and_goes_with_it(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    monkeypatch.setattr(scratch, "MAX_BYTES", 2 * scratch.LEAST_BYTES)
    (tmp_path / "another-app.txt").write_text("Not for the studio's visitors.")
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))  # held, but not listening
        with (
            Server(f"http://127.0.0.1:{nobody.getsockname()[1]}") as server,
            Studio(server, "127.0.0.1", None) as studio,
            httpx.Client(base_url=f"{studio.url}gradio_api", timeout=60) as http,
        ):
            paths = [http.post("upload", files={"files": ("a.txt", b"%d" % n)}).json()[0] for n in range(5)]
            assert http.get(f"file={paths[-1]}").content == b"4"
            assert not Path(paths[0]).exists()
            assert http.get(f"file={tmp_path}/another-app.txt").json()["error"].startswith("The studio reads no path")
    assert [path.name for path in tmp_path.iterdir()] == ["another-app.txt"]
    assert os.environ["GRADIO_TEMP_DIR"] == str(tmp_path)
