"""A listener gets the whole chapter, where the subtitles say that it is."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.books.humming import Hummer, pitch_of
from tests.support.whisper import transcribe, word_error_rate
from xinference_tts_plugin import load
from xinference_tts_plugin.audio import decode_clip
from xinference_tts_plugin.books import LocalSpeaker, Output, narrate, read_document

CHAPTER = Path(__file__).with_name("chapter.md").read_text()


def words(text):
    return re.findall(r"\w+", text.lower())


def read_cues(path):
    for block in path.read_text().strip().split("\n\n"):
        _, times, text = block.split("\n", 2)
        start, end = (
            3600 * int(h) + 60 * int(m) + int(ms) / 1000
            for h, m, ms in re.findall(r"(\d+):(\d+):(\d+)", times.replace(",", ""))
        )
        yield start, end, text


def listen(text, speaker, folder):
    """Each cue's samples and words. No sound lies outside a cue, so they are all that there is to hear."""
    document = read_document(text.encode(), "chapter.md")
    narrate(document, speaker, Output(folder / "book.m4b"), folder / "work", {"seed": 1}, concurrency=1)
    samples, rate = decode_clip((folder / "book.m4b").read_bytes(), max_seconds=3600)
    cues, outside = list(read_cues(folder / "book.srt")), samples.copy()
    assert words(" ".join(said for *_, said in cues)) == words(text)
    for start, end, _ in cues:
        outside[max(0, int((start - 0.05) * rate)) : int((end + 0.05) * rate)] = 0
        assert np.abs(samples[int(start * rate) : int(min(end, start + 0.3) * rate)]).max() > 0.003
    assert np.abs(outside).max() < 0.01
    return [(samples[int(start * rate) : int(end * rate)], said) for start, end, said in cues], rate


def test_each_cue_of_a_long_chapter_holds_its_own_sound(tmp_path):
    assert len(words(CHAPTER)) >= 1000
    cues, rate = listen(CHAPTER, hummer := Hummer(), tmp_path)
    for (samples, said), asked in zip(cues, hummer.asked, strict=True):
        assert words(asked) == words(said)
        assert np.abs(np.fft.rfft(samples, rate)).argmax() == pytest.approx(pitch_of(asked), abs=2)


def test_whisper_recovers_what_the_starter_voice_reads(tmp_path):
    opening = "\n\n".join(CHAPTER.split("\n\n")[:2])  # as much as Whisper hears at once
    with load("Piper") as model:
        listen(opening, LocalSpeaker(model), tmp_path)
    assert word_error_rate(opening, transcribe((tmp_path / "book.m4b").read_bytes())) < 0.1
