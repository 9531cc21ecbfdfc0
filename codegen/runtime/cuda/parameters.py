"""A kernel's arguments, as a plan builds them: tiles whose run-time items say where each value comes from."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..device import Buffer, Real
from .threads.machine import DType
from .threads.team import Divisor
from .threads.tiles import SCALAR, Nature, Tile


@dataclass(frozen=True, eq=False)
class Temporary:
    """An array that lives for one call. It takes memory only if a launch uses it."""

    dtype: DType
    size: int
    holds_positions: bool = False  # so it is read as an index


class Fixed(int):
    """An integer that is compiled into a kernel."""


Array: TypeAlias = Buffer | Temporary
Source: TypeAlias = Array | Real | int | float


def parameter(source: Source, dtype: Any, nature: Nature = Nature.PLAIN) -> Tile:
    return Tile(np.dtype(dtype), SCALAR, (source,), nature)


def integer(value: int, dtype: DType) -> Tile:
    return Tile(dtype, SCALAR, (dtype.type(value) if isinstance(value, Fixed) else int(value),), Nature.EXACT)


def size(value: int) -> int:
    """A size of 1 is compiled in: that axis then vanishes, and vectors can run along the one before it."""
    return Fixed(1) if value == 1 else value


def divisor(value: int, dtype: DType) -> Divisor:
    if isinstance(value, Fixed) or dtype.itemsize > 4:
        return Divisor(integer(value, dtype))
    shift = (value - 1).bit_length()
    multiplier = (2**32 * (2**shift - value)) // value + 1
    return Divisor(integer(value, dtype), parameter(multiplier, np.uint32), parameter(shift, np.uint32))
