"""From the arguments of `load` to a family, and where it is to run."""

import os
from dataclasses import replace

from .. import catalog
from ..backends import Placement, resolve_placement
from ..backends.q8 import Q8
from ..modeling.family import Family, FrameFamily


def open_placed(
    name_or_folder: str | os.PathLike[str],
    device: str,
    dtype: str,
    quantization: str,
    backend: str,
    hub: str | None = None,
    adapter: str | os.PathLike[str] | None = None,
    adapter_scale: float | None = None,
) -> tuple[str, Family, Placement]:
    if gguf := catalog.gguf_quantization(quantization):
        quantization = "auto"
    placement = resolve_placement(device, dtype, quantization, backend)  # before a download, which takes long
    name, family = catalog.open_family(name_or_folder, hub, adapter, adapter_scale, gguf)
    if not family.supports_backends:
        placement = resolve_placement(device, dtype, quantization, backend, supports_backends=False)
    is_q8 = isinstance(family, FrameFamily) and family.stored_quantization == Q8
    if is_q8 and quantization == "auto" and placement.quantization == "int8":
        placement = replace(placement, quantization=Q8)  # int8 would add more error than the file has
    return name, family, placement
