"""The whole frame as one CUDA graph for each batch size, and prompts and the codec likewise."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from loguru import logger
from torch import Tensor, nn

from ...modeling.family import FrameFamily
from ...modeling.streaming import Carry
from ...modeling.transformer import Run, Transformer
from ..runner import Batch, Outcome, Runner, swap
from .codec import CapturedCodec
from .graph import Graph

T = TypeVar("T")
SHORTEST_PROMPT = 16


def bucket(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _buckets(smallest: int, largest: int) -> list[int]:
    """The largest first, so that the others fit in the memory that it took from the pool."""
    return [1 << power for power in range(bucket(largest).bit_length() - 1, smallest.bit_length() - 2, -1)]


def padded(batch: Batch, rows: int, spare_slot: int) -> Batch:
    """The batch with copies of its first row added, which write only to the start of the spare slot."""
    count = len(batch.slots)
    order = np.where(np.arange(rows) < count, np.arange(rows), 0)
    batch = batch.holding([array[order] for array in batch.arrays()])
    batch.slots[count:], batch.starts[count:] = spare_slot, 0
    return batch


class CudaRunner(Runner):
    overlaps = True  # a frame's small kernels leave most of the GPU to the codec

    def __init__(self, family: FrameFamily, device: torch.device, rows: int) -> None:
        self._failures: list[str] = []
        with torch.cuda.device(device), torch.inference_mode():
            self._attempt("Triton attention", lambda: _use_triton(family))
        super().__init__(family, device, rows)
        self._pool = torch.cuda.graph_pool_handle()
        self._frames: dict[int, Graph] | None = None  # None: to be captured at the next step
        self._prompts: dict[int, Graph] = {}
        self._codec: CapturedCodec | None = None
        self._codec_tried = not family.codec.steady

    @property
    def name(self) -> str:
        return "cuda-graphs" if not self._failures else f"cuda, without {' and '.join(self._failures)}"

    def _attempt(self, what: str, build: Callable[[], T]) -> T | None:
        try:
            return build()
        except Exception as error:
            logger.warning("Running without {}, and so more slowly: {!r}", what, error)
            self._failures = list(dict.fromkeys([*self._failures, what]))
            return None

    @contextmanager
    def running(self, *, codec: bool = False) -> Iterator[None]:
        # Graphs cannot be captured on the default stream. Voices are prepared there, so each prompt waits for it.
        # The frames' stream has priority, since each of its many kernels would otherwise queue behind a long one.
        with torch.cuda.device(self.device), torch.cuda.stream(torch.cuda.Stream(priority=0 if codec else -1)):
            self.admitting()
            yield

    def admitting(self) -> None:
        torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())

    def reserve(self, length: int, lengths: list[int]) -> None:
        if length > self.cache.capacity:  # the cache is about to move, and the graphs point into it
            self._frames, self._prompts, self._pool = None, {}, torch.cuda.graph_pool_handle()
        super().reserve(length, lengths)
        self.cache.span = self.cache.capacity

    def prefill(self, x: Tensor, slot: int, start: int) -> None:
        for part in x.split(self.prefill_chunk):
            size = max(bucket(len(part)), SHORTEST_PROMPT)
            # Padding lands after the prompt in its own slot, where the frames overwrite it.
            if (graph := self._prompts.get(size)) is None or start + size > self.cache.capacity:
                super().prefill(part, slot, start)
            else:
                rows, place = graph.inputs
                rows[0, : len(part)], rows[0, len(part) :] = part, 0
                place.copy_(torch.tensor([[slot], [start]]), non_blocking=True)
                graph()
            start += len(part)

    def step(self, x: Tensor, batch: Batch) -> Outcome:
        if self._frames is None:
            self._frames = self._attempt("frame graphs", lambda: self._capture(x[:1, -1:], batch)) or {}
        if not self._frames:
            return super().step(x, batch)
        (count, steps, _), start = x.shape, time.perf_counter()
        if steps > 1:
            self.prefill(x[0, :-1], int(batch.slots[0]), int(batch.starts[0]))
            batch = batch._replace(starts=batch.starts + steps - 1)
        graph = self._frames[bucket(count)]
        rows, *arrays = graph.inputs
        rows[:count], rows[count:] = x[:, -1:], 0
        for target, array in zip(arrays, padded(batch, len(rows), self.slots).arrays(), strict=True):
            target.copy_(torch.from_numpy(array), non_blocking=True)
        results, embeddings = graph()
        embeddings, table = embeddings[:count].clone(), results[:count].tolist()
        stages = {"frame": time.perf_counter() - start}
        return Outcome([row[1:] for row in table], embeddings, [bool(row[0]) for row in table], stages)

    def _capture(self, x: Tensor, like: Batch) -> dict[int, Graph]:
        def frame(x: Tensor, *arrays: Tensor) -> Sequence[Tensor]:
            tokens, embeddings, broken = self.frame(x, like.holding(list(arrays)))
            return torch.cat([broken[:, None], tokens], dim=1), embeddings

        def prompt(x: Tensor, place: Tensor) -> Sequence[Tensor]:
            return [self.family.model.backbone(x, self.cache, *place)]

        one = like.holding([array[:1] for array in like.arrays()])
        one = one._replace(slots=np.array([self.slots]), starts=np.array([0]))
        spare, frames = torch.tensor([[self.slots], [0]], device=self.device), {}
        for size in _buckets(SHORTEST_PROMPT, min(self.prefill_chunk, self.cache.capacity)):
            self._prompts[size] = Graph(prompt, [x.repeat(1, size, 1), spare], self._pool)
        for rows in _buckets(1, self.rows):
            arrays = [torch.from_numpy(array).to(self.device) for array in padded(one, rows, self.slots).arrays()]
            frames[rows] = Graph(frame, [x.repeat(rows, 1, 1), *arrays], self._pool)
        return frames

    def decode(self, codes: np.ndarray, carry: Carry) -> np.ndarray:
        if not len(codes) or (carry.last and self.family.look_ahead):
            return super().decode(codes, carry)
        frames = torch.from_numpy(codes).to(self.device, non_blocking=True)
        if not self._codec_tried:
            self._codec_tried, pool = True, torch.cuda.graph_pool_handle()
            self._codec = self._attempt("codec graphs", lambda: CapturedCodec(self.family.codec, frames, carry, pool))
        if self._codec is None:
            return self.family.codec(frames, carry).cpu().numpy()
        if not carry.last:
            return self._codec(frames, carry).cpu().numpy()
        # With no look-ahead, frames added after the end change nothing before it, and one replay does for the rest.
        samples = self._codec(F.pad(frames, (0, 0, 0, bucket(len(codes)) - len(codes))), carry)
        return samples[: len(codes) * self.family.frame_samples].cpu().numpy()


def _use_triton(family: FrameFamily) -> None:
    from .attention import TritonTransformer

    def stand_in(layer: nn.Module) -> nn.Module | None:
        if not isinstance(layer, Transformer):
            return None
        fast, like = TritonTransformer.like(layer), next(layer.parameters())
        x = torch.randn(2, 4, layer.config.width, generator=torch.Generator().manual_seed(0)).to(like)
        actual, expected = (Run(transformer, 2, 4)(x).flatten().float() for transformer in (fast, layer))
        if torch.cosine_similarity(actual, expected, dim=0) < 0.99:
            raise ArithmeticError("the kernels disagree with PyTorch")
        return fast

    swap(family.model, stand_in)
    swap(family.codec, stand_in)
