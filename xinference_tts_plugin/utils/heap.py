"""Giving memory back to the system."""

import ctypes
import gc
from contextlib import suppress

M_ARENA_MAX = -8


def share_arenas() -> None:
    """For a process that is ours alone. glibc would give up to eight arenas a core to threads that come and go."""
    with suppress(OSError):
        ctypes.CDLL("libc.so.6").mallopt(M_ARENA_MAX, 2)


def return_freed_memory() -> None:
    """glibc keeps freed pages for reuse, so that a process only ever grows."""
    if gc.get_freeze_count():  # as in a replica. Otherwise a collection would stall the caller's program
        gc.collect()
    with suppress(OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)
