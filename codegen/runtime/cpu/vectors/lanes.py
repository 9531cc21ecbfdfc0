"""Which lanes of a vector hold elements, and which of those lie inside an axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from .. import target
from ..compiling.emit import BIT, I32, POINTER, builder, call, primitive
from .vector import (
    BOOL,
    FLOAT64,
    INT32,
    INT64,
    Operand,
    Vector,
    as_vector,
    constant,
    llvm_type,
    maximum,
    minimum,
    where,
)

UINT64 = np.dtype("uint64")
_LONGEST_PERIOD = 64


@dataclass(frozen=True, eq=False)
class Lanes:
    width: int
    count: Vector  # the first `count` lanes are in use; the rest compute junk that is never stored
    whole: Vector  # a promise that all are in use, and that `load` will read nothing outside its tensor

    @property
    def mask(self) -> Vector:
        return where(self.whole, True, lane_numbers(self.width) < self.count.astype(INT32))


@primitive
def fork(condition: Operand) -> Vector:
    """Returns `condition`, and has the rest of this turn of the loop compiled once for each value of it.

    So one loop body gives both the fast path, with no masks or tests, and the path for edges.
    """
    test = as_vector(condition, BOOL)
    return test.like(
        call("llvm.expect.with.probability.i1", BIT, [test.ir, BIT(1), constant(0.95, FLOAT64).ir])
    )


@primitive
def lanes(width: int, remaining: Operand, whole: Operand = False) -> Lanes:
    """The lanes of the next vector, when `remaining` elements are left."""
    return Lanes(width, where(whole, width, minimum(remaining, width)), as_vector(whole, BOOL))


def whole_lanes(width: int) -> Lanes:
    return Lanes(width, constant(width, INT64), constant(True, BOOL))


def lane_numbers(width: int) -> Vector:
    return constant(range(width), INT32)


@primitive
def ramp(first: Operand, of: Lanes) -> Vector:
    """The value in each lane of the index that the vectors run along."""
    return lane_numbers(of.width).astype(INT64) + first


@primitive
def inside(position: Operand, size: Operand, of: Lanes | None = None, step: Operand = 1) -> Vector:
    """`0 <= position < size`. With `of`, for each lane, where the position goes up by `step` a lane."""
    first = as_vector(position, INT64)
    if of is None:
        return first.view(UINT64) < as_vector(size, INT64).view(UINT64)
    if not isinstance(step, int) or step == 0:
        return inside(first + ramp(0, of) * step, size)
    if step < 0:
        return inside(size - 1 - first, size, of, -step)

    def from_lane(distance: Vector) -> Vector:
        """All ones in the lanes that are at least that far from the first."""
        near = minimum(maximum(distance, 0), step * of.width).view(UINT64)
        start = ((near + (step - 1)) // step).view(INT64)
        return _slid([False] * of.width + [True] * of.width, of.width - start, of.width)

    return (from_lane(-first) & ~from_lane(size - first)) < 0


def _slid(pattern: Sequence[bool], start: Vector, width: int) -> Vector:
    """A stretch of a constant mask. Loading it costs far less than a broadcast and a comparison."""
    module, name = builder().module, "mask." + "".join(str(int(bit)) for bit in pattern)
    if name not in module.globals:
        table = ir.GlobalVariable(module, ir.ArrayType(I32, len(pattern)), name)
        table.initializer = table.value_type([-int(bit) for bit in pattern])
        table.global_constant, table.linkage, table.align = True, "private", target.CACHE_LINE_BYTES
    address = builder().gep(builder().bitcast(module.globals[name], POINTER), [start.ir], source_etype=I32)
    return Vector(INT32, width, builder().load(address, typ=llvm_type(INT32, width), align=INT32.itemsize))


@primitive
def quotient_inside(numerator: Operand, divisor: Operand, size: Operand, of: Lanes) -> Vector:
    """`inside(numerator // divisor, size)` for each lane, where the numerator goes up by 1 a lane."""
    if isinstance(divisor, int) and divisor > 0:
        return inside(numerator, size * divisor, of)
    return inside(ramp(numerator, of) // divisor, size)


@primitive
def spans(first: Operand, size: Operand, *reaches: Operand) -> Vector:
    """Whether a position stays inside, if it starts at `first` and each loop moves it by up to its reach."""
    lowest = highest = as_vector(first, INT64)
    for reach in reaches:
        lowest, highest = lowest + minimum(reach, 0), highest + maximum(reach, 0)
    return (lowest >= 0) & (highest < size)


@primitive
def divisible(value: Operand, divisor: Operand, of: Lanes | None = None) -> Vector:
    """Whether `divisor` divides `value`. With `of`, for each lane, where the value goes up by 1 a lane."""
    first = as_vector(value, INT64)
    if isinstance(divisor, int) and divisor == 1:
        return constant(True, BOOL, 1 if of is None else of.width)
    if of is not None and isinstance(divisor, int) and 1 < divisor <= _LONGEST_PERIOD:
        return (
            _slid([lane % divisor == 0 for lane in range(divisor + of.width)], first % divisor, of.width) < 0
        )
    return (as_vector(divisor) != 0) & ((first if of is None else ramp(first, of)) % divisor == 0)


@primitive
def in_use(of: Lanes) -> Vector:
    return of.mask
