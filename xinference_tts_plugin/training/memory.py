"""Whether a training fits, known before any recording is encoded."""

import torch

from ..errors import InvalidRequest
from ..modeling.tunable import TunableFamily
from ..utils.cgroups import available_memory
from .methods import lora_targets
from .trainer import MICRO_BATCH_FRAMES, loss_rows

TRAINED_BYTES = 16  # for each trained value: itself, its gradient and Adam's two moments, in float32
HEAP_SLACK = 4  # what activations take on a CPU, over their size; measured with glibc, whose heap they fragment


def needed_bytes(family: TunableFamily, rank: int | None, dtype: torch.dtype, device: torch.device) -> float:
    """An estimate of the peak. `rank` is None when all weights are trained."""
    model = family.model
    sizes = [weight.numel() for weight in model.parameters()]
    if rank is None:
        weights = TRAINED_BYTES * sum(sizes) + 4 * max(sizes)  # a table's gradient is made whole before it is added
    else:
        adapter = sum(rank * (layer.in_features + layer.out_features) for layer in lora_targets(model).values())
        weights = dtype.itemsize * sum(sizes) + TRAINED_BYTES * adapter

    # Each block's input is kept, and what one block or one chunk of the loss computes.
    c = model.backbone.config
    values = MICRO_BATCH_FRAMES * (c.layers * c.width + 16 * c.width + 8 * c.mlp_width)
    values += loss_rows(device) * 4 * model.get_parameter("head.weight").shape[0]
    if family.codebooks > 1:
        c = model.depth_decoder.transformer.config
        values += loss_rows(device) * family.codebooks * c.layers * (16 * c.width + 8 * c.mlp_width)
    return weights + 4 * values * (HEAP_SLACK if device.type == "cpu" else 1)


def check_memory(
    family: TunableFamily, rank: int | None, dtype: torch.dtype, device: torch.device, copies: int
) -> None:
    """`copies` is the number of processes on this machine, which share its memory but not a GPU."""
    if device.type == "cuda":
        free, copies = torch.cuda.mem_get_info(device)[0], 1
    else:
        free = available_memory()
    if (needed := copies * needed_bytes(family, rank, dtype, device)) > free:
        option, other_dtype = ("--method lora", dtype) if rank is None else ("--dtype bfloat16", torch.bfloat16)
        less = copies * needed_bytes(family, rank or family.recipe.rank, other_dtype, device)
        other = f" With {option} it needs about {less / 1e9:.1f} GB." if less < needed else ""
        raise InvalidRequest(
            f"This training needs about {needed / 1e9:.1f} GB of memory, and {device} has {free / 1e9:.1f} GB free."
            f"{other} Free some memory, or choose a smaller model or another device."
        )


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch has a class for it only on a GPU."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error)
