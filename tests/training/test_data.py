"""Data sets as users have them."""

import json
import re
import unicodedata

import pytest

from tests.support.recordings import recording, write_data
from tests.support.signals import voiced, wav_bytes
from tests.support.whisper import MODEL
from xinference_tts_plugin import InvalidRequest, load
from xinference_tts_plugin.audio import decode_clip, encode
from xinference_tts_plugin.training.finetuning import review
from xinference_tts_plugin.training.layouts import read_lines

FIRST, SECOND = '"Well," she said; then left.', "Café, s'il vous plaît."


def found(data, **options):
    dataset = review(data, **{"voice": "Anna", "normalize": False} | options)
    assert not dataset.unusable
    return [(item.audio.stem, item.text, item.speaker) for item in dataset.recordings]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "wavs").mkdir()
    (tmp_path / "wavs/a.wav").write_bytes(recording(0, 44100))
    (tmp_path / "wavs/b.1.MP3").write_bytes(encode(*decode_clip(recording(1, 8000)), "mp3"))
    return tmp_path


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


QUOTED = '"' + FIRST.replace('"', '""') + '"'
ONE_SPEAKER = {
    "ljspeech": ("metadata.csv", f"a|raw|{FIRST}\nb.1|raw too|{SECOND}\n"),
    "ljspeech, partly normalised": ("metadata.csv", f"a|raw|{FIRST}\n\nb.1|{SECOND}|"),
    "written by pandas": ("metadata.csv", f'a|{QUOTED}\n"b.1"|"{SECOND}"\n'),
    "two columns": ("metadata.csv", f"wavs/a.wav|{FIRST}\nb.1.wav | {SECOND}"),
    "a column for its speaker": ("metadata.csv", f"a|Jo Doe|{FIRST}\nb.1|Jo Doe|{SECOND}\n"),
    "its speaker last": ("metadata.csv", f"a|{FIRST}|coqui\nb.1|{SECOND}|coqui\n"),
    "a header": ("metadata.csv", f"audio_file|speaker_name|text\na.wav|x|{FIRST}\nb.1|x|{SECOND}\n"),
    "the hub's": ("metadata.csv", f'file_name,transcription\nwavs/a.wav,{QUOTED}\nwavs/b.1.MP3,"{SECOND}"\n'),
    "a spreadsheet": ("clips.csv", f"My clips;;\nText;File name;\n{QUOTED};a;\n;;\n{SECOND};b.1;\n"),
    "tabs": ("clips.tsv", f"path\tsentence\tvotes\na.wav\t{FIRST}\t2\nb.1.MP3\t{SECOND}\t3\n"),
    "another machine's list": ("all.list", f"D:\\voice\\wavs\\a.wav|opt|EN|{FIRST}\n/home/b.1.MP3|opt|FR|{SECOND}\n"),
    "jsonl": (
        "train.jsonl",
        jsonl(
            {"audio": "./data/wavs/a.wav", "text": FIRST, "ref_audio": "x"}, {"audio": {"path": "b.1"}, "text": SECOND}
        ),
    ),
}


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
@pytest.mark.parametrize("layout", ONE_SPEAKER)
def test_each_layout_gives_the_same_recordings(folder, layout, encoding, ending):
    name, text = ONE_SPEAKER[layout]
    (folder / name).write_text(text, encoding=encoding, newline=ending)
    assert found(folder) == found(folder / name) == [("a", FIRST, "Anna"), ("b.1", SECOND, "Anna")]


def test_transcripts_beside_the_recordings(folder):
    (folder / "wavs/a.lab").write_text(FIRST.replace("; ", ";\n") + "\n")
    (folder / "wavs/a.txt").write_text("Only notes.")
    (folder / "wavs/b.1.txt").write_text(SECOND, encoding="cp1252")
    (folder / "wavs/._a.wav").write_bytes(b"macOS")
    (folder / "wavs/back").symlink_to(folder)
    assert found(folder, encoding="cp1252") == [("a", FIRST, "Anna"), ("b.1", SECOND, "Anna")]


def test_a_name_that_macos_has_decomposed_is_found(tmp_path):
    (tmp_path / unicodedata.normalize("NFD", "Zoë.wav")).write_bytes(recording(0))
    (tmp_path / "metadata.csv").write_text("Zoë|Hello.", encoding="utf-8")
    assert len(found(tmp_path)) == 1


def test_transcripts_are_read_as_texts_to_speak_are(tmp_path):
    write_data(tmp_path, ["It cost **$5**. Dr. Lee paid.", "你好。再见。"])
    assert [text for _, text, _ in found(tmp_path, normalize=True)] == [
        "It cost five dollars. Doctor Lee paid.",
        "你好。再见。",
    ]


@pytest.mark.parametrize("layout", ["folders", "lists in folders", "list", "jsonl"])
def test_several_speakers_keep_their_names(tmp_path, layout):
    for speaker, text in ("Bob", "One."), ("anna", "Two."):
        write_data(tmp_path / speaker, [text])
        if layout == "lists in folders":
            (tmp_path / speaker / "metadata.csv").write_text(f"0|{text}")
    if layout == "list":
        (tmp_path / "x.list").write_text("/old/Bob/0.wav|Bob|EN|One.\n/old/anna/0.wav|anna|EN|Two.")
    if layout == "jsonl":
        rows = (
            {"audio": f"{name}/0.wav", "text": text, "source": name}
            for name, text in (("Bob", "One."), ("anna", "Two."))
        )
        (tmp_path / "x.jsonl").write_text(jsonl(*rows))
    assert found(tmp_path) == [("0", "One.", "Bob"), ("0", "Two.", "Anna")]
    assert [speaker for *_, speaker in found(tmp_path, voice=None)] == ["Bob", "anna"]
    assert [speaker for *_, speaker in found(tmp_path, voice="Duo", single_speaker=True)] == ["Duo", "Duo"]
    with pytest.raises(InvalidRequest, match=r"several speakers, 'Bob', 'anna'.*--single-speaker"):
        found(tmp_path, voice="Duo")


def test_the_report_has_the_minutes_and_each_unusable_line_with_its_cause(tmp_path, capsys):
    files = {
        "good.wav": wav_bytes(voiced(6.0)),
        "broken.wav": b"RIFF but no more",
        "short.wav": wav_bytes(voiced(0.2)),
        "long.wav": wav_bytes(voiced(31.0)),
        "silent.wav": wav_bytes(0 * voiced(1.0)),
        "slow.wav": wav_bytes(voiced(20.0)),
        "x/twice.wav": b"",
        "y/twice.wav": b"",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    causes = {
        "broken|Words.": "not audio that can be read",
        "short|Words.": "too short",
        "long|Words.": "Cut it to 30 s",
        "silent|Words.": "silent",
        "slow|Oh.": "transcript is too short for 20.0 s",
        "gone|Words.": "'gone' was not found",
        "twice|Words.": "could be x/twice.wav or y/twice.wav",
        "|Words.": "names no recording",
        "good|": "no transcript.*--transcribe",
        "good|...": "no words",
        "good|a|b|c|d": "5 columns",
        f"good|{'word ' * 500}": "2,499 characters",
    }
    (tmp_path / "metadata.csv").write_text("\n".join([*causes, "good|These are the words."]))
    review(tmp_path, voice="Anna")
    lines = capsys.readouterr().out.splitlines()
    for number, cause in enumerate(causes.values(), start=1):
        assert sum(bool(re.match(f"Unusable: metadata.csv, line {number}: .*{cause}", line)) for line in lines) == 1
    assert lines[len(causes) :] == [
        "0.10 minutes of speech. Usable recordings: 1. Unusable lines: 12.",
        "  Voice Anna: 0.10 minutes, recordings: 1",
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "holds no recordings.*metadata.csv"),
        ({"metadata.csv": ""}, "holds no recordings"),
        ({"metadata.csv": b"PK\3\4"}, "ZIP archive"),
        ({"metadata.csv": "a,One, two.\nb,Three, four."}, "3 columns and no header"),
        ({"a.jsonl": "", "b.list": ""}, "several lists: a.jsonl, b.list"),
        ({"a.jsonl": '[1]\n{"audio": '}, "No line of the data can be used, of 2.*line 1: It is not a JSON object"),
        ({"a.lab": "Words."}, "No recording of this name"),
        ({"a.wav": recording(0)}, "No line.*no transcript.*--transcribe"),
    ],
)
def test_data_with_nothing_usable_says_why(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InvalidRequest, match=message):
        found(tmp_path)


def test_a_confined_list_reaches_nothing_outside_its_folder(folder):
    (listing := folder / "upload/metadata.csv").parent.mkdir()
    listing.write_text(f"{folder}/wavs/a.wav|One.\n../wavs/a.wav|Two.")
    assert all(line.audio for line in read_lines(listing))
    assert not any(line.audio for line in read_lines(listing, confined=True))


@pytest.mark.download
def test_whisper_writes_only_the_missing_transcripts_and_only_once(tmp_path, steady_piper, monkeypatch):
    monkeypatch.setenv("XINFERENCE_TTS_WHISPER", MODEL)
    with load(steady_piper) as piper:
        for name in "ab":
            piper.synthesize("The train leaves in the morning.").save(tmp_path / f"{name}.ogg")
    (tmp_path / "a.txt").write_text("My own words stay.")
    expected = [("a", "My own words stay.", "Anna"), ("b", "The train leaves in the morning.", "Anna")]
    assert found(tmp_path, transcribe=True, language="English") == expected
    monkeypatch.setattr("xinference_tts_plugin.voices.transcribe.transcribe", None)
    assert found(tmp_path, transcribe=True, language="en") == expected
