"""This package, through its public interface."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import xinference_tts_plugin
from benchmarks.worker import Job, Speak


def load(job: Job, variant: str) -> Speak:
    quantization, _, backend = variant.partition(" on ")
    model = xinference_tts_plugin.load(job.model_path, "cpu", quantization=quantization, backend=backend or "auto")
    voice = {"prompt_speech": Path(job.clip).read_bytes(), "prompt_text": job.transcript} if job.clip else {}

    def speak(text: str, frames: int) -> Iterator[float]:
        for chunk in model.stream(text, seed=0, max_new_tokens=frames, **voice):
            yield len(chunk) / model.info.sample_rate

    return speak
