"""Records what the engine asks of the reference backend, and replays that on another one, stage by stage."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from ..backends import Batch, StepOutput
from ..backends.pytorch import TorchRunner
from ..engine import Engine, FrameWorker, Job, Listener
from ..modeling.family import FrameModel, SegmentInput
from ..modeling.streaming import StreamState


@dataclass
class Trace:
    """What each stage gave for one segment."""

    calls: list[tuple[Any, ...]] = field(default_factory=list)  # a method of the runner, and its arguments
    vectors: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))  # by stage
    sampled: list[Tensor] = field(default_factory=list)  # what each sampler and depth decoder chose, in order
    tokens: list[list[int]] = field(default_factory=list)  # of each step
    samples: list[np.ndarray] = field(default_factory=list)

    def add(self, stage: str, rows: Tensor) -> None:
        self.vectors[stage] += rows.to("cpu", torch.float32, copy=True)

    def add_logits(self, stage: str, logits: Tensor) -> None:
        # An offset shared by all logits changes no choice, and would inflate the cosine.
        self.add(stage, logits.float() - logits.float().mean())


@contextmanager
def _observed(model: FrameModel, trace: Trace, forced: Iterator[Tensor] | None) -> Iterator[None]:
    """Add the stages of an eager step to `trace`. The `forced` choices take the place of the sampled ones."""

    def sampled(sampler: Any, arguments: tuple[Any, ...], choice: Tensor) -> Tensor:
        trace.add_logits("first logits", arguments[0])
        trace.sampled.append(choice)
        return choice if forced is None else next(forced).to(choice)

    def generate(x: Tensor, *arguments: Any) -> Any:
        output = unobserved(x, *arguments, forced=None if forced is None else next(forced).to(x.device))
        for logits in output.logits:
            trace.add_logits("small stack logits", logits)
        trace.sampled.append(output.codes)
        return output

    with ExitStack() as hooks:
        hooks.enter_context(model.backbone.register_forward_hook(lambda _, __, x: trace.add("big stack", x[:, -1])))
        hooks.enter_context(model.sampler.register_forward_hook(sampled))
        if hasattr(model, "depth_decoder"):
            unobserved: Any = model.depth_decoder.generate
            hooks.enter_context(patch.object(model.depth_decoder, "generate", generate))
        yield


def _step(runner: TorchRunner, x: Tensor, batch: Batch, trace: Trace, forced: Iterator[Tensor] | None) -> StepOutput:
    with _observed(runner.family.model, trace, forced):
        output = TorchRunner.step(runner, x, batch)
    trace.add("embedding", output.embeddings)
    return output


class Recorder(TorchRunner):
    """The reference backend, keeping a trace of the segment that it serves."""

    def record(self, segment: SegmentInput, frames: int) -> Trace:
        self.trace = Trace()
        with torch.inference_mode():
            self.trace.add("prompt", self.family.begin(segment).pending)
        listener = Listener(live=True, sample_rate=self.family.capabilities.sample_rate)
        engine = Engine(FrameWorker(self.family, self), max_requests=1)
        try:
            engine.submit(job := Job(segment, listener, frames, capped=True))
            list(listener.read(job))
        finally:
            engine.close()
        return self.trace

    def reserve(self, length: int, lengths: list[int]) -> None:
        self.trace.calls.append(("reserve", length, list(lengths)))
        super().reserve(length, lengths)

    def prefill(self, x: Tensor, slot: int, start: int) -> None:
        self.trace.calls.append(("prefill", x, slot, start))
        super().prefill(x, slot, start)

    def step(self, x: Tensor, batch: Batch) -> StepOutput:
        self.trace.calls.append(("step", x, batch))
        output = _step(self, x, batch, self.trace, None)
        self.trace.tokens += output.tokens
        return output

    def decode(self, codes: np.ndarray, state: StreamState) -> np.ndarray:
        self.trace.calls.append(("decode", codes, state, state.last))
        self.trace.samples.append(super().decode(codes, state))
        return self.trace.samples[-1]


def replay(runner: TorchRunner, segment: SegmentInput, reference: Trace) -> Trace:
    """Give each stage the reference's inputs, so that no difference is carried on to the next."""
    trace = Trace()
    forced = iter(reference.sampled)
    generation = runner.family.begin(segment)
    trace.add("prompt", generation.pending)
    states: dict[StreamState, StreamState] = defaultdict(lambda: runner.family.start_codec(segment, generation))
    for call in reference.calls:
        match call:
            case "reserve", length, lengths:
                runner.reserve(length, lengths)
            case "prefill", x, slot, start:
                runner.prefill(x.to(generation.pending), slot, start)
            case "step", x, batch:
                _step(runner, x.to(generation.pending), batch, trace, forced)
                # Once more as the engine does it, which on a GPU is a graph that no hook can see into.
                trace.tokens += runner.step(x.to(generation.pending), batch).tokens
            case "decode", codes, state, last:
                states[state].last = last
                trace.samples.append(runner.decode(codes, states[state]).copy())
    return trace
