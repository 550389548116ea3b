"""The blocks of ECAPA-TDNN speaker encoders, over [batch, channels, time]."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class SERes2Block(nn.Module):
    """`tdnn(inputs, outputs, kernel, dilation)` makes a convolution with its activation and norm.

    `gate` is the squeeze-excitation network, which reads the mean over time as [batch, channels, 1].
    """

    def __init__(
        self, tdnn: Callable[..., nn.Module], gate: nn.Module, width: int, scale: int, kernel: int, dilation: int
    ) -> None:
        super().__init__()
        self.tdnn1 = tdnn(width, width)
        self.res2net = nn.ModuleList(tdnn(width // scale, width // scale, kernel, dilation) for _ in range(scale - 1))
        self.tdnn2 = tdnn(width, width)
        self.gate = gate

    def forward(self, x: Tensor, untouched: int = 0) -> Tensor:
        """`untouched` is the group of channels that has no convolution: the first (0) or the last (-1)."""
        groups = list(self.tdnn1(x).chunk(len(self.res2net) + 1, dim=1))
        previous: Tensor | int = 0
        for i, convolution in enumerate(self.res2net, start=1 + untouched):
            groups[i] = previous = convolution(groups[i] + previous)
        y = self.tdnn2(torch.cat(groups, dim=1))
        mean = y.mean(-1, keepdim=True)
        return x + y * self.gate(mean).view_as(mean)
