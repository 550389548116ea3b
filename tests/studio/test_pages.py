"""The studio in headless Chromium, on a real server. Screenshots are left in each test's temporary folder."""

import io
import json
import os
import re
import socket
import subprocess
import threading
import wave
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.recordings import recording
from tests.support.server import SCRIPTS, assert_every_place_comes_free
from tests.support.timing import ENDLESS_TEXT, until
from xinference_tts_plugin.audio import decode_clip
from xinference_tts_plugin.client import Server
from xinference_tts_plugin.studio import speak
from xinference_tts_plugin.studio.app import Studio
from xinference_tts_plugin.studio.i18n import Translator

SENTENCE = "The quick brown fox jumps over the lazy dog."
MARKUP = "<img src=x onerror=alert(1)> **bold** ${1+1} {{x}}"
expect.set_options(timeout=60_000)

# Counts the page's calls that have no answer yet. While `window.held` is a promise, their answers wait for it.
WATCH_CALLS = """{
  const fetch = window.fetch;
  window.calls = 0;
  window.fetch = async (url, ...rest) => {
    if (!String(url).includes("/run/")) return fetch(url, ...rest);
    window.calls++;
    try {
      const response = await fetch(url, ...rest);
      await response.clone().text();
      await window.held;
      return response;
    } finally {
      window.calls--;
    }
  };
}"""
# Gradio sends and applies its events between frames.
QUIET = """async () => {
  for (let calm = 0; calm < 10; calm = calls ? 0 : calm + 1) await new Promise(requestAnimationFrame);
}"""


@pytest.fixture(scope="module")
def remote(server):
    with Server(server.endpoint) as client:
        yield client


@pytest.fixture(scope="module")
def studio(remote, served_piper, served_presets, served_cloner):
    with Studio(remote, "127.0.0.1", None) as running:
        yield running


@pytest.fixture(scope="module")
def browser(chromium):
    """One profile for all these tests, so that Gradio's scripts are fetched and compiled once."""
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=offline) as running:
        profile = running.new_context(locale="en-US", viewport={"width": 1400, "height": 1000})
        profile.set_default_timeout(60_000)
        profile.add_init_script(WATCH_CALLS)
        yield profile


@pytest.fixture
def page(browser, studio):
    with browser.new_page() as page:
        asked, refused = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("response", lambda response: response.status in (403, 500) and refused.append(response.url))
        page.goto(studio.url)
        expect(field(page, "speak-voice")).not_to_have_value("")
        settle(page)
        assert [url for url in asked if "/queue/" in url] == []  # where quick events in a row lose answers
        yield page
    assert [url for url in asked if re.match(r"https?://(?!127\.0\.0\.1)", url)] == refused == []


def settle(page):
    page.evaluate(QUIET)


def field(page, name):
    return page.locator(f"#{name}").locator("input, textarea").first


def choose(page, menu, option):
    field(page, menu).click()
    page.get_by_role("option", name=option, exact=True).click()


def choose_model(page, tab, uid):
    choose(page, f"{tab}-model", uid)
    settle(page)


def open_tab(page, key, locale="en_US"):
    page.get_by_role("tab", name=Translator(locale)(key), exact=True).click()
    settle(page)


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    return Path(download.value.path()).read_bytes()


def test_speaking_with_the_starter_voice(page, remote, monkeypatch, tmp_path):
    choose_model(page, "speak", "Piper")
    field(page, "speak-text").fill("It costs $5.")
    expect(field(page, "preview")).to_have_value("It costs five dollars.")
    field(page, "speak-text").fill(SENTENCE)
    for takes in (1, 2):
        with page.expect_response("**/live/*") as live:
            page.click("#speak")
        expect(page.get_by_text(re.compile(r"Seed \d+ · first audio \d+ ms · RTF"))).to_have_count(takes)
    assert live.value.ok
    link = page.locator("#takes a[download]").first
    seed = int(re.search(r"\d+", link.get_attribute("download"))[0])
    (heard, rate), (meant, its_rate) = map(
        decode_clip, (downloaded(page, link), remote.speak("Piper", SENTENCE, {"seed": seed}).wav)
    )
    assert rate == its_rate and heard == pytest.approx(meant, abs=1e-3)

    monkeypatch.setattr(speak, "MAX_TAKE_MINUTES", 0.01)
    page.click("#speak")
    expect(page.locator("#speak-notice")).to_contain_text("The take ends after 0.01 min")
    settle(page)
    with wave.open(io.BytesIO(downloaded(page, link))) as take:
        assert take.getnframes() == round(0.6 * rate)

    page.get_by_role("button", name="The same request as code").click()
    expect(page.get_by_text("/v1/audio/speech")).to_be_visible()
    expect(page.get_by_label("Instruction")).to_be_hidden()
    page.screenshot(path=tmp_path / "speak.png", full_page=True)


def test_the_models_own_controls_show_and_a_refresh_leaves_newer_choices(page):
    choose_model(page, "speak", "cloner")
    expect(page.get_by_label("Pitch").first).to_be_visible()
    choose(page, "speak-voice", "miles")
    settle(page)

    page.evaluate("() => { held = new Promise((resolve) => (release = resolve)) }")
    choose(page, "speak-model", "Piper")
    page.wait_for_function("calls > 0")
    choose(page, "speak-model", "presets")
    page.get_by_role("tabpanel").get_by_role("combobox", name="Language").first.click()
    page.get_by_role("option", name="English", exact=True).click()
    page.evaluate("release()")
    expect(page.get_by_label("Instruction").first).to_be_visible()
    settle(page)
    expect(page.get_by_label("Pitch").first).to_be_hidden()
    expect(field(page, "speak-model")).to_have_value("presets")
    expect(page.get_by_role("tabpanel").get_by_role("combobox", name="Language").first).to_have_value("English")
    expect(field(page, "speak-voice")).to_have_value("Default")  # this model cannot clone


def test_playback_starts_early_and_stopping_or_leaving_frees_the_server(page, server):
    choose_model(page, "speak", "presets")
    field(page, "speak-text").fill(ENDLESS_TEXT * 2)  # hours, even with each segment cut at its budget
    for leave in False, True:
        page.click("#speak")
        expect(page.locator("#speak-notice")).to_contain_text("Speaking")
        page.wait_for_function("livePlayer.sources.size > 0")
        if leave:
            page.close()
        else:
            page.click("#speak-stop")
            expect(page.locator("#speak-notice")).to_have_text("Stopped.")
            page.wait_for_function("livePlayer.sources.size == 0")
        assert_every_place_comes_free(server)


def test_cloning_saving_reusing_renaming_and_deleting_a_voice(page, remote, clip, tmp_path):
    open_tab(page, "tab.voices")
    upload = page.locator("#clip input[type=file]")
    field(page, "clone-name").fill("Anna")
    upload.set_input_files({"name": "me.wav", "mimeType": "audio/wav", "buffer": b"not a recording"})
    expect(page.locator("#voices-notice")).to_contain_text("This recording cannot be used")
    expect(field(page, "clone-name")).to_have_value("Anna")

    choose(page, "example-clip", "miles")
    expect(field(page, "transcript")).to_have_value(remote.voice("miles")["transcript"])
    field(page, "transcript").fill(MARKUP)
    page.click("#save-clone")
    expect(page.locator("#voices-notice")).to_have_text("Saved as “Anna”.")
    expect(field(page, "details")).to_have_value(MARKUP)
    page.screenshot(path=tmp_path / "voices.png", full_page=True)

    open_tab(page, "tab.speak")
    choose_model(page, "speak", "cloner")
    choose(page, "speak-voice", "Anna")
    field(page, "speak-text").fill(MARKUP)
    page.get_by_role("button", name="The same request as code").click()
    expect(page.get_by_text(MARKUP)).to_have_count(2)
    field(page, "speak-text").fill("Hi.")
    page.click("#speak")
    expect(page.get_by_text(re.compile(r"Seed \d+"))).to_be_visible()

    open_tab(page, "tab.voices")
    field(page, "new-name").fill(MARKUP)
    page.click("#rename")
    expect(page.locator("#voices-notice")).to_contain_text(MARKUP)
    field(page, "new-name").fill("Annie")
    page.click("#rename")
    expect(field(page, "library")).to_have_value("Annie")
    page.click("#delete")
    page.click("#confirm")
    expect(page.locator("#voices-notice")).to_have_text("Deleted “Annie”.")
    assert not {"Anna", "Annie"} & {voice["name"] for voice in remote.voices()}


def test_designing_a_voice(page, remote):
    open_tab(page, "tab.voices")
    expect(page.get_by_role("tabpanel").get_by_label("Gender").last).to_have_value("Female")
    field(page, "sample").fill("Hi.")
    page.click("#make-take")
    expect(page.locator("#designed")).to_be_visible()
    field(page, "design-name").fill("Made up")
    page.click("#save-design")
    expect(page.locator("#voices-notice")).to_have_text("Saved as “Made up”.")
    assert remote.voice("Made up")["attributes"] == {"gender": "female", "pitch": "moderate", "pace": "moderate"}
    remote.delete_voice("Made up")


def test_a_document_becomes_audio_and_subtitles_and_leaving_stops_the_next(page, studio, server):
    open_tab(page, "tab.long")
    expect(field(page, "long-voice")).not_to_have_value("")
    choose_model(page, "long", "Piper")
    document = {"name": "fox.md", "mimeType": "text/markdown", "buffer": f"# Foxes\n\n{SENTENCE}".encode("utf-16")}
    page.locator("#document input[type=file]").set_input_files(document)
    expect(page.locator("#document a")).to_be_visible()
    page.click("#read-aloud")
    expect(page.locator("#long-notice")).to_contain_text("Done")
    audio, subtitles = (downloaded(page, page.locator(f"#book-files a[download$={end}]")) for end in ("mp3", "srt"))
    samples, rate = decode_clip(audio)
    assert len(samples) > 2 * rate and abs(samples).max() > 0.1
    assert SENTENCE in " ".join(subtitles.decode().split())

    choose_model(page, "long", "presets")
    page.locator("#document").get_by_label("Clear").click()
    field(page, "long-text").fill(" ".join(f"This is sentence {n} of a book that takes hours." for n in range(300)))
    page.click("#read-aloud")
    expect(page.locator("#long-notice")).to_contain_text("Speaking")
    page.close()
    until(lambda: not any(thread.name in ("tts-studio", "tts-book") for thread in threading.enumerate()))
    assert httpx.get(f"{studio.url}config", timeout=60).is_success
    assert_every_place_comes_free(server)


def upload(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def test_recordings_become_a_voice_that_is_served(page, remote, checkpoint, tts_home, tmp_path, monkeypatch):
    monkeypatch.setattr(Server, "transcribe", lambda self, recording: "Heard by Whisper.")
    notice, status, table = (page.locator(f"#train-{part}") for part in ("notice", "status", "table"))
    open_tab(page, "tab.train")
    expect(page.locator("#train-where")).to_contain_text("on the studio's own machine, in a separate process")
    page.click("#train-start")
    expect(notice).to_have_text("Upload some recordings first.")

    files = [upload(f"{number}.wav", recording(number)) for number in range(3)]
    files += [upload("0.txt", MARKUP.encode("utf-16")), upload("1.lab", b"A mistake."), upload("bad.mp3", b"no audio")]
    page.locator("#train-files input[type=file]").first.set_input_files(files)
    expect(page.locator("#train-summary")).to_contain_text(re.compile("Recordings: 3.*Left out: bad.mp3.*not audio"))
    expect(table).to_contain_text(MARKUP)
    table.get_by_text("A mistake.").last.dblclick()
    page.keyboard.press("Control+A")
    page.keyboard.type("Corrected.")
    page.keyboard.press("Enter")
    expect(page.locator("#train-clip").get_by_label("Play", exact=True)).to_be_visible()
    field(page, "train-name").fill("Zoë")
    page.screenshot(path=tmp_path / "review.png", full_page=True)
    page.click("#train-start")
    expect(notice).to_contain_text(re.compile("no transcript.*2.wav"))
    page.click("#train-transcribe")
    expect(table).to_contain_text("Heard by Whisper.")

    choose(page, "train-base", "Qwen3-TTS-12Hz-0.6B-Base")
    field(page, "train-path").fill(str(checkpoint("qwen3-customvoice")))
    field(page, "train-steps").fill("100000")
    page.click("#train-start")
    expect(status).to_contain_text(re.compile("The training failed.*cannot be tuned"), timeout=180_000)
    field(page, "train-path").fill(str(checkpoint("qwen3-base")))
    page.click("#train-start")
    expect(status).to_contain_text(re.compile(r"Step \d+ of 100000, loss [\d.]+\. About \d+ min left"), timeout=180_000)
    lines = (tts_home / "finetunes/Zoë/data.jsonl").read_text().splitlines()
    assert [json.loads(line)["text"] for line in lines] == [MARKUP, "Corrected.", "Heard by Whisper."]
    page.click("#train-start")
    expect(notice).to_contain_text("A training is already running.")

    field(page, "train-base").click()  # an open menu outlasts the page's updates
    for _ in range(2):
        expect(status).not_to_have_text(status.inner_text())
    page.get_by_role("option", name="Fun-CosyVoice3-0.5B", exact=True).click()
    expect(field(page, "train-base")).to_have_value("Fun-CosyVoice3-0.5B")

    page.reload()  # the training goes on, and is found again
    expect(field(page, "speak-voice")).not_to_have_value("")
    open_tab(page, "tab.train")
    expect(page.locator("#train-curve img")).to_be_visible()
    page.click("#train-stop")
    expect(status).to_contain_text("Stopped.")
    assert downloaded(page, page.locator("#train-sample a[download]")).startswith(b"RIFF")
    page.screenshot(path=tmp_path / "train.png", full_page=True)
    page.click("#train-resume")
    until(lambda: "Resuming after step" in (tts_home / "finetunes/Zoë/training.log").read_text(), seconds=180)
    page.click("#train-stop")
    expect(status).to_contain_text("Stopped.")

    running = remote.models()
    page.click("#train-launch")
    expect(notice).to_contain_text("is ready", timeout=180_000)
    (uid,) = remote.models().keys() - running.keys()
    try:
        assert remote.abilities(uid)["voices"] == ["Zoë"]
        assert remote.speak(uid, "Hello.", {"voice": "zoë", "max_new_tokens": 4}).wav
    finally:
        remote.terminate(uid)


def test_a_failed_launch_says_so_and_keeps_the_form(page, tmp_path):
    open_tab(page, "tab.models")
    expect(page.locator(".card", has_text="Spark-TTS-0.5B")).to_contain_text(re.compile("Running.*no commercial use"))
    field(page, "model-path").fill(str(tmp_path / "nowhere"))
    page.click("#launch")
    expect(page.locator("#models-notice")).to_contain_text("The model did not start")
    expect(field(page, "model-path")).to_have_value(str(tmp_path / "nowhere"))


def test_each_visitor_has_a_language_and_switching_keeps_what_was_typed(page, studio):
    other = page.context.browser.new_page(locale="ja-JP")
    other.goto(studio.url)
    expect(other.locator("#speak")).to_have_text(Translator("ja_JP")("speak.go"))
    field(page, "speak-text").fill("Still here.")
    for locale in "zh_CN", "pt_BR":
        words = Translator(locale)
        choose(page, "locale", words("app.language_name"))
        expect(page.locator("h1")).to_have_text(words("app.title"))
        expect(page.get_by_role("tab", name=words("tab.long"), exact=True)).to_be_visible()
        expect(field(page, "speak-voice")).to_have_value(words("common.default_voice"))
        expect(field(page, "speak-text")).to_have_value("Still here.")
    other.click("#speak")
    expect(other.locator("#speak-notice")).to_have_text(Translator("ja_JP")("error.no_text"))
    other.close()


def test_the_command_asks_for_a_login_and_reports_a_server_that_is_down(browser):
    command = [SCRIPTS / "xinference-tts", "studio", "--port", "0"]
    refused = subprocess.run([*command, "--host", "0.0.0.0"], capture_output=True, text=True)
    assert (refused.returncode, "--login" in refused.stderr) == (1, True)

    env = os.environ | {"XINFERENCE_TTS_STUDIO_PASSWORD": "open sesame"}
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))  # held, but not listening
        command += ["--endpoint", f"http://127.0.0.1:{nobody.getsockname()[1]}", "--login", "ada"]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as studio, browser.new_page() as tab:
            try:
                url = re.search(r"http://[\d.:]+", studio.stdout.readline())[0]
                assert httpx.get(f"{url}/config", timeout=60).status_code == 401
                tab.goto(url)
                tab.get_by_label("username").fill("ada")
                tab.get_by_label("password").fill("open sesame")
                tab.get_by_role("button", name="Login").click()
                expect(tab.locator("#speak-notice")).to_contain_text("The server does not answer")
            finally:
                studio.terminate()
    assert studio.returncode == 0
