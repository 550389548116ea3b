"""Turns `device`, `dtype` and `quantization` into a runner. What cannot be had is an error, never a substitute."""

from __future__ import annotations

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from loguru import logger

from ..errors import NEEDS_MEMORY, InvalidRequest, unknown
from ..modeling.family import Clip, Family, FrameFamily
from ..utils.wire import QUANTIZATIONS
from . import memory
from .runner import Runner

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
CPU_ROWS = 8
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
    name = "cuda:0" if str(name) == "cuda" else str(name)
    count = 0 if name == "cpu" else torch.cuda.device_count()
    faults = {f"cuda:{index}": _gpu_fault(index) for index in range(count)}
    present = [gpu for gpu, fault in faults.items() if fault is None]
    present += [*(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    if name == "auto":
        name = present[0]
        if fault := faults.get("cuda:0"):
            logger.warning("Running on {}, because cuda:0 cannot be used: {}", name, fault)
    if fault := faults.get(name):
        raise InvalidRequest(f'{name} cannot be used: {fault} Or choose device "cpu".')
    if name not in present:
        raise InvalidRequest(f"This machine has no device {name!r}. Choose from: auto, {', '.join(present)}.")
    return torch.device(name)


def _gpu_fault(index: int) -> str | None:
    """Why PyTorch cannot run on a GPU that it counts, and the fix."""
    build = f"PyTorch {torch.__version__}"
    if not torch.cuda.is_available():
        return f"its driver does not work with {build}. Update the driver, or install a PyTorch for an older CUDA."
    major, minor = torch.cuda.get_device_capability(index)
    built_for = map(int, re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list())))
    if 10 * major + minor < min(built_for, default=0):
        return f"{build} has no kernels for compute capability {major}.{minor}. Install a PyTorch for an older CUDA."
    return None


def place(family: FrameFamily, placement: Placement, rows: int | None) -> Runner:
    """Move or convert the family's modules, in place."""
    device = torch.device(placement.device)
    if placement.quantization != "exact":
        from .cpu import CpuRunner

        return CpuRunner(family, rows or CPU_ROWS, placement.quantization)
    try:
        family.model.to(device, DTYPES[placement.dtype])
        family.codec.to(device, torch.float32)
        if device.type == "cuda":
            return _cuda_runner(family, device, rows)
        return Runner(family, device, rows or CPU_ROWS)
    except torch.OutOfMemoryError as error:
        halve = ' With dtype "bfloat16" it needs about half as much.' if placement.dtype == "float32" else ""
        raise InvalidRequest(f"The model does not fit in the free memory of {device}. {NEEDS_MEMORY}{halve}") from error


def _cuda_runner(family: FrameFamily, device: torch.device, rows: int | None) -> Runner:
    from .cuda import CudaRunner

    # cuDNN would round float32 convolutions to TF32, which changes a clip's codes and a vocoder's phase.
    torch.backends.cudnn.allow_tf32 = False
    torch.cuda.empty_cache()  # or what the allocator holds in reserve would count as used
    free, _ = torch.cuda.mem_get_info(device)
    return CudaRunner(family, device, memory.fit(family, free, rows))


def encoded(family: Family, clip: Clip) -> Any:
    """The clip as a prepared voice. One at a time bounds the encoders' memory, and one thread what malloc keeps."""
    return _ENCODER.submit(torch.inference_mode()(family.prepare_voice), clip).result()
