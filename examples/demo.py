"""Start Xinference on localhost, launch a model, stream a sentence into a WAV file and stop again."""

import argparse
import sys
import tempfile
import time
import wave
from pathlib import Path

from xinference_tts_plugin import SpeechError, catalog
from xinference_tts_plugin.client import DownloadFailed
from xinference_tts_plugin.serving.launcher import LocalServer

MODEL = "Qwen3-TTS-12Hz-0.6B-CustomVoice"
STARTER_VOICE = "Piper"
TEXT = "You can listen to this speech while the rest of it is still being made."
SAMPLE_RATE = 24_000


def launch(server, name, folder):
    """Launch what was asked for. Only the demo's own choice gives way to the starter voice."""
    if folder and not name:
        name = catalog.recognise(folder, MODEL).name
    print(f"Launching {name or MODEL}...")
    try:
        return name or MODEL, server.launch(name or MODEL, model_path=folder)
    except DownloadFailed:
        if name:
            raise
    print(f"The hub refused {MODEL} or could not be reached. Going on with the starter voice, {STARTER_VOICE}.")
    return STARTER_VOICE, server.launch(STARTER_VOICE)


def speak(name, model, output):
    options = {"instruct": "A warm, clear narrator."} if "design" in catalog.entries()[name].abilities else {}
    pcm = bytearray()
    started = time.perf_counter()
    for piece in model.speech(TEXT, response_format="pcm", stream=True, sample_rate=SAMPLE_RATE, **options):
        if not pcm:
            first_audio = time.perf_counter() - started
        pcm += piece
    elapsed = time.perf_counter() - started
    if not pcm:
        raise RuntimeError(f"{name} returned no audio.")

    with output.open("wb") as file, wave.open(file, "wb") as wav:
        wav.setnchannels(1)
        wav.setsampwidth(2)
        wav.setframerate(SAMPLE_RATE)
        wav.writeframes(pcm)
    seconds = len(pcm) / 2 / SAMPLE_RATE
    print(f'{name} said "{TEXT}"')
    print(f"Wrote {seconds:.1f} s of speech to {output}")
    print(f"Time to first audio: {first_audio * 1000:.0f} ms")
    print(f"Real-time factor: {elapsed / seconds:.2f} (below 1 is faster than playback)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=list(catalog.entries()), metavar="NAME", help=f"default: {MODEL}")
    parser.add_argument("--model-path", type=Path, help="a folder with the model's weights, instead of a download")
    parser.add_argument("--output", type=Path, default=Path("demo.wav"), help="default: demo.wav")
    arguments = parser.parse_args()

    print("Starting Xinference on localhost...")
    try:
        with tempfile.TemporaryDirectory() as scratch, LocalServer(log=Path(scratch, "server.log")) as server:
            speak(*launch(server, arguments.model, arguments.model_path), arguments.output)
    except (SpeechError, RuntimeError, OSError) as error:  # Xinference's client raises RuntimeError
        sys.exit(f"The demo failed. {error}")


if __name__ == "__main__":
    main()
