"""The backends, and what each can run. Adding one takes a `Runner` and a row here."""

from dataclasses import dataclass
from pkgutil import resolve_name

from .runner import Runner


@dataclass(frozen=True)
class Backend:
    runner: str  # its class, which is imported only when it is chosen
    devices: tuple[str, ...]
    dtypes: tuple[str, ...]
    quantizations: tuple[str, ...]
    packs: bool = False  # it replaces the weights by forms of its own
    extra: str | None = None  # if it needs one; "auto" then never takes it
    choose_device: str | None = None  # a function that resolves device and dtype, if its devices are not PyTorch's

    def runs(self, device: str, dtype: str, quantization: str) -> bool:
        return device in self.devices and dtype in self.dtypes and quantization in self.quantizations

    def runner_class(self) -> type[Runner]:
        return resolve_name(f"{__package__}.{self.runner}")

    def own_device(self, device: str, dtype: str) -> tuple[str, str] | None:
        return resolve_name(f"{__package__}.{self.choose_device}")(device, dtype) if self.choose_device else None

    def __str__(self) -> str:
        quantizations, devices, dtypes = map(" or ".join, (self.quantizations, self.devices, self.dtypes))
        return f"{quantizations} on {devices} with dtype {dtypes}"


# "auto" takes the first that runs the other settings.
BACKENDS = {
    "cuda": Backend("cuda:CudaRunner", ("cuda",), ("float32", "bfloat16"), ("exact",)),
    "torch": Backend("pytorch:TorchRunner", ("cuda", "mps", "cpu"), ("float32", "bfloat16"), ("exact",)),
    "cpu": Backend("cpu:CpuRunner", ("cpu",), ("float32",), ("int8", "int4", "exact"), packs=True),
    "openvino": Backend(
        "openvino.runner:OpenVinoRunner",
        ("cpu", "gpu", "npu"),
        ("float32", "float16"),
        ("int8", "exact"),
        packs=True,
        extra="openvino",
        choose_device="openvino.runtime:choose_device",
    ),
    "tensorrt": Backend("tensorrt:TensorRtRunner", ("cuda",), ("float32", "bfloat16"), ("exact",), extra="tensorrt"),
}
