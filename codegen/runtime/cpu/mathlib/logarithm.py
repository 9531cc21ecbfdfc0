"""Logarithms. Each writes its argument as `2 ** n * (1 + f)`, with `1 + f` within a factor sqrt(2) of 1."""

import math

import numpy as np

from ..vectors.vector import Vector, constant, fma, where
from .coefficients import LOG
from .floats import LN2, bits, bits_of, exponent_bias, fraction_bits, math_function, polynomial, unless_any


def _split(x: Vector) -> tuple[Vector, Vector]:
    """`n` as an exponent field, and `-n` as a float. AVX2 cannot convert int64, so bits do that."""
    width, one = fraction_bits(x), bits_of(1, x)
    biased = (bits(x) + (one - bits_of(math.sqrt(0.5), x))) & (-1 << width)
    low_bits = bits(biased.view(np.dtype(f"u{x.dtype.itemsize}")) >> width)
    counted = (low_bits | bits_of(2.0**width, x)).view(x.dtype)
    return biased - one, (2.0**width + exponent_bias(x)) - counted


def _combine(minus_n: Vector, f: Vector) -> Vector:
    """`n * ln(2) + log(1 + f)`. With `n` negated, a zero keeps the sign that `f` has."""
    s = f / (2 + f)
    z = s * s
    return fma(minus_n, -float(LN2), fma(s, fma(z, polynomial(z, LOG[f.dtype.itemsize]), -f), f))


def _is_unusual(x: Vector) -> Vector:
    """Whether `x` is anything but a positive normal number."""
    return ~((x >= float(np.finfo(x.dtype).smallest_normal)) & (x < math.inf))


def _with_limits(x: Vector, logarithm: Vector) -> Vector:
    return where(x > 0, where(x < math.inf, logarithm, x), where(x == 0, x - math.inf, math.nan))


@math_function
def log(x: Vector) -> Vector:
    zero, width = constant(0, x.dtype, x.lanes), fraction_bits(x)

    def normalise() -> tuple[Vector, Vector]:
        is_small = x < float(np.finfo(x.dtype).smallest_normal)
        return where(is_small, x * 2.0**width, x), _with_limits(x, where(is_small, -width, zero))

    # The significand is finite whatever `x` is, so an infinite or NaN adjustment decides the result.
    normal, adjustment = unless_any(_is_unusual(x), (x, zero), normalise)
    exponent, minus_n = _split(normal)
    return _combine(minus_n - adjustment, (bits(normal) - exponent).view(x.dtype) - 1)


@math_function
def log1p(x: Vector) -> Vector:
    total = 1 + x
    exponent, minus_n = _split(total)
    # `f` comes from `x`, whose low bits the sum has lost. 2 ** -n alone could be subnormal.
    quadruple_scale = (bits_of(4, x) - exponent).view(x.dtype)
    usual = _combine(minus_n, (bits(x) - exponent).view(x.dtype) - fma(quadruple_scale, -0.25, 1))
    return unless_any(_is_unusual(total), usual, lambda: _with_limits(total, usual))
