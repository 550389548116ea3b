"""One contender's process. It loads a model, then times a request for each number of frames that it reads."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import NamedTuple

from xinference_tts_plugin.diagnostics.memory import peak_bytes

Speak = Callable[[str, int], Iterator[float]]  # text, frames -> the length of each chunk of audio, in seconds


class Job(NamedTuple):
    model_path: str
    text: str
    threads: int
    clip: str | None
    transcript: str | None

    def text_of(self, take: int) -> str:
        """Each take starts differently, or ours would find its whole prompt in the cache."""
        return f"{chr(ord('A') + take % 26)}. {self.text}"


class Timing(NamedTuple):
    seconds: float
    first_audio: float
    audio_seconds: float
    peak_bytes: int


def measure(speak: Speak, text: str, frames: int) -> Timing:
    start = time.perf_counter()
    arrivals, lengths = zip(*((time.perf_counter() - start, length) for length in speak(text, frames)), strict=True)
    return Timing(arrivals[-1], arrivals[0], sum(lengths), peak_bytes())


def main(module: str, variant: str, fields: str) -> None:
    # Libraries print as they please, so the answers get the real standard output to themselves.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    job = Job(*json.loads(fields))
    speak = import_module(module).load(job, variant)
    for take, line in enumerate(sys.stdin):
        print(json.dumps(measure(speak, job.text_of(take), int(line))), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
