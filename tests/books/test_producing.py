"""The dry run, a choice of chapters, dialogue, retakes and the proof."""

import json
import re
import threading
from functools import partial

import av
import pytest
from typer.testing import CliRunner

from tests.books.humming import Hummer
from tests.support.whisper import MODEL
from xinference_tts_plugin import InvalidRequest, catalog, load
from xinference_tts_plugin.books import Output, Stopped, narrate, open_document, read_document
from xinference_tts_plugin.books.script import write_script
from xinference_tts_plugin.cli import app
from xinference_tts_plugin.synthesizers import LocalSynthesizer
from xinference_tts_plugin.text.comparing import differences
from xinference_tts_plugin.text.segments import TextSettings

STORY = "Chapter 1\n\nThe train leaves early.\n\n[Illustration]\n\nChapter 2\n\nPlease bring 3 warm coats."


@pytest.fixture
def read(tmp_path):
    def read(text=STORY, speaker=None, options=(), per_chapter=False, **settings):
        document, output = read_document(text.encode(), "b.txt"), Output(tmp_path / "b.wav", per_chapter)
        return narrate(document, speaker or Hummer(), output, tmp_path / "work", dict(options), **settings)

    return read


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "b.txt").write_text(STORY)
    return lambda *arguments: CliRunner().invoke(app, ["book", "b.txt", *arguments], catch_exceptions=False)


def listed(tmp_path):
    """Each segment's start, take and text, by its number."""
    rows = re.findall(r"(?m)^ +(\d+) +(\S+) +\S+ +take (\d+) +\S+ +(.*)", (tmp_path / "work/segments.txt").read_text())
    return {int(number): (start, int(take), text) for number, start, take, text in rows}


def test_a_dry_run_needs_no_model_and_writes_nothing(command, tmp_path):
    table = command("--dry-run").stdout
    assert re.search(r"2 +7 +0:00:02 +Chapter 2", table) and "Skipped: illustrations" in table
    assert json.loads(command("--dry-run", "--json", "--chapters", "2", "--author", "Zoë").stdout) == {
        "title": "b",
        "author": "Zoë",
        "chapters": [{"title": "Chapter 2", "spoken": ["Chapter two", "Please bring three warm coats."]}],
    }
    assert [path.name for path in tmp_path.iterdir()] == ["b.txt"]


def test_a_book_keeps_its_models_tags_and_warns_of_speakers_that_it_cannot_keep(command, read, tmp_path, warnings):
    (tmp_path / "b.txt").write_text(text := "<|speaker:1|>Well [pause] yes.\n\nNo.")
    (chapter,) = json.loads(command("--dry-run", "--json", "--model", "fishaudio-s2-pro").stdout)["chapters"]
    speaker = Hummer()
    speaker.info["tags"] = catalog.find("FishAudio-S2-Pro").tags
    read(text, speaker)
    assert sorted(speaker.asked)[::-1] == chapter["spoken"] == ["<|speaker:1|>Well [pause] yes.", "<|speaker:1|>No."]
    assert "[voice NAME]" in warnings[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--json", "Add --dry-run"),
        ("--dry-run --chapters 2-3", "chapters 1 to 2"),
        ("--chapters 3-1", "Invalid --chapters"),
        ("--retake x", "Invalid --retake"),
        ("--use-take 3", "12=1"),
        ("--footnotes ned", "Did you mean 'end'"),
        ("--cover b.txt", "no cover"),
        ("--master axc", "Choose from: acx"),
        ("--master acx -o b.m4b", "ends in .mp3"),
        ("--master acx --sample-rate 24000", "44100 Hz"),
        ("--bitrate 100 -o b.mp3", "96, 112"),
        ("--bitrate 192k -o b.mp3 --sample-rate 16000", "at least 32000 Hz"),
        ("--bitrate 64 -o b.wav", "no bitrate"),
        ("--peak-limit 3", "-18 to 0"),
    ],
)
def test_a_wrong_option_is_refused_before_the_model_is_looked_for(command, arguments, cause):
    with pytest.raises(InvalidRequest, match=cause):
        command("--model", "absent", *arguments.split())


def test_an_option_that_only_the_model_can_refuse_is_sent_once(read):
    sent = []

    class Refuser(Hummer):
        def speak(self, text, options, stop):
            sent.append(text)
            raise InvalidRequest("Unknown option")

    with pytest.raises(InvalidRequest):
        read(speaker=Refuser(), options={"sead": 1})
    assert len(sent) == 1


def test_front_matter_fills_the_tags(tmp_path):
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 8, 8, "rgb24"
    (tmp_path / "c.png").write_bytes(cover := bytes(encoder.encode(av.VideoFrame(8, 8, "rgb24"))[0]))
    (tmp_path / "b.txt").write_text(f"---\ntitle: Sea\nauthor: A\nnarrator: N\ncover: c.png\n---\n{STORY}")
    for path in (tmp_path / "b.m4b", tmp_path / "b.mp3"):
        narrate(open_document(tmp_path / "b.txt"), Hummer(), Output(path), tmp_path / "work", {})
        with av.open(path) as file:
            assert [file.metadata[tag] for tag in ("title", "artist", "composer")] == ["Sea", "A", "N"]
            assert bytes(next(file.demux(video=0))) == cover


def test_chosen_chapters_keep_their_numbers_and_leave_the_others_files(read, tmp_path):
    assert read(per_chapter=True, chapters={2}).spoken == 2
    assert [row[0] for row in listed(tmp_path).values()][:3] == ["-", "-", "0:00:00.0"]
    read(per_chapter=True, chapters={1})
    assert sorted(path.name for path in tmp_path.glob("b/*.wav")) == ["01 Chapter 1.wav", "02 Chapter 2.wav"]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("“Come in,” she said. “It’s cold.”", ["Q Come in", "N she said", "Q It’s cold"]),
        ('"Wait!" he cried. It was a "good" day.', ["Q Wait", 'N he cried. It was a "good" day']),
        ("‘It’s the boys’ boat,’ said Tom’s aunt.", ["Q It’s the boys’ boat", "N said Tom’s aunt"]),
        ("“It began.\n\n“It ended.” He left.", ["Q It began", "Q It ended", "N He left"]),
        ("„Komm“, sagte sie. »Ja.«", ["Q Komm", "N sagte sie", "Q Ja"]),
        ("他说：“走吧。”她笑了。", ["N 他说", "Q 走吧", "N 她笑了"]),
        ("「行こう」と彼は言った。", ["Q 行こう", "N と彼は言った"]),
        ("[voice anna] “Mine.”\n\n“Yes,” I said.", ["anna Mine", "Q Yes", "anna I said"]),
    ],
)
def test_quoted_speech_has_its_own_voice(text, parts):
    (chapter,) = write_script(read_document(text.encode(), "b.txt"), TextSettings(), "Q")
    assert [
        f"{part.voice or 'N'} {re.sub(r'^[^一-龥A-Za-zと]+|[^一-龥A-Za-zあ-ん]+$', '', part.source)}"
        for part in chapter.parts
    ] == parts


def test_a_retake_has_a_new_seed_lasts_and_can_be_undone(read, tmp_path):
    read(speaker=(first := Hummer()))
    assert listed(tmp_path)[2][1:] == (1, text := "The train leaves early.")
    old = set(tmp_path.glob("work/takes/*"))
    # The number is that of the list, though an edit has since moved the segment.
    read(edited := f"Preface\n\n{STORY}", speaker=(second := Hummer()), retake=[2])
    assert second.asked.keys() == {"Preface", text} and second.asked[text]["seed"] != first.asked[text]["seed"]
    assert (
        read(edited).spoken == 0 and listed(tmp_path)[3][1:] == (2, text) and old < set(tmp_path.glob("work/takes/*"))
    )
    assert read(edited, use_takes={3: 1}).spoken == 0 and listed(tmp_path)[3][1] == 1
    assert read(edited, retake=[3]).spoken == 1 and listed(tmp_path)[3][1] == 3
    for wish, cause in (
        ({"retake": [9]}, "1 to 5"),
        ({"use_takes": {3: 4}}, "no take 4"),
        ({"retake": [3], "chapters": [2]}, "Add its chapter"),
    ):
        with pytest.raises(InvalidRequest, match=cause):
            read(edited, **wish)
    with pytest.raises(InvalidRequest, match="have changed"):
        read(edited, retake=[3], options={"voice": "other"})


class Stammerer(Hummer):
    """Says each of `slips` in turn in place of a text, and hears exactly what it said."""

    listener = "exact"

    def __init__(self, slips):
        super().__init__()
        self.slips, self.said, self.listened = slips, {}, []

    def speak(self, text, options, stop):
        said = self.slips[text].pop(0) if self.slips.get(text) else text
        reply = super().speak(said, options, stop)
        self.said[reply.wav[44:244]] = said
        return reply

    def transcribe(self, wav, language):
        self.listened.append(heard := self.said.get(wav[44:244], ""))
        return heard.replace("three", "3")


def test_a_proof_keeps_the_best_take_lists_doubts_and_resumes(read, tmp_path):
    slips = {
        "The train leaves early.": ["The train.", "The train early.", "The."],
        "Chapter two": ["Chapter chapter two"],
    }
    speaker, stop = Stammerer(slips), threading.Event()
    with pytest.raises(Stopped):
        read(speaker=speaker, proof=True, stop=stop, progress=lambda now: now.stage == "retaking" and stop.set())
    ((number, doubt),) = read(speaker=speaker, proof=True).doubts
    assert (number, doubt.problem) == (2, "missing 'leaves'") and doubt.start > 0
    assert [take for _, take, _ in listed(tmp_path).values()] == [1, 2, 2, 1]
    assert "Doubtful: missing 'leaves'" in (tmp_path / "work/segments.txt").read_text()
    again = read(speaker=speaker, proof=True)
    assert (again.spoken, len(again.doubts)) == (0, 1) and len([*filter(None, speaker.listened)]) == 7
    assert read(speaker=speaker, proof=True, use_takes={2: 1}).doubts[0][1].problem == "missing 'leaves early'"


@pytest.mark.parametrize(
    ("expected", "heard", "kinds"),
    [
        ("Queequeg rowed to the grey harbour.", "Kwee Kweg rode to a gray harbor", []),
        ("to the sea", "to to the sea", ["repeated"]),
        ("We left at dawn.", "We left at dawn, thank you", ["added"]),
        ("We left before the tide turned.", "We left", ["missing"]),
        ("We left before the tide turned.", "We left mumbling on a hazy moon", ["garbled"]),
        ("他们在炉边补网", "她們在路边补网", []),
        ("他们在炉边补网", "他们补网", ["missing"]),
    ],
)
def test_a_misspelling_is_no_fault(expected, heard, kinds):
    assert [one.kind for one in differences(expected, heard)] == kinds


def spoil_and_proof(read, speaker, tmp_path):
    """One take is replaced by another's sound."""
    read = partial(read, "The train leaves early.\n\nPlease bring 3 warm coats.", speaker)
    read()
    first, second = (
        tmp_path / "work/takes" / name
        for name in re.findall(r"\w+\.wav(?= )", (tmp_path / "work/segments.txt").read_text())
    )
    second.write_bytes(first.read_bytes())
    report = read(proof=True)
    assert (report.spoken, report.doubts) == (1, ()) and [take for _, take, _ in listed(tmp_path).values()] == [1, 2]


def test_whisper_finds_a_spoiled_take(read, steady_piper, tmp_path, monkeypatch):
    monkeypatch.setenv("XINFERENCE_TTS_WHISPER", MODEL)
    with load(steady_piper) as model:
        spoil_and_proof(read, LocalSynthesizer(model), tmp_path)
