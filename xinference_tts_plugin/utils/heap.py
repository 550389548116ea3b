"""Giving memory back to the system."""

import ctypes
import gc
import mmap
from contextlib import suppress

M_ARENA_MAX = -8
_LIBC = ctypes.CDLL(None) if hasattr(mmap, "MADV_DONTNEED") else None


def share_arenas() -> None:
    """Limit malloc to two arenas, from glibc's eight a core. Call it only in a process that the plugin owns."""
    with suppress(OSError):
        ctypes.CDLL("libc.so.6").mallopt(M_ARENA_MAX, 2)


def trim_heap() -> None:
    """Return freed pages to the system. glibc would otherwise keep them for reuse."""
    with suppress(OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def drop_pages(address: int, size: int) -> None:
    """Take the whole pages in this part of a mapped file out of the process. What was written to them is lost."""
    skipped = -address % mmap.PAGESIZE
    if _LIBC and (pages := (size - skipped) // mmap.PAGESIZE) > 0:
        _LIBC.madvise(ctypes.c_void_p(address + skipped), ctypes.c_size_t(pages * mmap.PAGESIZE), mmap.MADV_DONTNEED)


def return_freed_memory() -> None:
    """`trim_heap` after a collection, which can take 0.1 s."""
    if gc.get_freeze_count():  # a collection is quick only if the heap is frozen, as in a replica
        gc.collect()
    trim_heap()
