"""Make the clips of the built-in voices: our own sentences, read by Piper's public-domain voices."""

from xinference_tts_plugin import load
from xinference_tts_plugin.voices.builtin import BUILT_IN

with load("Piper") as piper:
    for entry in BUILT_IN.values():
        speech = piper.synthesize(entry.transcript, voice=entry.piper_voice, seed=1, sample_rate=24000)
        speech.save(entry.path)
        print(f"{entry.path.name}: {len(speech.audio) / speech.sample_rate:.1f} s, {entry.path.stat().st_size} bytes")
