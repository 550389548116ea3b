"""The innermost loops, written as LLVM vector code: a few rows times one tile of a matrix, held in registers.

Each output adds up its terms in the same order however many rows share the tile, so batching changes no bit.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..q8 import Q8_BLOCK
from .primitives import F32, I8, I16, I32, I64, call
from .variants import GROUP, GROUP_BYTES, LAYOUTS, PLANES, WIDE_GROUP, WIDE_GROUP_BYTES, Layout
from .vectors import Code, Value, Vector


class Tile(NamedTuple):
    weights: Value  # in the first plane
    plane_bytes: Value
    scales: Value


def _pairs(code: Code, layout: Layout, weights: Value, inputs: Value) -> Value:
    """The products of the bytes, added in pairs as int16. The quantiser sees to it that they fit."""
    b = code.b
    weights, inputs = (b.bitcast(quads, Vector(I8, 4 * layout.lanes)) for quads in (weights, inputs))
    if layout.dot == "plain":
        wide = Vector(I16, weights.type.count)
        return code.add_pairs(b.mul(b.sext(weights, wide), b.sext(inputs, wide)))
    return call(b, "llvm.x86.avx2.pmadd.ub.sw", Vector(I16, 2 * layout.lanes), weights, inputs)


def _widened(code: Code, layout: Layout, pairs: Value) -> Value:
    if layout.dot == "plain":
        return code.add_pairs(code.b.sext(pairs, Vector(I32, pairs.type.count)))
    return call(code.b, "llvm.x86.avx2.pmadd.wd", Vector(I32, layout.lanes), pairs, pairs.type([1] * pairs.type.count))


def _sdot(code: Code, sums: Value, weights: Value, inputs: Value, quad: int) -> Value:
    """sums + each lane's four weights · one of the four quads in `inputs`.

    It is assembly because LLVM aborts on the intrinsic unless it knows the core by name, and it does not know
    new cores, nor Apple's inside a virtual machine.
    """
    binding.initialize_native_asmparser()
    register = inputs.type
    text = f".arch armv8.4-a\nsdot $0.4s, $2.16b, $3.4b[{quad}]"
    sdot = ir.InlineAsm(ir.FunctionType(register, [register] * 3), text, "=w,0,w,w")
    low, high = (
        code.b.call(sdot, [code.pick(sums, lanes), code.pick(weights, lanes), inputs], attrs=("readnone", "nounwind"))
        for lanes in (range(4), range(4, 8))
    )
    return code.join(low, high)


def _quads(code: Code, layout: Layout, stored: list[Value]) -> Iterator[list[Value]]:
    """For each four inputs, their weights in the tile's two halves: a lane for each column, a byte for each input."""
    b, ints = code.b, Vector(I32, layout.lanes)
    for pointer in stored:
        code.prefetch(pointer, 4 * layout.columns, layout.prefetch // PLANES)
        pair = [code.load(pointer, ints, half * 4 * layout.lanes) for half in range(2)]
        if layout.bits == 8:
            yield pair
            continue
        for shift in (0, 4):
            yield [b.and_(b.lshr(w, ints([shift] * ints.count)), ints([0x0F0F0F0F] * ints.count)) for w in pair]


def _add_quads(code: Code, layout: Layout, sums: list[list[Value]], stored: list[Value], rows: list[Value]) -> None:
    """sums[row][half] += rows · the weights that are stored at these places, in integers."""
    b, partial_sums = code.b, dict[Value, Value]()
    last = len(stored) * 8 // layout.bits - 1
    for quad, pair in enumerate(_quads(code, layout, stored)):
        for row, halves in zip(rows, sums, strict=True):
            x = code.splat(code.load(row, I32, 4 * quad), layout.lanes)
            for w, half in zip(pair, halves, strict=True):
                if layout.dot == "vnni":
                    b.store(call(b, "llvm.x86.avx512.vpdpbusd.512", w.type, b.load(half), w, x), half)
                    continue
                pairs = _pairs(code, layout, w, x)
                partial_sums[half] = b.add(partial_sums[half], pairs) if half in partial_sums else pairs
                # Widening is a second multiplication. int4 puts it off, as eight of its pairs fit in an int16.
                if layout.bits == 8 or quad == last:
                    b.store(b.add(b.load(half), _widened(code, layout, partial_sums.pop(half))), half)


def _add_quads_neon(
    code: Code, layout: Layout, sums: list[list[Value]], stored: list[Value], rows: list[Value]
) -> None:
    """The same on ARM, where one load of a row serves four quads."""
    for quad, pair in enumerate(_quads(code, layout, stored)):
        for row, halves in zip(rows, sums, strict=True):
            x = code.load(row, Vector(I32, 4), 16 * (quad // 4))
            for w, half in zip(pair, halves, strict=True):
                code.b.store(_sdot(code, code.b.load(half), w, x, quad % 4), half)


def _add_integers(
    code: Code, layout: Layout, totals: list[list[Value]], tile: Tile, x: Value, groups: Value, group_stride: Value
) -> None:
    """totals[row][half] += x · tile, for x as `quantize_group` writes it.

    A group's rows lie side by side, so that one register addresses them all.
    """
    b, lanes = code.b, layout.lanes
    ints, piece = Vector(I32, lanes), 4 * layout.columns
    sums = [[cgutils.alloca_once(b, ints) for _ in row] for row in totals]
    pieces = GROUP * layout.bits // 32
    add_quads = _add_quads_neon if layout.dot == "neon" else _add_quads
    together = 2 if layout.dot == "avx2" and len(totals) >= 4 else PLANES  # more would make LLVM spill the sums
    with cgutils.for_range(b, groups) as group:
        weights = code.at(tile.weights, group.index, pieces // PLANES * piece)
        inputs = [code.at(code.at(x, group.index, group_stride), row, GROUP_BYTES) for row in range(len(totals))]
        for row, halves in zip(inputs, sums, strict=True):
            for half in halves:
                b.store(code.splat(code.load(row, I32, GROUP + 4), lanes) if layout.offset else ints(None), half)
        with cgutils.for_range(b, I64(pieces // together)) as turn:
            depth, plane = (part(b.mul(turn.index, I64(together)), I64(PLANES)) for part in (b.udiv, b.urem))
            first = code.at(code.at(weights, depth, piece), plane, tile.plane_bytes)
            stored = [code.at(first, index, tile.plane_bytes) for index in range(together)]
            add_quads(code, layout, sums, stored, [code.at(x, turn.index, GROUP * together // pieces) for x in inputs])
        _add_scaled(code, layout, totals, sums, code.at(tile.scales, group.index, 2 * layout.columns), inputs, GROUP)


def _add_int16(
    code: Code, layout: Layout, totals: list[list[Value]], tile: Tile, rows: list[Value], size: Value
) -> None:
    """totals[row][half] += rows · tile, for rows of `size` bytes as `quantize_wide` writes them."""
    b, lanes = code.b, layout.lanes
    ints, words, wide = Vector(I32, lanes), Vector(I16, 2 * lanes), Vector(I32, 2 * lanes)
    # A block is the pairs of inputs whose weights share a scale.
    block_pairs, weight, scale_bytes = (Q8_BLOCK // 2, I8, 4) if layout.q8 else (WIDE_GROUP // 2, I16, 2)
    piece, per_group = layout.columns * weight.width // 4, I64(WIDE_GROUP // 2 // block_pairs)
    groups = b.sdiv(b.add(size, I64(WIDE_GROUP_BYTES - 1)), I64(WIDE_GROUP_BYTES))
    pairs = b.sub(b.sdiv(size, I64(4)), groups)
    sums = [[cgutils.alloca_once(b, ints) for _ in row] for row in totals]
    with cgutils.for_range(b, b.sdiv(b.add(pairs, I64(block_pairs - 1)), I64(block_pairs))) as block:
        row_groups = [code.at(row, b.udiv(block.index, per_group), WIDE_GROUP_BYTES) for row in rows]
        inputs = [code.at(group, b.urem(block.index, per_group), 4 * block_pairs) for group in row_groups]
        left = b.sub(pairs, b.mul(block.index, I64(block_pairs)))
        for half in chain(*sums):
            b.store(ints(None), half)
        with cgutils.for_range(b, call(b, "llvm.smin.i64", I64, left, I64(block_pairs))) as pair:
            weights = code.at(code.at(tile.weights, block.index, block_pairs * piece), pair.index, piece)
            code.prefetch(weights, piece, layout.prefetch)
            both = [b.sext(code.load(weights, Vector(weight, 2 * lanes), at), wide) for at in (0, piece // 2)]
            for row, halves in zip(inputs, sums, strict=True):
                x = b.sext(b.bitcast(code.splat(code.load(code.at(row, pair.index, 4), I32, 4), lanes), words), wide)
                for w, half in zip(both, halves, strict=True):  # LLVM makes this `pmaddwd` or `vpdpwssd`
                    b.store(b.add(b.load(half), code.add_pairs(b.mul(w, x))), half)
        scales = code.at(tile.scales, block.index, scale_bytes * layout.columns)
        _add_scaled(code, layout, totals, sums, scales, row_groups, 0)


def _add_scaled(
    code: Code,
    layout: Layout,
    totals: list[list[Value]],
    sums: list[list[Value]],
    weight_scales: Value,
    rows: list[Value],
    scale_at: int,
) -> None:
    """totals += a group's integer sums, times the columns' scales and the one at `scale_at` in each row."""
    b, lanes = code.b, layout.lanes
    ints, floats = Vector(I32, lanes), Vector(F32, lanes)
    code.prefetch(weight_scales, (4 if layout.q8 else 2) * layout.columns, layout.prefetch // PLANES)
    for half in range(2):
        if layout.q8:
            scales = code.load(weight_scales, floats, 4 * lanes * half)
        else:
            bfloats = code.load(weight_scales, Vector(I16, lanes), 2 * lanes * half)
            scales = b.bitcast(b.shl(b.zext(bfloats, ints), ints([16] * lanes)), floats)
        for row, row_sums, row_totals in zip(rows, sums, totals, strict=True):
            both = b.fmul(scales, code.splat(code.load(row, F32, scale_at), lanes))
            total = row_totals[half]
            b.store(code.fma(b.sitofp(b.load(row_sums[half]), floats), both, b.load(total)), total)


def _add_float(
    code: Code, layout: Layout, totals: list[list[Value]], tile: Tile, rows: list[Value], size: Value
) -> None:
    """totals[row][half] += rows · tile, for rows of `size` bytes of float32."""
    b, lanes = code.b, layout.lanes
    with cgutils.for_range(b, b.sdiv(size, I64(4))) as channel:
        weights = code.at(tile.weights, channel.index, 4 * layout.columns)
        code.prefetch(weights, 4 * layout.columns, layout.prefetch)
        pair = [code.load(weights, Vector(F32, lanes), half * 4 * lanes) for half in range(2)]
        for row, halves in zip(rows, totals, strict=True):
            x = code.splat(code.load(code.at(row, channel.index, 4), F32), lanes)
            for w, total in zip(pair, halves, strict=True):
                b.store(code.fma(w, x, b.load(total)), total)


@intrinsic
def multiply_tile(
    typing: Any, matrix: Any, tile: Any, scales: Any, bias: Any, x: Any, dilation: Any, skip: Any, out: Any, column: Any
) -> Any:
    """out[:n, column:] = skip + bias + the convolution of x with `tile`, for as many rows n as fit. Returns n.

    `matrix` only names the layout. x has `(taps - 1) * dilation` more rows than out, and skip as many or none.
    Only floats and int16 can have more than one tap. In 8 bits, x is [rows, groups, bytes].
    """
    layout = LAYOUTS[matrix.instance_class]
    floats = Vector(F32, layout.lanes)

    def emit(context: Any, b: Any, signature: Any, values: Any) -> Any:
        code, kinds = Code(context, b), signature.args
        weights, (_, tile_bytes), (plane_bytes, _) = code.array(kinds[1], values[1])
        (factors, (factor_count,), _), (biases, _, _) = (code.array(kinds[i], values[i]) for i in (2, 3))
        inputs, (height, groups, *_), (row_bytes, group_stride, *_) = code.array(kinds[4], values[4])
        skips, (skip_rows, _), _ = code.array(kinds[6], values[6])
        outputs, (left, width), (out_bytes, _) = code.array(kinds[7], values[7])
        spacing, first_column = values[5], values[8]
        taps = b.add(b.sdiv(b.sub(height, left), spacing), I64(1))
        columns = b.trunc(b.sub(width, first_column), I32)
        masks = [code.mask(lanes, columns) for lanes in (range(layout.lanes), range(layout.lanes, layout.columns))]

        def finish(totals: list[list[Value]], masks: list[Value]) -> None:
            def cells(base: Value) -> Iterator[tuple[Value, Value, Value]]:
                for row, halves in enumerate(totals):
                    start = code.at(code.at(base, row, out_bytes), first_column, 4)
                    for half, total in enumerate(halves):
                        yield total, code.at(start, half * 4 * layout.lanes), masks[half]

            with b.if_then(b.icmp_signed(">", skip_rows, I64(0))):
                for total, cell, mask in cells(skips):
                    b.store(b.fadd(b.load(total), code.load_some(cell, floats, mask)), total)
            for total, cell, mask in cells(outputs):
                code.store_some(b.load(total), cell, mask)

        def add_taps(totals: list[list[Value]]) -> None:
            add = _add_int16 if layout.dot else _add_float
            with cgutils.for_range(b, taps) as tap:
                top = code.at(inputs, b.mul(tap.index, spacing), row_bytes)
                rows = [code.at(top, row, row_bytes) for row in range(len(totals))]
                tap_weights = code.at(weights, tap.index, b.sdiv(tile_bytes, taps))
                tap_scales = code.at(factors, b.mul(tap.index, I64(2)), b.sdiv(factor_count, taps))
                add(code, layout, totals, Tile(tap_weights, plane_bytes, tap_scales), rows, row_bytes)

        def multiply(count: int) -> None:
            start = [code.load(biases, floats, half * 4 * layout.lanes) for half in range(2)]
            totals = [[cgutils.alloca_once_value(b, half) for half in start] for _ in range(count)]
            if layout.bits <= 8:
                _add_integers(code, layout, totals, Tile(weights, plane_bytes, factors), inputs, groups, group_stride)
            else:
                add_taps(totals)
            # AMD's masked stores take tens of cycles each, so only a matrix's last tile has them.
            with b.if_else(b.icmp_signed(">=", columns, I32(layout.columns))) as (whole, partial):
                with whole:
                    finish(totals, [None, None])
                with partial:
                    finish(totals, masks)

        done = cgutils.alloca_once_value(b, I64(0))
        for count in layout.rows:
            with b.if_then(b.and_(b.icmp_signed("==", b.load(done), I64(0)), b.icmp_signed(">=", left, I64(count)))):
                multiply(count)
                b.store(I64(count), done)
        return b.load(done)

    return types.int64(matrix, tile, scales, bias, x, types.int64, skip, out, types.int64), emit
