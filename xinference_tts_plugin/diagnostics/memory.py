"""A process's peak memory. A benchmark's peers import this too, in environments of their own."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from resource import struct_rusage


def peak_bytes(usage: struct_rusage | None = None) -> int:
    """The most that was resident: in this process, or in a child whose `usage` is given."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
