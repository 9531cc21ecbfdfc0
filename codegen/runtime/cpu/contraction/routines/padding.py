"""Keeps the zeros that fill padding apart from an operand's own zeros.

A term that reads outside is left out. Multiplying by a zero does that, unless the other factor is infinite or
NaN. So padding is filled with -0.0, and copying turns an operand's own -0.0 into 0.0, which changes no sum.
Sums that come out not finite are then taken again, by tiles that skip whatever is -0.0.
"""

from functools import cache
from typing import Any, no_type_check

import numpy as np

from ...compiling.compiler import Code
from ...compiling.emit import primitive
from ...vectors.memory import load
from ...vectors.values import absolute
from ...vectors.vector import INT64, DType, Vector
from .calling import Arguments, routine
from .elementwise import Elements, Stream

PADDING = -0.0


def unlike_padding(value: Vector) -> Vector:
    return value + 0.0


def is_padding(value: Vector) -> Vector:
    bits = np.dtype(f"int{8 * value.dtype.itemsize}")
    return value.view(bits) == int(np.iinfo(bits).min)


@primitive
def _is_not_finite(stream: Stream, plane: Vector, row: Vector, column: Vector) -> Vector:
    assert stream.tensor is not None
    value: Vector = load(stream.tensor, stream.at(plane, row, column))
    return (~(absolute(value) < np.inf)).astype(INT64)


@no_type_check
def count_not_finite(planes, rows, length, stream):
    count = 0
    for plane in range(planes):
        for row in range(rows):
            for column in range(length):
                count += _is_not_finite(stream, plane, row, column)
    return count


@cache
def counting_routine(real: DType) -> Code:
    def bind(arguments: Arguments) -> list[Any]:
        return [*arguments.integers(3), Stream.take(arguments, Elements(real), real)]

    return routine(count_not_finite, real, bind)
