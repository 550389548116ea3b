import random
import unicodedata

import pytest

from xinference_tts_plugin.errors import InvalidRequest
from xinference_tts_plugin.text.files import MAX_TEXT_BYTES, decode_text, read_text

WESTERN = [
    "Nguyen = win\ncafé = kaffay\nSQL = sequel\n",
    "L’été dernier, où était Zoë ? « Là-bas », répondit-il.\n",
    "Größe = Groesse\nüber = ueber\n",
    "It’s “fine” — really… £5\n",
    "¿Qué pasó, señor?\n",
    "A informação não chegou.\n",
]
CHINESE = [
    "重庆 = 崇庆\n银行 = 银航\n长大 = 掌大\n",
    "第一章 下雨\n他一个人走了。\n",
    "AI = 人工智能\n",
]
OTHERS = [
    ("你好，世界。", ["gbk"]),
    ("今日は雨です。傘を持って行きます。", ["cp932", "euc-jp", "iso-2022-jp"]),
    ("今天下雨，我們沒有出門。", ["big5", "gbk"]),
    ("오늘은 비가 옵니다. 우산을 가져가세요.", ["euc-kr"]),
    ("Сегодня идёт дождь, и мы остались дома.", ["cp1251", "koi8-r", "cp866"]),
    ("Σήμερα βρέχει και μένουμε στο σπίτι.", ["cp1253"]),
    ("Dziś pada deszcz, więc zostałem w domu, choć żałuję.", ["cp1250", "iso-8859-2"]),
    ("Bugün yağmur yağıyor, çünkü gökyüzü çok bulutlu.", ["cp1254"]),
    ("L’été dernier, où était Zoë ?", ["mac-roman"]),
]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("text", WESTERN + CHINESE)
def test_text_is_the_same_however_it_was_saved(text):
    for encoding in [*UNICODE, "cp1252" if text in WESTERN else "gbk"]:
        for line_end in ("\n", "\r\n", "\r"):
            if (text, encoding, line_end) == (WESTERN[0], "cp1252", "\r"):
                continue  # one accent and the line ends of a classic Mac: it is guessed to be Mac Roman
            data = text.replace("\n", line_end).encode(encoding)
            assert decode_text(data, "a.txt") == text, encoding
            assert decode_text(data + b"\x1a", "a.txt") == text, encoding
    assert decode_text(unicodedata.normalize("NFD", text).encode(), "a.txt") == text


@pytest.mark.parametrize(("text", "encodings"), OTHERS)
def test_other_encodings_are_recognised_in_one_sentence(text, encodings):
    for encoding in [*encodings, *UNICODE]:
        if encoding in ("utf-16-le", "utf-16-be") and " " not in text:
            continue  # with no ASCII it has no zero bytes to be known by: see below
        assert decode_text(text.encode(encoding), "a.txt") == text, encoding
        assert decode_text((text * 2000).encode(encoding), "a.txt") == text * 2000, encoding


def test_debris_from_copying_is_dropped():
    assert decode_text("\x1b[32mgreen\x1b[0m\xa0tea\n\ufeffmore".encode(), "a.txt") == "green tea\nmore"


def test_a_pile_of_marks_is_broken_up_so_that_normalising_stays_linear():
    assert decode_text(("x" + "\u0301" * 70).encode(), "a.txt").split("\u034f")[1:] == ["\u0301" * 30, "\u0301" * 10]


@pytest.mark.parametrize("line", ["The ticket costs £5 and the train leaves at noon.\n", "It costs £5.\n"])
def test_english_with_a_pound_sign_is_not_taken_for_cyrillic(line):
    assert decode_text((34 * line).encode("cp1252"), "a.txt") == 34 * line


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_last(encoding):
    text = "The ferry left at dawn.\n" * 20_000 + "It’s a café.\n"
    assert decode_text(text.encode(encoding), "a.txt") == text


@pytest.mark.parametrize("text", ["你好，世界。", "今日は雨です。傘を持って行きます。"])
def test_utf_16_with_no_ascii_needs_a_mark_or_its_encoding_named(text):
    with pytest.raises(InvalidRequest, match="--encoding"):
        decode_text(text.encode("utf-16-le"), "a.txt")
    assert decode_text(text.encode("utf-16-le"), "a.txt", "utf-16-le") == text


@pytest.mark.parametrize(
    ("data", "doubtful"),
    [
        ("děkuji".encode("cp1250"), True),
        ("řeka čte".encode("cp1250"), True),
        ("café = kaffay\n".encode("cp1252"), True),
        (("It’s a café. " * 50).encode() + b"\xe9 x", True),
        (CHINESE[1].encode("gbk"), False),
        (WESTERN[1].encode(), False),
        (b"", False),
    ],
    ids=range(7),
)
def test_a_guess_gets_a_warning(warnings, data, doubtful):
    decode_text(data, "a.txt")
    assert any("only a guess" in warning and "--encoding" in warning for warning in warnings) == doubtful


def test_if_unsure_replaces_only_a_guess(warnings):
    for encoding in ("cp1252", "utf-8"):
        assert decode_text("café = kaffay".encode(encoding), "a.txt", if_unsure="cp1252") == "café = kaffay"
    assert not warnings


@pytest.mark.parametrize(
    ("data", "encoding", "cause"),
    [
        (b"%PDF-1.7\n", None, "PDF"),
        (b"PK\x03\x04....", None, "DOCX"),
        (rb"{\rtf1 Hello}", None, "RTF"),
        (random.Random(0).randbytes(4000), None, "binary"),
        (bytes(100), None, "binary"),
        ("今天下雨，我们没有出门。\n".encode() + b"\xe4\xbd", None, "not valid utf-8 at line 2"),
        (b"caf\xe9", "utf-8", "not valid utf-8"),
        (b"a", "klingon", "Unknown"),
        (b"a", "hex", "Unknown"),
    ],
    ids=range(9),
)
def test_refusals_name_the_cause_and_the_option(data, encoding, cause):
    with pytest.raises(InvalidRequest, match=cause) as refusal:
        decode_text(data, "a.txt", encoding)
    assert "--encoding" in str(refusal.value)


def test_files(tmp_path):
    path = tmp_path / "a.txt"
    with pytest.raises(InvalidRequest, match="Cannot read"):
        read_text(path)
    path.write_text("café\n", "utf-16")
    assert read_text(path) == "café\n"
    path.write_bytes(bytes(MAX_TEXT_BYTES + 1))
    with pytest.raises(InvalidRequest, match="32 MB"):
        read_text(path)
