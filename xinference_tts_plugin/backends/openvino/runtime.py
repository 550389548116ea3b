"""OpenVINO's devices, and a network compiled for one."""

import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import openvino as ov
import torch
from torch import Tensor

from ...errors import InvalidRequest
from ...utils.disk_cache import configured_cache
from ..runner import bucket
from ..threads import thread_count

FIXED_SHAPES = ("npu",)  # the devices that compile a network anew for each size of input


@cache
def core() -> ov.Core:
    return ov.Core()


def choose_device(device: str, dtype: str) -> tuple[str, str]:
    """Resolves "auto" in both."""
    present = [name.lower() for name in core().available_devices]
    kinds = {name.partition(".")[0]: name for name in reversed(present)}
    name = kinds.get("gpu", "cpu") if device == "auto" else device.lower()
    if (name := kinds.get(name, name)) not in present:
        raise InvalidRequest(
            f"OpenVINO finds no device {device!r}. Choose from: auto, {', '.join(present)}. "
            "A gpu or an npu needs Intel's driver, and a container needs /dev/dri or /dev/accel."
        )
    if name.startswith("npu") and dtype == "float32":
        raise InvalidRequest('An NPU computes only in float16. Leave dtype out, or choose device "gpu" or "cpu".')
    return name, ("float32" if name == "cpu" else "float16") if dtype == "auto" else dtype


def as_arrays(model: ov.Model) -> dict[str, np.ndarray]:
    with TemporaryDirectory() as scratch:
        ov.save_model(model, Path(scratch, "model.xml"), compress_to_fp16=False)
        return {part: np.fromfile(Path(scratch, f"model.{part}"), np.uint8) for part in ("xml", "bin")}


class Network:
    """Calls take turns, as a voice may be prepared beside the engine's thread."""

    def __init__(self, arrays: Mapping[str, np.ndarray], device: str) -> None:
        self._weights = arrays["bin"]  # the model only points to them
        self.model = core().read_model(arrays["xml"].tobytes(), ov.Tensor(self._weights, shared_memory=True))
        self.fixed_shapes = device.startswith(FIXED_SHAPES)
        self._device, self._settings = device.upper(), _settings(device)
        self._requests: dict[Any, ov.InferRequest] = {}
        self._turn = threading.Lock()

    def padded(self, size: int) -> int:
        """Fixed shapes must be few."""
        return bucket(size) if self.fixed_shapes else size

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        arrays = [np.ascontiguousarray(tensor.numpy()) for tensor in inputs]
        shapes = tuple(array.shape for array in arrays) if self.fixed_shapes else ()
        with self._turn:
            if shapes not in self._requests:
                model = self.model.clone()
                if shapes:
                    model.reshape({index: list(shape) for index, shape in enumerate(shapes)})
                self._requests[shapes] = (
                    core().compile_model(model, self._device, self._settings).create_infer_request()
                )
            return [
                torch.from_numpy(array) for array in self._requests[shapes].infer(arrays, share_inputs=True).values()
            ]


def _settings(device: str) -> dict[str, Any]:
    # With ACCURACY a device keeps the types in the graph, where it would turn all into float16 or bfloat16.
    settings: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY", "EXECUTION_MODE_HINT": "ACCURACY"}
    if device == "cpu":
        settings |= {"INFERENCE_NUM_THREADS": thread_count(), "ENABLE_CPU_PINNING": False}
    elif disk := configured_cache():
        settings["CACHE_DIR"] = str(disk.folder / "openvino")
    if device.startswith("npu"):
        del settings["EXECUTION_MODE_HINT"]
    return settings
