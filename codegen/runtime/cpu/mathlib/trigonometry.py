"""Sine and cosine. Each writes its argument as `n * pi / 2 + r`, with `r` small."""

from fractions import Fraction

from .. import target
from ..vectors.vector import FLOAT64, Vector, fma, where
from .coefficients import COS, SIN
from .floats import (
    bits,
    flipped,
    fraction_bits,
    lane_by_lane,
    magnitude,
    math_function,
    minus_multiple,
    pieces,
    polynomial,
    rounder,
    sign_bit,
    unless_any,
)

_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")
# Past this, by size of float, the pieces of pi run out of digits and the C library takes over.
_REDUCIBLE_UP_TO = {4: 2.0**16, 8: 2.0**22}
_SHORT_PIECES = pieces(_HALF_PI, 31, 31, 31)


def _remainder(a: Vector, n: Vector) -> Vector:
    if not target.HAS_FMA:
        return minus_multiple(a.astype(FLOAT64), n.astype(FLOAT64), _SHORT_PIECES).astype(a.dtype)
    width = fraction_bits(a) + 1
    return minus_multiple(a, n, pieces(_HALF_PI, width, width))


def _wave(a: Vector, quarter_turns: int) -> Vector:
    """`sin(a + quarter_turns * pi / 2)`."""
    size, shift = a.dtype.itemsize, rounder(a) + quarter_turns
    rounded = fma(a, float(1 / _HALF_PI), shift)
    r = _remainder(a, rounded - shift)
    z = r * r
    sine, cosine = fma(r * z, polynomial(z, SIN[size]), r), polynomial(z, (1, *COS[size]))
    is_odd, second_half = (bits(rounded) << (8 * size - 1)) < 0, (bits(rounded) & 2) << (8 * size - 2)
    return flipped(where(is_odd, cosine, sine), second_half)


def _or_library(name: str, x: Vector, usual: Vector) -> Vector:
    huge = magnitude(x) > _REDUCIBLE_UP_TO[x.dtype.itemsize]
    return unless_any(huge, usual, lambda: where(huge, lane_by_lane(name, x), usual))


@math_function
def sin(x: Vector) -> Vector:
    return _or_library("sin", x, flipped(_wave(magnitude(x), 0), sign_bit(x)))


@math_function
def cos(x: Vector) -> Vector:
    return _or_library("cos", x, _wave(magnitude(x), 1))
