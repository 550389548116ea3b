"""Which weights are trained, and the names under which they are saved: PEFT's, or upstream's own."""

import json
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import nn

from ..checkpoints.adapters import PEFT_PREFIX
from ..checkpoints.manifest import PEFT_CONFIG, PEFT_WEIGHTS, WHOLE_WEIGHTS
from ..checkpoints.tensors import open_tensors, write_tensors
from ..modeling.merging import stored_names
from ..modeling.passes import copy_weights
from ..modeling.tunable import TunableFamily

ALPHA_PER_RANK = 2


@dataclass(frozen=True)
class TrainedWeights:
    parameters: dict[str, nn.Parameter]  # float32, by their names in the file
    file: str
    peft_config: dict[str, object] | None = None

    def save(self, folder: Path) -> None:
        write_tensors(folder / self.file, self.parameters)
        if self.peft_config:
            (folder / PEFT_CONFIG).write_text(json.dumps(self.peft_config, indent=2), encoding="utf-8")

    def load(self, folder: Path) -> None:
        stored = open_tensors(folder / self.file)
        for name, weight in self.parameters.items():
            weight.data.copy_(stored.read(name))


def lora_targets(model: nn.Module) -> dict[str, nn.Linear]:
    """Every linear layer, but for a head that shares its weight with an embedding table."""
    uses = Counter(weight for _, weight in model.named_parameters(remove_duplicate=False))
    layers = ((name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Linear))
    return {name: layer for name, layer in layers if uses[layer.get_parameter("weight")] == 1}


def train_all(family: TunableFamily) -> TrainedWeights:
    model = family.model.float().requires_grad_(True)
    copy_weights(model)  # out of the base's files
    names = stored_names(model, family.module_names)
    return TrainedWeights({names[own]: weight for own, weight in model.named_parameters()}, WHOLE_WEIGHTS)


def train_lora(family: TunableFamily, rank: int, dtype: torch.dtype, seed: int, base: str) -> TrainedWeights:
    """The adapter gets upstream's module names, so that PEFT can also put it on upstream's model."""
    model = family.model.to(dtype).requires_grad_(False)
    names = stored_names(model, family.module_names)
    targets = {own: names[f"{own}.weight"].removesuffix(".weight") for own in lora_targets(model)}
    config = LoraConfig(r=rank, lora_alpha=ALPHA_PER_RANK * rank, target_modules=list(targets))
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(seed)
        inject_adapter_in_model(config, model)
    parameters = {}
    for own, stored in targets.items():
        for part in ("lora_A", "lora_B"):
            layer = model.get_submodule(f"{own}.{part}.default").float()
            parameters[f"{PEFT_PREFIX}{stored}.{part}.weight"] = layer.get_parameter("weight")
    saved = {"peft_type": "LORA", "base_model_name_or_path": base, "r": rank, "lora_alpha": config.lora_alpha}
    saved["target_modules"] = sorted(targets.values())
    if "head" not in targets and (gain := names.get("backbone.norm.weight")):
        # With this norm and the head both frozen, the logits could not grow any sharper.
        parameters[PEFT_PREFIX + gain] = model.backbone.norm.float().requires_grad_(True).weight
        saved["modules_to_save"] = [gain.removesuffix(".weight")]
    return TrainedWeights(parameters, PEFT_WEIGHTS, saved)
