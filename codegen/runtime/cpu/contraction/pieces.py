"""Splits windows into pieces with no test left in them.

Exact division gives a piece for each phase, so inserted zeros are never multiplied. Padding is then either
left for zeros to fill, or clipped: outputs that have the same taps inside the axis form a piece.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product

from ...common.numbers import ceil_divide
from ...contraction.views import Piece, Progression, Window
from .boxes import Box, Span
from .tape import Int, clamp


@lru_cache(maxsize=4)  # each method of a problem asks
def split(windows: tuple[Window, ...], clips: bool) -> list[Piece]:
    """Each term belongs to just one piece, and each output to at most one."""
    choices = []
    for window in windows:
        phases = list(_phases(window))
        choices.append([part for phase in phases for part in _clipped(window, phase)] if clips else phases)
    # The largest go first: they stream through memory, and leave the edges in cache.
    choices = [
        sorted(parts, key=lambda part: -math.prod(along.length for along in part.values()))
        for parts in choices
    ]
    return [
        {index: along for part in parts for index, along in part.items() if along != (0, 1, index.extent)}
        for parts in product(*choices)
    ]


def share_of_terms(piece: Piece) -> float:
    return math.prod(along.length / index.extent for index, along in piece.items())


def split_depth(windows: tuple[Window, ...]) -> list[Piece]:
    """Clips the other way: terms that reach the same outputs form a piece, so pieces share outputs."""
    turned = (
        replace(w, kept=w.reduced, kept_step=w.reduced_step, reduced=w.kept, reduced_step=w.kept_step)
        for w in windows
    )
    return split(tuple(turned), clips=True)


def _phases(window: Window) -> Iterator[Piece]:
    divisor = window.divisor
    (few, few_step), (other, other_step) = sorted(window.steps.items(), key=lambda item: item[0].extent)
    shared = math.gcd(other_step, divisor)
    few_period, other_period = divisor // math.gcd(few_step, divisor), divisor // shared
    for first in range(min(few_period, few.extent)):
        needed = -(first * few_step + window.offset)
        match = needed // shared * pow(other_step // shared, -1, other_period) % other_period
        if needed % shared == 0 and match < other.extent:
            yield {
                few: Progression(first, few_period, ceil_divide(few.extent - first, few_period)),
                other: Progression(match, other_period, ceil_divide(other.extent - match, other_period)),
            }


def inside_range(first: Int, step: int, size: int, low: Int, high: Int) -> tuple[Int, Int]:
    """The values from `low` up to `high` at which `0 <= first + value * step < size`."""
    if step < 0:
        first, step = size - 1 - first, -step
    if step == 0:
        is_inside = clamp(first + 1, 0, 1) * clamp(size - first, 0, 1)
        return low, low + (high - low) * is_inside
    start = clamp(ceil_divide(0 - first, step), low, high)
    return start, clamp(ceil_divide(size - first, step), start, high)


def _clipped(window: Window, phase: Piece) -> Iterator[Piece]:
    dense, outputs, taps = window.within(phase), phase[window.kept], phase[window.reduced]

    def taps_inside(output: int) -> tuple[int, int]:
        first = dense.offset + output * dense.kept_step
        start, stop = inside_range(first, dense.reduced_step, window.size, 0, taps.length)
        assert isinstance(start, int) and isinstance(stop, int)
        return start, stop

    def side(output: int) -> tuple[object, ...]:
        """Equal for one run of outputs alone, as it also tells those before the axis from those past it."""
        first = dense.offset + output * dense.kept_step
        return taps_inside(output), dense.reduced_step == 0 and first < 0

    output = 0
    while output < outputs.length:
        kind, (start, stop) = side(output), taps_inside(output)
        end = bisect_right(range(outputs.length), False, output, key=lambda later: side(later) != kind)  # noqa: B023
        if start < stop:
            yield {window.kept: _slice(outputs, output, end), window.reduced: _slice(taps, start, stop)}
        output = end


def _slice(along: Progression, start: int, stop: int) -> Progression:
    return Progression(along.first + start * along.step, along.step, stop - start)


def intersect(box: Box, piece: Piece) -> Box:
    """The part of the box that lies in the piece, in the piece's own indices."""
    inner = dict(box)
    for index, (first, step, length) in piece.items():
        span = box[index]
        ends = (span.start, span.start + span.length)
        start, stop = (clamp(ceil_divide(end - first, step), 0, length) for end in ends)
        inner[index] = Span(start, stop - start, min(ceil_divide(span.longest, step), length))
    return inner
