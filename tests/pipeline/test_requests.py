"""Bad input is refused before any audio, with its cause and the valid choices."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from xinference_tts_plugin import InvalidRequest, load
from xinference_tts_plugin.pipeline import request
from xinference_tts_plugin.pipeline.request import SharedOptions, checked_text

PRESETS, CLONES = "qwen3-customvoice", "qwen3-base"


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (PRESETS, {"voice": "vivien"}, "Unknown voice 'vivien'. Did you mean 'vivian'.*Choose from"),
        (PRESETS, {"language": "klingon"}, "Unknown language 'klingon'.*auto.*en"),
        (PRESETS, {"temprature": 0.5}, "Unknown option 'temprature'. Did you mean 'temperature'"),
        (PRESETS, {"temperature": -1}, "temperature -1.*0 to 2"),
        (PRESETS, {"temperature": float("nan")}, "temperature"),
        (PRESETS, {"top_p": 0}, "top_p"),
        (PRESETS, {"top_k": "many"}, "top_k 'many'"),
        (PRESETS, {"seed": 1.5}, "seed"),
        (PRESETS, {"speed": 9}, "speed 9.*0.25 to 4"),
        (PRESETS, {"max_new_tokens": 0}, "max_new_tokens"),
        (PRESETS, {"max_new_tokens": 10**9}, "max_new_tokens.*1 to"),
        (PRESETS, {"non_streaming_mode": "perhaps"}, "non_streaming_mode"),
        (PRESETS, {"prompt_speech": b"RIFF"}, "cannot clone.*vivian"),
        (PRESETS, {"prompt_text": "Words."}, "prompt_speech"),
        (CLONES, {"prompt_speech": b"not a recording"}, "audio"),
        (CLONES, {"prompt_speech": Path("no-such.wav")}, "Cannot read no-such.wav"),
        (CLONES, {"instruct": "Shout."}, "does not follow instructions"),
    ],
)
def test_bad_options(tiny, kind, options, message):
    with pytest.raises(InvalidRequest, match=message):
        tiny(kind).stream("Hello.", **options)


def test_text_must_be_text(tiny):
    with pytest.raises(InvalidRequest, match="text"):
        tiny(PRESETS).stream(7)


def test_a_text_in_pieces_has_the_same_limit():
    piece = "a" * 250_000
    assert list(checked_text([piece] * 4)) == [piece] * 4
    for attempt in (lambda: checked_text(piece * 4 + "a"), lambda: checked_text([piece] * 5)):
        with pytest.raises(InvalidRequest, match="1,000,000 characters"):
            attempt()
    with pytest.raises(InvalidRequest, match="1,000,000 characters"):
        list(checked_text(itertools.repeat(piece, 5)))


def test_a_clip_has_a_largest_size(tiny, clip, tmp_path, monkeypatch):
    monkeypatch.setattr(request, "MAX_CLIP_BYTES", len(clip) - 1)
    (tmp_path / "a.wav").write_bytes(clip)
    for recording in (clip, tmp_path / "a.wav"):
        with pytest.raises(InvalidRequest, match="over the limit"):
            tiny(CLONES).stream("Hello.", prompt_speech=recording)


@pytest.mark.parametrize("option", ["prompt_speech", "lexicon", "voice"])
def test_no_value_that_json_can_carry_names_a_file(tiny, clip, tmp_path, option):
    path = tmp_path / "file"
    path.write_bytes(b"Hello = Goodbye" if option == "lexicon" else clip)
    for value in (str(path), path.as_uri(), f"@{path}", [str(path)], {"path": [str(path)]}):
        with pytest.raises(InvalidRequest):
            tiny(CLONES).stream("Hello.", **{option: value})


@pytest.mark.parametrize("normalize", [True, False])
def test_half_an_emoji_or_a_nul_anywhere_is_spoken_past(tiny, clip, tmp_path, normalize):
    odd = "a\ud83d\0b"
    options = {"lexicon": {"x": odd}, "prompt_speech": clip, "prompt_text": odd, "max_new_tokens": 2}
    speech = tiny(CLONES).synthesize(f"x {odd}", normalize=normalize, **options)
    assert [part.spoken.replace("\ufffd", "") for part in speech.segments] == ["a b a b"]
    speech.save(tmp_path / "a.srt")
    assert (tmp_path / "a.srt").read_text("utf-8").endswith("x a\ufffd b\n\n")


@pytest.mark.parametrize("odd", ["a\ud83d", "a\0b"], ids=["surrogate", "nul"])
def test_a_refusal_of_such_a_character_can_be_sent(tiny, odd):
    model = tiny(PRESETS)
    names = {*SharedOptions.model_fields, *model.info.options} - {"instruct"}
    for text, options in [
        (f"[voice {odd}]", {}),
        (f"[pause {odd}]", {}),
        ("Hello.", {odd: 1}),
        *(("Hello.", {name: value}) for name in names for value in (odd, [odd], {odd: [odd]})),
    ]:
        with pytest.raises(InvalidRequest) as refusal:
            model.stream(text, **options)
        assert str(refusal.value).isprintable()


def test_options_are_read_as_forms_and_command_lines_send_them(tiny):
    typed = tiny(PRESETS).synthesize("Hello.", voice="vivian", language="en", seed=3, max_new_tokens=4)
    loose = {"voice": "", "language": "English", "seed": "3", "max_new_tokens": "4", "instruct": " ", "top_p": None}
    assert np.array_equal(tiny(PRESETS).synthesize("Hello.", **loose).codes, typed.codes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "tpu"}, "no device 'tpu'.*cpu"),
        ({"dtype": "float16"}, "NaN"),
        ({"dtype": "float8"}, "bfloat16"),
        ({"quantization": "int3"}, "exact, int8, int4"),
        ({"device": "cpu", "dtype": "bfloat16", "quantization": "int8"}, "float32"),
        ({"max_batch": 0}, "max_batch"),
    ],
)
def test_what_cannot_be_loaded_is_not_replaced(checkpoint, arguments, message):
    with pytest.raises(InvalidRequest, match=message):
        load(checkpoint(PRESETS), **arguments)


def test_bfloat16_speaks(checkpoint):
    with load(checkpoint(PRESETS), device="cpu", dtype="bfloat16") as model:
        assert (model.info.dtype, model.info.quantization) == ("bfloat16", "exact")
        assert model.synthesize("Hello.", max_new_tokens=3).audio.shape == (3 * 1920,)
