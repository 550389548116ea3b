"""Helpers for writing LLVM vector code."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .primitives import ARM, I8, I32, I64, call

Value = Any
Vector = ir.VectorType


class Code:
    """An IR builder with helpers for vectors. Pointers are to bytes."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.b = context, builder

    def array(self, kind: Any, value: Value) -> tuple[Value, list[Value], list[Value]]:
        """An array's pointer, shape and strides."""
        array = self.context.make_array(kind)(self.context, self.b, value)
        shape, strides = (cgutils.unpack_tuple(self.b, part) for part in (array.shape, array.strides))
        return self.b.bitcast(array.data, I8.as_pointer()), shape, strides

    def at(self, pointer: Value, index: Value | int, stride: Value | int = 1) -> Value:
        index, stride = (I64(n) if isinstance(n, int) else n for n in (index, stride))
        return self.b.gep(pointer, [self.b.mul(index, stride)])

    def load(self, pointer: Value, kind: Any, offset: int = 0) -> Value:
        return self.b.load(self.b.bitcast(self.at(pointer, offset), kind.as_pointer()), align=1)

    def mask(self, lanes: range, count: Value) -> Value:
        """Which of `lanes` are under `count`, an int32."""
        return self.b.icmp_signed("<", Vector(I32, len(lanes))(list(lanes)), self.splat(count, len(lanes)))

    def load_some(self, pointer: Value, kind: Any, mask: Value | None) -> Value:
        """Floats, with zeros in the last lanes if `mask` leaves them out. Their memory is not touched."""
        if mask is None:
            return self.load(pointer, kind)
        if not ARM:
            return self._load_masked(pointer, kind, mask)
        # NEON has no masked load, so LLVM branches on each lane. Most masks are full and need none of that.
        result = cgutils.alloca_once(self.b, kind)
        with self.b.if_else(self.b.extract_element(mask, I32(kind.count - 1))) as (full, partial):
            with full:
                self.b.store(self.load(pointer, kind), result)
            with partial:
                self.b.store(self._load_masked(pointer, kind, mask), result)
        return self.b.load(result)

    def _load_masked(self, pointer: Value, kind: Any, mask: Value) -> Value:
        cell = self.b.bitcast(pointer, kind.as_pointer())
        return call(self.b, f"llvm.masked.load.v{kind.count}f32.p0", kind, cell, I32(4), mask, kind(None))

    def store(self, value: Value, pointer: Value, offset: int = 0) -> None:
        self.b.store(value, self.b.bitcast(self.at(pointer, offset), value.type.as_pointer()), align=1)

    def store_some(self, value: Value, pointer: Value, mask: Value | None) -> None:
        if mask is None:
            self.store(value, pointer)
            return
        cell = self.b.bitcast(pointer, value.type.as_pointer())
        call(self.b, f"llvm.masked.store.v{value.type.count}f32.p0", ir.VoidType(), value, cell, I32(4), mask)

    def splat(self, scalar: Value, lanes: int) -> Value:
        single = self.b.insert_element(Vector(scalar.type, lanes)(None), scalar, I32(0))
        return self.pick(single, [0] * lanes)

    def pick(self, vector: Value, lanes: Any) -> Value:
        return self.b.shuffle_vector(vector, vector, Vector(I32, len(lanes))(list(lanes)))

    def join(self, low: Value, high: Value) -> Value:
        count = 2 * low.type.count
        return self.b.shuffle_vector(low, high, Vector(I32, count)(list(range(count))))

    def add_pairs(self, vector: Value) -> Value:
        count = vector.type.count
        return self.b.add(self.pick(vector, range(0, count, 2)), self.pick(vector, range(1, count, 2)))

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return call(self.b, f"llvm.fmuladd.v{a.type.count}f32", a.type, a, b, c)

    def prefetch(self, pointer: Value, size: int, ahead: int) -> None:
        for line in range(0, size, 64):
            call(self.b, "llvm.prefetch.p0", ir.VoidType(), self.at(pointer, ahead + line), I32(0), I32(3), I32(1))
