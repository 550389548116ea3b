"""Networks that ship only as ONNX files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .files import reading

# From the moment it is imported, ONNX Runtime reports its use to its makers. So import this module before it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# From 1.21 to 1.28 it changes the result of a Pad before an AveragePool with ceil_mode, which CAM++ has.
FAULTY_OPTIMIZERS = ["Pad_Fusion"]


def cpu_session(path: Path, edited: bytes | None = None) -> Any:
    """The file's network, or an `edited` form of it, with no operators but ONNX Runtime's own."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # These threads sleep between runs rather than spin against the engine's.
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = False  # it plans a block for each length of input, and keeps them all
    # A network may name files that hold its tensors. They are confined to this folder, by default the working one.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    with reading(path):
        return onnxruntime.InferenceSession(
            edited or path, options, ["CPUExecutionProvider"], disabled_optimizers=FAULTY_OPTIMIZERS
        )


def run_session(session: Any, inputs: Mapping[str, Any]) -> list[Any]:
    """Gives the working memory back afterwards. ONNX Runtime would keep what its longest input needed."""
    import onnxruntime

    options = onnxruntime.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    return session.run(None, inputs, options)
