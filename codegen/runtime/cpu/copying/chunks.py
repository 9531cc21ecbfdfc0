"""The kernel of slices, and its arguments.

The output is written in chunks that fit the first cache level. A chunk is filled, and then the runs of
elements that come from the input are copied into it. One table of runs serves every chunk.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, fields
from functools import partial
from typing import Any, no_type_check

from ...device import Buffer
from .. import tiling
from ..compiling.emit import counted_loop, primitive
from ..compiling.records import branch
from ..launching.stage import Argument, Fixed, Scratch
from ..vectors.lanes import Lanes, divisible, fork, lanes, ramp
from ..vectors.memory import Pointer, load, move, peek, repeat, spread, store
from ..vectors.values import where
from ..vectors.vector import INT64, Operand, Vector
from .moves import destination, from_offset, is_streamed, line_width, stream
from .slices import Axis, chunks

_CHUNK_BYTES = 8 << 10
_AXIS_WORDS = len(fields(Axis))


def arguments(
    y: Buffer,
    x: Buffer,
    axes: Sequence[Axis],
    fill: Argument,
    table: Callable[[Any], Buffer],
    small: Callable[[int], Argument],
) -> tuple[list[Argument], float]:
    """Those of `copy_chunks`, and its work."""
    room, width = _CHUNK_BYTES // y.dtype.itemsize, line_width(y)
    cut = chunks(axes if y.size else axes[-1:], room)  # an empty array's other axes may be of any length
    runs, last = cut.runs(), cut.last
    inner_runs = math.prod(each.count for each in cut.inner[:-1])
    work = y.nbytes / 16 + 2 * math.prod(each.count for each in axes[:-1])
    is_staged = is_streamed(y) and cut.turns * cut.cut.period * cut.pitch <= room
    return [
        *tiling.tiles([cut.count if y.size else 0], work, [1]),
        *(y, x, fill, Scratch(y.dtype, room), int(is_staged)),
        *(table([*map(astuple, (cut.cut, *reversed(cut.outer)))]), len(cut.outer), table(runs)),
        *(cut.turns, cut.leading, cut.across, cut.pitch, math.prod(each.source_size for each in cut.inner)),
        *(int(not cut.inner), inner_runs, last.count, last.origin),
        *(small(last.period), small(last.step), small(last.repeat), Fixed(width)),
    ], work  # fmt: skip


@no_type_check  # Numba types a kernel
def copy_chunks(
    start, stop, y, x, fill, staging, is_staged, axes, outer_axes, runs, turns, leading, across, pitch,
    source_pitch, cuts_last, inner_runs, last_count, last_origin, last_period, last_step, last_repeat, width,
):  # fmt: skip
    for chunk in range(start, stop):
        size, source_size, first, period, count, origin, step, times = _axis(axes, 0)
        place = chunk // across
        turn = (chunk - place * across - leading) * turns
        at = (place * size + first + turn * period) * pitch
        begin = max(at, place * size * pitch)
        length = (min(turns * period, size - first - turn * period)) * pitch + at - begin
        taken = min(count - turn, turns) if turn >= 0 else 0
        numerator = origin + turn * step
        source, reach = 0 if cuts_last else numerator // times * source_pitch, source_pitch * source_size
        following = (numerator + max(taken, 0) * step) // times * source_pitch - source
        for number in range(outer_axes):
            size, source_size, first, period, count, origin, step, times = _axis(axes, number + 1)
            position, place = place % size - first, place // size
            turn = position // period
            if (turn * period != position) | (turn < 0) | (turn >= count):
                taken = 0
            source += (origin + turn * step) // times * reach
            reach *= source_size
        run_count, run_turns = (min(taken, 1), taken) if cuts_last else (taken * inner_runs, last_count)
        chunk_of_y = destination(y, begin, staging, is_staged)
        if (taken <= 0) | (run_count * run_turns < length):
            for column in range(0, length, width):
                whole = fork(column + width <= length)
                store(chunk_of_y, column, fill, lanes(width, length - column, whole))
        if (taken > 0) & (run_turns > 0):
            numerator = numerator if cuts_last else last_origin
            if _is_contiguous(last_period, last_step, last_repeat):
                _copy_runs(chunk_of_y, x, source + numerator, runs, run_count, run_turns, width)
            else:
                span = (run_turns - 1) * last_period + 1
                for run in range(run_count):
                    to, base = load(runs, 2 * run), source + load(runs, 2 * run + 1)
                    for column in range(0, span, width):
                        whole = fork(column + width <= span)
                        of = lanes(width, span - column, whole)
                        value = _gather(x, base, numerator, column, of, last_period, last_step, last_repeat)
                        store(
                            chunk_of_y,
                            to + column,
                            where(divisible(column, last_period, of), value, fill),
                            of,
                        )
        if is_staged:
            stream(y, begin, staging, 0, length, width, from_offset(x, source + following))


@primitive
def _axis(axes: Pointer, number: Operand) -> tuple[Vector, ...]:
    return tuple(load(axes, number * _AXIS_WORDS + word) for word in range(_AXIS_WORDS))


def _is_one(number: Operand) -> bool:
    return isinstance(number, int) and number == 1


@primitive
def _is_contiguous(*strides: Operand) -> bool:
    return all(map(_is_one, strides))


@primitive
def _copy_runs(
    y: Pointer, x: Pointer, source: Vector, runs: Pointer, count: Vector, length: Vector, width: int
) -> None:
    """In the widest pieces that fit, of which the last overlaps the one before. So nothing needs a mask."""

    def in_pieces(piece: int) -> None:
        with counted_loop(count.ir) as run:
            to, base = (load(runs, 2 * Vector(INT64, 1, run) + word) for word in (0, 1))
            if piece == width:
                with counted_loop(((length - 1) // piece).ir) as number:
                    column = Vector(INT64, 1, number) * piece
                    move(y, to + column, x, source + base + column, piece)
            elif piece > 1:
                move(y, to, x, source + base, piece)
            move(y, to + (length - piece), x, source + base + (length - piece), piece)

    def at_most(piece: int) -> None:
        if piece == 1:
            in_pieces(piece)
        else:
            branch((length >= piece).ir, partial(in_pieces, piece), partial(at_most, piece // 2))

    at_most(width)


@primitive
def _gather(
    x: Pointer,
    base: Vector,
    origin: Vector,
    column: Vector,
    of: Lanes,
    period: Operand,
    step: Operand,
    times: Operand,
) -> Any:
    """A run's elements from `column` on. The lanes between its turns hold junk."""
    if _is_one(period) and _is_one(times):
        return load(x, base + origin + column * step, of, step)
    if _is_one(step) and _is_one(times):
        return spread(x, base + origin, column, period, of)
    if not _is_one(times):
        return repeat(x, base, origin + column, times, of)
    return peek(x, base + origin + ramp(column, of) // period * step)
