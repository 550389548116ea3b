"""Giving memory back to the system."""

import ctypes
import gc
from contextlib import suppress


def return_freed_memory() -> None:
    """glibc keeps freed pages for reuse, in an arena for each thread, so that a process only ever grows."""
    if gc.get_freeze_count():  # as in a replica. Otherwise a collection would stall the caller's program
        gc.collect()
    with suppress(OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)
