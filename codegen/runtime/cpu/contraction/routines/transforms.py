"""Transforms squares of vectors, in a pass along each axis. Tables say where the lines of each pass lie.

So two routines serve any number of axes, with any size of tile on each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any, no_type_check

import numpy as np

from ...compiling.compiler import Code
from ...compiling.emit import builder, counted_loop, primitive, stack_slot
from ...vectors.memory import Pointer, load, read, store, write
from ...vectors.values import absolute
from ...vectors.vector import INT64, DType, Vector, constant, fma, minimum, where
from .addresses import moved
from .calling import Arguments, routine
from .elementwise import Elements, Stream, vector_width
from .polynomials import POINT_COUNTS, Line, Matrix, has_zero, matrix, product_sizes
from .tiles import add, fold, switch

# What a pass may do, by whether it goes back from the points.
LINES = {
    is_back: [Line(points, length) for points in POINT_COUNTS for length in range(2, points + 1 - is_back)]
    for is_back in (False, True)
}
# A pass's words: which of `LINES`, its lines for each vector, the first of them, and two steps along one.
PASS_WORDS = 5
# A line's: where it starts in the source and the result, where its size is summed, and how much that counts.
LINE_WORDS = 4


def combination(weights: Sequence[float], values: Sequence[Vector]) -> Vector:
    terms = sorted((t for t in zip(weights, values, strict=True) if t[0]), key=lambda term: term[0] != 1)
    (weight, value), *rest = terms
    return reduce(lambda total, term: fma(term[1], term[0], total), rest, value * weight)


def _to_points(rows: Matrix, values: Sequence[Vector]) -> list[Vector]:
    """Each pair of opposite points shares its even and its odd part."""
    first = has_zero(len(rows))
    result = [combination(row, values) for row in rows[:first].tolist()]
    for row in rows[first:-1:2].tolist():
        even, odd = (combination(row[parity::2], values[parity::2]) for parity in (0, 1))
        result += [even + odd, even - odd]
    return [*result, combination(rows[-1].tolist(), values)]


def _from_points(rows: Matrix, values: Sequence[Vector]) -> list[Vector]:
    first = has_zero(len(rows))
    pairs = list(zip(values[first:-1:2], values[first + 1 :: 2], strict=True))
    sums = [*values[:first], *(a + b for a, b in pairs), values[-1]]
    differences = [*values[:first], *(a - b for a, b in pairs), values[-1]]
    distinct = np.vstack([rows[:first], rows[first::2]])
    return [combination(row, differences if n % 2 else sums) for n, row in enumerate(distinct.T.tolist())]


def _size(line: Line, products: Sequence[Vector]) -> Vector:
    first, weights = has_zero(line.points), (1 / product_sizes(line)).tolist()
    sizes = [*map(absolute, products)]
    pairs = map(add, sizes[first:-1:2], sizes[first + 1 :: 2])
    return combination([*weights[:first], *weights[first::2]], [*sizes[:first], *pairs, sizes[-1]])


@dataclass(frozen=True, eq=False)
class Job:
    result: Stream
    source: Stream
    verdicts: Stream | None  # only for the way back
    vectors: Vector  # in each element of a square
    halfway: Pointer  # the sizes of the first pass's lines, then what one pass hands to the next
    passes: Pointer
    lines: Pointer
    places: Pointer  # of each result of a square, then of its verdict


def _corner(stream: Stream, place: Sequence[Vector]) -> Pointer:
    assert stream.tensor is not None
    return moved(stream.tensor, stream.at(*place))


def _either(condition: Vector, chosen: Pointer, other: Pointer) -> Pointer:
    return replace(chosen, address=builder().select(condition.ir, chosen.address, other.address))


def _slot(value: Vector) -> Any:
    slot = stack_slot(value.ir.type)
    write(slot, value)
    return slot


@primitive
def _transform_squares(job: Job, plane: Vector, row: Vector, first: Vector, count: Vector) -> None:
    place, is_back = (plane, row, first), job.verdicts is not None
    source, result, real = _corner(job.source, place), _corner(job.result, place), job.halfway.dtype
    width = vector_width(real)
    if is_back:
        with counted_loop(load(job.passes, 1).ir) as turn:
            store(job.halfway, Vector(INT64, 1, turn) * width, constant(0, real, width), width)
    with counted_loop(job.passes.size.ir) as turn:
        number = Vector(INT64, 1, turn)
        which, lines, start, *steps = (load(job.passes, number * PASS_WORDS + n) for n in range(PASS_WORDS))
        given = _either(number == 0, source, job.halfway)
        taken = _either(number == job.passes.size - 1, result, job.halfway)

        def transform_lines(case: int) -> None:
            line = LINES[is_back][case]
            with counted_loop((lines * job.vectors * count).ir) as entry:
                words = moved(job.lines, (start + Vector(INT64, 1, entry)) * LINE_WORDS)
                reading, writing = moved(given, load(words, 0)), moved(taken, load(words, 1))
                values = [load(reading, steps[0] * n, width) for n in range(line[not is_back])]
                for n, value in enumerate((_from_points if is_back else _to_points)(matrix(line), values)):
                    store(writing, steps[1] * n, value, width)
                if is_back:
                    with builder().if_then((load(words, 3) != 0).ir):
                        at, weight = load(words, 2), load(replace(words, dtype=real, address=words.at(3)), 0)
                        size = fma(_size(line, values), weight, load(job.halfway, at, width))
                        store(job.halfway, at, size, width)

        switch(which, range(len(LINES[is_back])), transform_lines)
    if job.verdicts:
        _judge(job, result, _corner(job.verdicts, place), _largest_size(job))


def _largest_size(job: Job) -> Vector:
    """Of the lines of products. A spike at the edge of a square reaches few of them."""
    real = job.halfway.dtype
    width = vector_width(real)
    slot = _slot(constant(0, real, width))
    with counted_loop(load(job.passes, 1).ir) as turn:
        size, largest = load(job.halfway, Vector(INT64, 1, turn) * width, width), read(slot, real, width)
        write(slot, where(size > largest, size, largest))
    return fold(read(slot, real, width), add)


def _judge(job: Job, results: Pointer, verdicts: Pointer, floor: Vector) -> None:
    """Tests a square's results against the products that they came from. The verdict on one in doubt is NaN.

    The transforms spread a spike over a square's products, and cancel it again only up to rounding. So a
    result is trusted if it is not far smaller than the products, both summed over all lanes. NaN never is.
    """
    real, width = floor.dtype, vector_width(floor.dtype)
    with counted_loop(job.places.size.ir) as turn:
        at, verdict_at = (load(job.places, Vector(INT64, 1, turn) * 2 + n) for n in range(2))
        total = _slot(constant(0, real, width))
        with counted_loop(job.vectors.ir) as vector:
            value = load(results, at + Vector(INT64, 1, vector) * width, width)
            write(total, read(total, real, width) + absolute(value))
        size = fold(read(total, real, width), add)
        store(verdicts, verdict_at, where((size >= floor) & (size < np.inf), size, np.nan))


@no_type_check
def transform(planes, rows, length, together, job):
    """Each pass takes some squares of a row together."""
    for plane in range(planes):
        for row in range(rows):
            first = 0
            while first < length:
                _transform_squares(job, plane, row, first, minimum(together, length - first))
                first += together


@cache
def transform_routine(is_back: bool, real: DType) -> Code:
    def bind(arguments: Arguments) -> list[Any]:
        counts = arguments.integers(3)
        result, source = (Stream.take(arguments, Elements(real), real) for _ in range(2))
        verdicts = Stream.take(arguments, Elements(real), real) if is_back else None
        together, vectors = arguments.integers(2)
        halfway, *tables = (arguments.pointer(dtype, real) for dtype in (real, INT64, INT64, INT64))
        return [*counts, together, Job(result, source, verdicts, vectors, halfway, *tables)]

    return routine(transform, (is_back, real), bind)
