"""What generated kernels call."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .threads.team import Team
from .threads.tensors import Tensor, inside
from .threads.tiles import INT32, INT64, Cast, Nature, Operand, Tile, apply, as_tile, literal, where

__all__ = ["Cast", "Team", "Tensor", "Tile", "inside", "where"]

inf, nan = literal(np.inf), literal(np.nan)
int64 = Cast(INT64)


def _function(operation: str) -> Callable[..., Tile]:
    return partial(apply, operation)


absolute, maximum, minimum = map(_function, ("abs", "maximum", "minimum"))
floor, sqrt, rsqrt, sin, cos = map(_function, ("floor", "sqrt", "rsqrt", "sin", "cos"))
exp, expm1, log, log1p = map(_function, ("exp", "expm1", "log", "log1p"))
tanh, erf, erfc = map(_function, ("tanh", "erf", "erfc"))


def shaped(tensors: tuple[Tensor, ...], *dims: Operand) -> tuple[Tensor, ...]:
    return tuple(tensor.shaped(*dims) for tensor in tensors)


def sigmoid(x: Tile) -> Tile:
    small = exp(-absolute(x))
    return where(x < 0, small, 1) * apply("reciprocal", 1 + small)


def to_index(value: Tile) -> Tile:
    return value.astype(INT32 if np.can_cast(value.dtype, INT32) else INT64, Nature.UNBOUNDED)


def divisible(dividend: Operand, divisor: Operand) -> Tile:
    return (as_tile(divisor) != 0) & (as_tile(dividend) % divisor == 0)


def in_phase(tap: Tile, coefficient: Operand, rest: Operand, divisor: Operand) -> Tile:
    """The `tap`-th r at which `r * coefficient + rest` divides, if the coefficient is 1 or -1."""
    skips = (absolute(coefficient) == 1) & (as_tile(divisor) > 0)
    return where(skips, -(as_tile(rest) * coefficient) % divisor + tap * divisor, tap)


def unproven(position: Tile) -> Tile:
    """An index as a subscript of a dimension that is not its own, so that it is tested."""
    return position + 0
