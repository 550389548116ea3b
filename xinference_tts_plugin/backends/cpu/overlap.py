"""Whether the codec should run beside the transformers.

They wait on memory, and it on arithmetic. Giving it a core pays if the other cores still read most of the bandwidth,
which differs between processors, and so is measured.
"""

import time

import torch

from ...modeling.transformer import Transformer
from .thread_pool import ThreadPool

MOST_SLOWDOWN = 1.9  # of a step without one core. On two cores, 2 would mean that nothing waits on memory.
SHORTEST_STEP = 0.002  # seconds; under that the time is Python's, which two threads cannot share
TRIES = 3


@torch.inference_mode()
def overlap_pays(backbone: Transformer, pool: ThreadPool) -> bool:
    if pool.threads < 2:
        return False
    x, zero = torch.zeros(1, 1, backbone.config.width), torch.zeros(1, dtype=torch.int64)
    cache = backbone.new_cache(1, 1)

    def seconds() -> float:
        start = time.perf_counter()
        backbone(x, cache, zero, zero)
        return time.perf_counter() - start

    with pool.calling():
        all_cores = min(seconds() for _ in range(1 + TRIES))  # the first loads the kernel and maps the weights
        with pool.calling():
            one_fewer = min(seconds() for _ in range(TRIES))
    return all_cores > SHORTEST_STEP and one_fewer < MOST_SLOWDOWN * all_cores
