import pytest
from typer.testing import CliRunner

from tests.books.humming import Hummer
from xinference_tts_plugin import InvalidRequest, catalog
from xinference_tts_plugin.books.batch import JOURNAL, speak_prompts
from xinference_tts_plugin.books.prompts import read_prompts
from xinference_tts_plugin.cli import app

TABLE = 'name,text,voice,speed\nhi,"Hello, Zoë.",,1.5\nmenu/main.mp3,"Say ""one"".",anna,\n'


@pytest.fixture
def prompts(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "p.csv").write_bytes(text.encode(encoding))
        return read_prompts(tmp_path / "p.csv")

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TABLE.replace("\n", "\r\n"), "utf-8-sig"),
        (
            "sep=;\nPrompts;;\n File Name ;Text;Voice;Speed;Notes;\n"
            'hi;Hello, Zoë.;;1,5;new;\n;;;\nmenu\\main.mp3;Say "one".;anna',
            "utf-8",
        ),
        ('text\tid\tspeed\tvoice\nHello, Zoë.\thi\t1.5\n"Say ""one""."\tmenu/main.mp3\t\tanna', "utf-16"),
    ],
)
def test_a_spreadsheet_is_read_however_it_was_saved(prompts, text, encoding):
    assert [(str(one.name), one.text, one.options) for one in prompts(text, encoding)] == [
        ("hi.wav", "Hello, Zoë.", {"speed": "1.5"}),
        ("menu/main.mp3", 'Say "one".', {"voice": "anna"}),
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        *(
            (f"{name},Hi.", "line 2.*cannot name")
            for name in ("../a", "/a", "a/../../b", "C:\\a", "..\\a", "nul", JOURNAL)
        ),
        ("a,Hi.\nA.wav,Ho.", "line 3.*also the name in p.csv, line 2"),
        ("a,", "no text"),
        ("a,Hi,1,there", "no heading"),
        ('a,"Hi.\nb,Ho.', "line 2 has a stray quote"),
        ("a,Hi.,9", "line 2: Invalid speed"),
        ("", "no prompts"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(prompts, rows, cause):
    with pytest.raises(InvalidRequest, match=cause):
        prompts(f"name,text,speed\n{rows}")


def test_no_link_leads_out_of_the_folder(prompts, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/menu").symlink_to(tmp_path)
    with pytest.raises(InvalidRequest, match="a link leads"):
        speak_prompts(prompts(TABLE), Hummer(), tmp_path / "out", {})


def test_a_bare_pause_is_refused_before_any_speech_unless_it_is_the_models_own(prompts, tmp_path):
    speaker, table = Hummer(), prompts("name,text\na,Hi.\nb,Well [pause] yes.")
    with pytest.raises(InvalidRequest, match="line 3: Cannot read the length"):
        speak_prompts(table, speaker, tmp_path / "out", {})
    assert not speaker.asked
    speaker.info["tags"] = catalog.find("FishAudio-S2-Pro").tags
    assert speak_prompts(table, speaker, tmp_path / "out", {}).spoken == 2


def test_only_what_is_changed_missing_or_flawed_is_spoken_again(prompts, tmp_path):
    def asked(table, failing=(), **options):
        speaker = Hummer()
        speaker.failing = failing
        speak_prompts(prompts(table), speaker, tmp_path / "out", options)
        return speaker.asked

    first = asked(TABLE, failing={"Hello, Zoë."}, speed="2")
    assert first == {"Hello, Zoë.": {"speed": "1.5", "voice": "default"}, 'Say "one".': {"speed": "2", "voice": "anna"}}
    assert [*asked(TABLE, speed="2")] == ["Hello, Zoë."] and not asked(TABLE, speed="2")
    assert [*asked(TABLE)] == ['Say "one".']
    (tmp_path / "out/hi.wav").unlink()
    with (tmp_path / "out" / JOURNAL).open("a") as journal:
        journal.write('\n{"version": 1, "na')
    assert [*asked(TABLE)] == ["Hello, Zoë."] and not asked(TABLE)


def test_the_command_speaks_with_a_model(checkpoint, tmp_path):
    def run(table):
        (tmp_path / "p.csv").write_text(table)
        arguments = ["batch", tmp_path / "p.csv", "-m", checkpoint("qwen3-customvoice"), "-o", tmp_path / "out"]
        arguments += ["--format", "flac", "--max-new-tokens", "6", "--quantization", "exact"]
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    assert "3 files spoken" in run("name,text\na,Hi.\nb,Ho.\nc.mp3,Ha.")
    assert [path.read_bytes()[:3] for path in sorted(tmp_path.glob("out/[!.]*"))] == [b"fLa", b"fLa", b"ID3"]
    with pytest.raises(InvalidRequest, match=r"line 3: Unknown voice"):
        run("name,text,voice\nd,Hi.,\ne,Ho.,nobody")
