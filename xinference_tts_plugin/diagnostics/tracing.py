"""Takes texts through a runner one row at a time, and keeps what each stage gave."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..backends import Batch, Runner
from ..errors import SynthesisFailed
from ..modeling.depth_decoder import CodeWriter, Written
from ..modeling.family import FrameModel, Script
from ..modeling.sampler import Sampler
from ..modeling.streaming import Carry

LONGEST_CHUNK = 16  # frames


@dataclass
class Step:
    x: Tensor  # [steps, width], on the CPU
    batch: Batch
    draws: list[int]  # every choice, in the order in which they were made
    tokens: list[int]


@dataclass
class Trace:
    steps: list[Step] = field(default_factory=list)
    codes: list[list[int]] = field(default_factory=list)
    vectors: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))  # by stage
    samples: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))


def choosers_of(model: FrameModel) -> dict[str, type[nn.Module]]:
    """The parts that choose codes, by name."""
    return {name: type(part) for name, part in model.named_children() if isinstance(part, Sampler | CodeWriter)}


class Tracer:
    """Call it on a thread that `Runner.running` has set up. `choosers` are from before a backend swapped them."""

    def __init__(self, runner: Runner, choosers: Mapping[str, type[nn.Module]]) -> None:
        self.runner, self.family = runner, runner.family
        self._choosers = {self.family.model.get_submodule(name): kind for name, kind in choosers.items()}

    def lead(self, script: Script, frames: int) -> Trace:
        """Speak freely, for at most so many steps."""
        trace, start, utterance = Trace(), 0, self.family.begin(script)
        trace.vectors["prompt"] += _kept(utterance.pending)
        while len(trace.steps) < frames and not (utterance.ended or utterance.ran_out):
            x = utterance.pending
            start += len(x)
            batch = Batch(
                slots=np.array([0], np.int64),
                starts=np.array([start - 1], np.int64),
                settings=np.array([script.sampling.row()], np.float32),
                seeds=np.array([script.seed], np.int64),
                steps=np.array([len(trace.steps)], np.int64),
                controls={name: np.stack([row]) for name, row in utterance.controls().items()},
            )
            self._feed(x, batch)
            draws, tokens, embedding = self._observe(x, batch, trace, forced=None)
            trace.steps.append(Step(_kept(x), batch, draws, tokens))
            if (codes := utterance.advance(tokens, embedding)) is not None:
                trace.codes.append(codes)
        trace.samples = self._decode(trace.codes, self.family.start_codec(script, utterance))
        return trace

    def follow(self, script: Script, leader: Trace) -> Trace:
        """Give each stage the leader's inputs, so that no difference is carried on to the next."""
        trace, utterance = Trace(codes=leader.codes), self.family.begin(script)
        trace.vectors["prompt"] += _kept(utterance.pending)
        for step in leader.steps:
            x = step.x.to(utterance.pending)
            self._feed(x, step.batch)
            draws, _, _ = self._observe(x, step.batch, trace, forced=step.draws)
            # Once more as the engine does it, which on a GPU is a graph that no hook can see into.
            (tokens,) = self.runner.step(x[None, -1:], step.batch).tokens
            trace.steps.append(Step(step.x, step.batch, draws, tokens))
        trace.samples = self._decode(trace.codes, self.family.start_codec(script, utterance))
        return trace

    def _feed(self, x: Tensor, batch: Batch) -> None:
        """All of x but its last position, which is the step's."""
        last, chunk = int(batch.starts[0]), self.runner.prefill_chunk
        start = last + 1 - len(x)
        self.runner.reserve(last + 1, [start] + [0] * (self.runner.slots - 1))
        for done in range(0, len(x) - 1, chunk):
            self.runner.prefill(x[:-1][done : done + chunk], 0, start + done)

    def _observe(
        self, x: Tensor, batch: Batch, trace: Trace, forced: list[int] | None
    ) -> tuple[list[int], list[int], Tensor]:
        """One step, eagerly. Gives the draws, the tokens and their embedding."""
        batch = batch.holding([torch.from_numpy(array).to(self.runner.device) for array in batch.arrays()])
        hidden = self.runner.big_stack(x[None, -1:], batch)
        trace.vectors["big stack"] += _kept(hidden)
        with self._sampling(trace, forced) as draws:
            tokens, embeddings, _ = self.runner.small_stack(hidden, batch)
        if not draws:
            raise SynthesisFailed(f"The backend {self.runner.name} does not show its logits, so it cannot be compared.")
        trace.vectors["embedding"] += _kept(embeddings)
        return draws, tokens[0].tolist(), embeddings[0]

    @contextmanager
    def _sampling(self, trace: Trace, forced: list[int] | None) -> Iterator[list[int]]:
        draws: list[int] = []

        def note(stage: str, logits: Tensor) -> None:
            # An offset shared by all logits changes no choice, and would flatter the cosine.
            trace.vectors[stage] += _kept(logits) - _kept(logits).mean()

        def drawn(sampler: nn.Module, arguments: tuple[Any, ...], chosen: Tensor) -> Tensor:
            note("first logits", arguments[0])
            draws.append(int(chosen))
            return chosen if forced is None else torch.full_like(chosen, forced[len(draws) - 1])

        def give(writer: nn.Module, arguments: Any, keywords: dict[str, Any]) -> None:
            if forced is not None:
                keywords["given"] = torch.tensor([forced[len(draws) :]], device=self.runner.device)

        def wrote(writer: nn.Module, arguments: Any, written: Written) -> None:
            for logits in written.logits:
                note("small stack logits", logits)
            draws.extend(written.codes[0].tolist())

        with ExitStack() as hooks:
            for part, kind in self._choosers.items():
                hooks.enter_context(part.register_forward_hook(wrote if kind is CodeWriter else drawn))
                if kind is CodeWriter:
                    hooks.enter_context(part.register_forward_pre_hook(give, with_kwargs=True))
            yield draws

    def _decode(self, codes: list[list[int]], carry: Carry) -> np.ndarray:
        """In chunks that grow, as a stream's do."""
        rest, size, parts = np.array(codes, np.int64), 1, [np.zeros(0, np.float32)]
        while len(rest):
            carry.last = len(rest) <= size
            parts.append(self.runner.decode(rest[:size], carry).copy())
            rest, size = rest[size:], min(2 * size, LONGEST_CHUNK)
        return np.concatenate(parts)


def _kept(rows: Tensor) -> Tensor:
    return rows.to("cpu", torch.float32, copy=True)
