"""Converts a family's parts, keeps them in the cache, and refuses any that does not give PyTorch's results."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import openvino as ov
import torch
from loguru import logger
from torch import nn

from ...errors import InvalidRequest, summary
from ...modeling import passes
from ...modeling.estimator import FlowEstimator
from ...modeling.family import FrameFamily
from ...modeling.streaming import Chain, Mean
from ...modeling.transformer import Transformer
from ...utils.heap import return_freed_memory
from ..conversion_cache import ConversionCache
from ..pytorch import REFERENCE, TorchRunner
from ..runner import Placement
from ..threads import keep_pytorch_on_this_thread
from ..trial import difference, run_trial
from .chain import OpenVinoChain, is_convertible
from .graph import Precision
from .part import OpenVinoEstimator, OpenVinoLinear, Part
from .runtime import Network, as_arrays
from .transformer import OpenVinoTransformer


def _kind_of(layer: nn.Module) -> type[Part] | None:
    match layer:
        case Transformer():
            return OpenVinoTransformer
        case FlowEstimator():
            return OpenVinoEstimator
        case Chain() | Mean() if is_convertible(layer):
            return OpenVinoChain
        case nn.Linear():
            return OpenVinoLinear
    return None


def _parts(module: nn.Module, name: str) -> Iterator[tuple[str, type[Part]]]:
    """The largest layers that can each be one network."""
    if kind := _kind_of(module):
        yield name, kind
    else:
        for own, child in module.named_children():
            yield from _parts(child, f"{name}.{own}")


class OpenVinoRunner(TorchRunner):
    def __init__(self, family: FrameFamily, placement: Placement, max_batch: int | None) -> None:
        self.placement, self.name = placement, f"openvino-{placement.device}"
        super().__init__(family, replace(placement, device="cpu"), max_batch)

    def convert(self, placement: Placement) -> None:
        family, scheme = self.family, f"{ov.get_version()} {placement.dtype} {placement.quantization}"
        kinds = dict([*_parts(family.model, "model"), *_parts(family.codec, "codec")])
        cache = ConversionCache(family, "openvino", scheme)
        if (stored := cache.load("networks")) is None:
            converted = self._converted(kinds)
            stored = cache.store("networks", converted) or converted
            del converted
        for name, kind in kinds.items():
            if own := {key.partition("/")[2]: array for key, array in stored.items() if key.startswith(f"{name}/")}:
                family.set_submodule(name, self._checked(name, kind, own))
        for rest in (family.model, family.codec):
            passes.compute_weights(rest)
            passes.copy_weights(rest.float())
        return_freed_memory()

    @torch.no_grad()
    def _converted(self, kinds: Mapping[str, type[Part]]) -> dict[str, np.ndarray]:
        """The network of each part that speech runs, some of its inputs, and PyTorch's output for those."""
        logger.info("Converting the model for OpenVINO. Later loads take the result from the cache.")
        passes.compute_weights(self.family)
        sources = {name: self.family.get_submodule(name) for name in kinds}
        trial = run_trial(self.family, REFERENCE, sources.values())
        is_float16 = self.placement.dtype == "float16"
        layers = {layer: name for name, layer in self.family.named_modules() if layer in trial.peaks}
        if is_float16 and (held := [name for layer, name in layers.items() if not trial.fits_float16(layer)]):
            logger.info("These layers stay in float32, because they could overflow float16: {}", ", ".join(held))
        arrays: dict[str, np.ndarray] = {}
        for name, kind in kinds.items():
            if examples := trial.inputs.get(source := sources[name]):
                precision = Precision(self._is_int8(name), lambda layer: is_float16 and trial.fits_float16(layer))
                own = as_arrays(kind.graph(source, precision, examples))
                own |= {f"example {n}": example.numpy() for n, example in enumerate(examples)}
                own["expected"] = kind.probe(source, examples).numpy()
                arrays |= {f"{name}/{key}": array for key, array in own.items()}
        return arrays

    @torch.no_grad()
    def _checked(self, name: str, kind: type[Part], arrays: Mapping[str, np.ndarray]) -> Part:
        device, dtype, is_int8 = self.placement.device, self.placement.dtype, self._is_int8(name)
        examples = [torch.tensor(array) for key, array in arrays.items() if key.startswith("example")]
        try:
            part = kind(self.family.get_submodule(name), Network(arrays, device))
            actual = kind.probe(part, examples)
        except RuntimeError as error:
            raise InvalidRequest(
                f"OpenVINO cannot run {name} on {device}. Update its driver, or choose another device. {summary(error)}"
            ) from error
        if fault := difference(torch.tensor(arrays["expected"]), actual, "int8" if is_int8 else dtype):
            fixes = ['quantization "exact"'] if is_int8 else []
            fixes += ['dtype "float32" on a gpu or the cpu'] if dtype != "float32" else []
            raise InvalidRequest(
                f"On OpenVINO's {device} in {dtype}, {name} differs from PyTorch: {fault}. The model would not speak "
                f"properly, so it is refused. Try {', '.join([*fixes, 'or another backend']).removeprefix('or ')}."
            )
        return part

    def _is_int8(self, name: str) -> bool:
        """A codec's weights are few, and its errors are heard."""
        return self.placement.quantization != "exact" and name.startswith("model.")

    @contextmanager
    def running(self, *, codec: bool = False) -> Iterator[None]:
        keep_pytorch_on_this_thread()
        yield
