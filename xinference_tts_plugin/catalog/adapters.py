"""Finds LoRA adapters, which nothing loads. Ignoring one would serve the base model as if it were the fine-tune."""

import re
from contextlib import suppress
from pathlib import Path

from ..errors import CheckpointError

PEFT_FILES = {"adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"}
WEIGHT_SUFFIXES = {".safetensors", ".ckpt", ".pth", ".pt", ".bin"}
LORA_TENSOR = re.compile(rb"[._]lora_(A|B|down|up)")
HEADER_BYTES = 1 << 20  # both safetensors and PyTorch's files start with their tensors' names


def refuse_adapters(folder: Path) -> None:
    """Looks in the folder and in its subfolders, where some families keep their language model."""
    for path in sorted([*folder.glob("*"), *folder.glob("*/*")]):
        if path.name in PEFT_FILES or (path.suffix in WEIGHT_SUFFIXES and _has_lora_tensors(path)):
            raise CheckpointError(
                f"{path} belongs to a LoRA adapter, and adapters cannot be loaded. Merge it into the model's weights. "
                "To use the weights as they are, move the adapter out of the folder."
            )


def _has_lora_tensors(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:  # if the model needs this file, its loader reports the error
        return LORA_TENSOR.search(file.read(HEADER_BYTES)) is not None
    return False
