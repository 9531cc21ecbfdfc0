"""Conversions and selection, for every kind of value."""

from typing import Any

import numpy as np

from ..compiling.emit import primitive
from ..compiling.records import branch
from . import vector
from .complex import Complex, Number, as_complex
from .vector import INT32, INT64, DType, Operand, Vector, as_vector, intrinsic


@primitive
def cast(value: Number, dtype: DType) -> Any:
    if dtype.kind != "c":
        assert not isinstance(value, Complex), "the front end never narrows a complex number"
        return as_vector(value, dtype)
    zero = as_vector(0.0, np.finfo(dtype).dtype)
    return as_complex(value, Complex(zero, zero)).map(lambda part: part.astype(zero.dtype))


@primitive
def to_index(value: Operand) -> Vector:
    """As int64. A float is cut towards zero and saturates; NaN gives the lowest."""
    number, limits = as_vector(value), np.iinfo(INT64)
    if not number.is_float:
        return number.astype(INT64)

    def saturated() -> Vector:
        index = vector.where(number > -(2.0**63), number.astype(INT64), limits.min)
        return vector.where(number >= 2.0**63, limits.max, index)

    # Most processors convert whole vectors only to 32 bits.
    is_large = vector.any_lane(~(intrinsic("fabs", number) < 2.0**31))
    return branch((~is_large).ir, lambda: number.astype(INT32).astype(INT64), saturated)


@primitive
def is_position(positions: Vector, wanted: Operand) -> Vector:
    """`positions == wanted`, without widening all the lanes to the one number's 64 bits."""
    index = as_vector(wanted, INT64)
    narrow = index.astype(positions.dtype)
    return (positions == narrow) & (narrow.astype(INT64) == index)


@primitive
def where(condition: Operand, a: Number, b: Number) -> Any:
    """`a` in the lanes where `condition` holds, else `b`. A constant one spares the other arm."""
    for arm in (a, b):
        if isinstance(arm, Complex):
            first, second = as_complex(a, arm), as_complex(b, arm)
            return Complex(
                where(condition, first.real, second.real), where(condition, first.imaginary, second.imaginary)
            )
    assert not isinstance(a, Complex) and not isinstance(b, Complex)
    return vector.where(condition, a, b)


@primitive
def absolute(value: Operand) -> Vector:
    number = as_vector(value)
    return intrinsic("fabs", number) if number.is_float else vector.where(number < 0, -number, number)
