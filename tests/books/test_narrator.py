import signal
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial

import av
import pytest

from tests.support.signals import voiced, wav_bytes
from tests.support.timing import ENDLESS_FRAMES, ENDLESS_TEXT, until
from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.audio import decode_clip
from xinference_tts_plugin.books import Chapter, Document, Output, Stopped, narrate, read_document
from xinference_tts_plugin.books.workfolder import WorkFolder
from xinference_tts_plugin.client import Reply
from xinference_tts_plugin.synthesizers import LocalSynthesizer
from xinference_tts_plugin.voices import Library, Voice

ANIMALS = ["cat", "dog", "owl", "fox", "hen", "bee"]
SHORT = {"max_new_tokens": 6}
# The command line, except that its fourth segment never ends, so a signal finds it at work.
COMMAND = f"""
import itertools
from xinference_tts_plugin.synthesizers import LocalSynthesizer
from xinference_tts_plugin.cli import main

def speak(self, text, options, stop, calls=itertools.count(), speak=LocalSynthesizer.speak):
    if next(calls) == 3:
        text, options = {ENDLESS_TEXT!r}, dict(options, max_new_tokens={ENDLESS_FRAMES})
    return speak(self, text, options, stop)

LocalSynthesizer.speak = speak
main()
"""


def story(animals=ANIMALS, titles=("Morning", "夜 / Night?")):
    paragraphs = [f"The {animal} woke up." for animal in animals]
    texts = "\n\n".join(paragraphs[:3]), "\n\n".join(paragraphs[3:])
    return Document("A Farm", "Nobody", None, tuple(map(Chapter, titles, texts)), None)


class Watched(LocalSynthesizer):
    """Notes what it is asked to say, and calls the texts in `failing` runaway."""

    def __init__(self, model):
        super().__init__(model)
        self.asked, self.failing = {}, set()

    def speak(self, text, options, stop):
        self.asked[text] = options
        reply = super().speak(text, options, stop)
        return Reply(reply.wav, "runaway") if text in self.failing else reply


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XINFERENCE_TTS_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def speaker(tiny):
    return Watched(tiny("qwen3-customvoice"))


@pytest.fixture
def read(speaker, tmp_path):
    def read(document=None, name="farm.m4b", per_chapter=False, options=(), speaker=speaker, **settings):
        speaker.asked.clear()
        output = Output(tmp_path / name, per_chapter)
        return narrate(document or story(), speaker, output, tmp_path / "work", {**SHORT, **dict(options)}, **settings)

    return read


def test_an_m4b_has_chapters_title_and_author(read, tmp_path):
    steps = []
    report = read(progress=steps.append)
    assert report.files == (tmp_path / "farm.m4b", tmp_path / "farm.srt")
    with av.open(tmp_path / "farm.m4b") as file:
        assert (file.metadata["title"], file.metadata["artist"]) == ("A Farm", "Nobody")
        assert file.duration / av.time_base == pytest.approx(report.seconds, abs=0.1)
        first, second = file.chapters()
    assert [chapter["metadata"]["title"] for chapter in (first, second)] == ["Morning", "夜 / Night?"]
    seconds, thousandths = divmod(round(second["start"] * second["time_base"] * 1000), 1000)
    fourth_cue = (tmp_path / "farm.srt").read_text().split("\n\n")[3]
    assert first["start"] == 0 and f"00:00:{seconds:02},{thousandths:03} -->" in fourth_cue and "fox" in fourth_cue
    for stage in ("speaking", "assembling"):
        fractions = [step.fraction for step in steps if step.stage == stage]
        assert fractions == sorted(fractions) and (fractions[0], fractions[-1]) == (0, 1)


@pytest.mark.parametrize("readable", [True, False])
def test_a_cover_goes_in_if_it_is_a_picture(read, tmp_path, readable):
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 8, 8, "rgb24"
    (packet,) = encoder.encode(av.VideoFrame(8, 8, "rgb24"))
    cover = bytes(packet) if readable else b"<svg/>"
    read(replace(story(), cover=cover))
    with av.open(tmp_path / "farm.m4b") as file:
        pictures = [bytes(packet) for packet in file.demux() if packet.stream.type == "video" and packet.size]
        assert pictures == [cover] * readable and len(file.chapters()) == 2


def test_only_what_changed_is_spoken_again(read, speaker):
    first = read()
    assert (first.spoken, first.reused) == (6, 0)
    read(story(["cow", *ANIMALS[:4], "ant", "bee"]))
    assert set(speaker.asked) == {"The cow woke up.", "The ant woke up."}
    faster = read(options={"speed": 2, "sample_rate": 16000, "loudness": -20})
    assert not speaker.asked and faster.seconds == pytest.approx(first.seconds / 2, rel=0.1)
    read(options={"lexicon": {"owl": "eagle"}})
    assert set(speaker.asked) == {"The eagle woke up."}
    assert read(options={"temperature": 0.5}).spoken == 6
    assert read(options={"temperature": "0.5"}).spoken == 0


def test_a_replaced_voice_is_spoken_again(read, tiny, clip):
    cloner, text = Watched(tiny("qwen3-base")), "Good morning.\n\n[voice anna] Good night."
    document = Document("Two", None, None, (Chapter("One", text),), None)
    Library().add(Voice("anna", recording=clip, transcript="Hello."))
    assert read(document, speaker=cloner, options={"prompt_speech": clip}).spoken == 2
    Library().add(Voice("anna", recording=wav_bytes(voiced()[::-1]), transcript="Hello."), replace=True)
    read(document, speaker=cloner, options={"prompt_speech": clip})
    assert {text: asked["voice"] for text, asked in cloner.asked.items()} == {"Good night.": "anna"}


def test_a_file_per_chapter_leaves_no_stale_ones(read, tmp_path):
    read(name="farm.mp3", per_chapter=True)
    (tmp_path / "farm" / "mine.mp3").touch()
    read(story(titles=("../Dawn", "夜 / Night?")), name="farm.mp3", per_chapter=True)
    names = sorted(file.name for file in (tmp_path / "farm").iterdir())
    assert names == ["01 Dawn.mp3", "01 Dawn.srt", "02 夜 Night.mp3", "02 夜 Night.srt", "mine.mp3"]
    assert decode_clip((tmp_path / "farm" / names[2]).read_bytes())[1] == 24000


def test_a_flawed_segment_is_listed_and_tried_with_another_seed(read, speaker):
    speaker.failing = {owl := "The owl woke up."}
    (flaw,) = read().flaws
    assert (flaw.problem, flaw.source.strip()) == ("runaway", owl) and flaw.start > 0
    seed, speaker.failing = speaker.asked[owl]["seed"], set()
    assert not read().flaws and list(speaker.asked) == [owl] and speaker.asked[owl]["seed"] != seed
    assert read().spoken == 0


def test_a_stop_keeps_the_finished_segments(read, tmp_path):
    stop = threading.Event()
    with pytest.raises(Stopped):
        read(concurrency=1, stop=stop, progress=lambda now: now.fraction > 0.3 and stop.set())
    assert not (tmp_path / "farm.m4b").exists() and read().reused == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"options": {"gender": "female"}}, "voices design"),
        ({"options": {"speed": 9}}, "0.25 to 4"),
        ({"options": {"sead": 9}}, "Unknown option 'sead'"),
        ({"name": "farm.wma"}, "m4b, mp3"),
        ({"document": Document("", None, None, (Chapter("", "***"),), None)}, "nothing to say"),
    ],
)
def test_bad_input_is_refused(read, arguments, cause):
    with pytest.raises(InvalidRequest, match=cause):
        read(**arguments)


def test_a_work_folder_is_ours_alone(read, tmp_path):
    with WorkFolder(tmp_path / "work"), pytest.raises(InvalidRequest, match="Another run"):
        read()
    with pytest.raises(InvalidRequest, match="holds other files"), WorkFolder(tmp_path):
        pass
    (tmp_path / "work" / "book.json").write_text('{"version": 2}')
    with pytest.raises(InvalidRequest, match="format 2"):
        read()


def test_a_book_that_is_interrupted_and_then_killed_resumes_to_the_same_bytes(tiny, checkpoint, tmp_path):
    folder, takes = checkpoint("qwen3-customvoice"), tmp_path / "farm.work" / "takes"
    lines = [f"The {one} met the {other}." for one in ANIMALS[:2] for other in ANIMALS]
    (tmp_path / "farm.txt").write_text("\n\n".join(lines))
    # One at a time, since a batch's shape can move a sample's last bit.
    command = [sys.executable, "-c", COMMAND, "book", "farm.txt", "--model", folder, "--concurrency", "1"]
    command += ["--device", "cpu", "--quantization", "exact", "--max-new-tokens", "6"]

    def finished():
        return {path: path.stat().st_mtime_ns for path in takes.glob("*.wav")}

    def end_with(sent, after):
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as run:
            try:
                until(lambda: len(finished()) == after or run.poll() is not None, seconds=240)
            finally:
                run.send_signal(sent)
            return run.stderr.read(), run.wait()

    printed, code = end_with(signal.SIGINT, after=3)
    assert code == 130 and "same command to resume" in printed, printed
    assert end_with(signal.SIGKILL, after=6)[1] == -signal.SIGKILL
    kept = finished()
    assert len(kept) == 6 and not (tmp_path / "farm.m4b").exists()

    def finish(name, options):
        document = read_document((tmp_path / "farm.txt").read_bytes(), "farm.txt")
        speaker, output = LocalSynthesizer(tiny("qwen3-customvoice"), folder), Output(tmp_path / f"{name}.m4b")
        report = narrate(document, speaker, output, tmp_path / f"{name}.work", SHORT | options, concurrency=1)
        return report.reused, [file.read_bytes() for file in report.files]

    reused, resumed = finish("farm", {})
    assert reused == len(kept) and kept.items() <= finished().items()
    with WorkFolder(tmp_path / "farm.work") as work:
        assert finish("unbroken", {"seed": work.seed(None)}) == (0, resumed)
