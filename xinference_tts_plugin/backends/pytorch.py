"""The reference backend: plain PyTorch. The fast backends change parts of it."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ..modeling.family import FrameFamily, StepwiseCodec
from ..modeling.sampler import SamplingBatch
from ..modeling.streaming import StreamState
from . import memory
from .runner import Batch, Placement, Runner, StepOutput, bucket, slots_for

REFERENCE = Placement("cpu", "float32", "exact", "torch")
CPU_ROWS = 8
GPU_CODEC_BATCH = 64  # frames; a first audio may have to wait for a whole batch
FIRST_CAPACITY = 1024  # positions per slot; it doubles when a segment needs more


class TorchRunner(Runner):
    name = "pytorch"

    def __init__(self, family: FrameFamily, placement: Placement, max_batch: int | None) -> None:
        self.family, self.device = family, torch.device(placement.device)
        self.convert(placement)
        self.rows = max_batch or CPU_ROWS
        if self.device.type == "cuda":
            # cuDNN would round float32 convolutions to TF32, which changes a clip's codes and a vocoder's phase.
            torch.backends.cudnn.allow_tf32 = False
            torch.cuda.empty_cache()  # or the allocator's reserve would count as used
            free, _ = torch.cuda.mem_get_info(self.device)
            self.rows = memory.fit(family, free, max_batch)
            self.codec_batch = GPU_CODEC_BATCH if family.codec.capturable else 0
        self.slots = slots_for(self.rows)
        self.prefill_chunk = 32 if self.device.type == "cpu" else 512
        self.cache = family.model.backbone.new_cache(self.slots + 1, FIRST_CAPACITY)  # the last is for padding rows

    def convert(self, placement: Placement) -> None:
        """Move or replace the family's modules, in place."""
        self.family.model.to(self.device, getattr(torch, placement.dtype))
        self.family.codec.to(self.device, torch.float32)

    def reserve(self, length: int, lengths: list[int]) -> None:
        if length > self.cache.capacity:
            self.cache.resize(bucket(length), lengths)
        self.cache.span = length

    def copy_slot(self, source: int, target: int, length: int) -> None:
        self.cache.copy(source, target, length)

    def clear_slot(self, slot: int) -> None:
        self.cache.clear(slot)

    def prefill(self, x: Tensor, slot: int, start: int) -> None:
        slots, starts = torch.tensor([[slot], [start]], device=self.device)
        self.family.model.backbone(x[None], self.cache, slots, starts)

    def step(self, x: Tensor, batch: Batch) -> StepOutput:
        on_device = batch.with_arrays([torch.from_numpy(array).to(self.device) for array in batch.arrays()])
        start = time.perf_counter()
        hidden = self._backbone(x, on_device)
        middle = time.perf_counter()
        tokens, embeddings, not_finite = self._sample(hidden, on_device)
        chosen = tokens.tolist()
        end = time.perf_counter()
        stages = {"big_stack" if x.shape[1] == 1 else "prefill": middle - start, "small_stack": end - middle}
        # A GPU works asynchronously, so only the whole step can be timed.
        return StepOutput(chosen, embeddings, not_finite.tolist(), stages if x.is_cpu else {"frame": end - start})

    def frame(self, x: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """All of a step's work on the device, with no host sync."""
        return self._sample(self._backbone(x, batch), batch)

    def _backbone(self, x: Tensor, batch: Batch) -> Tensor:
        return self.family.model.backbone(x, self.cache, batch.slots, batch.starts)[:, -1]

    def _sample(self, hidden: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        not_finite = torch.zeros_like(batch.seeds, dtype=torch.bool)
        sampling = SamplingBatch(batch.settings, batch.seeds, batch.steps, not_finite)
        return *self.family.model.frame(hidden, sampling, batch.controls), not_finite

    def decode(self, codes: np.ndarray, state: StreamState) -> np.ndarray:
        return self.family.codec(torch.from_numpy(codes).to(self.device), state).cpu().numpy()

    def decode_batch(self, codes: np.ndarray, states: Sequence[StreamState]) -> Sequence[np.ndarray]:
        stacked = StreamState.stack(states)
        samples = self.family.codec(torch.from_numpy(codes).to(self.device), stacked).cpu().numpy()
        stacked.split(states)
        return list(samples)

    def decode_stepwise(self, codes: np.ndarray, state: StreamState) -> Iterator[np.ndarray]:
        assert isinstance(self.family.codec, StepwiseCodec)
        for samples in self.family.codec.steps(torch.from_numpy(codes).to(self.device), state):
            yield samples.cpu().numpy()
