"""float16 and bfloat16 are held in memory as bits, and computed with as float32."""

from functools import cache

import numpy as np

from .. import target
from .vector import FLOAT32, FLOAT64, DType, Vector, intrinsic, where

FLOAT16, UINT16, UINT32 = np.dtype("float16"), np.dtype("uint16"), np.dtype("uint32")
_EXPONENT_GAP = (127 - 15) << 23  # between the two biases, in float32's exponent field
_FLOAT32_INFINITY = 0x7F800000


@cache
def is_half(dtype: DType) -> bool:
    return dtype.name in ("float16", "bfloat16")


def widen(bits: Vector, dtype: DType) -> Vector:
    if dtype != FLOAT16:
        return (bits.astype(UINT32) << 16).view(FLOAT32)
    if target.HAS_HALF_CONVERSION:
        return bits.view(FLOAT16).astype(FLOAT32)
    # LLVM would call a library function that the process may not have.
    wide = bits.astype(UINT32)
    magnitude = wide & 0x7FFF
    shifted = magnitude << 13
    subnormal = (magnitude.astype(FLOAT32) * 2.0**-24).view(UINT32)
    result = where(magnitude < 0x0400, subnormal, shifted + _EXPONENT_GAP)
    result = where(magnitude >= 0x7C00, shifted | _FLOAT32_INFINITY, result)
    return (result | (wide & 0x8000) << 16).view(FLOAT32)


def narrow(value: Vector, dtype: DType) -> Vector:
    """Rounds to the nearest value, ties to even, and gives its bits."""
    value = value if value.dtype == FLOAT32 else _rounded_to_odd(value.astype(FLOAT64))
    bits = value.view(UINT32)
    if dtype != FLOAT16:
        return where(value != value, 0x7FC0, _drop_bits(bits, 16)).astype(UINT16)
    if target.HAS_HALF_CONVERSION:
        return value.astype(FLOAT16).view(UINT16)
    magnitude = bits & 0x7FFFFFFF
    # Adding one half lines a tiny number's bits up with float16's last place, and rounds it there.
    subnormal = (magnitude.view(FLOAT32) + 0.5).view(UINT32) - 0x3F000000
    result = where(magnitude < 0x38800000, subnormal, _drop_bits(magnitude - _EXPONENT_GAP, 13))
    result = where(magnitude >= 0x47800000, 0x7C00, result)
    result = where(magnitude > _FLOAT32_INFINITY, 0x7E00, result)
    return (result | (bits >> 16) & 0x8000).astype(UINT16)


def _rounded_to_odd(exact: Vector) -> Vector:
    """A float32 that rounds on as `exact` itself would, because its last bit says whether any were lost."""
    near = exact.astype(FLOAT32)
    overshot = intrinsic("fabs", near) > intrinsic("fabs", exact)
    bits = near.view(UINT32) - overshot.astype(UINT32)
    return (bits | (near != exact).astype(UINT32)).view(FLOAT32)


def _drop_bits(bits: Vector, count: int) -> Vector:
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count
