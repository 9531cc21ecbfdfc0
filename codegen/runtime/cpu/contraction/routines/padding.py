"""Keeps the zeros that fill padding apart from an operand's own zeros.

A term that reads outside is left out. Multiplying by a zero does that, unless the other factor is infinite or
NaN. So padding is filled with -0.0, and copying turns an operand's own -0.0 into 0.0, which changes no sum.
Sums that come out not finite are then taken again, by tiles that skip whatever is -0.0.
"""

from functools import cache
from typing import Any, no_type_check

import numpy as np

from ...compiling.compiler import Code
from ...compiling.emit import I64, counted_loop, primitive, stack_slot
from ...vectors.memory import load, read, write
from ...vectors.values import absolute
from ...vectors.vector import INT64, DType, Vector, any_lane, constant, maximum, where
from .calling import Arguments, routine
from .elementwise import Elements, Stream, vector_width

PADDING = -0.0


def unlike_padding(value: Vector) -> Vector:
    return value + 0.0


def is_padding(value: Vector) -> Vector:
    bits = np.dtype(f"int{8 * value.dtype.itemsize}")
    return value.view(bits) == int(np.iinfo(bits).min)


@primitive
def _count_in_row(stream: Stream, plane: Vector, row: Vector, length: Vector, limit: Vector) -> Vector:
    stream, width = stream.row(plane, row), vector_width(limit.dtype)
    assert stream.tensor is not None
    count, stride = stack_slot(I64), stream.strides[-1]
    write(count, constant(0, INT64))
    length = maximum(length, 0)
    whole = where(stride == 1, length & -width, 0)
    for start, turns, lanes in ((0, whole >> width.bit_length() - 1, width), (whole, length - whole, 1)):
        with counted_loop(turns.ir) as turn:
            value = load(
                stream.tensor, (Vector(INT64, 1, turn) * lanes + start) * (stride if lanes == 1 else 1), lanes
            )
            write(count, read(count, INT64) + any_lane(~(absolute(value) <= limit)).astype(INT64))
    return read(count, INT64)


@no_type_check
def count_beyond(planes, rows, length, stream, limit):
    count = 0
    for plane in range(planes):
        for row in range(rows):
            count += _count_in_row(stream, plane, row, length, limit)
    return count


@cache
def counting_routine(real: DType) -> Code:
    def bind(arguments: Arguments) -> list[Any]:
        return [*arguments.integers(3), Stream.take(arguments, Elements(real), real), arguments.real(real)]

    return routine(count_beyond, real, bind)
