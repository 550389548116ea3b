"""Builds the exported estimator for this GPU, and runs it on PyTorch's tensors."""

from collections.abc import Mapping

import numpy as np
import tensorrt as trt
import torch
from torch import Tensor

from ...errors import InvalidRequest, SynthesisFailed
from ..exported_estimator import OUTPUTS, Inputs

LOGGER = trt.Logger(trt.Logger.WARNING)
VERSION = trt.__version__


def build_plan(onnx: bytes, profile: Mapping[str, list[tuple[int, ...]]], *, tf32: bool) -> np.ndarray:
    """`profile` has the smallest, the usual and the largest shape of each input that varies."""
    builder = trt.Builder(LOGGER)
    # Strong typing keeps each layer in the type that the graph gives it.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, LOGGER)
    if not parser.parse(onnx):
        raise InvalidRequest(
            f'TensorRT {VERSION} cannot read the estimator ({parser.get_error(0)}). Upgrade it, or use backend "cuda".'
        )
    config, shapes = builder.create_builder_config(), builder.create_optimization_profile()
    for name, bounds in profile.items():
        shapes.set_shape(name, *bounds)
    config.add_optimization_profile(shapes)
    if not tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if (plan := builder.build_serialized_network(network, config)) is None:
        raise InvalidRequest(
            f"TensorRT {VERSION} could not build the estimator, and has logged why. "
            'Free some memory on the GPU, or use backend "cuda".'
        )
    return np.frombuffer(plan, np.uint8).copy()


class Engine:
    """For one thread at a time. It runs on that thread's current CUDA stream, with no host sync."""

    def __init__(self, plan: np.ndarray) -> None:
        self._runtime = trt.Runtime(LOGGER)  # it must outlive the engine
        self._engine = self._runtime.deserialize_cuda_engine(plan.data)
        self._context = self._engine and self._engine.create_execution_context()
        if not self._context:
            raise InvalidRequest(
                f"TensorRT {VERSION} could not load the estimator, and has logged why. "
                'Free some memory on the GPU, or use backend "cuda".'
            )

    def __call__(self, inputs: Inputs) -> list[Tensor]:
        context, device = self._context, inputs.x.device
        tensors = {name: tensor.contiguous() for name, tensor in inputs._asdict().items()}
        for name, tensor in tensors.items():
            if not context.set_input_shape(name, tuple(tensor.shape)):
                raise SynthesisFailed(f"The TensorRT engine does not take {name} of shape {list(tensor.shape)}.")
        tensors |= {name: torch.empty(tuple(context.get_tensor_shape(name)), device=device) for name in OUTPUTS}
        for name, tensor in tensors.items():
            context.set_tensor_address(name, tensor.data_ptr())
        if not context.execute_async_v3(torch.cuda.current_stream(device).cuda_stream):
            raise SynthesisFailed("The TensorRT engine failed, and has logged why.")
        return [tensors[name] for name in OUTPUTS]
