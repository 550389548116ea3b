"""With the starter voice, a listener gets the whole chapter, where the subtitles say that it is."""

import re
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import pytest

from tests.support.whisper import transcribe, word_error_rate
from xinference_tts_plugin import load
from xinference_tts_plugin.audio import decode_clip, encode
from xinference_tts_plugin.books import Output, narrate, read_document
from xinference_tts_plugin.synthesizers import LocalSynthesizer

CHAPTER = Path(__file__).with_name("chapter.md")
WINDOW = 29  # seconds that Whisper hears at once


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


@pytest.mark.download
def test_whisper_recovers_a_chapter_and_its_subtitles_line_up(tmp_path):
    with load("Piper") as model:
        document = read_document(CHAPTER.read_bytes(), CHAPTER.name)
        narrate(document, LocalSynthesizer(model), Output(tmp_path / "book.m4b"), tmp_path / "work", {"seed": 1})
    samples, rate = decode_clip((tmp_path / "book.m4b").read_bytes(), max_seconds=3600)
    cues = list(read_cues(tmp_path / "book.srt"))
    assert words(" ".join(text for *_, text in cues)) == words(CHAPTER.read_text())
    assert len(words(CHAPTER.read_text())) >= 1000

    # No sound lies outside a cue, so the stretches below are all that there is to hear.
    outside = samples.copy()
    for start, end, _ in cues:
        outside[max(0, int((start - 0.05) * rate)) : int((end + 0.05) * rate)] = 0
        assert np.abs(samples[int(start * rate) : int((start + 0.3) * rate)]).max() > 0.003
    assert np.abs(outside).max() < 0.01

    while cues:
        count = sum(end - cues[0][0] < WINDOW for _, end, _ in cues)
        stretch, cues = cues[:count], cues[count:]
        heard = transcribe(encode(samples[int(stretch[0][0] * rate) : int(stretch[-1][1] * rate)], rate, "wav"))
        written = " ".join(text for *_, text in stretch)
        assert word_error_rate(written, heard) < 0.15, (written, heard)
        # The shortest sentence has more words than this, so none is missing, doubled or moved.
        for kind, a, b, c, d in SequenceMatcher(None, words(written), words(heard), autojunk=False).get_opcodes():
            assert kind == "equal" or max(b - a, d - c) < 6, (written, heard)
