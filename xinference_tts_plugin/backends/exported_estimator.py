"""A flow's estimator as an ONNX graph. The mask and the cached keys and values are its inputs, so it can stream."""

import copy
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..modeling.estimator import EstimatorCache, EstimatorShape, FlowEstimator, cached_frames, chunk_mask

OPSET = 18
OUTPUTS = ("velocity", "keys", "values", "convolved")


class Inputs(NamedTuple):
    x: Tensor  # [batch, frames, features]
    time: Tensor  # [1]
    positions: Tensor  # [frames]
    mask: Tensor  # [batch, frames, past + frames]: whether a frame sees a key
    past_keys: Tensor  # [blocks, batch, past, heads, size]
    past_values: Tensor
    tails: Tensor


# The axes whose sizes vary.
AXES = {"x": (1,), "positions": (0,), "mask": (1, 2), "past_keys": (2,), "past_values": (2,)}


def graph_inputs(
    shape: EstimatorShape,
    x: Tensor,
    time: Tensor,
    visible: Tensor,
    past: Sequence[EstimatorCache],
    padded: Callable[[int], int] = int,
) -> Inputs:
    """`padded` gives the size that the graph gets for a number of frames. The past is never empty."""
    start, (batch, frames, _) = cached_frames(past), x.shape
    new, old = padded(frames), padded(max(start, 1))
    positions = torch.arange(start, start + new, device=x.device)
    keys = torch.cat([torch.arange(old, device=x.device), positions])
    keys[start:old] = start + new  # padding, which no frame sees
    mask = keys < F.pad(visible, (0, new - frames), value=1)[..., None]
    filler = x.new_zeros(shape.blocks, batch, old - start, shape.heads, shape.head_dim)
    past_keys = torch.cat([*(earlier.keys for earlier in past), filler], dim=2)
    past_values = torch.cat([*(earlier.values for earlier in past), filler], dim=2)
    tails = shape.tails_before(x, past)
    return Inputs(F.pad(x, (0, 0, 0, new - frames)), time.view(1), positions, mask, past_keys, past_values, tails)


def input_shapes(
    shape: EstimatorShape, x: Tensor, sizes: Sequence[tuple[int, int]]
) -> dict[str, list[tuple[int, ...]]]:
    """Of the inputs that vary, for each pair of new and cached frames. x is an example."""
    batch, _, features = x.shape
    cached: list[tuple[int, ...]] = [(shape.blocks, batch, past, shape.heads, shape.head_dim) for _, past in sizes]
    return {
        "x": [(batch, frames, features) for frames, _ in sizes],
        "positions": [(frames,) for frames, _ in sizes],
        "mask": [(batch, frames, past + frames) for frames, past in sizes],
        "past_keys": cached,
        "past_values": cached,
    }


class ExportedEstimator(nn.Module):
    """Takes the place of a `FlowEstimator`. `run` runs the graph in some runtime."""

    cache_dtype = torch.float32

    def __init__(
        self, shape: EstimatorShape, run: Callable[[Inputs], Sequence[Tensor]], padded: Callable[[int], int] = int
    ) -> None:
        super().__init__()
        self.shape, self.run, self.padded = shape, run, padded

    def forward(
        self, x: Tensor, time: Tensor, visible: Tensor, past: Sequence[EstimatorCache]
    ) -> tuple[Tensor, EstimatorCache]:
        velocity, keys, values, convolved = self.run(graph_inputs(self.shape, x, time, visible, past, self.padded))
        frames = x.shape[1]
        tails = convolved[..., frames : frames + self.shape.reach].clone()
        return velocity[:, :frames], EstimatorCache(keys[:, :, :frames], values[:, :, :frames], tails)


def in_two_chunks(estimator: nn.Module, x: Tensor, time: Tensor, *_: Tensor) -> Tensor:
    """The velocity as a stream gets it, by way of both the chunk mask and the cache."""
    batch, frames, _features = x.shape
    chunk = max(frames // 3, 1)
    visible = chunk_mask(0, frames, chunk, x.device).repeat(batch, 1)
    first, cache = estimator(x[:, :chunk], time, visible[:, :chunk], [])
    return torch.cat([first, estimator(x[:, chunk:], time, visible[:, chunk:], [cache])[0]], dim=1)


class _Float16Linear(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer.half()

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x.half()).float()


class _Graph(nn.Module):
    def __init__(self, estimator: FlowEstimator) -> None:
        super().__init__()
        self.estimator = estimator

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs, keys, values = Inputs(*tensors), list[Tensor](), list[Tensor]()
        bias = torch.where(inputs.mask, 0.0, -torch.inf)[:, None]

        def attend(block: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys.append(k)
            values.append(v)
            k = torch.cat([inputs.past_keys[block], k], dim=1).permute(0, 2, 3, 1)
            v = torch.cat([inputs.past_values[block], v], dim=1).transpose(1, 2)
            scores = (q * q.shape[-1] ** -0.5).transpose(1, 2) @ k + bias
            return (scores.softmax(-1) @ v).transpose(1, 2)

        velocity, convolved = self.estimator.velocity(inputs.x, inputs.time[0], inputs.positions, inputs.tails, attend)
        return velocity, torch.stack(keys), torch.stack(values), torch.stack(convolved)


def export_onnx(
    estimator: FlowEstimator, x: Tensor, time: Tensor, in_float16: Callable[[nn.Module], bool] = lambda layer: False
) -> bytes:
    """x and `time` are examples. The norms, the attention and the sums are float32 whatever the linear layers are."""
    graph = _Graph(copy.deepcopy(estimator).cpu()).eval()
    for name, layer in estimator.named_modules():
        if isinstance(layer, nn.Linear) and in_float16(layer):
            graph.estimator.set_submodule(name, _Float16Linear(graph.estimator.get_submodule(name)))
    x = torch.zeros(len(x), 5, x.shape[2])
    example = graph_inputs(estimator.shape, x, time.cpu(), torch.ones(x.shape[:2]), [], lambda size: 2 * size + 1)
    varying = tuple(dict.fromkeys(AXES.get(name, ()), torch.export.Dim.DYNAMIC) for name in Inputs._fields)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of each torchvision operator that it lacks
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            graph,
            tuple(example),
            input_names=Inputs._fields,
            output_names=OUTPUTS,
            dynamic_shapes=(varying,),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return program.model_proto.SerializeToString()
