"""A fast path against float32 on the CPU, stage by stage."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .. import catalog
from ..backends import Placement, place
from ..errors import SynthesisFailed
from ..modeling.family import FrameFamily, Script
from ..pipeline.request import SpeechRequest
from ..pipeline.voice_resolver import Casting
from ..voices import Library
from .findings import Finding, Reading
from .tracing import Trace, Tracer, choosers_of

REFERENCE = Placement("cpu", "float32", "exact")
# The least mean cosine and agreement of codes, by the narrowest type in use. docs/cli.md states them too.
LIMITS = {"float32": (0.9999, 0.95), "bfloat16": (0.99, 0.8), "int8": (0.99, 0.8), "int4": (0.9, 0.6)}
LEAST_WAVEFORM, LEAST_SPECTRUM = 0.99, 0.95
WINDOW = 1024  # samples


@dataclass(frozen=True)
class Comparison:
    summary: str
    findings: list[Finding]  # none if there was nothing to compare


def compare(
    model: str, hub: str | None, device: str, dtype: str, quantization: str, reading: Reading, frames: int
) -> Comparison:
    """Only one copy of the model is in memory at a time."""
    fast = Placement.resolve(device, dtype, quantization)  # a slip here should not cost a download
    name, family = catalog.open_family(model, hub)
    if not isinstance(family, FrameFamily):
        Placement.resolve(device, dtype, quantization, portable=False)  # refuses what `load` would
        return Comparison(f"{name} runs only as stored, so it has no stages to compare.", [])
    if fast == REFERENCE:
        return Comparison("This is the float32 path on the CPU, so there is nothing to compare it with.", [])
    tolerant = family.tolerant is not None
    _, expected = _trace(name, family, REFERENCE, reading, frames, None)
    del family
    gc.collect()
    _, family = catalog.open_family(model, hub)
    assert isinstance(family, FrameFamily)
    backend, actual = _trace(name, family, fast, reading, frames, expected)
    del family
    gc.collect()
    torch.cuda.empty_cache()
    return Comparison(
        f"{name} on {fast.device} ({fast.dtype}, {fast.quantization}, {backend}) against float32 on the CPU, "
        f"over {sum(len(trace.steps) for trace in expected)} steps:",
        _findings(expected, actual, fast, tolerant),
    )


def agreement(frames: Iterable[tuple[Sequence[int], Sequence[int]]]) -> float:
    """The share that agree, of the codes chosen from the same input: in a frame, up to the first that differs."""
    same = compared = 0
    for expected, actual in frames:
        for wanted, got in zip(expected, actual, strict=True):
            compared += 1
            if wanted != got:
                break
            same += 1
    return same / compared


def _trace(
    name: str, family: FrameFamily, placement: Placement, reading: Reading, frames: int, leaders: list[Trace] | None
) -> tuple[str, list[Trace]]:
    choosers = choosers_of(family.model)
    runner = place(family, placement, 1)
    request = SpeechRequest.parse(reading.options, family.traits, family.max_frames)
    speaker = Casting(family).speaker(request, reading.voice, Library().directory([reading.voice], name))
    scripts = [
        Script(text, speaker.voice, request.language, speaker.instruct, speaker.options, request.sampling, seed, True)
        for seed, text in enumerate(reading.texts)
    ]

    def run() -> list[Trace]:
        with torch.inference_mode(), runner.running():
            runner.admitting()
            tracer = Tracer(runner, choosers)
            if leaders is None:
                return [tracer.lead(script, frames) for script in scripts]
            return [tracer.follow(*pair) for pair in zip(scripts, leaders, strict=True)]

    with ThreadPoolExecutor(1, "tts-check") as thread:  # a runner changes its thread's settings for good
        traces = thread.submit(run).result()
    return runner.name, traces


def _findings(expected: list[Trace], actual: list[Trace], fast: Placement, tolerant: bool) -> list[Finding]:
    least_cosine, least_agreement = LIMITS[fast.dtype if fast.quantization == "exact" else fast.quantization]
    pairs = list(zip(expected, actual, strict=True))
    findings = []
    for stage in expected[0].vectors:
        cosines = [_cosine(*both) for a, b in pairs for both in zip(a.vectors[stage], b.vectors[stage], strict=True)]
        findings.append(Finding(stage, "mean cosine", float(np.mean(cosines)), least_cosine))
    steps = ((x.tokens, y.tokens) for a, b in pairs for x, y in zip(a.steps, b.steps, strict=True))
    findings.append(Finding("codes", "agreement", agreement(steps), least_agreement))

    wanted, got = (torch.from_numpy(np.concatenate([t.samples for t in traces])) for traces in (expected, actual))
    if not len(wanted):
        raise SynthesisFailed("The float32 path made no audio, so the codec cannot be compared. Raise --frames.")
    if tolerant:  # small errors there shift the phase, which nobody hears
        return [*findings, Finding("codec", "spectrum cosine", _cosine(*map(_spectrum, (wanted, got))), LEAST_SPECTRUM)]
    return [*findings, Finding("codec", "waveform cosine", _cosine(wanted, got), LEAST_WAVEFORM)]


def _cosine(a: Tensor, b: Tensor) -> float:
    return float(torch.cosine_similarity(a.double(), b.double(), dim=0, eps=1e-30)) if a.shape == b.shape else 0.0


def _spectrum(samples: Tensor) -> Tensor:
    window = torch.hann_window(WINDOW)
    return torch.stft(samples, WINDOW, window=window, pad_mode="constant", return_complex=True).abs().flatten()
