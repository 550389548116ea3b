"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import config, njit

from ...utils.disk_cache import default_folder

# Not numba's whole "fastmath": a NaN must survive a kernel, or nobody would notice it.
_OPTIONS = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}
_SOURCES = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_INTERNAL = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

# Called from other kernels only.
inner = njit(**_INTERNAL)
# Allocates nothing, so it needs no reference counts, which threads would contend for.
leaf = njit(**_INTERNAL, _nrt=False, forceinline=True)


def entry(function: Callable[..., Any]) -> Any:
    """A kernel that Python calls. It releases the GIL, and its machine code is kept on disk."""
    # numba only watches the function's own file, while what it calls lives in the others.
    function.__qualname__ += f"_{_SOURCES.hexdigest()[:8]}"
    chosen = config.CACHE_DIR
    try:
        # By default it would lie beside the source, where uninstalling would leave it.
        config.CACHE_DIR = chosen or str(default_folder())
        return njit(**_OPTIONS, nogil=True, cache=True)(function)
    except RuntimeError:  # no folder is writable, so each start compiles afresh
        return njit(**_OPTIONS, nogil=True)(function)
    finally:
        config.CACHE_DIR = chosen
