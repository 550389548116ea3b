"""Giving memory back to the system."""

import ctypes
import gc
from contextlib import suppress

M_ARENA_MAX = -8


def share_arenas() -> None:
    """Limit malloc to two arenas, from glibc's eight a core. Call it only in a process that the plugin owns."""
    with suppress(OSError):
        ctypes.CDLL("libc.so.6").mallopt(M_ARENA_MAX, 2)


def trim_heap() -> None:
    """Return freed pages to the system. glibc would otherwise keep them for reuse."""
    with suppress(OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def return_freed_memory() -> None:
    """The same after a collection. That can take 0.1 s, so a loop calls `trim_heap` instead."""
    if gc.get_freeze_count():  # a collection is quick only if the heap is frozen, as in a replica
        gc.collect()
    trim_heap()
