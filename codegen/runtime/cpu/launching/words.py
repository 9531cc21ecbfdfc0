"""Primitives on 64-bit words at plain addresses, for the launcher."""

import os
import sys

from llvmlite import ir

from .. import target
from ..compiling import emit
from ..compiling.emit import I32, I64, POINTER, VOID, builder, primitive
from ..vectors.vector import FLOAT64, INT32, INT64, Operand, Vector, as_vector

# MXCSR with every exception masked, and its bits that only record them; or FPCR.
_DEFAULT_FLOAT_MODE, _STATUS_BITS = (I64(0x1F80), 0x3F) if target.IS_X86 else (I64(0), 0)
_MASK_WORDS = 16  # of a `cpu_set_t`


def address_of(base: Operand, index: Operand = 0) -> ir.Value:
    return builder().inttoptr((as_vector(base, INT64) + index * 8).ir, POINTER)


@primitive
def get(base: Operand, index: Operand) -> Vector:
    return Vector(INT64, 1, builder().load_atomic(address_of(base, index), "seq_cst", 8, typ=I64))


@primitive
def put(base: Operand, index: Operand, value: Operand) -> None:
    builder().store(as_vector(value, INT64).ir, address_of(base, index))


@primitive
def atomic(operation: str, base: Operand, index: Operand, value: Operand) -> Vector:
    """`add` or `xchg`; gives the old value."""
    word = builder().inttoptr((as_vector(base, INT64) + index * 8).ir, I64.as_pointer())
    return Vector(INT64, 1, builder().atomic_rmw(operation, word, as_vector(value, INT64).ir, "seq_cst"))


@primitive
def python(function: str, *args: Operand) -> Vector:
    """Calls a function of CPython's that takes and returns words."""
    return Vector(INT64, 1, emit.call(function, I64, [as_vector(arg, INT64).ir for arg in args]))


def libc(function: str, *args: Operand) -> Vector:
    """Calls a function of the C library's that takes words and returns an `int`."""
    result = emit.call(function, I32, [as_vector(arg, INT64).ir for arg in args])
    return Vector(INT64, 1, builder().sext(result, I64))


@primitive
def call_at(address: Vector, *args: Operand) -> Vector:
    """Calls a C function that takes words, and returns an `int` or nothing."""
    return word_from(address, *args).astype(INT32).astype(INT64)


@primitive
def word_from(address: Vector, *args: Operand) -> Vector:
    """As `call_at`, for a function that returns a word."""
    function = builder().inttoptr(address.ir, ir.FunctionType(I64, [I64] * len(args)).as_pointer())
    return Vector(INT64, 1, builder().call(function, [as_vector(arg, INT64).ir for arg in args]))


@primitive
def float_bits(number: Vector) -> Vector:
    return Vector(FLOAT64, 1, emit.call("PyFloat_AsDouble", ir.DoubleType(), [number.ir])).view(INT64)


@primitive
def stack_words(count: int) -> Vector:
    return Vector(INT64, 1, builder().ptrtoint(emit.stack_slot(ir.ArrayType(I64, count)), I64))


@primitive
def pause(turn: Operand) -> None:
    """One turn of a busy wait. Now and then it offers the core to whoever else wants it."""
    with builder().if_then(((as_vector(turn, INT64) & 255) == 0).ir):
        emit.call("SwitchToThread" if os.name == "nt" else "sched_yield", I32, [])
    if target.IS_X86:
        emit.call("llvm.x86.sse2.pause", VOID, [])
    elif target.IS_ARM:
        emit.call("llvm.aarch64.hint", VOID, [I32(1)])


@primitive
def current_core() -> Vector:
    """Or -1, where that is not known."""
    return libc("sched_getcpu") if sys.platform == "linux" else as_vector(-1, INT64)


@primitive
def leave_core(core: Vector) -> None:
    """Moves this thread to another of the cores that it may use, and leaves it free to use them all."""
    if sys.platform != "linux":
        return
    build, mask, size = builder(), stack_words(_MASK_WORDS), 8 * _MASK_WORDS
    with build.if_then((libc("sched_getaffinity", 0, size, mask) == 0).ir):  # so the core has a bit
        word = get(mask, core // 64)
        put(
            mask,
            core // 64,
            Vector(INT64, 1, build.and_(word.ir, build.not_(build.shl(I64(1), (core % 64).ir)))),
        )
        libc("sched_setaffinity", 0, size, mask)
        put(mask, core // 64, word)
        libc("sched_setaffinity", 0, size, mask)


@primitive
def enter_default_float_mode() -> Vector:
    """Rounds to nearest and keeps subnormals, which XLA's threads do not. Gives the mode that there was."""
    mode = _DEFAULT_FLOAT_MODE
    if target.IS_X86:
        slot = emit.stack_slot(I32)
        emit.call("llvm.x86.sse.stmxcsr", VOID, [slot])
        mode = builder().zext(builder().load(slot, typ=I32), I64)
    elif target.IS_ARM:
        mode = emit.call("llvm.aarch64.get.fpcr", I64, [])
    _set_float_mode(_DEFAULT_FLOAT_MODE, unless_default=mode)
    return Vector(INT64, 1, mode)


@primitive
def restore_float_mode(mode: Vector) -> None:
    _set_float_mode(mode.ir, unless_default=mode.ir)


def _set_float_mode(mode: ir.Value, unless_default: ir.Value) -> None:
    build = builder()
    controls = build.and_(unless_default, I64(~_STATUS_BITS))
    with build.if_then(build.icmp_unsigned("!=", controls, _DEFAULT_FLOAT_MODE), likely=False):
        if target.IS_X86:
            slot = emit.stack_slot(I32)
            build.store(build.trunc(mode, I32), slot)
            emit.call("llvm.x86.sse.ldmxcsr", VOID, [slot])
        elif target.IS_ARM:
            emit.call("llvm.aarch64.set.fpcr", VOID, [mode])
