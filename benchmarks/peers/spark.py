"""SparkAudio's own code, as `spark-tts-lib` packages it. It cannot stream, so its first audio comes with its last."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.worker import Job, Speak

REQUIREMENTS = ("spark-tts-lib==0.2.1", "transformers==4.57.3")
DTYPES = ("float32", "bfloat16")  # of the language model; the codec stays float32
FRAME_SECONDS = 0.02

GLOBALS, SEMANTICS = slice(151665, 155761), slice(155761, 163953)
START_GLOBAL, END_GLOBAL, START_SEMANTIC = 165150, 165156, 165151


def recognises(folder: Path) -> bool:
    return (folder / "BiCodec").is_dir()


def import_upstream() -> Any:
    """Upstream's `SparkTTS` class."""
    import torch

    if not hasattr(torch.jit, "script"):  # upstream decorates one function with it
        torch.jit.script = lambda function: function
    from spark_tts_lib.SparkTTS import SparkTTS

    return SparkTTS


def load(job: Job, dtype: str, language_model: Any = None) -> Speak:
    import torch

    torch.set_num_threads(job.threads)
    tts = import_upstream()(job.model_path, torch.device("cpu"))
    tts.model = language_model or tts.model.to(getattr(torch, dtype))
    generate = tts.model.generate
    opening: list[int | slice]
    if job.clip:
        tts.audio_tokenizer.tokenize = cache(tts.audio_tokenizer.tokenize)  # encoded once, as ours caches it
        voice = {"prompt_speech_path": job.clip, "prompt_text": job.transcript}
        opening = [] if job.transcript else [START_SEMANTIC]
    else:
        voice = {"gender": "female", "pitch": "moderate", "speed": "moderate"}
        opening = [START_GLOBAL, *[GLOBALS] * 32, END_GLOBAL, START_SEMANTIC]

    def speak(text: str, frames: int) -> Iterator[float]:
        # Upstream has no limit to set and no grammar, so it is led along the shortest way to exactly these frames.
        steps = [*opening, *[SEMANTICS] * frames]

        def guided(**arguments: Any) -> torch.Tensor:
            allowed = iter(steps)

            def mask(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
                kept, masked = next(allowed), torch.full_like(scores, -torch.inf)
                masked[:, kept] = scores[:, kept]
                return masked

            return generate(**arguments | {"max_new_tokens": len(steps), "logits_processor": [mask]})

        tts.model.generate = guided
        torch.manual_seed(0)
        yield len(tts.inference(text, **voice)) / tts.sample_rate

    return speak
