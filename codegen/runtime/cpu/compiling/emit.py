"""Primitives: Python functions that emit LLVM instructions where a kernel calls them.

A primitive takes and returns `Vector`s, frozen dataclasses of them, tuples, or Python constants. It
needs no typing code: `frontend` finds its result type by running it once on a scratch function. Nothing
here imports Numba, which a process with a warm cache never loads.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

from llvmlite import ir

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

BIT, BYTE, I32, I64 = ir.IntType(1), ir.IntType(8), ir.IntType(32), ir.IntType(64)
POINTER, VOID = ir.PointerType(), ir.VoidType()
_ZERO, _ONE = I64(0), I64(1)

_builder: ContextVar[ir.IRBuilder] = ContextVar("builder")


class primitive(Generic[Parameters, Result]):
    """Lets kernels call a function, with positional arguments. Other primitives may call it too."""

    def __init__(self, emit: Callable[Parameters, Result]) -> None:
        self.emit = emit
        update_wrapper(self, emit)

    def __call__(self, *args: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        return self.emit(*args, **keywords)


def builder() -> ir.IRBuilder:
    return _builder.get()


@contextmanager
def emitting_into(target: ir.IRBuilder) -> Iterator[None]:
    token = _builder.set(target)
    try:
        yield
    finally:
        _builder.reset(token)


def call(name: str, result: ir.Type, args: Sequence[ir.Value], flags: Sequence[str] = ()) -> Any:
    """Calls an LLVM intrinsic or a function of the process."""
    module = builder().module
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = module.globals.get(name) or ir.Function(module, signature, name)
    return builder().call(function, args, fastmath=flags)


def suffix(of: ir.Type) -> str:
    """How a type is spelt in the name of an overloaded LLVM intrinsic."""
    return f"v{of.count}{of.element.intrinsic_name}" if isinstance(of, ir.VectorType) else of.intrinsic_name


def stack_slot(of: ir.Type) -> ir.Value:
    entry = builder().function.entry_basic_block
    position = builder().block
    builder().position_at_start(entry)
    slot = builder().alloca(of)
    builder().position_at_end(position)
    slot.type = POINTER
    return slot


@contextmanager
def counted_loop(count: ir.Value, start: ir.Value = _ZERO, step: ir.Value = _ONE) -> Iterator[ir.Value]:
    """A loop over `range(start, count, step)`. It is never unrolled, so it compiles quickly."""
    build = builder()
    before = build.block
    body, after = build.append_basic_block("loop"), build.append_basic_block("loop.end")
    build.cbranch(build.icmp_signed(">", count, start), body, after)
    build.position_at_end(body)
    index = build.phi(I64)
    index.add_incoming(start, before)
    yield index
    following = build.add(index, step)
    index.add_incoming(following, build.block)
    latch = build.cbranch(build.icmp_signed("<", following, count), body, after)
    hint = build.module.add_metadata(["llvm.loop.unroll.disable"])
    identity = ir.MDValue(build.module, [hint], name=str(len(build.module.metadata)))
    identity.operands = (identity, hint)  # LLVM wants a loop's metadata to name itself
    latch.set_metadata("llvm.loop", identity)
    build.position_at_end(after)
