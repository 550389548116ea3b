"""Turns `load`'s settings into a runner. What cannot be had is an error, never a substitute."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from typing import Any

import torch
from loguru import logger

from ..errors import NEEDS_MEMORY, InvalidRequest, unknown
from ..modeling import passes
from ..modeling.family import Clip, Family, FrameFamily
from ..utils.extras import missing_extra
from ..utils.heap import trim_heap
from ..utils.wire import QUANTIZATIONS
from .registry import BACKENDS
from .runner import Placement, Runner

DTYPES = ("float32", "bfloat16")
AS_STORED = Placement("cpu", "float32", "exact", "auto")  # for a family that supports no backend
_ENCODER = ThreadPoolExecutor(1, "tts-encoder")


def resolve_placement(
    device: str, dtype: str, quantization: str, backend: str, *, supports_backends: bool = True
) -> Placement:
    chosen = BACKENDS.get(backend)
    has_float16 = chosen is not None and "float16" in chosen.dtypes
    if dtype in ("float16", "half", "fp16") and not has_float16:
        raise InvalidRequest("These models overflow in float16, which gives NaN logits. Use bfloat16 or float32.")
    for kind, value, choices in (
        ("dtype", dtype, (*DTYPES, "float16") if has_float16 else DTYPES),
        ("quantization", quantization, QUANTIZATIONS),
        ("backend", backend, BACKENDS),
    ):
        if value not in ("auto", *choices):
            raise unknown(kind, value, ["auto", *choices])
    if not supports_backends:
        settings = zip((str(device), dtype, quantization, backend), astuple(AS_STORED), strict=True)
        if any(given not in ("auto", stored) for given, stored in settings):
            raise InvalidRequest(
                "This model runs only on the CPU, as stored. Leave device, dtype, quantization and backend out."
            )
        return AS_STORED

    if chosen and chosen.extra and (message := missing_extra(f"The backend {backend}", chosen.extra)):
        raise InvalidRequest(message)
    candidates = {backend: chosen} if chosen else {name: row for name, row in BACKENDS.items() if not row.extra}
    if device == "auto" and chosen and len(chosen.devices) == 1:
        (device,) = chosen.devices
    try:
        target, dtype = (chosen and chosen.own_device(str(device), dtype)) or _pytorch_device(device, dtype)
    except InvalidRequest as error:
        if chosen and chosen.devices == ("cuda",):
            raise InvalidRequest(f"The backend {backend} needs an NVIDIA GPU, or leave it out. {error}") from None
        raise
    for scheme in ("int8", "exact") if quantization == "auto" else (quantization,):
        for name, candidate in candidates.items():
            if candidate.runs(re.split("[:.]", target)[0], dtype, scheme):
                return Placement(target, dtype, scheme, name)
    offers = "; ".join(f"backend {name} runs {offer}" for name, offer in BACKENDS.items())
    raise InvalidRequest(
        f"Quantization {quantization} cannot run on {target} with dtype {dtype} and backend {backend}. "
        f"Change one of them: {offers}."
    )


def _pytorch_device(name: str, dtype: str) -> tuple[str, str]:
    device = _device(name)
    if dtype == "auto":
        has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
        dtype = "bfloat16" if has_bfloat16 else "float32"
    return str(device), dtype


def _device(name: str) -> torch.device:
    name = "cuda:0" if str(name) == "cuda" else str(name)
    count = 0 if name == "cpu" else torch.cuda.device_count()
    faults = {f"cuda:{index}": _gpu_fault(index) for index in range(count)}
    present = [gpu for gpu, fault in faults.items() if fault is None]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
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


def place(family: FrameFamily, placement: Placement, max_batch: int | None) -> Runner:
    """Apply the inference passes, and hand the family to its backend."""
    backend = BACKENDS[placement.backend]
    family.lazy_weights = backend.packs
    family.optimize()
    if placement.device == "cpu" and not backend.packs:
        passes.copy_weights(family.model)
        passes.copy_weights(family.codec)
    try:
        return backend.runner_class()(family, placement, max_batch)
    except torch.OutOfMemoryError as error:
        halve = ' With dtype "bfloat16" it needs about half as much.' if placement.dtype == "float32" else ""
        raise InvalidRequest(
            f"The model does not fit in the free memory of {placement.device}. {NEEDS_MEMORY}{halve}"
        ) from error


def encode_clip(family: Family, clip: Clip) -> Any:
    """The clip as a prepared voice. One thread encodes all clips, to limit peak memory and malloc arenas."""
    voice = _ENCODER.submit(torch.inference_mode()(family.prepare_voice), clip).result()
    trim_heap()  # of the encoders' activations, which that thread's arena would keep
    return voice
