"""Calls the transforms on a box of squares, by tabulating the lines of each pass."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ....common.numbers import ceil_divide
from ....contraction.notation import Index
from ....contraction.views import View
from ...vectors.vector import INT64
from ..boxes import Box, Span
from ..machine import NEAREST_BYTES
from ..mover import Loop, Mover, loops_over
from ..routines.polynomials import Line, product_sizes
from ..routines.transforms import LINE_WORDS, LINES
from ..tape import Word

_MOST_VECTORS = 8  # that a pass takes of each element at once


class Squares(NamedTuple):
    """The view leads from one square to another, and the steps along each axis within one."""

    view: View
    steps: Sequence[int]


def to_points(
    mover: Mover, lines: Sequence[Line], result: Squares, source: Squares, box: Box, lane: Index
) -> None:
    """It takes whole vectors, which may run past the last lane."""
    width, views = mover.library.lanes, [result.view, source.view]
    square_bytes = math.prod(line.points for line in lines) * width * mover.library.real.itemsize
    most = min(max(NEAREST_BYTES // 2 // square_bytes, 2), _MOST_VECTORS)
    loops = loops_over(views, box | {lane: Span(0, 1, 1)})
    vectors = ceil_divide(box[lane].length, width)
    if not isinstance(vectors, int) or vectors > most:
        loops, vectors = [*loops, Loop(vectors, ceil_divide(box[lane].longest, width), (width, width))], 1
    row = loops[-1] if loops else Loop(1, 1, (0, 0))
    together = ceil_divide(row.longest, ceil_divide(row.longest, most // vectors))
    units = [_offsets([together, vectors], [stride, width]) for stride in row.strides]
    tables = _Passes(mover, lines, result, source, *units).tables(is_back=False)
    no_places = mover.tape.table(np.zeros(0, INT64), 0)
    mover.call(mover.library.transforms[False], [*views, together, vectors, tables, no_places], box, loops)


def from_points(
    mover: Mover,
    lines: Sequence[Line],
    sides: tuple[Squares, Squares, Squares],
    box: Box,
    lane: Index,
    shortfall: float,
) -> None:
    """`sides` are the results, the products, and a verdict on the lanes of each result.

    A result is in doubt if it falls below what the size of the products promises by more than `shortfall`.
    """
    (result, source, verdicts), width = sides, mover.library.lanes
    units = np.arange(0, box[lane].longest, width)
    tables = _Passes(mover, lines, result, source, units, units).tables(is_back=True, share=1 / shortfall)
    lengths = [line.length for line in lines]
    places = np.stack([_offsets(lengths, side.steps) for side in (result, verdicts)], axis=1)
    views, vectors = [side.view for side in sides], ceil_divide(box[lane].length, width)
    words: list[Word] = [1, vectors, tables, mover.tape.table(places, len(places))]
    loops = loops_over(views, box | {lane: Span(0, 1, 1)})
    mover.call(mover.library.transforms[True], [*views, words], box, loops)


def _offsets(counts: Sequence[int], steps: Sequence[int]) -> np.ndarray[Any, Any]:
    """Of all the points of a grid, the last axis fastest."""
    axes = (np.arange(count) * step for count, step in zip(counts, steps, strict=True))
    return reduce(np.add.outer, axes, np.zeros((), INT64)).ravel()


class _Side(NamedTuple):
    """What a pass reads or writes."""

    units: np.ndarray[Any, Any]  # where each vector that is taken together starts its square
    steps: Sequence[int]


class _Passes:
    def __init__(
        self, mover: Mover, lines: Sequence[Line], result: Squares, source: Squares, *units: Any
    ) -> None:
        self._mover, self._lines = mover, lines
        self._result, self._source = _Side(units[0], result.steps), _Side(units[1], source.steps)
        self._halfway_size = 0

    def tables(self, is_back: bool, share: float = 0) -> list[Word]:
        tape, real, width = self._mover.tape, self._mover.library.real, self._mover.library.lanes
        counts = [line.points if is_back else line.length for line in self._lines]
        self._halfway_size = math.prod(counts[1:]) * width * is_back
        given, passes, entries = self._source, [], list[Any]()
        for axis, line in enumerate(self._lines):
            others = [*counts[:axis], 1, *counts[axis + 1 :]]
            counts[axis] = line.length if is_back else line.points
            taken = self._result if axis == len(counts) - 1 else self._halfway(counts)
            starts = [np.add.outer(side.units, _offsets(others, side.steps)) for side in (given, taken)]
            sizes, weights = (
                np.zeros_like(starts[0]),
                np.zeros((*starts[0].shape, INT64.itemsize // real.itemsize), real),
            )
            if is_back and axis == 0:
                # With these, a line's products come to the size of a result if the operands are white noise.
                rest = (1 / product_sizes(other) for other in self._lines[1:])
                weights[..., 0] = reduce(np.multiply.outer, rest, np.array(share / line.points)).ravel()
                sizes[:] = np.arange(math.prod(others)) * width
            first, steps = sum(map(len, entries)), (given.steps[axis], taken.steps[axis])
            passes.append([LINES[is_back].index(line), math.prod(others), first, *steps])
            entries.append(
                np.stack([*starts, sizes, weights.view(INT64)[..., 0]], axis=-1).reshape(-1, LINE_WORDS)
            )
            given = taken
        with tape.scope():
            halfway = tape.scratch(real, self._halfway_size)
        return [halfway, tape.table(np.array(passes), len(passes)), tape.table(np.concatenate(entries), 0)]

    def _halfway(self, counts: Sequence[int]) -> _Side:
        width, start = self._mover.library.lanes, self._halfway_size
        size = math.prod(counts) * width
        self._halfway_size += size * len(self._source.units)
        steps = [math.prod(counts[axis + 1 :]) * width for axis in range(len(counts))]
        return _Side(np.arange(start, self._halfway_size, size), steps)
