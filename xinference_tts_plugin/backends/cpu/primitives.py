"""Machine operations that numba lacks."""

import ctypes
import sys
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
TASK = ir.FunctionType(ir.VoidType(), [I64, I64])  # (address of the arguments, index)
SCRATCH = 128
# Of this process, which may be emulated on a machine of the other kind.
X86 = binding.get_process_triple().startswith("x86_64")
ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))

if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("tts_yield_core", ctypes.cast(_yield, ctypes.c_void_p).value)


def call(builder: Any, name: str, returns: Any, *arguments: Any, fastmath: tuple[str, ...] = ()) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, fastmath=fastmath)


def _cell(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]])


@intrinsic
def atomic_load(typing: Any, cells: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_cell(context, builder, signature, arguments), "acquire", 8)

    return types.int64(cells, types.int64), emit


@intrinsic
def atomic_store(typing: Any, cells: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store_atomic(arguments[2], _cell(context, builder, signature, arguments), "release", 8)

    return types.void(cells, types.int64, types.int64), emit


def _read_modify_write(operation: str) -> Any:
    @intrinsic
    def update(typing: Any, cells: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.atomic_rmw(operation, _cell(context, builder, signature, arguments), arguments[2], "acq_rel")

        return types.int64(cells, types.int64, types.int64), emit

    return update


atomic_add, atomic_swap = _read_modify_write("add"), _read_modify_write("xchg")  # both return the old value


@intrinsic
def pause(typing: Any) -> Any:
    """Tell the core that this is a spin loop."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if X86:
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif ARM:  # its `yield` does nothing on most cores, while a barrier waits for a moment
            call(builder, "llvm.aarch64.isb", ir.VoidType(), I32(15))

    return types.void(), emit


@intrinsic
def yield_core(typing: Any) -> Any:
    """Let any other thread that wants this core have it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call(builder, "tts_yield_core", I32)

    return types.void(), emit


@intrinsic
def run_task(typing: Any, function: Any, arguments: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.call(builder.inttoptr(values[0], TASK.as_pointer()), values[1:])

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def scratch(typing: Any) -> Any:
    """A pointer to `SCRATCH` floats on the stack."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, F32, size=SCRATCH)

    return types.CPointer(types.float32)(), emit


@intrinsic
def float_from_bits(typing: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda context, builder, signature, values: builder.bitcast(values[0], F32)


@intrinsic
def bits_of_float(typing: Any, value: Any) -> Any:
    return types.int32(types.float32), lambda context, builder, signature, values: builder.bitcast(values[0], I32)


@intrinsic
def pointer_at(typing: Any, address: Any, kind: Any) -> Any:
    """To numbers of a NumPy type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(kind.instance_type)(types.int64, kind), emit
