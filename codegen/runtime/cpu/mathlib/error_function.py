"""The error function and its complement."""

from .. import target
from ..vectors.vector import FLOAT32, Vector, fma, where
from . import erf_table as mathlib_erf_table
from .coefficients import ERF_BY_TANH, ERF_NEAR_ZERO, ERFC, ERFC_SLOPE, EXPM1
from .exponential import LN2_PIECES, LOG2_E, exponent_field, scaled, tanh
from .floats import (
    at_most,
    bits,
    flipped,
    fraction_bits,
    magnitude,
    math_function,
    polynomial,
    rounder,
    sign_bit,
)

_ONE_FROM = 4.0  # of erf, in float32
_ZERO_FROM = {4: 10.25, 8: 27.3}  # of erfc, and of exp(-x * x)
# Both sides of the last division are this many powers of two too large, so that only it can underflow.
_LIFT = 64


def _is_tabled(x: Vector) -> bool:
    """A look-up costs by the lane and arithmetic by the register, so wider registers would not gain."""
    return x.dtype == FLOAT32 and target.REGISTER_BYTES == 32


def _lifted_gaussian(a: Vector) -> Vector:
    """`exp(-a * a) * 2 ** _LIFT`. Rounding the square would cost as many ulp as it is large."""
    high, low = LN2_PIECES[a.dtype.itemsize]
    shift = rounder(a) + _LIFT
    rounded = fma(a * a, -LOG2_E, shift)
    n = rounded - shift
    if target.HAS_FMA:
        r = fma(n, -low, fma(-a, a, n * -high))
    else:
        head = (bits(a) & (-1 << (fraction_bits(a) // 2 + 1))).view(a.dtype)
        r = (n * -high - head * head) - ((a - head) * (a + head) + n * low)
    return scaled(polynomial(r, (1, 1, *EXPM1[a.dtype.itemsize])), exponent_field(rounded))


def _clamped_magnitude(x: Vector) -> Vector:
    return at_most(magnitude(x), _ZERO_FROM[x.dtype.itemsize])


@math_function
def gaussian(x: Vector) -> Vector:
    """`exp(-x * x)`. Beside `erfc(x)`, as in a gradient, it costs almost nothing."""
    if _is_tabled(x):
        return mathlib_erf_table.gaussian(x)
    a = _clamped_magnitude(x)
    return fma(_lifted_gaussian(a), 2.0**-_LIFT, a - a)  # the last term restores NaN


def _erfc_of_magnitude(x: Vector) -> Vector:
    a, lift = _clamped_magnitude(x), 2.0**_LIFT
    bell = _lifted_gaussian(a)  # the longer chain of steps, so it starts first
    above, below = ERFC[x.dtype.itemsize]
    correction = polynomial(a, [coefficient * lift for coefficient in above]) / polynomial(a, below)
    return bell / fma(a, ERFC_SLOPE * lift - correction, lift)


@math_function
def erfc(x: Vector) -> Vector:
    if _is_tabled(x):
        return mathlib_erf_table.erfc(x)
    tail = _erfc_of_magnitude(x)
    return where(bits(x) < 0, 2 - tail, tail)


@math_function
def erf(x: Vector) -> Vector:
    if x.dtype == FLOAT32:
        return tanh(fma(x, polynomial(at_most(x * x, _ONE_FROM**2), ERF_BY_TANH[4]), x))
    near_zero = fma(x, polynomial(x * x, ERF_NEAR_ZERO[8]), x)
    return where(magnitude(x) < 1, near_zero, flipped(1 - _erfc_of_magnitude(x), sign_bit(x)))
