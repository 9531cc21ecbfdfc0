"""Reads a table round and round, for a loop that runs on from the end of one row into the next."""

from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir

from ..compiling.emit import builder, counted_loop, primitive, stack_slot
from ..compiling.records import branch
from .memory import Pointer, load, peek, store
from .vector import INT64, Operand, Vector, as_vector, llvm_type, where


@dataclass(frozen=True, eq=False)
class Cycle:
    table: Pointer
    seam: Pointer  # the table's last vector and then its first, however short the table is
    last: Vector  # where that last vector starts in the table
    width: int


@primitive
def cycle(tensor: Pointer, offset: Operand, period: Operand, width: int) -> Cycle:
    table = replace(tensor, address=tensor.at(offset))
    seam = replace(
        tensor, address=stack_slot(ir.ArrayType(llvm_type(tensor.stored), 3 * width)), is_streamed=None
    )
    last = as_vector(period, INT64) - width

    def from_both_ends() -> None:
        store(seam, 0, peek(tensor, last + offset, width), width)
        store(seam, width, peek(tensor, offset, width), width)

    def by_repeating() -> None:
        """Only the places from `-last` on are read. Each vector is right for one period."""
        whole = peek(tensor, offset, width)
        with counted_loop((as_vector(width - 2, INT64) // period + 2).ir) as turn:
            store(seam, Vector(INT64, 1, turn) * period - last, whole, width)

    branch((last >= 0).ir, from_both_ends, by_repeating)
    return Cycle(table, seam, last, width)


@primitive
def cyclic(of: Cycle, phase: Vector, is_inside: Operand) -> Any:
    """The vector that starts at `phase`, which may be known to end inside the table."""
    address = builder().select(
        ((phase < of.last) | is_inside).ir, of.table.at(phase), of.seam.at(phase - of.last)
    )
    return load(replace(of.table, address=address), 0, of.width)


@primitive
def advance(phase: Vector, step: Vector, period: Operand) -> Vector:
    """Both are less than the period."""
    return where(phase >= period - step, phase - (period - step), phase + step)
