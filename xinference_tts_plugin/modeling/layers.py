"""Small layers that several architectures share. `passes.py` has their forms for inference."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn


class Projections(nn.ModuleDict):
    """Linear layers that read the same input, such as q, k and v. Their outputs are concatenated."""

    def __init__(self, inputs: int, *, bias: bool, **outputs: int) -> None:
        super().__init__({name: nn.Linear(inputs, size, bias) for name, size in outputs.items()})

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([layer(x) for layer in self.values()], dim=-1)


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * x


class Embeddings(nn.ModuleList):
    """One table for each codebook. A table is any module with a `weight` [ids, width] that looks ids up."""

    def forward(self, codes: Tensor) -> Tensor:
        """[..., n] -> [..., n, width], for the first n codebooks."""
        return torch.stack([table(ids) for table, ids in zip(self, codes.unbind(-1), strict=False)], dim=-2)


class Snake(nn.Module):
    """x + sin²(αx) / α, for each channel. Checkpoints differ in the `shape` that they store α in."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(shape))

    def coefficients(self) -> Iterable[Tensor]:
        """The frequency and the gain."""
        return self.alpha.flatten(), 1 / (self.alpha.flatten() + 1e-9)

    def forward(self, x: Tensor) -> Tensor:
        frequency, gain = self.coefficients()
        return x + gain * torch.sin(x * frequency).square()


class SnakeBeta(Snake):
    """x + sin²(αx) / β, with both stored as logarithms."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.beta = nn.Parameter(torch.ones(width))

    def coefficients(self) -> Iterable[Tensor]:
        return self.alpha.exp(), 1 / (self.beta.exp() + 1e-9)


def _place_values(levels: Sequence[int]) -> list[int]:
    """An FSQ code is a number with one digit in each base of `levels`, the least significant first."""
    return [math.prod(levels[:i]) for i in range(len(levels))]


class FSQEncoder(nn.Linear):
    """Finite scalar quantisation of a projection. `bounds` is how often training applied the bounding function."""

    def __init__(self, width: int, levels: Sequence[int], bounds: int = 1) -> None:
        super().__init__(width, len(levels))
        self.levels, self.bounds = levels, bounds

    def forward(self, x: Tensor) -> Tensor:
        """[..., width] -> codes [...]."""
        z, levels = super().forward(x), x.new_tensor(self.levels)
        # An even number of levels has none in the middle, so its range is moved by half a step.
        half, offset = 1.001 * (levels - 1) / 2, (1 - levels % 2) / 2
        for _ in range(self.bounds):
            z = half * torch.tanh(z + torch.atanh(offset / half)) - offset
        return ((z.round() + levels // 2) * z.new_tensor(_place_values(self.levels))).sum(-1).long()


class FSQCodebook(nn.Module):
    """The vector that each FSQ code stands for."""

    def __init__(self, width: int, levels: Sequence[int]) -> None:
        super().__init__()
        self.project_out = nn.Linear(len(levels), width)
        with torch.device("cpu"):
            bases = torch.tensor(levels)
            digits = torch.arange(math.prod(levels))[:, None] // torch.tensor(_place_values(levels)) % bases
        self.points = nn.Buffer(digits / (bases // 2) - 1, persistent=False)

    @property
    def weight(self) -> Tensor:
        return self.project_out(self.points)

    def forward(self, codes: Tensor) -> Tensor:
        return self.project_out(self.points[codes])
