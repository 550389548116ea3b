"""One Triton kernel for every matrix product: decoding, batches, prefill and convolutions.

Each output adds up its terms in the same order whatever the tile, so batching changes no bit. cuBLAS would choose
another order for each batch size.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor


class Tile(NamedTuple):
    most_rows: float  # of the products that it serves
    rows: int
    columns: int
    depth: int  # inputs at a time. In float32 it decides the order of the sum, so there it is the same for all.
    warps: int
    stages: int


# Few rows wait on memory, so their tiles are narrow: every multiprocessor then reads a share of the weights.
TILES = {
    torch.bfloat16: (Tile(16, 16, 16, 256, 4, 4), Tile(64, 32, 32, 128, 4, 4), Tile(torch.inf, 64, 64, 64, 4, 4)),
    torch.float32: (Tile(64, 16, 16, 32, 2, 6), Tile(512, 32, 32, 32, 4, 4), Tile(torch.inf, 128, 32, 32, 4, 3)),
}


@triton.jit(do_not_specialize=["rows", "steps", "taps", "dilation"])
def _multiply(  # type: ignore[no-untyped-def]
    x,  # [streams, steps + (taps - 1) * dilation, inputs]
    weight,  # [outputs, taps, inputs]
    bias,
    skip,
    out,  # [streams * steps, outputs, or half as many if GATED]
    rows,
    steps,
    taps,
    dilation,
    inputs,
    outputs,
    GATED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    has_row, has_column = (row < rows)[:, None], (column < outputs)[None, :]
    # A gate and its "up" lie in the two halves of the weights, and side by side in the tile.
    stored = column % 2 * (outputs // 2) + column // 2 if GATED else column
    x += ((row + row // steps * (taps - 1) * dilation).to(tl.int64) * inputs)[:, None]
    weight += (stored * taps * inputs)[None, :]
    total, parts = tl.zeros([ROWS, COLUMNS], tl.float32), tl.cdiv(inputs, DEPTH)
    for part in range(taps * parts):
        tap, i = part // parts, part % parts * DEPTH + tl.arange(0, DEPTH)
        a = tl.load(x + (tap * dilation * inputs + i)[None, :], has_row & (i < inputs)[None, :], 0)
        b = tl.load(weight + (tap * inputs + i)[:, None], has_column & (i < inputs)[:, None], 0)
        total = tl.dot(a, b, total, input_precision="tf32x3")  # float32 as three TF32 products, which lose nothing
    if bias is not None:
        total += tl.load(bias + stored[None, :], has_column, 0)
    if GATED:
        gate, up = tl.split(total.reshape(ROWS, COLUMNS // 2, 2))
        total, outputs = gate * tl.sigmoid(gate) * up, outputs // 2
        column = tl.program_id(1) * (COLUMNS // 2) + tl.arange(0, COLUMNS // 2)
    cells, inside = row.to(tl.int64)[:, None] * outputs + column[None, :], has_row & (column < outputs)[None, :]
    if skip is not None:
        total += tl.load(skip + cells, inside, 0)
    tl.store(out + cells, total, inside)


def multiply(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    skip: Tensor | None = None,
    *,
    dilation: int = 1,
    gated: bool = False,
) -> Tensor:
    """skip + bias + x [..., time, inputs] convolved with weight [outputs, taps, inputs] or [outputs, inputs].

    `gated` gives SwiGLU: the SiLU of the first half of the outputs, times the second.
    """
    outputs, inputs = len(weight), weight.shape[-1]
    taps = weight[0].numel() // inputs
    steps = max(0, x.shape[-2] - (taps - 1) * dilation)
    out = x.new_empty(*x.shape[:-2], steps, outputs // 2 if gated else outputs)
    if x.shape[-1] != inputs or (skip is not None and skip.shape != out.shape):
        raise ValueError(f"inputs {list(x.shape)} or their skip connection do not fit weights {list(weight.shape)}")
    if rows := out.numel() // out.shape[-1]:
        tile = next(tile for tile in TILES[weight.dtype] if rows <= tile.most_rows)
        tensors = x.contiguous(), weight, bias, None if skip is None else skip.contiguous(), out
        sizes = rows, steps, taps, dilation, inputs, outputs, gated, tile.rows, tile.columns, tile.depth
        grid = triton.cdiv(rows, tile.rows), triton.cdiv(outputs, tile.columns)
        _multiply[grid](*tensors, *sizes, num_warps=tile.warps, num_stages=tile.stages)
    return out
