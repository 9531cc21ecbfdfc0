"""The kernel of reorders, and its arguments. It transposes a tile of each plane at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, no_type_check

from ...common.numbers import ceil_divide, round_up
from ...device import Buffer
from .. import target, tiling
from ..compiling.emit import counted_loop, primitive
from ..compiling.records import branch
from ..launching.stage import Argument, Fixed, Scratch
from ..vectors.lanes import lanes
from ..vectors.memory import Pointer, as_bits, load, move, prefetch
from ..vectors.turning import turn_groups, turn_packed, turned_shape
from ..vectors.vector import INT64, Operand, Vector, minimum, where
from .moves import destination, from_offset, is_streamed, line_width, stream
from .reorders import Box

# Vectors run along the output's rows, or along the input's; or those are the same; or neither is long enough.
_INWARD, _OUTWARD, _STRAIGHT, _ONE_BY_ONE = range(4)
_RUN_BYTES = 512  # of a tile's rows on either side: memory delivers shorter ones slowly
_STREAMED_RUN_BYTES = 1024  # the lines at its ends are shared with other tiles, and cannot be streamed
_TILE_BYTES = 32 << 10
_NEAR_BYTES = 2 << 10
_PLANE_WORK = 80  # however small it is
_LONGEST_PACKED = 4


def arguments(y: Buffer, x: Buffer, box: Box, table: Callable[[Any], Buffer]) -> tuple[list[Argument], float]:
    """Those of `copy_planes`, and its work."""
    size, width, rows, columns = y.dtype.itemsize, line_width(y), box.rows, box.columns
    # Finding a tile takes longer than a small plane does, so a tile has many, from the longest loop nearby.
    planes = max(
        [box.outer[-1], *(n for n in box.outer if n.stride * size <= _NEAR_BYTES)], key=lambda n: n.size
    )
    outer = [loop for loop in box.outer if loop is not planes]
    height, group = turned_shape(max(size, x.dtype.itemsize))
    way = _way(box, height, group)
    plane_work = _PLANE_WORK + rows.size * columns.size * (1 if way == _ONE_BY_ONE else size / 12)
    work = math.prod(loop.size for loop in box.outer) * plane_work
    room = max(min(_TILE_BYTES, int(work / 4)), 4 * _RUN_BYTES) // size
    wanted = max(room // min(rows.size, _RUN_BYTES // size), is_streamed(y) * _STREAMED_RUN_BYTES // size)
    tile_columns = _side(columns.size, wanted, size)
    tile_rows = _side(rows.size, room // tile_columns, size)
    tile_planes = max(room // max(rows.size * columns.size, planes.stride * (planes is not box.outer[-1])), 1)
    # The last tile of a row or a column takes in what is left, so that none is narrower than a vector.
    across, down = max(columns.size // tile_columns, 1), max(rows.size // tile_rows, 1)
    is_dense = across == 1 and rows.stride == columns.size
    run = tile_columns * tile_rows if is_dense else tile_columns
    is_staged = is_streamed(y) and way != _STRAIGHT and run * size >= _RUN_BYTES
    pitch = columns.size if is_dense else (2 * tile_columns // width | 1) * width + 2 * width
    deep = ceil_divide(planes.size, tile_planes)
    return [
        *tiling.tiles([across * down * deep * math.prod(loop.size for loop in outer)], work, [1]),
        *(y, x, box.start, box.source_start, table(outer[::-1]), len(outer), way),
        *(*planes, tile_planes, deep, *rows, tile_rows, down, columns.size, columns.source_stride),
        *(tile_columns, across, Scratch(y.dtype, 2 * tile_rows * pitch * is_staged), int(is_staged), pitch),
        *(int(is_dense), Fixed(width), Fixed(height), Fixed(group)),
    ], work  # fmt: skip


def _way(box: Box, height: int, group: int) -> int:
    rows, columns = box.rows, box.columns
    if columns.source_stride == 1:
        return _STRAIGHT
    if rows.source_stride == 1:
        sides = (
            (_INWARD, columns.size, rows.size, columns.source_stride),
            (_OUTWARD, rows.size, columns.size, rows.stride),
        )
        for way, long, short, pitch in sides:
            if long >= height and (short >= group or short == pitch <= _LONGEST_PACKED):
                return way
    return _ONE_BY_ONE


def _side(size: int, wanted: int, itemsize: int) -> int:
    """Of a tile: whole cache lines, and a run at least."""
    return min(size, round_up(max(wanted, _RUN_BYTES // itemsize), target.CACHE_LINE_BYTES // itemsize))


@no_type_check  # Numba types a kernel
def copy_planes(
    start, stop, y, x, y_start, x_start, outer, outer_count, way, planes, y_plane, x_plane, tile_planes, deep,
    rows, y_row, x_row, tile_rows, down, columns, x_column, tile_columns, across, staging, is_staged,
    staging_pitch, is_dense, width, height, group,
):  # fmt: skip
    pitch = staging_pitch if is_staged else y_row
    for tile in range(start, stop):
        column, place = tile % across * tile_columns, tile // across
        row, place = place % down * tile_rows, place // down
        first_plane, place = place % deep * tile_planes, place // deep
        length = tile_columns if column + 2 * tile_columns <= columns else columns - column
        count = tile_rows if row + 2 * tile_rows <= rows else rows - row
        at, source = y_start + row * y_row + column, x_start + row * x_row + column * x_column
        following = x_plane - row * x_row if row + count == rows else count * x_row  # the next tile's input
        following = following - column * x_column if column + length == columns else length * x_column
        for axis in range(outer_count):
            size = load(outer, 3 * axis)
            at += place % size * load(outer, 3 * axis + 1)
            source += place % size * load(outer, 3 * axis + 2)
            place //= size
        for plane in range(first_plane, min(first_plane + tile_planes, planes)):
            here, there = at + plane * y_plane, from_offset(x, source + plane * x_plane)
            to = destination(y, here, staging, is_staged)
            if way == _INWARD:
                _turn(to, pitch, there, x_column, length, count, height, group, following)
            elif way == _OUTWARD:
                _turn(there, x_column, to, pitch, count, length, height, group, None)
            elif way == _STRAIGHT:
                for each in range(count):
                    stream(y, here + each * y_row, there, each * x_row, length, width, None)
            else:
                for each in range(count):
                    for element in range(length):
                        move(to, each * pitch + element, there, each * x_row + element * x_column, 1)
            if is_staged:
                for each in range(1 if is_dense else count):
                    run = length * count if is_dense else length
                    stream(y, here + each * y_row, staging, each * pitch, run, width, None)


@dataclass(frozen=True, eq=False)
class _Sides:
    """One side has `length` lines of `count` lanes, and the other `count` rows of `length` elements."""

    lines: Pointer
    line_pitch: Vector
    rows: Pointer
    row_pitch: Vector
    count: Vector
    length: Vector
    following: Vector | None  # if the rows are the input: how far on the next tile's are

    @property
    def is_inward(self) -> bool:
        return self.following is not None


@primitive
def _turn(
    lines: Pointer,
    line_pitch: Vector,
    rows: Pointer,
    row_pitch: Vector,
    count: Vector,
    length: Vector,
    height: int,
    group: int,
    following: Vector | None,
) -> None:
    lines, rows = as_bits(lines, rows)
    sides = _Sides(lines, line_pitch, rows, row_pitch, count, length, following)

    def unless_packed(packed: int) -> None:
        if packed == 1:
            _in_squares(sides, height, group)
        else:
            is_other = (length != packed) | (row_pitch != packed)
            branch(is_other.ir, lambda: unless_packed(packed - 1), lambda: _packed(sides, height, packed))

    unless_packed(_LONGEST_PACKED)


def _packed(sides: _Sides, height: int, length: int) -> None:
    with _steps(0, sides.count, height, sides.count) as first:
        places = [sides.line_pitch * line + first for line in range(length)]
        turn_packed(sides.lines, places, sides.rows, first * length, height, sides.is_inward)


def _in_squares(sides: _Sides, height: int, group: int) -> None:
    """A square has a cache line each way, so that neither side comes back to a line that it has left."""
    line = max(target.CACHE_LINE_BYTES // max(sides.rows.dtype.itemsize, 4), height)
    count, length, across = sides.count, sides.length, lanes(group, group, True)
    with (
        _steps(0, count, line) as top,
        _steps(0, length, line) as left,
        _steps(top, minimum(top + line, count), height, count) as first,
    ):
        starts = [(first + row) * sides.row_pitch for row in range(height)]
        if sides.following is not None:
            # The processor does not take so many rows for streams.
            distance = where(
                top + line < count, line * sides.row_pitch, sides.following - top * sides.row_pitch
            )
            for start in starts:
                prefetch(sides.rows, start + distance + left)
        with _steps(left, minimum(left + line, length), group, length) as column:
            places = [(column + step) * sides.line_pitch + first for step in range(group)]
            turn_groups(
                sides.lines, places, sides.rows, [s + column for s in starts], across, sides.is_inward
            )


@contextmanager
def _steps(start: Operand, stop: Vector, step: int, end: Vector | None = None) -> Iterator[Vector]:
    """A loop over `range(start, stop, step)`. A step that would pass the `end` starts earlier."""
    with counted_loop(((stop - start + (step - 1)) >> (step.bit_length() - 1)).ir) as turn:
        place = Vector(INT64, 1, turn) * step + start
        yield place if end is None else minimum(place, end - step)
