"""A codec's common chunks as graphs. A stream's state is copied in and out, so one graph serves every stream."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...modeling.family import Codec
from ...modeling.streaming import Carry
from .graph import Graph

SIZES = (64, 32, 16, 8, 4, 2, 1)  # frames


def _shapes(carry: Carry) -> frozenset[tuple[Hashable, torch.Size]]:
    return frozenset((owner, tensor.shape) for owner, tensor in carry.held.items())


class CapturedChunk:
    def __init__(self, codec: Codec, codes: Tensor, carry: Carry, pool: Any) -> None:
        self.reads, self.writes = list(carry.held), list[Hashable]()

        def decode(codes: Tensor, *held: Tensor) -> Sequence[Tensor]:
            state = Carry()
            state.held = dict(zip(self.reads, held, strict=True))
            samples = codec(codes, state)
            self.writes = list(state.held)
            return [samples, *state.held.values()]

        self.graph = Graph(decode, [codes, *carry.held.values()], pool)

    def __call__(self, codes: Tensor, carry: Carry) -> Tensor:
        samples, *held = (output.clone() for output in self.graph(codes, *map(carry.held.__getitem__, self.reads)))
        carry.held = dict(zip(self.writes, held, strict=True))
        return samples


class CapturedCodec:
    """Captures a stream's first chunk, like the given one, and chunks of every size once its state has settled."""

    def __init__(self, codec: Codec, first: Tensor, carry: Carry, pool: Any) -> None:
        self.codec, settled = codec, carry.copy()
        filler = first.new_zeros(2 * SIZES[0], first.shape[1])
        codec(filler, settled)
        examples = [*((filler[:size], settled) for size in SIZES), (first, carry.copy())]
        self.chunks = {
            (len(codes), _shapes(state)): CapturedChunk(codec, codes, state, pool) for codes, state in examples
        }

    def __call__(self, codes: Tensor, carry: Carry) -> Tensor:
        """Decode in the largest captured chunks that fit, and eagerly where none does."""
        parts = []
        while len(codes):
            shapes = _shapes(carry)
            size = next((n for n in (len(codes), *SIZES) if n <= len(codes) and (n, shapes) in self.chunks), None)
            parts.append(self.codec(codes, carry) if size is None else self.chunks[size, shapes](codes[:size], carry))
            codes = codes[size or len(codes) :]
        return torch.cat(parts)
