"""A flow's estimator as a TensorRT engine, with the rest on the CUDA path. It needs the `tensorrt` extra."""

from .runner import TensorRtRunner

__all__ = ["TensorRtRunner"]
