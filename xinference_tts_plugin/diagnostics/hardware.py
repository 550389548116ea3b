"""The machine that a benchmark runs on. `device` is the model's, or None if the model is on a server."""

import os
import platform
import re
from pathlib import Path
from typing import Any

import psutil

from .memory import peak_bytes


def describe_hardware(device: str | None) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    host = {
        "cpu": named[1] if named else platform.processor() or platform.machine(),
        "logical_cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "system": platform.platform(),
        "python": platform.python_version(),
    }
    if device is None:
        return {"hardware": None, "client_hardware": host}
    import torch

    gpu = torch.cuda.get_device_name(device) if device.startswith("cuda") else None
    return {"hardware": host | {"gpu": gpu, "torch": torch.__version__}}


def peak_memory(device: str | None) -> dict[str, int]:
    """Bytes, since the process began. A server does not report its own."""
    if device is None:
        return {}
    import torch

    gpu = {"gpu": torch.cuda.max_memory_reserved(device)} if device.startswith("cuda") else {}
    return {"process": peak_bytes(), **gpu}
