"""Word times, marks and SSML's effects, in real speech and on a model with frames."""

import sys
import threading
from itertools import pairwise

import numpy as np
import pytest

from tests.books.test_listening import read_cues
from tests.support.whisper import transcribe
from xinference_tts_plugin import CheckpointError, InvalidRequest, load
from xinference_tts_plugin.alignment import aligner
from xinference_tts_plugin.audio import encode
from xinference_tts_plugin.books import Output, narrate, read_document
from xinference_tts_plugin.synthesizers import LocalSynthesizer
from xinference_tts_plugin.text import prepare

TEXT = "Your **total** is $24.90, and it ships on 4/15. [pause 1s] Thank you for the order."


@pytest.fixture(scope="module")
def piper(steady_piper):
    with load(steady_piper) as model:
        yield model


def times(words):
    return np.array([(word.start, word.end) for word in words])


def cut(speech, start, end):
    return speech.audio[round(start * speech.sample_rate) : round(end * speech.sample_rate)]


def test_a_word_is_heard_between_its_times_whatever_the_speed_and_the_pauses(piper):
    speech = piper.synthesize(TEXT, word_timestamps=True, speed=1.2, sample_rate=16000)
    words = {word.text: word for word in speech.words}
    assert [TEXT[word.source_start : word.source_end] for word in speech.words] == list(words)
    assert all(one.start < one.end <= next_one.start for one, next_one in pairwise(speech.words))
    assert words["Thank"].start - words["4/15"].end > 1
    price = cut(speech, words["$24.90"].start, words["$24.90"].end)
    assert transcribe(encode(price, 16000, "wav")).strip(".") in ("$24.90", "24 dollars and 90 cents")
    streamed = piper.stream(iter(TEXT), word_timestamps=True, speed=1.2, sample_rate=16000).collect()
    assert streamed.words == speech.words
    assert piper.synthesize("Hello.").words == ()


def test_the_aligner_agrees_with_pipers_own_durations(piper):
    speech = piper.synthesize(TEXT, word_timestamps=True)
    spoken = [word.spoken for segment in prepare(TEXT) for word in segment.words]
    error = np.abs(np.array(aligner.align(speech.audio, speech.sample_rate, spoken).result()) - times(speech.words))
    assert np.median(error) < 0.05 and error.max() < 0.2


def test_words_that_the_aligner_cannot_spell_take_the_time_between_those_that_it_can(piper):
    speech = piper.synthesize("We walked slowly down to the river.", word_timestamps=True)
    spoken = ["ゐ", "вокт", "漢字", "даун", "2", "the", "river"]
    found = np.array(aligner.align(speech.audio, speech.sample_rate, spoken).result())
    assert np.median(np.abs(found - times(speech.words))) < 0.08
    assert aligner.align(speech.audio[:100], speech.sample_rate, ["many words"] * 9).result() is None


def test_ssml_changes_the_speech_and_marks_its_words(piper):
    def speak(prosody):
        text = (
            f'<speak><mark name="a"/>Go <mark name="b"/>home<break time="2s"/><prosody {prosody}>now.</prosody></speak>'
        )
        speech = piper.synthesize(text, word_timestamps=True)
        return speech, cut(speech, speech.segments[1].start, speech.segments[1].end)

    (_, plain), (speech, changed) = speak('rate="medium"'), speak('rate="50%" volume="-12dB"')
    assert len(changed) == pytest.approx(2 * len(plain), rel=0.01)
    assert changed.std() == pytest.approx(plain.std() / 4, rel=0.15)
    assert speech.segments[1].start - speech.segments[0].end == pytest.approx(2, abs=0.001)
    assert [(mark.name, mark.time) for mark in speech.marks] == [
        ("a", speech.words[0].start),
        ("b", speech.words[1].start),
    ]
    assert np.abs(speak('volume="+18dB"')[1]).max() == pytest.approx(1, abs=1e-6)


def test_piper_says_a_pronunciation(piper):
    speech = piper.synthesize('The <phoneme ph="ˈwɪndoʊ">door</phoneme> is in the X.', lexicon={"X": "/ˈkɪtʃən/"})
    assert (
        transcribe(encode(speech.audio, speech.sample_rate, "wav")).lower().strip(" .")
        == "the window is in the kitchen"
    )


def test_subtitles_are_short_and_end_at_phrases(piper):
    phrases = [
        "When the rain had stopped and the wind had gone round to the west,",
        "we walked down to the old harbour to watch the ferry leave.",
    ]
    speech = piper.synthesize("Well. " + " ".join(phrases), word_timestamps=True)
    cues = [block.split("\n")[1:] for block in speech.subtitles().strip().split("\n\n")]
    assert [" ".join(lines[1:]) for lines in cues] == ["Well.", *phrases]
    start = next(word.start for word in speech.words if word.text == "we")
    assert cues[2][0].startswith(f"00:00:{start:06.3f}".replace(".", ","))


def test_a_books_subtitles_are_aligned_without_speaking_again(piper, tmp_path):
    text = "We paid $24.90 for it on 4/15, and then we walked down to the old harbour to watch the ferry leave."
    document = read_document(f'<prosody rate="80%">{text}</prosody>'.encode(), "a.md")
    arguments = document, LocalSynthesizer(piper), Output(tmp_path / "a.wav"), tmp_path / "work"
    narrate(*arguments, {})
    assert narrate(*arguments, {"word_timestamps": True}).spoken == 0
    words = piper.synthesize(prepare(text)[0].spoken, speed=0.8, normalize=False, word_timestamps=True).words
    start = next(start for start, _, shown in read_cues(tmp_path / "a.srt") if shown.startswith("and then"))
    assert start == pytest.approx(
        words[[word.text for word in words].index("then") - 1].start - words[0].start, abs=0.12
    )


def test_ssml_gives_a_model_its_language_and_its_pronunciations(tiny, warnings):
    qwen, options = tiny("qwen3-customvoice"), {"seed": 1, "max_new_tokens": 6}

    def codes(text, **more):
        return qwen.synthesize(text, **options, **more).codes.tolist()

    assert codes('<lang xml:lang="de-DE">Hallo.</lang>') == codes("Hallo.", language="de") != codes("Hallo.")
    assert codes('<lang xml:lang="fi">Hallo.</lang>') == codes("Hallo.") and "lacks" in warnings[-1]
    speech = tiny("cosyvoice3-0.5b").synthesize("重庆", lexicon={"重": "/pinyin: chong2/"}, voice="default", **options)
    assert speech.segments[0].spoken == "[ch][óng]庆"


def test_the_audio_does_not_wait_for_the_aligner(tiny, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(aligner, "_load", lambda name: None)
    monkeypatch.setattr(aligner, "_align", lambda *arguments: release.wait(60) and [(0.02, 0.1), (0.1, 0.3)])
    model = tiny("qwen3-customvoice")
    with model.stream("Good day.\n\nGood night.", word_timestamps=True, max_new_tokens=8, speed=2, seed=1) as stream:
        assert sum(map(len, stream)) and len(stream.segments) == 2 and not stream.timeline.cues
    release.set()
    assert times(stream.words[2:]) == pytest.approx(
        np.array([[0.01, 0.05], [0.05, 0.15]]) + stream.segments[1].start, abs=0.001
    )


def test_a_missing_aligner_is_an_error_that_names_the_fix(tiny, monkeypatch, tmp_path):
    model = tiny("qwen3-customvoice")
    monkeypatch.setenv(aligner.MODEL_VARIABLE, str(tmp_path))
    with pytest.raises(CheckpointError, match=aligner.MODEL_VARIABLE):
        model.synthesize("Hello.", word_timestamps=True, max_new_tokens=8)
    monkeypatch.setitem(sys.modules, "torchaudio", None)
    with pytest.raises(InvalidRequest, match="'align' extra"):
        model.stream("Hello.", word_timestamps=True)
    (mark,) = model.synthesize('Good <mark name="m"/>day.', max_new_tokens=8).marks
    assert mark.estimated and mark.time > 0
