"""A fast path against float32 on the CPU, stage by stage."""

import gc
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends import Placement, Runner, place
from ..backends.pytorch import REFERENCE, TorchRunner
from ..errors import SynthesisFailed
from ..modeling.family import Family, SegmentInput
from ..pipeline.opening import open_placed
from ..pipeline.request import SpeechRequest
from ..pipeline.voice_resolver import VoiceResolver
from ..voices import Library
from .findings import Finding, Reading
from .tracing import Recorder, Trace, replay

# The minimum mean cosine and agreement of codes, by the narrowest type in use. docs/cli.md states them too.
LIMITS = dict.fromkeys(("bfloat16", "float16", "int8", "Q8_0"), (0.99, 0.8))
LIMITS |= {"float32": (0.9999, 0.95), "int4": (0.9, 0.6)}
MIN_WAVEFORM, MIN_SPECTRUM = 0.99, 0.95
WINDOW = 1024  # samples


@dataclass(frozen=True)
class Comparison:
    summary: str
    findings: list[Finding]  # none if there was nothing to compare


def compare(model: str, reading: Reading, frames: int, **settings: Any) -> Comparison:
    """`settings` are arguments of `load`. One copy of the model is in memory at a time."""
    family: Any
    name, family, fast = open_placed(model, **settings)
    if not family.supports_backends:
        return Comparison(f"{name} runs only as stored, so it has no stages to compare.", [])
    if fast == REFERENCE:
        return Comparison("This is the float32 path on the CPU, so there is nothing to compare it with.", [])
    recorder = Recorder(family.optimize(), REFERENCE, 1)
    expected = [recorder.record(segment, frames) for segment in _segments(name, family, reading)]
    del family, recorder
    gc.collect()

    _, family, _ = open_placed(model, **settings)
    runner = place(family, fast, 1)
    with ThreadPoolExecutor(1, "tts-check") as thread:  # a runner changes its thread's settings permanently
        actual = thread.submit(_replay_all, runner, _segments(name, family, reading), expected).result()
    comparison = Comparison(
        f"{name} on {fast.device} ({fast.dtype}, {fast.quantization}, {runner.name}) against float32 on the CPU, "
        f"over {sum(len(trace.tokens) for trace in expected)} steps:",
        _findings(expected, actual, fast, int8_codec=family.codec.int8_safe is not None),
    )
    del family, runner
    gc.collect()
    torch.cuda.empty_cache()
    return comparison


def agreement(frames: Iterable[tuple[Sequence[int], Sequence[int]]]) -> float:
    """The share of codes that agree. Those after a frame's first difference had other inputs, and are left out."""
    same = compared = 0
    for expected, actual in frames:
        for wanted, got in zip(expected, actual, strict=True):
            compared += 1
            if wanted != got:
                break
            same += 1
    return same / compared


def _segments(name: str, family: Family, reading: Reading) -> list[SegmentInput]:
    request = SpeechRequest.parse(reading.options, family.capabilities)
    speaker = VoiceResolver(family).speaker(request, reading.voice, Library().directory([reading.voice], name))
    shared = speaker.voice, request.language, speaker.instruct, speaker.options, request.sampling
    return [SegmentInput(text, *shared, seed, live=True) for seed, text in enumerate(reading.texts)]


def _replay_all(runner: Runner, segments: list[SegmentInput], references: list[Trace]) -> list[Trace]:
    if not isinstance(runner, TorchRunner):
        raise SynthesisFailed(f"The backend {runner.name} does not show its logits, so it cannot be compared.")
    with torch.inference_mode(), runner.running():
        runner.wait_for_voices()
        return [replay(runner, *pair) for pair in zip(segments, references, strict=True)]


def _findings(expected: list[Trace], actual: list[Trace], fast: Placement, *, int8_codec: bool) -> list[Finding]:
    min_cosine, min_agreement = LIMITS[fast.dtype if fast.quantization == "exact" else fast.quantization]
    pairs = list(zip(expected, actual, strict=True))
    findings = []
    for stage in expected[0].vectors:
        cosines = [_cosine(*both) for a, b in pairs for both in zip(a.vectors[stage], b.vectors[stage], strict=True)]
        findings.append(Finding(stage, "mean cosine", float(np.mean(cosines)), min_cosine))
    steps = (both for a, b in pairs for both in zip(a.tokens, b.tokens, strict=True))
    findings.append(Finding("codes", "agreement", agreement(steps), min_agreement))

    wanted, got = _samples(expected), _samples(actual)
    if not len(wanted):
        raise SynthesisFailed("The float32 path made no audio, so the codec cannot be compared. Raise --frames.")
    if int8_codec:  # small errors there shift the phase, which nobody hears
        return [*findings, Finding("codec", "spectrum cosine", _cosine(*map(_spectrum, (wanted, got))), MIN_SPECTRUM)]
    return [*findings, Finding("codec", "waveform cosine", _cosine(wanted, got), MIN_WAVEFORM)]


def _samples(traces: list[Trace]) -> Tensor:
    return torch.from_numpy(np.concatenate([chunk for trace in traces for chunk in trace.samples]))


def _cosine(a: Tensor, b: Tensor) -> float:
    return float(torch.cosine_similarity(a.double(), b.double(), dim=0, eps=1e-30)) if a.shape == b.shape else 0.0


def _spectrum(samples: Tensor) -> Tensor:
    window = torch.hann_window(WINDOW)
    return torch.stft(samples, WINDOW, window=window, pad_mode="constant", return_complex=True).abs().flatten()
