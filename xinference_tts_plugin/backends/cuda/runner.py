"""The whole frame as one CUDA graph for each batch size, and prompts and the codec likewise."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from loguru import logger
from torch import Tensor

from ...modeling.family import FrameFamily
from ...modeling.streaming import StreamState
from ..pytorch import TorchRunner
from ..runner import Batch, Placement, StepOutput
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
    batch = batch.with_arrays([array[order] for array in batch.arrays()])
    batch.slots[count:], batch.starts[count:] = spare_slot, 0
    return batch


class CudaRunner(TorchRunner):
    name = "cuda-graphs"
    concurrent_codec = True  # a frame's small kernels leave most of the GPU to the codec

    def __init__(self, family: FrameFamily, placement: Placement, max_batch: int | None) -> None:
        self._failures: list[str] = []
        super().__init__(family, placement, max_batch)
        with torch.cuda.device(self.device), torch.inference_mode():
            self._attempt("Triton attention", self._use_triton)
        self._pool = torch.cuda.graph_pool_handle()
        self._frames: dict[int, Graph] | None = None  # None: to be captured at the next step
        self._prompts: dict[int, Graph] = {}
        self._codec: CapturedCodec | None = None
        self._codec_tried = not family.codec.capturable

    def _use_triton(self) -> None:
        from .attention import use_triton  # not every platform has Triton

        use_triton(self.family)

    def _attempt(self, what: str, build: Callable[[], T]) -> T | None:
        try:
            return build()
        except Exception as error:
            logger.warning("Running without {}, and so more slowly: {!r}", what, error)
            self._failures = list(dict.fromkeys([*self._failures, what]))
            self.name = f"cuda, without {' and '.join(self._failures)}"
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
        if length > self.cache.capacity:  # the cache is about to move, and the graphs point into it
            self._frames, self._prompts = None, {}
            self._pool = torch.cuda.graph_pool_handle()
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

    def step(self, x: Tensor, batch: Batch) -> StepOutput:
        if self._frames is None:
            self._frames = self._attempt("frame graphs", lambda: self._capture(x[:1, -1:], batch)) or {}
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

    def _capture(self, x: Tensor, like: Batch) -> dict[int, Graph]:
        def frame(x: Tensor, *arrays: Tensor) -> Sequence[Tensor]:
            tokens, embeddings, not_finite = self.frame(x, like.with_arrays(list(arrays)))
            return torch.cat([not_finite[:, None], tokens], dim=1), embeddings

        def prompt(x: Tensor, place: Tensor) -> Sequence[Tensor]:
            return [self.family.model.backbone(x, self.cache, *place)]

        one = like.with_arrays([array[:1] for array in like.arrays()])
        one = one._replace(slots=np.array([self.slots]), starts=np.array([0]))
        spare, frames = torch.tensor([[self.slots], [0]], device=self.device), {}
        for size in _buckets(SHORTEST_PROMPT, min(self.prefill_chunk, self.cache.capacity)):
            self._prompts[size] = Graph(prompt, [x.repeat(1, size, 1), spare], self._pool)
        for rows in _buckets(1, self.rows):
            arrays = [torch.from_numpy(array).to(self.device) for array in padded(one, rows, self.slots).arrays()]
            frames[rows] = Graph(frame, [x.repeat(rows, 1, 1), *arrays], self._pool)
        return frames

    def decode(self, codes: np.ndarray, state: StreamState) -> np.ndarray:
        if not len(codes) or (state.last and self.family.look_ahead):
            return super().decode(codes, state)
        frames = torch.from_numpy(codes).to(self.device, non_blocking=True)
        if not self._codec_tried:
            self._codec_tried = True
            pool = torch.cuda.graph_pool_handle()
            self._codec = self._attempt("codec graphs", lambda: CapturedCodec(self.family.codec, frames, state, pool))
        if self._codec is None:
            return self.family.codec(frames, state).cpu().numpy()
        if not state.last:
            return self._codec(frames, state).cpu().numpy()
        # With no look-ahead, frames added after the end change nothing before it, so one padded replay finishes.
        samples = self._codec(F.pad(frames, (0, 0, 0, bucket(len(codes)) - len(codes))), state)
        return samples[: len(codes) * self.family.frame_samples].cpu().numpy()
