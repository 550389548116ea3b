"""A codec's common chunks as graphs, for one stream or a batch. States are copied in and out, so any stream fits."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...modeling.family import Codec
from ...modeling.streaming import StreamState
from ..runner import bucket
from .graph import Graph

SIZES = (64, 32, 16, 8, 4, 2, 1)  # frames
MOST_STREAMS = 8


def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """In a launch or two. PyTorch would make one for each tensor of a list with mixed types."""
    for dtype in {target.dtype for target in targets}:
        chosen = [index for index, target in enumerate(targets) if target.dtype == dtype]
        torch._foreach_copy_([targets[index] for index in chosen], [sources[index] for index in chosen])


class StateBuffer:
    """Stacked states at a fixed address, which all the graphs for states of these shapes share."""

    def __init__(self, like: StreamState) -> None:
        self.shapes, self.stacked = like.shapes(), StreamState.stack([like] * MOST_STREAMS).tensors
        self._rows = [[tensor[row] for tensor in self.stacked.values()] for row in range(MOST_STREAMS)]

    def head(self, streams: int) -> StreamState:
        state = StreamState()
        state.tensors = {owner: tensor[:streams] for owner, tensor in self.stacked.items()}
        return state

    def load(self, states: Sequence[StreamState]) -> None:
        _copy(*self._pairs(states))

    def unload(self, states: Sequence[StreamState]) -> None:
        for state, row in zip(states, self._rows, strict=False):
            state.tensors = dict(zip(self.stacked, map(torch.empty_like, row), strict=True))
        ours, theirs = self._pairs(states)
        _copy(theirs, ours)

    def _pairs(self, states: Sequence[StreamState]) -> tuple[list[Tensor], list[Tensor]]:
        ours = [tensor for row in self._rows[: len(states)] for tensor in row]
        return ours, [state.tensors[owner] for state in states for owner in self.stacked]


class CapturedChunk:
    def __init__(self, codec: Codec, codes: Tensor, before: StateBuffer, after: StateBuffer, pool: Any) -> None:
        def decode(codes: Tensor) -> Sequence[Tensor]:
            state = before.head(len(codes))
            samples = codec(codes, state)
            _copy(list(after.head(len(codes)).tensors.values()), [state.tensors[owner] for owner in after.stacked])
            return [samples]

        self.before, self.after = before, after
        self.graph = Graph(decode, [codes], pool, list(before.head(len(codes)).tensors.values()))

    def __call__(self, codes: Tensor, states: Sequence[StreamState]) -> Tensor:
        self.graph.inputs[0][: len(codes)] = codes
        self.before.load(states)
        (samples,) = self.graph()
        self.after.unload(states)
        return samples[: len(codes)].clone()


class CapturedCodec:
    """Captures a stream's first chunk, like the given one, and chunks of every size once its state has settled.

    A batch has up to `batch` frames in all. A `causal` codec's empty state is the same as a settled one of zeros.
    """

    def __init__(self, codec: Codec, first: Tensor, state: StreamState, batch: int, *, causal: bool, pool: Any) -> None:
        self.codec, self.causal, self.settled = codec, causal, state.copy()
        filler = first.new_zeros(2 * SIZES[0], first.shape[1])
        codec(filler, self.settled)
        examples = [(filler[:size], self.settled) for size in SIZES] + ([] if causal else [(first, state)])
        buffers: dict[Hashable, StateBuffer] = {}

        def buffer(role: str, like: StreamState) -> StateBuffer:
            if (key := (role, like.shapes())) not in buffers:
                buffers[key] = StateBuffer(like)
            return buffers[key]

        self.chunks: dict[Hashable, CapturedChunk] = {}
        for codes, old in examples:
            codec(codes, new := old.copy())
            before, after = buffer("before", old), buffer("after", new)
            for streams in {bucket(count) for count in range(1, min(MOST_STREAMS, max(1, batch // len(codes))) + 1)}:
                chunk = CapturedChunk(codec, codes.repeat(streams, 1, 1), before, after, pool)
                self.chunks[streams, len(codes), before.shapes] = chunk

    def __call__(self, codes: Tensor, states: Sequence[StreamState]) -> Tensor:
        """Decode [streams, frames, codebooks] in the largest captured chunks that fit, and eagerly where none does."""
        if len(states) > MOST_STREAMS:
            head, rest = slice(MOST_STREAMS), slice(MOST_STREAMS, None)
            return torch.cat([self(codes[head], states[head]), self(codes[rest], states[rest])])
        for state in states:
            if self.causal and not state.tensors:
                state.tensors = {owner: torch.zeros_like(like) for owner, like in self.settled.tensors.items()}
        parts = []
        while frames := codes.shape[1]:
            streams, shapes = bucket(len(states)), states[0].shapes()
            keys = [(streams, size, shapes) for size in (frames, *SIZES) if size <= frames]
            if key := next((key for key in keys if key in self.chunks), None):
                frames = key[1]
                parts.append(self.chunks[key](codes[:, :frames], states))
            else:
                parts.append(self.codec(codes, stacked := StreamState.stack(states)))
                stacked.split(states)
            codes = codes[:, frames:]
        return torch.cat(parts, dim=1)
