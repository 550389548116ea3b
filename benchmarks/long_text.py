"""Time and peak memory of a whole book by its length, and first audio for a saved voice against a fresh clip.

python -m benchmarks.long_text --model-path FOLDER --option max_new_tokens=12
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from xinference_tts_plugin import load
from xinference_tts_plugin.audio import decode_clip, encode
from xinference_tts_plugin.books import Output, narrate, read_document
from xinference_tts_plugin.diagnostics.memory import peak_bytes
from xinference_tts_plugin.synthesizers import LocalSynthesizer
from xinference_tts_plugin.voices import Library, Voice

PROSE = (
    "the old ferry crossed a quiet river every morning while her father carried bread and water "
    "to some distant village where children waited under green trees beside their small stone houses"
)
SENTENCE, PARAGRAPH, CHAPTER = 20, 100, 2500  # words


def manuscript(words: int) -> str:
    """No sentence comes twice, since a book would speak it only once."""
    choose, text = random.Random(0).choices, []
    for written in range(0, words, SENTENCE):
        if written % CHAPTER == 0:
            text.append(f"\n\n# Chapter {written // CHAPTER + 1}")
        text.append("\n\n" if written % PARAGRAPH == 0 else " ")
        text.append(" ".join(choose(PROSE.split(), k=SENTENCE)).capitalize() + ".")
    return "".join(text)


def whole_book(arguments: argparse.Namespace, folder: Path, words: int) -> str:
    with load(arguments.model_path, arguments.device, quantization=arguments.quantization) as model:
        began = time.perf_counter()
        document = read_document(manuscript(words).encode(), "book.md")
        options = {"seed": 0, **dict(arguments.option)}
        report = narrate(document, LocalSynthesizer(model), Output(folder / "book.m4b"), folder / "work", options)
        seconds = time.perf_counter() - began
    peak = peak_bytes()
    return (
        f"| {words:,} | {report.spoken:,} | {len(report.flaws)} | {report.seconds:,.0f} | {seconds:.1f} "
        f"| {1000 * seconds / words:.2f} | {peak / 1e6:,.0f} |"
    )


def first_audio(arguments: argparse.Namespace, folder: Path) -> str:
    with load(arguments.model_path, arguments.device, quantization=arguments.quantization) as model:
        if not model.info.clones:
            return "This model does not clone, so saved voices were not measured."

        def wait(take: int, **voice: object) -> float:
            began = time.perf_counter()
            text = f"{chr(ord('A') + take % 26)} is where our story begins."
            with model.stream(text, **{"seed": take, **dict(arguments.option), **voice}) as stream:
                next(stream)
                return time.perf_counter() - began

        library = Library()
        source = next(library.get(listing.name) for listing in library.list())
        samples, rate = decode_clip(source.recording)
        library.add(Voice("saved", recording=source.recording, transcript=source.transcript))
        first_use, saved, fresh = wait(0, voice="saved"), [], []
        for take in range(1, arguments.takes + 1):
            # Bytes that have been sent before would be found in the cache, so each take adds a sample.
            clip = encode(np.pad(samples, (0, take)), rate, "wav")
            fresh.append(wait(2 * take, prompt_speech=clip, prompt_text=source.transcript))
            saved.append(wait(2 * take + 1, voice="saved"))
    return (
        f"First audio with a clip of {len(samples) / rate:.1f} s, median of {arguments.takes}: "
        f"saved voice {1000 * statistics.median(saved):.0f} ms (its first use {1000 * first_use:.0f} ms), "
        f"sent fresh {1000 * statistics.median(fresh):.0f} ms."
    )


def alone(measure: Callable[..., str], arguments: argparse.Namespace, *rest: object) -> str:
    """In a process of its own, with an empty folder that is also its voice library."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XINFERENCE_TTS_HOME"] = folder
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(measure, arguments, Path(folder), *rest).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model-path", required=True, help="a checkpoint's folder, or a model's name")
    parser.add_argument("--words", type=int, nargs="*", default=[5_000, 50_000])
    parser.add_argument("--takes", type=int, default=7, help="of first audio; 0 leaves that out")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--quantization", default="auto")
    parser.add_argument("--option", type=lambda pair: pair.split("=", 1), action="append", default=[], metavar="K=V")
    arguments = parser.parse_args()
    if arguments.words:
        print("| Words | Segments | Flawed | Audio, s | Time, s | s per 1,000 words | Peak memory, MB |")
        print("|---:" * 7 + "|")
    for words in arguments.words:
        print(alone(whole_book, arguments, words), flush=True)
    if arguments.takes:
        print(f"\n{alone(first_audio, arguments)}")


if __name__ == "__main__":
    main()
