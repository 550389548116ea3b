"""The whole frame as one CUDA graph for each batch size, and prompts and the codec likewise."""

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
from ...modeling.streaming import StreamState
from ..pytorch import TorchRunner
from ..runner import Batch, Placement, StepOutput, bucket
from .cache import MovableCache
from .codec import CapturedCodec
from .graph import Graph

T = TypeVar("T")
SHORTEST_PROMPT = 16


def _buckets(smallest: int, largest: int) -> list[int]:
    """The largest first, so that the others fit in the memory that it took from the pool."""
    return [1 << power for power in range(bucket(largest).bit_length() - 1, smallest.bit_length() - 2, -1)]


def padded(batch: Batch, rows: int, spare_slot: int) -> Batch:
    """The batch with copies of its first row added, which write only to the start of the spare slot."""
    count = len(batch.slots)
    order = np.where(np.arange(rows) < count, np.arange(rows), 0)
    batch = batch.with_arrays([array[order] for array in batch.arrays()])
    batch.slots[count:], batch.starts[count:] = spare_slot, 0
    return batch


def _use_triton(module: nn.Module) -> bool:
    from .kernels import use_triton  # not every platform has Triton

    use_triton(module)
    return True


class CudaRunner(TorchRunner):
    name, label = "cuda-graphs", "cuda"  # the second, before the list of what has failed
    concurrent_codec = wide_device = True  # a frame's small kernels leave most of the GPU to the codec

    def __init__(self, family: FrameFamily, placement: Placement, max_batch: int | None) -> None:
        self._failures: list[str] = []
        super().__init__(family, placement, max_batch)
        with torch.cuda.device(self.device), torch.inference_mode():
            self.batch_invariant = bool(self._attempt("Triton kernels", lambda: _use_triton(family.model)))
            if self.batch_invariant:
                self.cache = MovableCache(self.cache)
            if self.batch_invariant and family.codec.capturable:  # outside a graph, PyTorch's launches are quicker
                self._attempt("Triton kernels in the codec", lambda: _use_triton(family.codec))
        self._frames: dict[int, Graph] = {}
        self._prompts: dict[int, Graph] = {}
        self._example: tuple[Tensor, Batch] | None = None  # of a step's inputs, from the warm-up
        self._moved = False  # the cache, from under its graphs
        self._codec: CapturedCodec | None = None
        self._codec_tried = not family.codec.capturable

    def _attempt(self, what: str, build: Callable[[], T]) -> T | None:
        try:
            return build()
        except Exception as error:
            logger.warning("Running without {}, and so more slowly: {!r}", what, error)
            self._failures = list(dict.fromkeys([*self._failures, what]))
            self.name = f"{self.label}, without {' and '.join(self._failures)}"
            return None

    @contextmanager
    def running(self, *, codec: bool = False) -> Iterator[None]:
        # Graphs cannot be captured on the default stream. Voices are prepared there, so each prompt waits for it.
        # The frames' stream has priority, since each of its many kernels would otherwise queue behind a long one.
        with torch.cuda.device(self.device), torch.cuda.stream(torch.cuda.Stream(priority=0 if codec else -1)):
            self.wait_for_voices()
            yield

    def wait_for_voices(self) -> None:
        torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())

    def reserve(self, length: int, lengths: list[int]) -> None:
        if length > self.cache.capacity and not isinstance(self.cache, MovableCache):
            logger.warning("The key/value cache grows, so steps run without graphs until the model is next idle")
            self._frames, self._prompts, self._moved = {}, {}, True
        super().reserve(length, lengths)

    def idle(self) -> None:
        if self._moved and self._example:
            self._capture(*self._example)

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

    def step(self, x: Tensor, batch: Batch) -> StepOutput:
        if self._example is None:
            self._example = x[:1, -1:], batch
            self._capture(*self._example)
        if not self._frames:
            return super().step(x, batch)
        count, steps, _ = x.shape
        start = time.perf_counter()
        if steps > 1:
            self.prefill(x[0, :-1], int(batch.slots[0]), int(batch.starts[0]))
            batch = batch._replace(starts=batch.starts + steps - 1)
        graph = self._frames[bucket(count)]
        rows, *arrays = graph.inputs
        rows[:count], rows[count:] = x[:, -1:], 0
        for target, array in zip(arrays, padded(batch, len(rows), self.slots).arrays(), strict=True):
            target.copy_(torch.from_numpy(array), non_blocking=True)
        results, embeddings = graph()
        embeddings = embeddings[:count].clone()
        table = results[:count].tolist()
        stages = {"frame": time.perf_counter() - start}
        return StepOutput([row[1:] for row in table], embeddings, [bool(row[0]) for row in table], stages)

    def _capture(self, x: Tensor, like: Batch) -> None:
        self._moved, self.cache.span = False, self.cache.capacity
        self._frames, self._prompts = self._attempt("frame graphs", lambda: self._graphs(x, like)) or ({}, {})

    def _graphs(self, x: Tensor, like: Batch) -> tuple[dict[int, Graph], dict[int, Graph]]:
        """Of frames and of prompts, by size."""

        def frame(x: Tensor, *arrays: Tensor) -> Sequence[Tensor]:
            tokens, embeddings, not_finite = self.frame(x, like.with_arrays(list(arrays)))
            return torch.cat([not_finite[:, None], tokens], dim=1), embeddings

        def prompt(x: Tensor, place: Tensor) -> Sequence[Tensor]:
            return [self.family.model.backbone(x, self.cache, *place)]

        one = like.with_arrays([array[:1] for array in like.arrays()])
        one = one._replace(slots=np.array([self.slots]), starts=np.array([0]))
        spare, pool = torch.tensor([[self.slots], [0]], device=self.device), torch.cuda.graph_pool_handle()
        frames, prompts = {}, {}
        for size in _buckets(SHORTEST_PROMPT, min(self.prefill_chunk, self.cache.capacity)):
            prompts[size] = Graph(prompt, [x.repeat(1, size, 1), spare], pool)
        for rows in _buckets(1, self.rows):
            arrays = [torch.from_numpy(array).to(self.device) for array in padded(one, rows, self.slots).arrays()]
            frames[rows] = Graph(frame, [x.repeat(rows, 1, 1), *arrays], pool)
        return frames, prompts

    def decode(self, codes: np.ndarray, state: StreamState) -> np.ndarray:
        if not self._codec_tried and len(codes):
            self._codec_tried = True
            self._codec = self._attempt("codec graphs", lambda: self._capture_codec(codes, state))
        if self._is_captured(codes, state):
            return self.decode_batch(codes[None], [state])[0]
        return super().decode(codes, state)

    def decode_batch(self, codes: np.ndarray, states: Sequence[StreamState]) -> Sequence[np.ndarray]:
        if self._codec is None or not self._is_captured(codes[0], states[0]):
            return super().decode_batch(codes, states)
        frames, count = torch.from_numpy(codes).to(self.device, non_blocking=True), codes.shape[1]
        if not states[0].last:
            return list(self._codec(frames, states).cpu().numpy())
        # With no look-ahead, frames added after the end change nothing before it, so one padded replay finishes.
        samples = self._codec(F.pad(frames, (0, 0, 0, bucket(count) - count)), states)
        return list(samples[:, : count * self.family.frame_samples].cpu().numpy())

    def _is_captured(self, codes: np.ndarray, state: StreamState) -> bool:
        return self._codec is not None and len(codes) > 0 and not (state.last and self.family.look_ahead)

    def _capture_codec(self, codes: np.ndarray, state: StreamState) -> CapturedCodec:
        first, pool = torch.from_numpy(codes).to(self.device), torch.cuda.graph_pool_handle()
        causal = not self.family.look_ahead
        return CapturedCodec(self.family.codec, first, state, self.codec_batch, causal=causal, pool=pool)
