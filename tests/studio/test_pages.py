"""Each page, on its straight path and just off it. They share one file, since starting a studio takes long."""

import io
import json
import re
import threading
import wave

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.studio.driving import (
    MARKUP,
    SENTENCE,
    choose,
    downloaded,
    field,
    hold,
    open_tab,
    pick,
    says,
    settle,
    upload,
    visit,
)
from tests.support.recordings import recording
from tests.support.server import assert_every_place_comes_free
from tests.support.signals import wav_bytes
from tests.support.timing import ENDLESS_TEXT, until
from xinference_tts_plugin.audio import decode_clip
from xinference_tts_plugin.client import Server
from xinference_tts_plugin.studio import gate, visitors
from xinference_tts_plugin.studio.i18n import Translator
from xinference_tts_plugin.studio.pages import speak
from xinference_tts_plugin.voices import Library
from xinference_tts_plugin.voices.folder import file_of

PHONE = {"width": 390, "height": 664}


@pytest.fixture
def tidy_library(remote):
    before = {voice["name"] for voice in remote.voices()}
    yield
    for name in {voice["name"] for voice in remote.voices()} - before:
        remote.delete_voice(name)


def test_takes_tell_what_they_are_and_survive_a_reload(page, remote, monkeypatch, tmp_path):
    choose(page, "speak-model", "Piper")
    field(page, "speak-text").fill("It costs $5.")
    expect(field(page, "preview")).to_have_value("It costs five dollars.")
    field(page, "speak-text").fill(SENTENCE)
    takes = page.locator("#takes .card:has(audio)")
    for count in (1, 2):
        with page.expect_response("**/live/*") as live:
            page.click("#speak")
        expect(takes).to_have_count(count)
    assert live.value.status == 200
    visit(page, page.url)
    expect(field(page, "speak-text")).to_have_value(SENTENCE)
    expect(takes.first).to_contain_text(re.compile(rf"{SENTENCE}.*Default · Piper · speed 1Seed \d+ · first audio"))
    link = page.locator("#takes a[download]").first
    seed = int(re.fullmatch(r"The quick brown fox .* (\d+)\.wav", link.get_attribute("download"))[1])
    (heard, rate), (meant, its_rate) = map(
        decode_clip, (downloaded(page, link), remote.speak("Piper", SENTENCE, {"seed": seed}).wav)
    )
    assert rate == its_rate and heard == pytest.approx(meant, abs=1e-3)

    takes.locator("audio").first.evaluate("audio => { audio.loop = true; return audio.play(); }")
    page.click("#speak-stop")
    expect(takes.locator("audio").first).to_have_js_property("paused", True)

    monkeypatch.setattr(speak, "MAX_TAKE_MINUTES", 0.01)
    page.click("#speak")
    expect(takes.first).to_contain_text("The take ends after 0.01 min")
    with wave.open(io.BytesIO(downloaded(page, link))) as take:
        assert take.getnframes() == round(0.6 * rate)

    page.get_by_role("button", name="The same request as code").click()
    expect(page.get_by_text("/v1/audio/speech")).to_be_visible()
    expect(page.get_by_label("Instruction")).to_be_hidden()
    page.screenshot(path=tmp_path / "speak.png", full_page=True)


def test_the_controls_follow_the_model_and_a_slow_answer_leaves_newer_choices(page, remote):
    choose(page, "speak-model", "cloner")
    expect(page.get_by_label("Pitch").first).to_be_visible()
    choose(page, "speak-voice", "miles")

    hold(page, "held")
    pick(page, "speak-model", "Piper")
    page.wait_for_function("calls > 0")
    pick(page, "speak-model", "presets")
    language = page.get_by_role("tabpanel").get_by_role("combobox", name="Language").first
    language.click()
    page.get_by_role("option", name="English", exact=True).click()
    page.evaluate("release()")
    expect(page.get_by_label("Instruction").first).to_be_visible()
    settle(page)
    expect(page.get_by_label("Pitch").first).to_be_hidden()
    expect(field(page, "speak-model")).to_have_value("presets")
    expect(language).to_have_value("English")
    expect(field(page, "speak-voice")).to_have_value("miles (this model cannot clone)")
    page.click("#speak")
    says(page, "“miles” cannot be used: this model cannot clone")

    page.get_by_role("button", name="Sampling").click()
    field(page, "top_p").fill("0.3")
    page.click("#reset")
    expect(field(page, "top_p")).to_have_value(f"{remote.abilities('presets')['sampling']['top_p']:g}")

    field(page, "examples").click()
    expect(page.get_by_role("listbox")).to_have_count(1)
    page.keyboard.press("Shift+Tab")
    page.wait_for_timeout(300)  # for it to open again, as it once did
    expect(page.get_by_role("option", name="winner")).to_have_count(0)


def test_playback_starts_early_and_stopping_or_leaving_frees_the_server(page, server, studio, monkeypatch):
    choose(page, "speak-model", "presets")
    field(page, "speak-text").fill("Hi.")
    page.click("#speak")
    expect(page.locator("#takes")).to_contain_text("This take ran on")  # a tiny model never ends
    field(page, "speak-text").fill(ENDLESS_TEXT * 2)  # hours, even with each segment cut at its budget
    settle(page)

    hold(page, "unsent")  # Stop overtakes Speak
    page.click("#speak")
    with page.expect_response(lambda reply: '"speak":' in (reply.request.post_data or "")):
        page.click("#speak-stop")
    page.evaluate("release()")
    says(page, "Stopped.")
    assert not any(job.is_running for visitor in studio._visitors.all() for job in visitor.jobs.values())

    for leave in False, True:
        page.click("#speak")
        says(page, "Speaking")
        page.wait_for_function("livePlayer.sources.size > 0")
        if leave:
            page.close()
            monkeypatch.setattr(visitors, "ABSENT_SECONDS", 0)
            studio.tidy()
        else:
            page.click("#speak-stop")
            says(page, "Stopped.")
            page.wait_for_function("livePlayer.sources.size == 0")
            expect(page.locator("#takes")).to_contain_text("Stopped before the end")
        assert_every_place_comes_free(server)


def test_a_transcript_belongs_to_its_clip(page, remote, tidy_library, monkeypatch):
    """Whisper says how long a clip is, and only when it is let."""
    asked, let = threading.Semaphore(0), threading.Semaphore(0)

    def transcribe(self, clip):
        asked.release()
        assert let.acquire(timeout=60)
        samples, rate = decode_clip(clip)
        return f"{len(samples) / rate:.1f} s"

    def give(clip, name="me.wav", media_type="audio/wav"):
        page.locator("#clip").get_by_label("Remove this file").click()
        upload(page, "clip", {name: clip}, media_type)

    def listening():
        expect(transcript).to_have_attribute("placeholder", "Writing down the words…")
        assert asked.acquire(timeout=60)  # the placeholder may still be that of the clip before

    monkeypatch.setattr(Server, "transcribe", transcribe)
    samples, rate = decode_clip(remote.recording("miles"))
    open_tab(page, "tab.voices")
    transcript = field(page, "transcript")
    upload(page, "clip", {"me.wav": b"not a recording"}, "audio/wav")
    says(page, "This recording cannot be used")
    give(wav_bytes(0.05 * np.random.default_rng(0).standard_normal(48000)))
    says(page, "steady noise")

    give(wav_bytes(samples[:rate], rate))  # replaced while Whisper works
    listening()
    give(wav_bytes(samples[: 4 * rate], rate), "me.webm", "video/webm")
    expect(page.locator("#clip time").last).to_have_text("0:04")
    listening()
    let.release(2)
    expect(transcript).to_have_value("4.0 s")

    page.locator("#clip").get_by_label("Trim", exact=True).click()  # trimmed, and saved before Whisper ends
    page.locator("#clip").get_by_text("Trim").click()
    listening()
    field(page, "clone-name").fill("田中\u3000太郎")
    page.click("#save-clone")
    says(page, "Writing down the words")
    let.release()
    says(page, "Saved as “田中 太郎”.")
    saved = remote.voice("田中 太郎")
    assert saved["transcript"] == f"{saved['seconds']:.1f} s" != "4.0 s"

    give(wav_bytes(samples[: 3 * rate], rate))  # typed while Whisper works
    listening()
    transcript.fill("Typed.")
    let.release()
    expect(transcript).to_have_attribute("placeholder", "")
    visit(page, page.url)
    expect(transcript).to_have_value("Typed.")
    field(page, "clone-name").fill("Zoe\u0308")
    page.click("#save-clone")
    says(page, "Saved as “Zoë”.")
    assert (remote.voice("Zoë")["transcript"], remote.voice("Zoë")["seconds"]) == ("Typed.", 3)


def test_the_library_at_phone_size_with_latency(page, remote, clip, tidy_library, tmp_path):
    remote.add_voice("Bea", clip)
    remote.add_voice("Adam", clip)
    (Library().folder / file_of("Adam")).write_bytes((Library().folder / file_of("Adam")).read_bytes()[:-9])
    page.set_viewport_size(PHONE)
    page.evaluate("latency = 100")
    open_tab(page, "tab.voices")
    choose(page, "library", "Adam")
    expect(page.locator("#library-recording")).to_contain_text("file is damaged")

    choose(page, "example-clip", "miles")
    expect(field(page, "transcript")).to_have_value(remote.voice("miles")["transcript"])
    field(page, "clone-name").fill("bea")
    page.click("#save-clone")
    says(page, "The name “bea” is in use. Choose another.")
    page.screenshot(path=tmp_path / "voices.png")
    field(page, "clone-name").fill("Anna")
    page.click("#save-clone")
    expect(field(page, "library")).to_have_value("Anna")
    field(page, "details").fill(MARKUP)
    page.click("#correct")
    says(page, "Saved the transcript")
    assert remote.voice("Anna")["transcript"] == MARKUP

    open_tab(page, "tab.speak")
    choose(page, "speak-model", "cloner")
    choose(page, "speak-voice", "Anna")
    field(page, "speak-text").fill(MARKUP)
    page.click("#speak")
    page.wait_for_function("livePlayer.sources.size > 0")
    page.click("#speak-stop")
    expect(page.locator("#takes")).to_contain_text(re.compile(f"{re.escape(MARKUP)}.*Anna · cloner"))

    open_tab(page, "tab.voices")
    field(page, "new-name").fill(MARKUP)
    page.click("#rename")
    says(page, MARKUP)
    field(page, "new-name").fill("Annie")
    page.click("#rename")
    expect(field(page, "library")).to_have_value("Annie")
    open_tab(page, "tab.speak")
    expect(field(page, "speak-voice")).to_have_value("Annie")

    open_tab(page, "tab.voices")
    page.click("#delete")
    says(page, "Delete “Annie”?")
    choose(page, "library", "Bea")
    page.get_by_role("button", name="Delete for good").dblclick(delay=30)
    says(page, "Deleted “Annie”.")
    settle(page)
    assert {"Adam", "Anna", "Annie", "Bea"} & {voice["name"] for voice in remote.voices()} == {"Adam", "Bea"}

    expect(page.get_by_role("tabpanel").get_by_label("Gender").last).to_have_value("Female")
    field(page, "sample").fill("[pause 0.1s] **Hi.**")
    page.click("#make-take")
    expect(page.locator("#designed audio")).to_be_visible()
    field(page, "design-name").fill("Made up")
    page.click("#save-design")
    says(page, "Saved as “Made up”.")
    made = remote.voice("Made up")
    assert (made["transcript"], made["attributes"]) == (
        "Hi.",
        {"gender": "female", "pitch": "moderate", "pace": "moderate"},
    )


def test_a_document_is_read_by_chapters_and_mastered(page):
    open_tab(page, "tab.long")
    choose(page, "long-model", "Piper")
    field(page, "long-text").fill("Not this.")
    upload(page, "document", {"fox.md": f"# Foxes\n\n## Café\n\n{SENTENCE}\n\n## Two\n\nBye.".encode("cp1252")})
    expect(page.locator("#read-aloud")).to_have_text("Read “fox.md”")
    choose(page, "encoding", "cp1252")
    page.click("#list-chapters")
    expect(page.locator("#contents")).to_contain_text(re.compile("1Café.*2Two"))
    page.click("#read-aloud")
    says(page, "Done")
    audio, subtitles = (downloaded(page, page.get_by_role("link", name=f"Foxes.{end}")) for end in ("mp3", "srt"))
    samples, rate = decode_clip(audio)
    assert len(samples) > 2 * rate and abs(samples).max() > 0.1
    assert SENTENCE in " ".join(subtitles.decode().split())

    field(page, "chapters").fill("1")
    choose(page, "master", "ACX: an MP3 for each chapter")
    page.click("#read-aloud")
    expect(page.locator("#book-files li")).to_have_text([re.compile(r"01 Café\.mp3Meets the rules"), "01 Café.srt"])

    choose(page, "encoding", "utf-8")
    page.click("#read-aloud")
    says(page, "Choose its encoding")
    expect(page.locator("#notice")).not_to_contain_text("--encoding")
    expect(page.locator("#book-files")).to_be_empty()


def test_a_long_text_on_a_frame_model_outlasts_a_cut_connection_and_its_tab(page, studio, server, monkeypatch):
    sent, let, real = [], threading.Event(), Server.speak

    def speak_briefly(self, uid, text, options, stop):
        sent.append(text)
        assert len(sent) < 3 or let.wait(120)
        return real(self, uid, text, options | {"max_new_tokens": 4}, stop)

    monkeypatch.setattr(Server, "speak", speak_briefly)
    open_tab(page, "tab.long")
    choose(page, "long-model", "presets")
    field(page, "long-text").fill(text := "\n\n".join(f"This is sentence {number}." for number in range(8)))
    page.click("#read-aloud")
    says(page, "Speaking: 25%")

    page.evaluate("window.isSameLoad = true")
    page.context.set_offline(True)
    page.click("#list-chapters")  # a press that is lost
    says(page, "No connection to the studio", "connection-notice")
    page.context.set_offline(False)
    expect(page.locator("#connection-notice")).to_be_empty()
    choose(page, "locale", "日本語")
    says(page, Translator("ja_JP")("long.speaking", percent=25))
    assert page.evaluate("window.isSameLoad")

    page.close()
    let.set()
    until(lambda: not any(thread.name == "tts-studio" for thread in threading.enumerate()))
    with page.context.new_page() as again, page.context.browser.new_page() as stranger:
        visit(again, studio.url)
        expect(field(again, "long-text")).to_have_value(text)
        expect(again.get_by_role("link", name="This is sentence 0.mp3")).to_be_visible()
        expect(again).to_have_title(Translator("ja_JP")("app.title"))
        with again.expect_response("**/run/predict"):
            again.click("#read-aloud")
        until(lambda: not any(thread.name == "tts-studio" for thread in threading.enumerate()))
        assert len(sent) == 8

        stranger.goto(studio.url)
        stranger.get_by_role("tab", name="Long text").click()
        expect(field(stranger, "long-voice")).to_have_value("Default")
        expect(field(stranger, "long-text")).to_have_value("")
        expect(stranger.locator("#book-files")).to_be_empty()
    assert_every_place_comes_free(server)


def test_recordings_become_a_voice_that_is_served(page, remote, checkpoint, tts_home, tmp_path, monkeypatch):
    monkeypatch.setattr(Server, "transcribe", lambda self, recording: "Heard by Whisper.")
    status, table = (page.locator(f"#train-{part}") for part in ("status", "table"))
    open_tab(page, "tab.train")
    expect(page.locator("#train-where")).to_contain_text("on the studio's own machine, in a separate process")
    page.click("#train-start")
    says(page, "Upload some recordings first.")

    files = {f"{number}.wav": recording(number) for number in range(3)}
    upload(
        page, "train-files", files | {"0.txt": MARKUP.encode("utf-16"), "1.lab": b"A mistake.", "bad.mp3": b"no audio"}
    )
    expect(page.locator("#train-summary")).to_contain_text(re.compile("Recordings: 3.*Left out: bad.mp3.*not audio"))
    expect(table).to_contain_text(MARKUP)
    table.get_by_text("A mistake.").last.dblclick()
    page.keyboard.press("Control+A")
    page.keyboard.type("Corrected.")
    page.keyboard.press("Enter")
    expect(page.locator("#train-clip audio")).to_be_visible()
    field(page, "train-name").fill("Zoë")
    settle(page)
    visit(page, page.url)
    expect(table).to_contain_text("Corrected.")
    page.screenshot(path=tmp_path / "review.png", full_page=True)
    page.click("#train-start")
    says(page, re.compile("no transcript.*2.wav"))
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
    says(page, "A training is already running.")

    field(page, "train-base").click()  # an open menu outlasts the page's updates
    for _ in range(2):
        expect(status).not_to_have_text(status.inner_text())
    page.get_by_role("option", name="Fun-CosyVoice3-0.5B", exact=True).click()
    expect(field(page, "train-base")).to_have_value("Fun-CosyVoice3-0.5B")

    page.reload()  # the training goes on, and is found again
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
    says(page, "Launching", "launches")
    open_tab(page, "tab.speak")
    visit(page, page.url)
    says(page, "is ready", "launches", timeout=180_000)
    (uid,) = remote.models().keys() - running.keys()
    try:
        choose(page, "speak-model", uid)  # the menu has followed the server
        assert remote.abilities(uid)["voices"] == ["Zoë"]
        assert remote.speak(uid, "Hello.", {"voice": "zoë", "max_new_tokens": 4}).wav
    finally:
        remote.terminate(uid)
    expect(field(page, "speak-model")).not_to_have_value(uid)


def test_launching_asks_twice_can_be_cancelled_and_tells_of_a_failure(page, remote, steady_piper, tmp_path):
    running = remote.models()
    open_tab(page, "tab.models")
    expect(page.locator(".card", has_text="Spark-TTS-0.5B")).to_contain_text(re.compile("Running.*no commercial use"))
    expect(page.locator(".card", has_text="S2-Pro")).to_contain_text("no commercial use · Built with Fish Audio")
    expect(field(page, "catalog")).to_have_value("Piper")
    field(page, "model-path").fill(str(steady_piper))
    page.click("#launch")
    says(page, "Piper is already running")
    page.keyboard.press("Shift+Tab")  # from Cancel, which has the focus
    page.keyboard.press("Enter")
    page.locator("#launches").get_by_role("button", name="Stop").click()
    says(page, "Stopped.", "launches")
    until(lambda: not any(thread.name == "tts-studio" for thread in threading.enumerate()))
    assert remote.models() == running

    choose(page, "catalog", "Fun-CosyVoice3-0.5B")
    expect(field(page, "model-path")).to_have_value("")
    field(page, "model-path").fill(str(tmp_path / "nowhere"))
    page.click("#launch")
    says(page, "The model did not start", "launches")
    visit(page, page.url)
    says(page, "The model did not start", "launches")
    expect(field(page, "model-path")).to_have_value(str(tmp_path / "nowhere"))


def test_a_server_that_hangs_is_reported_and_stop_still_works(page, server):
    choose(page, "speak-model", "Piper")
    field(page, "speak-text").fill("Hi.")
    api = server.processes.all()[0]
    api.suspend()
    try:
        page.click("#speak")
        says(page, "The server does not answer", "server-notice")
        page.click("#speak-stop")
        says(page, "Stopped.")
    finally:
        api.resume()
    expect(page.locator("#server-notice")).to_be_empty()
    expect(field(page, "speak-model")).to_have_value("Piper")


def test_a_change_of_language_reaches_everything_and_keeps_what_was_typed(page, studio):
    other = page.context.browser.new_page(locale="ja-JP")
    other.goto(studio.url)
    expect(other.locator("#speak")).to_have_text(Translator("ja_JP")("speak.go"))
    field(page, "speak-text").fill("Still here.")
    open_tab(page, "tab.voices")
    upload(page, "clip", {"a.txt": b"Words."}, "text/plain")  # which Gradio itself refuses
    for locale in "zh_CN", "pt_BR":
        words = Translator(locale)
        choose(page, "locale", words("app.language_name"))
        expect(page).to_have_title(words("app.title"))
        expect(page.locator("h1")).to_have_text(words("app.title"))
        expect(page.locator("#clip")).to_contain_text(words("widget.drop"))
        expect(page.locator("#clip").get_by_label(words("widget.record"), exact=True)).to_be_visible()
        says(page, words("error.bad_clip"), "browser-notice")
    open_tab(page, "tab.speak", "pt_BR")
    expect(field(page, "speak-voice")).to_have_value(words("common.default_voice"))
    expect(field(page, "speak-text")).to_have_value("Still here.")
    other.click("#speak")
    says(other, Translator("ja_JP")("error.no_text"))
    other.close()


def test_a_refused_call_is_reported_and_a_restarted_studio_is_loaded_again(page, studio, monkeypatch):
    monkeypatch.setattr(gate, "MAX_EVENT_BYTES", 2000)
    field(page, "speak-text").fill(text := "Words. " * 400)
    says(page, "too large", "browser-notice")
    monkeypatch.undo()
    with page.expect_event("load"):
        page.evaluate("gradio_config.app_id = 1")
        studio._visitors._visitors.clear()
    expect(field(page, "speak-text")).to_have_value(text)
