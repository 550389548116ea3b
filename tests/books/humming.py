"""A synthesizer with no model, for tests of all that surrounds one."""

import zlib

import numpy as np

from tests.support.signals import wav_bytes
from xinference_tts_plugin.books.script import write_script
from xinference_tts_plugin.client import Reply
from xinference_tts_plugin.text.segments import TextSettings

RATE = 8000


def spoken(document):
    """What is said in each chapter, with a bar between segments."""
    return [" | ".join(chapter.spoken) for chapter in write_script(document, TextSettings(document.language))]


class Hummer:
    """Hums a note for each text, a millisecond for each character on top of 50."""

    identity = "Model float32 exact"

    def __init__(self):
        self.info = {"tags": ()}
        self.asked, self.failing = {}, set()

    def voice_content(self, name):
        return "[{}, {}]"

    def speak(self, text, options, stop):
        self.asked[text] = options
        time = np.arange((50 + len(text)) * RATE // 1000) / RATE
        wav = wav_bytes(0.3 * np.sin(2 * np.pi * (300 + zlib.crc32(text.encode()) % 2500) * time), RATE)
        return Reply(wav, "runaway" if text in self.failing else None)
