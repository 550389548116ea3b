"""A codec's common chunks as graphs. A stream's state is copied in and out, so one graph serves every stream."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...modeling.family import Codec
from ...modeling.streaming import StreamState
from .graph import Graph

SIZES = (64, 32, 16, 8, 4, 2, 1)  # frames


def _shapes(state: StreamState) -> frozenset[tuple[Hashable, torch.Size]]:
    return frozenset((owner, tensor.shape) for owner, tensor in state.tensors.items())


class CapturedChunk:
    def __init__(self, codec: Codec, codes: Tensor, state: StreamState, pool: Any) -> None:
        self.reads, self.writes = list(state.tensors), list[Hashable]()

        def decode(codes: Tensor, *tensors: Tensor) -> Sequence[Tensor]:
            captured = StreamState()
            captured.tensors = dict(zip(self.reads, tensors, strict=True))
            samples = codec(codes, captured)
            self.writes = list(captured.tensors)
            return [samples, *captured.tensors.values()]

        self.graph = Graph(decode, [codes, *state.tensors.values()], pool)

    def __call__(self, codes: Tensor, state: StreamState) -> Tensor:
        outputs = self.graph(codes, *(state.tensors[owner] for owner in self.reads))
        samples, *tensors = (output.clone() for output in outputs)
        state.tensors = dict(zip(self.writes, tensors, strict=True))
        return samples


class CapturedCodec:
    """Captures a stream's first chunk, like the given one, and chunks of every size once its state has settled."""

    def __init__(self, codec: Codec, first: Tensor, state: StreamState, pool: Any) -> None:
        self.codec, settled = codec, state.copy()
        filler = first.new_zeros(2 * SIZES[0], first.shape[1])
        codec(filler, settled)
        examples = [*((filler[:size], settled) for size in SIZES), (first, state.copy())]
        self.chunks = {(len(codes), _shapes(old)): CapturedChunk(codec, codes, old, pool) for codes, old in examples}

    def __call__(self, codes: Tensor, state: StreamState) -> Tensor:
        """Decode in the largest captured chunks that fit, and eagerly where none does."""
        parts = []
        while len(codes):
            shapes = _shapes(state)
            size = next((n for n in (len(codes), *SIZES) if n <= len(codes) and (n, shapes) in self.chunks), None)
            parts.append(self.codec(codes, state) if size is None else self.chunks[size, shapes](codes[:size], state))
            codes = codes[size or len(codes) :]
        return torch.cat(parts)
