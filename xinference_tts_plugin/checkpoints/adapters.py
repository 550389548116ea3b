"""Reads what a fine-tune changes in a language model: a PEFT folder, a loralib checkpoint, or whole weights."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from loguru import logger
from pydantic import BaseModel, FiniteFloat
from torch import Tensor

from ..errors import CheckpointError
from .files import read_json, reading
from .manifest import PEFT_CONFIG, PEFT_WEIGHTS, WHOLE_WEIGHTS
from .tensors import open_tensors, shard_index

PEFT_PREFIX = "base_model.model."
WEIGHT_FILES = (PEFT_WEIGHTS, "adapter_model.bin", WHOLE_WEIGHTS, "pytorch_model.bin")
LORALIB_ALPHA = 16  # its checkpoints do not store one, and this is Fish-Speech's
# These initialisations also change the base's weights, in a way that the adapter does not record.
CHANGES_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")

_LORA_TENSOR = re.compile(r"(.+)\.lora_(?:embedding_)?(A|B|magnitude_vector)(?:\.weight)?")


class LoraSettings(BaseModel):
    """The fields of PEFT's config that decide how an adapter is merged."""

    lora_alpha: FiniteFloat
    alpha_pattern: dict[str, FiniteFloat] | None = None
    use_rslora: bool = False

    def factor(self, module: str, rank: int) -> float:
        own = (alpha for key, alpha in (self.alpha_pattern or {}).items() if re.fullmatch(rf"(.*\.)?({key})", module))
        return next(own, self.lora_alpha) / (math.sqrt(rank) if self.use_rslora else rank)


@dataclass(frozen=True)
class LowRank:
    a: Tensor  # [rank, inputs]
    b: Tensor  # [outputs, rank]
    factor: float
    magnitude: Tensor | None = None  # DoRA's length of each output's row

    def added_to(self, weight: Tensor) -> Tensor:
        """`weight` is [outputs, inputs]."""
        merged = torch.addmm(weight.float(), self.b.float(), self.a.float(), alpha=self.factor)
        if self.magnitude is not None:
            merged *= (self.magnitude.float() / merged.norm(dim=1))[:, None]
        return merged


@dataclass(frozen=True)
class Adapter:
    """Its names are the checkpoint's, less the path to the module that its trainer wrapped."""

    path: Path  # of the weights
    replacements: Mapping[str, Tensor]
    low_rank: Mapping[str, LowRank]  # none if it replaces the whole language model


def read_adapter(path: Path) -> Adapter:
    file = _weights_in(path) if path.is_dir() else path
    reader = open_tensors(file, training_state=True)
    replacements: dict[str, Tensor] = {}
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for stored in reader.names():
        name, tensor = stored.removeprefix(PEFT_PREFIX), reader.read(stored)
        if not tensor.is_floating_point():
            raise CheckpointError(f"{file}: the tensor {stored} has the type {tensor.dtype}. Save it unquantised.")
        if match := _LORA_TENSOR.fullmatch(name):
            parts[match[1]][match[2]] = tensor
        else:
            replacements[name.replace(".base_layer.", ".")] = tensor
    if not parts and not replacements:
        raise CheckpointError(f"{file} holds no tensors. Give an adapter's folder or a checkpoint of the training.")
    config = file.with_name(PEFT_CONFIG)
    if config.exists() and file.name.startswith("adapter_"):
        settings = _peft_settings(config)
    elif not parts:
        return Adapter(file, replacements, {})
    elif any(name.startswith(PEFT_PREFIX) for name in reader.names()):
        raise CheckpointError(f"{file} is a PEFT adapter. Put it in a folder as {PEFT_WEIGHTS}, with {PEFT_CONFIG}.")
    else:
        logger.info("{} does not store LoRA's alpha, so it is {}. Change it with the scale.", file, LORALIB_ALPHA)
        settings = LoraSettings(lora_alpha=LORALIB_ALPHA)
    with reading(file):
        low_rank = {f"{module}.weight": _low_rank(module, found, settings) for module, found in parts.items()}
    return Adapter(file, replacements, low_rank)


def _weights_in(folder: Path) -> Path:
    for name in WEIGHT_FILES:
        if (folder / name).exists() or shard_index(folder / name).exists():
            return folder / name
    raise CheckpointError(
        f"{folder} holds no adapter: it has none of {', '.join(WEIGHT_FILES)}. "
        "Give a PEFT folder, or name a checkpoint's file itself."
    )


def _peft_settings(path: Path) -> LoraSettings:
    with reading(path):
        stored = read_json(path)
        kind, start = stored.get("peft_type", "LORA"), str(stored.get("init_lora_weights"))
        if kind != "LORA" or start.startswith(CHANGES_THE_BASE) or stored.get("alora_invocation_tokens"):
            raise CheckpointError(
                f"{path} describes a kind of adapter that is not read here: only LoRA, rsLoRA and DoRA on an "
                "unchanged base are. Merge it with PEFT, and give the merged weights."
            )
        return LoraSettings.model_validate(stored)


def _low_rank(module: str, parts: Mapping[str, Tensor], settings: LoraSettings) -> LowRank:
    if not {"A", "B"} <= parts.keys():
        raise ValueError(f"{module} lacks lora_A or lora_B")
    a, b = parts["A"], parts["B"]
    if a.ndim != 2 or b.shape[1:] != a.shape[:1]:
        raise ValueError(f"the lora_A and lora_B of {module} do not fit each other")
    return LowRank(a, b, settings.factor(module, len(a)), parts.get("magnitude_vector"))
