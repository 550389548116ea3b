"""One optimizer step, for any family, on one process or on several."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from ..backends import Placement
from ..checkpoints.tensors import open_tensors, write_tensors
from ..errors import InvalidRequest
from ..modeling.tunable import TunableFamily
from .examples import Example
from .methods import TrainedWeights

MICRO_BATCH_FRAMES = 2048  # with padding; the gradients of a larger batch are accumulated
CPU_LOSS_ROWS, GPU_LOSS_ROWS = 64, 256  # steps whose logits and depth decoder are in memory at once
PATIENCE = timedelta(hours=24)  # the other processes wait while the first one encodes, saves or speaks


def loss_rows(device: torch.device) -> int:
    return GPU_LOSS_ROWS if device.type == "cuda" else CPU_LOSS_ROWS


def start_accelerator(placement: Placement) -> Accelerator:
    """Accelerate joins the processes. The precision is ours, as its own setting would outlast the run."""
    ddp = DistributedDataParallelKwargs(gradient_as_bucket_view=True)
    on_cpus = placement.device == "cpu" and "WORLD_SIZE" in os.environ
    group = InitProcessGroupKwargs(backend="gloo" if on_cpus else "nccl", timeout=PATIENCE)
    accelerator = Accelerator(device_placement=False, mixed_precision="no", cpu=on_cpus, kwargs_handlers=[ddp, group])
    if (kind := accelerator.distributed_type.value) not in ("NO", "MULTI_CPU", "MULTI_GPU"):
        raise InvalidRequest(f"Accelerate is set up for {kind}, but only data parallelism works here. Use --multi_gpu.")
    return accelerator


class SummedLoss(nn.Module):
    """Activations are computed again in the backward pass, a block or a few rows of logits at a time."""

    def __init__(self, family: TunableFamily, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self._sequence, self._loss = family.model, family.sequence, family.loss
        self._device = family.device
        self._autocast = partial(torch.autocast, self._device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)
        for block in self.model.backbone.layers:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def forward(self, examples: Sequence[Example]) -> Tensor:
        with self._autocast():
            sequences = [self._sequence(e.text, e.codes.to(self._device), e.voice) for e in examples]
            padded = self.model.backbone(pad_sequence([inputs for inputs, _ in sequences], batch_first=True))
            rows = [row[len(x) - len(labels) : len(x)] for row, (x, labels) in zip(padded, sequences, strict=True)]
            hidden, labels = torch.cat(rows), torch.cat([labels for _, labels in sequences])
            size = loss_rows(self._device)
            *chunks, last = zip(hidden.split(size), labels.split(size), strict=True)
            losses = [checkpoint(self._loss, *chunk, use_reentrant=False) for chunk in chunks]
            return sum(losses, self._loss(*last))  # the backward pass starts with the last, which may as well stay


class Trainer:
    """Each process is given its own share of a batch. The result does not depend on how the batch is shared."""

    def __init__(
        self, family: TunableFamily, weights: TrainedWeights, dtype: torch.dtype, accelerator: Accelerator
    ) -> None:
        self.weights, self._accelerator, self._device = weights, accelerator, family.device
        self._recipe = recipe = family.recipe
        self._local_loss = SummedLoss(family, dtype)
        self._loss = accelerator.prepare_model(self._local_loss)
        self._optimizer = torch.optim.AdamW(
            weights.parameters.values(), betas=recipe.betas, weight_decay=recipe.weight_decay, fused=True
        )

    def step(self, examples: Sequence[Example], learning_rate: float) -> float:
        """The mean loss before the step. It is NaN, and no step is taken, if it or the gradient is not finite."""
        (labels,) = self._total(sum(example.labels for example in examples))
        batches = _micro_batches(examples)
        summed = 0.0
        for batch in batches:
            with nullcontext() if batch is batches[-1] else self._accelerator.no_sync(self._loss):
                loss = self._loss(batch)
                # The processes' gradients are averaged, and should be summed.
                self._accelerator.backward(loss * (self._accelerator.num_processes / labels))
            summed += loss.item()
        (summed,) = self._total(summed)
        norm = nn.utils.clip_grad_norm_(self.weights.parameters.values(), self._recipe.max_grad_norm)
        if finite := math.isfinite(summed + norm.item()):
            self._optimizer.param_groups[0]["lr"] = learning_rate
            self._optimizer.step()
        self._optimizer.zero_grad()
        return summed / labels if finite else math.nan

    @torch.no_grad()
    def evaluate(self, examples: Iterator[Example]) -> float:
        summed, labels = 0.0, 0
        for example in examples:
            summed += self._local_loss([example]).item()
            labels += example.labels
        total, count = self._total(summed, labels)
        return total / count

    def any_process(self, condition: bool) -> bool:
        return self._total(condition)[0] > 0

    def save_state(self, path: Path) -> None:
        state, named = self._optimizer.state, self.weights.parameters.items()
        write_tensors(path, {f"{name}:{key}": value for name, w in named for key, value in state[w].items()})

    def load_state(self, path: Path) -> None:
        stored = open_tensors(path)
        for entry in stored.names():
            name, _, key = entry.rpartition(":")
            self._optimizer.state[self.weights.parameters[name]][key] = stored.read(entry).to(self._device, copy=True)

    def _total(self, *values: float) -> list[float]:
        """The sums over all processes."""
        if self._accelerator.num_processes == 1:
            return list(values)
        return self._accelerator.reduce(torch.tensor(values, dtype=torch.float64, device=self._device), "sum").tolist()


def _micro_batches(examples: Sequence[Example]) -> list[list[Example]]:
    batches: list[list[Example]] = []
    for example in sorted(examples, key=lambda example: -example.labels):
        if batches and (len(batches[-1]) + 1) * batches[-1][0].labels <= MICRO_BATCH_FRAMES:
            batches[-1].append(example)
        else:
            batches.append([example])
    return batches
