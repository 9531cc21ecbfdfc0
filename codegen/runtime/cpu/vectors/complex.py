"""Complex lanes, as one vector of real parts and one of imaginary parts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from .vector import Operand, Vector, intrinsic, unify, where


@dataclass(frozen=True, eq=False)
class Complex:
    real: Vector
    imaginary: Vector

    def map(self, function: Callable[[Vector], Vector]) -> Complex:
        return Complex(function(self.real), function(self.imaginary))

    def __add__(self, other: Number) -> Complex:
        other = as_complex(other, self)
        return Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imaginary)

    def __sub__(self, other: Number) -> Complex:
        return self + -as_complex(other, self)

    def __rsub__(self, other: float) -> Complex:
        return -self + other

    def __mul__(self, other: Number) -> Complex:
        if not isinstance(other, Complex):
            return self.map(lambda part: part * other)
        a, b, c, d = self.real, self.imaginary, other.real, other.imaginary
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Number) -> Complex:
        if not isinstance(other, Complex):
            return self.map(lambda part: part / other)
        # Scaling by the larger part keeps the squared magnitude from overflowing.
        real_size, imaginary_size = intrinsic("fabs", other.real), intrinsic("fabs", other.imaginary)
        unit = other / where(real_size > imaginary_size, real_size, imaginary_size)
        conjugate = Complex(unit.real, -unit.imaginary)
        return self * conjugate / (other * conjugate).real

    def __rtruediv__(self, other: float) -> Complex:
        return as_complex(other, self) / self

    def __eq__(self, other: Number) -> Vector:  # type: ignore[override]
        other = as_complex(other, self)
        return (self.real == other.real) & (self.imaginary == other.imaginary)

    def __ne__(self, other: Number) -> Vector:  # type: ignore[override]
        return ~(self == other)

    __radd__, __rmul__ = __add__, __mul__


Number: TypeAlias = Complex | Operand


def as_complex(number: Number, beside: Complex) -> Complex:
    if isinstance(number, Complex):
        return number
    real, imaginary, _ = unify(number, 0.0, beside.real)
    return Complex(real, imaginary)
