"""Whisper as a listener: proof that the words survive."""

from xinference_tts_plugin.text.comparing import word_error_rate
from xinference_tts_plugin.voices import transcribe as transcriber

__all__ = ["MODEL", "transcribe", "word_error_rate"]

MODEL = "openai/whisper-base"  # enough for clear English, and quicker than the default


def transcribe(audio_bytes):
    """What is said in an English recording of any length, in any container."""
    return transcriber.transcribe(audio_bytes, "en", model=MODEL)
