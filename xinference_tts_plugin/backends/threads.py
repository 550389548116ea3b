"""How many threads a backend takes, and how it keeps PyTorch's own out of their way."""

import os
import threading

import psutil
import torch

from ..errors import InvalidRequest
from ..utils.cgroups import cpu_quota

MOST_THREADS = 16  # memory is saturated long before


def thread_count() -> int:
    """As many as the process may really use: the machine's cores, its affinity and its container's quota."""
    for name in ("XINFERENCE_TTS_THREADS", "OMP_NUM_THREADS"):
        if value := os.environ.get(name, "").split(",")[0].strip():
            if not value.isdecimal() or int(value) < 1:
                raise InvalidRequest(f"{name} is {value!r}, but must be a whole number of threads, 1 or more.")
            return int(value)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed, cpu_quota() or allowed, MOST_THREADS)


def keep_pytorch_on_this_thread() -> None:
    """PyTorch has little left to do, and its OpenMP threads would spin against a backend's after each operation."""
    # The setting also becomes the default for new threads, so another thread restores that default.
    restore = threading.Thread(target=torch.set_num_threads, args=(torch.get_num_threads(),))
    torch.set_num_threads(1)
    restore.start()
    restore.join()
