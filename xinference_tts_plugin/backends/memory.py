"""Giving memory back to the system."""

import ctypes
from contextlib import suppress


def return_freed_memory() -> None:
    """glibc keeps freed pages for reuse, in an arena for each thread, so that a process only ever grows."""
    with suppress(OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)
