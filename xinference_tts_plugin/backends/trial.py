"""A few frames of real speech in PyTorch, which show a converting backend what each part reads and how large it gets.

Random inputs would not do: the activations that overflow float16 come from a real prompt's first positions.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..audio.clips import decode_clip
from ..errors import CheckpointError
from ..modeling.family import Clip, FrameFamily, SegmentInput
from ..voices.builtin import BUILT_IN
from .pytorch import TorchRunner
from .runner import Batch, Placement

TEXT, CLIP_SECONDS, FRAMES = "Well, how are you today?", 2, 8
FLOAT16_SAFE = 65504 / 8  # other texts and voices need room
# The largest error of a converted part, as a share of its output, by the narrowest type in it.
MAX_ERROR = {"float32": 0.001, "float16": 0.05, "int8": 0.2}
QUIET = 0.01  # an output that is smaller than this, such as silence, counts as this large


@dataclass
class Trial:
    inputs: dict[nn.Module, list[Tensor]] = field(default_factory=dict)  # of each part's largest call
    peaks: dict[nn.Module, float] = field(default_factory=dict)  # of what each matrix product holds, reads and gives

    def fits_float16(self, layer: nn.Module) -> bool:
        return self.peaks.get(layer, np.inf) < FLOAT16_SAFE


@torch.no_grad()
def run_trial(family: FrameFamily, placement: Placement, parts: Iterable[nn.Module]) -> Trial:
    trial, parts = Trial(), list(parts)

    def note_inputs(part: nn.Module, arguments: tuple[Any, ...]) -> None:
        if part not in trial.inputs or arguments[0].numel() >= trial.inputs[part][0].numel():
            trial.inputs[part] = [tensor.clone() for tensor in arguments if isinstance(tensor, Tensor)]

    def note_peak(layer: Any, arguments: tuple[Any, ...], output: Tensor) -> None:
        tensors = [arguments[0], output, *([] if layer in trial.peaks else [layer.weight])]
        peaks = [float(tensor.abs().max()) for tensor in tensors if tensor.numel()]
        trial.peaks[layer] = max(trial.peaks.get(layer, 0.0), *peaks, 0.0)

    with ExitStack() as hooks:
        for part in parts:
            hooks.enter_context(part.register_forward_pre_hook(note_inputs))
            for layer in part.modules():
                if isinstance(layer, nn.Linear | nn.Conv1d):
                    hooks.enter_context(layer.register_forward_hook(note_peak))
        _speak(TorchRunner(family, placement, 1))
    return trial


def _speak(runner: TorchRunner) -> None:
    family, capabilities = runner.family, runner.family.capabilities
    segment = SegmentInput(TEXT, _voice(family), None, None, capabilities.options(), capabilities.sampling, 0, False)
    generation, length = family.begin(segment), 0
    frames: list[list[int]] = []
    for step in range(capabilities.max_new_tokens):
        x, controls = generation.pending[None], {name: row[None] for name, row in generation.controls().items()}
        slots, starts, seeds, steps = np.array([[0], [length], [0], [step]])
        runner.reserve(length + x.shape[1], [length])
        output = runner.step(x, Batch(slots, starts, np.array([segment.sampling.row()], "f"), seeds, steps, controls))
        if output.not_finite[0]:
            raise CheckpointError("The model gives NaN even in PyTorch, so its weights are damaged. Download it again.")
        length += x.shape[1]
        if (codes := generation.advance(output.tokens[0], output.embeddings[0])) is not None:
            frames.append(codes)
        if generation.ended or generation.ran_out or len(frames) == FRAMES:
            break
    state = family.start_codec(segment, generation)
    state.last = True
    runner.decode(np.array(frames or [[0] * family.codebooks]), state)


def _voice(family: FrameFamily) -> Any:
    if family.capabilities.presets:
        return family.prepare_voice(family.capabilities.presets[0])
    if not family.capabilities.clones:
        return None
    samples, rate = decode_clip(next(iter(BUILT_IN.values())).path.read_bytes())
    return family.prepare_voice(Clip(samples[: CLIP_SECONDS * rate], rate))


def difference(expected: Tensor, actual: Tensor, narrowest: str) -> str | None:
    """How a converted part's output is too far from PyTorch's, if it is."""
    if not actual.isfinite().all():
        return "it gives NaN or infinity"
    size = max(float(expected.square().mean().sqrt()), QUIET)
    error, limit = float((actual - expected).square().mean().sqrt()) / size, MAX_ERROR[narrowest]
    return f"its error is {error:.2%} of its output, where {narrowest} allows {limit:.1%}" if error > limit else None
