import numpy as np
import pytest

from tests.support.whisper import MODEL, transcribe, word_error_rate
from xinference_tts_plugin import CheckpointError
from xinference_tts_plugin.audio import encode, read_clip
from xinference_tts_plugin.voices import transcribe as transcriber
from xinference_tts_plugin.voices.builtin import BUILT_IN, built_in_voice


@pytest.mark.download
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_voice_says_its_transcript(name):
    voice = built_in_voice(name)
    assert 5 <= voice.seconds <= 7
    assert word_error_rate(voice.transcript, transcribe(voice.recording)) == 0


@pytest.mark.download
def test_a_recording_longer_than_whispers_window_is_heard_to_its_end():
    voices = [built_in_voice(name) for name in BUILT_IN]
    first, second, last = (read_clip(voice.recording, 16000) for voice in voices)
    gap = np.zeros(10 * 16000, np.float32)
    heard = transcriber.transcribe(encode(np.concatenate([first, gap, second, gap, last]), 16000, "wav"), model=MODEL)
    assert word_error_rate(" ".join(voice.transcript for voice in voices), heard) < 0.1


def test_a_whisper_that_cannot_be_loaded_is_a_clear_error(clip, tmp_path, monkeypatch):
    monkeypatch.setenv("XINFERENCE_TTS_WHISPER", str(tmp_path))
    with pytest.raises(CheckpointError, match="transcript yourself"):
        transcriber.transcribe(clip)
