"""`a ** b`."""

import math

from ..compiling.emit import builder, primitive
from ..vectors.vector import FLOAT64, Operand, Vector, any_lane, constant, intrinsic, unify, where
from .exponential import exp
from .floats import flipped, lane_by_lane, magnitude, sign_bit
from .logarithm import log

# Up to this exponent the roundings of repeated squaring stay within 4 ulp.
_MAX_MULTIPLIED = 4


@primitive
def power(a: Operand, b: Operand) -> Vector:
    """Integers wrap, and a negative power of one is cut towards zero."""
    base, exponent = unify(a, b)
    if isinstance(b, int) and b >= 0 and (b <= _MAX_MULTIPLIED or not base.is_float):
        return _known_power(base, b)
    if not base.is_float:
        return _integer_power(base, exponent)
    if base.dtype == FLOAT64:
        return lane_by_lane("pow", base, exponent)
    return _float32_power(base, exponent)


def _known_power(base: Vector, exponent: int) -> Vector:
    if exponent < 2:
        return base if exponent else constant(1, base.dtype, base.lanes)
    root = _known_power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _float32_power(base: Vector, exponent: Vector) -> Vector:
    """In float64, whose spare digits absorb what the exponential makes of the logarithm's error."""
    size = magnitude(base)
    result = exp(log(size.astype(FLOAT64)) * exponent.astype(FLOAT64)).astype(base.dtype)
    result = where((size == 1) | (exponent == 0), 1, result)
    is_whole, half = intrinsic("floor", exponent) == exponent, exponent * 0.5
    is_odd = is_whole & (intrinsic("floor", half) != half)
    result = where(is_odd, flipped(result, sign_bit(base)), result)
    return where((base < 0) & (size < math.inf) & ~is_whole, math.nan, result)


def _integer_power(base: Vector, exponent: Vector) -> Vector:
    is_negative = exponent < 0
    starts = (constant(1, base.dtype, base.lanes), base, where(is_negative, exponent & 1, exponent))
    build = builder()
    before, body, after = build.block, build.append_basic_block("square"), build.append_basic_block("squared")
    build.branch(body)
    build.position_at_end(body)
    carried = product, square, remaining = [base.like(build.phi(base.ir.type)) for _ in starts]
    nexts = (where(remaining & 1, product * square, product), square * square, remaining >> 1)
    for variable, start, following in zip(carried, starts, nexts, strict=True):
        variable.ir.add_incoming(start.ir, before)
        variable.ir.add_incoming(following.ir, body)
    build.cbranch(any_lane(nexts[2] != 0).ir, body, after)
    build.position_at_end(after)
    return where(is_negative & (base != 1) & (base != -1), 0, nexts[0])
