"""The exponential and its kin. Each writes its argument as `n * ln(2) + r`, with `r` small."""

import math

from .. import target
from ..vectors.vector import Vector, constant, fma, where
from .coefficients import EXP, EXPM1, TANH
from .floats import (
    LN2,
    at_least,
    at_most,
    beyond,
    bits,
    exponent_bias,
    flipped,
    fraction_bits,
    magnitude,
    math_function,
    minus_multiple,
    pieces,
    polynomial,
    rounder,
    sign_bit,
    unless_any,
)

# By size of float. The first piece is short enough for its product with any `n` to be exact.
LN2_PIECES = {4: pieces(LN2, 15), 8: pieces(LN2, 41)}
LOG2_E = float(1 / LN2)
_NORMAL_UP_TO = {4: 86.0, 8: 707.0}  # exp(x) and exp(-x) are both normal numbers
_SATURATED_FROM = {4: 104.0, 8: 746.0}  # exp(x) is infinite and exp(-x) is 0
_NEGLIGIBLE_FROM = {4: 18.5, 8: 38.5}  # 1 - exp(-x) is 1
_HEADROOM = 64  # binary orders of magnitude: enough to bring any result among the normal numbers


def exponent_field(rounded: Vector) -> Vector:
    """The integer that a `rounder` left in the low bits, moved to where a float keeps its exponent."""
    return bits(rounded) << fraction_bits(rounded)


def scaled(x: Vector, exponent: Vector) -> Vector:
    """`x` times a power of two, provided that the product is a normal number."""
    return (bits(x) + exponent).view(x.dtype)


def _reduce(x: Vector, sign: int = 1, offset: int = 0) -> tuple[Vector, Vector]:
    """For the argument `sign * x`: `r`, and `n + offset` as an exponent field."""
    shift = rounder(x) + offset
    rounded = fma(x, sign * LOG2_E, shift)
    r = minus_multiple(x if sign > 0 else -x, rounded - shift, LN2_PIECES[x.dtype.itemsize])
    return r, exponent_field(rounded)


def _exp_at_extremes(x: Vector, significand: Vector, exponent: Vector) -> Vector:
    """Scales in two steps, the second of which rounds to a subnormal number or overflows."""
    limit, step = _SATURATED_FROM[x.dtype.itemsize], _HEADROOM << fraction_bits(x)
    is_small = x < 0
    near = scaled(significand, where(is_small, exponent + step, exponent - step))
    near = where(beyond(x, limit), where(is_small, 0, x + math.inf), near)
    return where(is_small, near * 2.0**-_HEADROOM, near * 2.0**_HEADROOM)


@math_function
def exp(x: Vector) -> Vector:
    r, exponent = _reduce(x)
    significand = polynomial(r, (1, *EXP[x.dtype.itemsize]))
    return unless_any(
        beyond(x, _NORMAL_UP_TO[x.dtype.itemsize]),
        scaled(significand, exponent),
        lambda: _exp_at_extremes(x, significand, exponent),
    )


def _cotangent(r: Vector, unit: int) -> Vector:
    """`c = r / tanh(r / unit)`. Then `exp(2 * r / unit)` is `(c + r) / (c - r)`, so a quotient of
    exponentials needs only its own division, and half the terms."""
    series = [term * unit ** (-1 - 2 * power) for power, term in enumerate(TANH[r.dtype.itemsize])]
    return polynomial(r * r, (unit, *series))


@math_function
def sigmoid(x: Vector) -> Vector:
    """Both sides of the division are made smaller, so that it alone underflows."""
    size, bias = x.dtype.itemsize, exponent_bias(x)
    lowest = -(bias + 1 + _HEADROOM) * float(LN2)  # where the scale is infinite
    r, exponent = _reduce(at_least(at_most(x, _NEGLIGIBLE_FROM[size]), lowest), -1, bias - _HEADROOM)
    c = _cotangent(r, 2)
    above = scaled(c - r, constant(-_HEADROOM << fraction_bits(x), exponent.dtype))
    return above / fma(exponent.view(x.dtype), c + r, above)


@math_function
def expm1(x: Vector) -> Vector:
    size, bias = x.dtype.itemsize, exponent_bias(x)
    r, exponent = _reduce(at_least(x, -_NEGLIGIBLE_FROM[size]), offset=bias)
    scale, slope = exponent.view(x.dtype), polynomial(r, (1, *EXPM1[size]))
    usual = fma(scale * r, slope, -(1 - scale))  # not `scale - 1`, which would lose the sign of -0
    large = x > _NORMAL_UP_TO[size]

    def careful() -> Vector:
        unbiased = exponent - (bias << fraction_bits(x))
        return where(large, _exp_at_extremes(x, fma(r, slope, 1), unbiased), usual)

    return unless_any(large, usual, careful)


@math_function
def tanh(x: Vector) -> Vector:
    size = x.dtype.itemsize
    a = at_most(magnitude(x), _NEGLIGIBLE_FROM[size] / 2)
    shift = rounder(x) + exponent_bias(x) - 1
    rounded = fma(a, 2 * LOG2_E, shift)
    # The curve is flat wherever `n` is large, so an exact product with one piece of ln(2) is enough.
    parts = [float(LN2)] if target.HAS_FMA else LN2_PIECES[size]
    r = minus_multiple(a, rounded - shift, [part / 2 for part in parts])
    c, rise = _cotangent(r, 1), exponent_field(rounded).view(x.dtype) - 0.5
    return flipped(fma(rise, c + r, r), sign_bit(x)) / fma(rise, c + r, c)
