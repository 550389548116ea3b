"""Turns `device`, `dtype` and `quantization` into a runner. What cannot be had is an error, never a substitute."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

from ..errors import InvalidRequest, unknown
from ..thirdparty.layers.family import Clip, Family, FrameFamily
from ..wire import QUANTIZATIONS
from .runner import Runner

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
_ENCODER = ThreadPoolExecutor(1, "tts-encoder")


@dataclass(frozen=True)
class Placement:
    device: str
    dtype: str
    quantization: str

    @classmethod
    def resolve(cls, device: str, dtype: str, quantization: str, *, portable: bool = True) -> Placement:
        """Settle each "auto". A model that is not `portable` runs on the CPU as it is stored."""
        target = _device("cpu" if device == "auto" and not portable else device)
        if dtype in ("float16", "half", "fp16"):
            raise InvalidRequest("These models overflow in float16, which gives NaN logits. Use bfloat16 or float32.")
        if dtype == "auto":
            has_bfloat16 = target.type == "cuda" and torch.cuda.get_device_capability(target) >= (8, 0)
            dtype = "bfloat16" if has_bfloat16 else "float32"
        if dtype not in DTYPES:
            raise unknown("dtype", dtype, ["auto", *DTYPES])
        has_kernels = portable and target.type == "cpu" and dtype == "float32"
        if quantization == "auto":
            quantization = "int8" if has_kernels else "exact"
        if quantization not in QUANTIZATIONS:
            raise unknown("quantization", quantization, ["auto", *QUANTIZATIONS])
        if not portable and (target.type, dtype, quantization) != ("cpu", "float32", "exact"):
            raise InvalidRequest(
                "This model runs only on the CPU, as stored. Leave device, dtype and quantization out."
            )
        if quantization != "exact" and not has_kernels:
            raise InvalidRequest(
                f"{quantization} runs on the CPU with dtype float32, not on {target} with {dtype}. "
                'Use quantization "exact", or device "cpu".'
            )
        return cls(str(target), dtype, quantization)


def _device(name: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if name != "cpu" else []
    present = [*gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    name = {"auto": present[0], "cuda": "cuda:0"}.get(str(name), str(name))
    if name not in present:
        raise InvalidRequest(f"This machine has no device {name!r}. Choose from: auto, {', '.join(present)}.")
    return torch.device(name)


def place(family: FrameFamily, placement: Placement, rows: int | None) -> Runner:
    """Move or convert the family's modules, in place."""
    device = torch.device(placement.device)
    rows = rows or (32 if device.type == "cuda" else 8)
    if placement.quantization != "exact":
        from .cpu import CpuRunner

        return CpuRunner(family, rows, placement.quantization)
    family.model.to(device, DTYPES[placement.dtype])
    family.codec.to(device, torch.float32)
    if device.type == "cuda":
        from .cuda import CudaRunner

        # cuDNN would round float32 convolutions to TF32, which changes a clip's codes and a vocoder's phase.
        torch.backends.cudnn.allow_tf32 = False
        return CudaRunner(family, device, rows)
    return Runner(family, device, rows)


def encoded(family: Family, clip: Clip) -> Any:
    """The clip as a prepared voice. One at a time bounds the encoders' memory, and one thread what malloc keeps."""
    return _ENCODER.submit(torch.inference_mode()(family.prepare_voice), clip).result()
