"""Loops and variables for kernels that are emitted whole, with no Python function for Numba to read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from ..compiling.emit import builder, call, counted_loop, stack_slot, suffix
from ..compiling.records import leaves, with_leaves
from ..vectors.vector import INT64, Operand, Vector, as_vector, maximum, minimum

Tree = TypeVar("Tree")


@dataclass(frozen=True, eq=False)
class Span:
    start: Operand
    stop: Operand

    @property
    def length(self) -> Vector:
        return integer(self.stop) - self.start


class Cell(Generic[Tree]):
    """A variable. LLVM keeps it in registers."""

    def __init__(self, value: Tree) -> None:
        self._shape = value
        self._slots = [(stack_slot(leaf.type), leaf.type) for leaf in leaves(value)]
        self.set(value)

    def get(self) -> Tree:
        return with_leaves(self._shape, (builder().load(slot, typ=kind) for slot, kind in self._slots))

    def set(self, value: Tree) -> None:
        for (slot, _), leaf in zip(self._slots, leaves(value), strict=True):
            builder().store(leaf, slot)


def integer(value: Operand) -> Vector:
    return as_vector(value, INT64)


def floored(value: Operand, divisor: Operand) -> Vector:
    if isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1:
        return integer(value) >> divisor.bit_length() - 1
    return integer(value) // divisor


def clamped(value: Operand, lowest: Operand, highest: Operand) -> Vector:
    return minimum(maximum(value, lowest), highest)


def opaque(value: Vector) -> Vector:
    """The same, but LLVM cannot see how it was made, and so cannot trade that for something slower."""
    floats = value.view(np.dtype(f"f{value.dtype.itemsize}"))
    fenced = call(f"llvm.arithmetic.fence.{suffix(floats.ir.type)}", floats.ir.type, [floats.ir])
    return floats.like(fenced).view(value.dtype)


def is_fixed(value: Operand, *among: int) -> bool:
    """Whether it is compiled in, and is one of these if any are given."""
    return isinstance(value, int) and (value in among or not among)


@contextmanager
def steps(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Vector]:
    with counted_loop(*(integer(bound).ir for bound in (stop, start, step))) as turn:
        yield Vector(INT64, 1, turn)


@contextmanager
def pieces(whole: Span, size: Operand) -> Iterator[Span]:
    with steps(whole.start, whole.stop, size) as start:
        yield Span(start, minimum(start + size, whole.stop))


@contextmanager
def while_below(position: Cell[Vector], stop: Operand) -> Iterator[Vector]:
    """The body moves the position on."""
    build = builder()
    test = build.append_basic_block("while")
    build.branch(test)
    build.position_at_end(test)
    with build.if_then((position.get() < stop).ir):
        yield position.get()
        build.branch(test)
