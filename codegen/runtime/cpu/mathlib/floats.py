"""What the math functions share: a float's bits, polynomials, and ways round the common path."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import wraps
from typing import TypeVar

import numpy as np

from ..compiling.emit import I64, counted_loop, primitive, stack_slot
from ..compiling.records import branch
from ..vectors.memory import Pointer, read, write
from ..vectors.vector import (
    INT64,
    Operand,
    Vector,
    any_lane,
    as_vector,
    constant,
    fma,
    frozen,
    intrinsic,
    where,
)

Tree = TypeVar("Tree")
LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
# Longer polynomials are split into even and odd powers, which halves the chain of dependent steps.
_MAX_HORNER_TERMS = 7


def math_function(emit: Callable[[Vector], Vector]) -> primitive[[Operand], Vector]:
    return primitive(wraps(emit)(lambda x: emit(as_vector(x))))


def fraction_bits(x: Vector) -> int:
    return int(np.finfo(x.dtype).nmant)


def exponent_bias(x: Vector) -> int:
    return int(np.finfo(x.dtype).maxexp) - 1


def rounder(x: Vector) -> float:
    """Adding this rounds a float to an integer, and leaves that integer in the low bits of the sum."""
    return 1.5 * 2.0 ** fraction_bits(x)


def bits(x: Vector) -> Vector:
    return x.view(np.dtype(f"i{x.dtype.itemsize}"))


def bits_of(number: float, like: Vector) -> int:
    return int(like.dtype.type(number).view(f"i{like.dtype.itemsize}"))


def magnitude(x: Vector) -> Vector:
    return intrinsic("fabs", x)


def sign_bit(x: Vector) -> Vector:
    return bits(x) & bits_of(-0.0, x)


def flipped(x: Vector, sign: Vector) -> Vector:
    return (bits(x) ^ sign).view(x.dtype)


def at_most(x: Vector, limit: float) -> Vector:
    """One instruction, which keeps NaN."""
    return where(x > limit, limit, x)


def at_least(x: Vector, limit: float) -> Vector:
    return where(x < limit, limit, x)


def beyond(x: Vector, limit: float) -> Vector:
    """Whether `x` is NaN or larger in magnitude. Comparing as integers leaves the multipliers free."""
    # Were LLVM to see that neither side is negative, it would compare unsigned, which takes AVX2 two steps.
    return frozen(bits(magnitude(x))) > bits_of(limit, x)


def pieces(number: Fraction, *widths: int) -> list[float]:
    """Positive floats that add up to `number`: one with each width of significand, then the rest."""
    found = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(number)[1] - width)
        found.append(float(number // unit * unit))
        number %= unit
    return [*found, float(number)]


def minus_multiple(x: Vector, count: Vector, parts: Sequence[float]) -> Vector:
    """`x - count * sum(parts)`, a part at a time, so that the leading ones cancel exactly."""
    for part in parts:
        x = fma(count, -part, x)
    return x


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The coefficients go from the lowest power up."""
    if len(coefficients) > _MAX_HORNER_TERMS:
        # The largest terms come last and in order, so that the result is rounded as by Horner's rule.
        first, second, *rest = coefficients
        square = x * x
        tail = fma(polynomial(square, rest[1::2]), x, polynomial(square, rest[::2]))
        return fma(fma(tail, x, second), x, first)
    total = constant(coefficients[-1], x.dtype, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def unless_any(rare: Vector, usual: Tree, careful: Callable[[], Tree]) -> Tree:
    """`usual`, or `careful()` if any lane is rare. The two must agree in the other lanes."""
    return branch((~any_lane(rare)).ir, lambda: usual, careful)


def lane_by_lane(name: str, *operands: Vector) -> Vector:
    """An LLVM intrinsic that has no vector form, in a loop."""
    first = operands[0]
    size = constant(first.lanes, INT64)
    slots = [Pointer(first.dtype, first.dtype, stack_slot(first.ir.type), size) for _ in operands]
    for slot, operand in zip(slots, operands, strict=True):
        write(slot.address, operand)
    with counted_loop(I64(first.lanes)) as index:
        places = [slot.at(Vector(INT64, 1, index)) for slot in slots]
        write(places[0], intrinsic(name, *(read(place, first.dtype) for place in places)))
    return read(slots[0].address, first.dtype, first.lanes)
