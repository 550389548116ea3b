"""The networks that turn a clip into a voice. They are large, and a model that clones nothing new needs none."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Generic, TypeVar

import torch
from torch import nn

from ..checkpoints.weights import Weights

T = TypeVar("T")
M = TypeVar("M", bound=nn.Module)


class OnFirstUse(Generic[T]):
    """Loaded when it is needed, and again if it is needed after a release."""

    def __init__(self, load: Callable[[torch.device], T]) -> None:
        self._load = load
        self._loaded: T | None = None
        self._lock = threading.Lock()

    def on(self, device: torch.device) -> T:
        with self._lock:
            if self._loaded is None:
                self._loaded = self._load(device)
            return self._loaded

    def release(self) -> None:
        with self._lock:
            self._loaded = None


def deferred(build: Callable[[Weights], M], weights: Weights) -> OnFirstUse[M]:
    """A float32 module whose tensors are checked now, so that a bad file fails the launch, but read when needed."""
    build(replace(weights, dry=True))
    path, prefix = weights.file.path, weights.prefix  # not the open file, which may hold a whole pickle in memory
    return OnFirstUse(lambda device: build(replace(Weights.open(path), prefix=prefix)).to(device, torch.float32).eval())
