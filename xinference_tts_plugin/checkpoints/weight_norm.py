"""Weight norm, under PyTorch's names. PyTorch's own takes seconds to start on the meta device."""

from typing import TypeVar

from torch import Tensor, nn
from torch.nn.utils import parametrize

M = TypeVar("M", bound=nn.Module)
GAIN, DIRECTION = "parametrizations.weight.original0", "parametrizations.weight.original1"


def old_name(name: str) -> str:
    """A tensor's name before PyTorch 2.1."""
    return name.replace(GAIN, "weight_g").replace(DIRECTION, "weight_v")


class _WeightNorm(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, gain: Tensor, direction: Tensor) -> Tensor:
        return gain * direction / self._norm(direction)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self._norm(weight), weight

    def _norm(self, weight: Tensor) -> Tensor:
        if weight.is_meta:
            return weight.new_empty([size if dim == self.dim else 1 for dim, size in enumerate(weight.shape)])
        return weight.norm(dim=[dim for dim in range(weight.ndim) if dim != self.dim], keepdim=True)


def weight_norm(layer: M, dim: int = 0) -> M:
    """Store the layer's weight as a direction, and a gain for each index of `dim`."""
    parametrize.register_parametrization(layer, "weight", _WeightNorm(dim), unsafe=True)
    return layer
