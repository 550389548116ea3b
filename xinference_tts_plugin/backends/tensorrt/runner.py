"""Puts the engine in the estimator's place, once it has given the eager step's results."""

from collections.abc import Sequence

import torch
from loguru import logger
from torch import Tensor

from ...errors import InvalidRequest
from ...modeling.estimator import EstimatorCache, FlowEstimator, cached_frames
from ..conversion_cache import ConversionCache
from ..cuda import CudaRunner
from ..exported_estimator import ExportedEstimator, export_onnx, in_two_chunks, input_shapes
from ..runner import Placement
from ..trial import difference, run_trial
from .engine import VERSION, Engine, build_plan

# The frames of a call and the cached ones before them. The engine holds memory for the largest attention.
SMALLEST, USUAL, LARGEST = (1, 1), (50, 500), (2048, 3072)


class EngineEstimator(ExportedEstimator):
    def __init__(self, eager: FlowEstimator, engine: Engine) -> None:
        super().__init__(eager.shape, engine)
        self.eager, self._warned = eager, False

    def forward(
        self, x: Tensor, time: Tensor, visible: Tensor, past: Sequence[EstimatorCache]
    ) -> tuple[Tensor, EstimatorCache]:
        if x.shape[1] <= LARGEST[0] and cached_frames(past) <= LARGEST[1]:
            return super().forward(x, time, visible, past)
        if not self._warned:
            self._warned = True
            logger.warning("Past {} new or {} cached mel frames, the estimator runs in PyTorch, more slowly", *LARGEST)
        return self.eager(x, time, visible, past)


class TensorRtRunner(CudaRunner):
    name = label = "tensorrt"

    @torch.no_grad()
    def convert(self, placement: Placement) -> None:
        family, is_mixed = self.family, placement.dtype != "float32"
        found = [pair for pair in family.codec.named_modules() if isinstance(pair[1], FlowEstimator)]
        if not found:
            raise InvalidRequest('TensorRT runs a flow estimator, which this model does not have. Use backend "cuda".')
        ((name, eager),) = found
        super().convert(placement)
        with torch.cuda.device(self.device):
            trial = run_trial(family, placement, [eager])
            x, time, _ = trial.inputs[eager]
            gpu = torch.cuda.get_device_name(), torch.cuda.get_device_capability()
            cache = ConversionCache(family, "tensorrt", f"{gpu} {VERSION} {placement.dtype}")
            if (stored := cache.load("engine")) is None:
                logger.info("Building the TensorRT engine, which can take minutes. Later loads take it from the cache.")
                onnx = export_onnx(eager, x, time, lambda layer: is_mixed and trial.fits_float16(layer))
                profile = input_shapes(eager.shape, x, (SMALLEST, USUAL, LARGEST))
                cache.store("engine", stored := {"plan": build_plan(onnx, profile, tf32=is_mixed)})
            estimator = EngineEstimator(eager, Engine(stored["plan"]))
            expected, actual = (in_two_chunks(each, x, time) for each in (eager, estimator))
        if fault := difference(expected, actual, "float16" if is_mixed else "float32"):
            fix = 'dtype "float32" or backend "cuda"' if is_mixed else 'backend "cuda"'
            raise InvalidRequest(f"The TensorRT engine differs from PyTorch, so it is refused: {fault}. Use {fix}.")
        family.codec.set_submodule(name, estimator)
