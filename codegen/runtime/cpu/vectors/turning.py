"""Turns a block of rows on its side, so that each row becomes a lane, and back.

The routine is compiled once for each dtype and serves every kernel, which calls it by its address.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import no_type_check

from llvmlite import ir

from .. import target
from ..compiling import compiler
from ..compiling.emit import I64, POINTER, VOID, builder, primitive
from ..compiling.records import branch
from .lanes import Lanes, lanes
from .memory import Pointer, load, prefetch, store
from .vector import INT64, DType, Operand, Vector, as_vector, constant, maximum, minimum, where

_GROUP_BYTES = 16  # every processor shuffles quickly within this many bytes
SPARE_COLUMNS = _GROUP_BYTES // 4 - 1  # a row shorter than a group still moves a whole one
# The tile's address, the first row's, the elements from there to the tensor's end, then as in `Block`.
_ROUTINE_TYPE = ir.FunctionType(VOID, [POINTER, POINTER, I64, I64, I64, I64])


@dataclass(frozen=True, eq=False)
class Block:
    """`count` rows of `length` elements, `pitch` apart, and a tile with `width` lanes for each column."""

    tile: Pointer
    rows: Pointer
    pitch: Vector
    length: Vector
    count: Vector
    width: int
    is_inward: bool


def transposed_in_groups(rows: Sequence[Vector]) -> list[Vector]:
    """Of as many vectors as a group has lanes: transposes the square that each group of lanes makes."""
    group, width = len(rows), rows[0].lanes
    picks = [lane - lane % group + lane % group // 2 + lane % 2 * width for lane in range(width)]
    result = list(rows)
    for _ in range(group.bit_length() - 1):
        result = [
            result[row // 2].shuffle(
                [pick + row % 2 * group // 2 for pick in picks], result[row // 2 + group // 2]
            )
            for row in range(group)
        ]
    return result


def concatenated(pieces: Sequence[Vector]) -> Vector:
    """Their lanes in turn, and then junk up to a power of two."""
    if len(pieces) == 1:
        return pieces[0]
    half = 1 << (len(pieces) - 1).bit_length() - 1
    low, high = concatenated(pieces[:half]), concatenated(pieces[half:])
    return low.shuffle(range(2 * low.lanes), high.shuffle([lane % high.lanes for lane in range(low.lanes)]))


@primitive
def _move_columns(block: Block, first: Vector, height: int, column: Operand, across: Lanes) -> None:
    """A few columns of `height` rows. The last row stands in for those past it."""
    group, tile, rows = across.width, block.tile, block.rows
    starts = [minimum(first + row, block.count - 1) * block.pitch + column for row in range(height)]
    places = [(column + step) * block.width + first for step in range(group)]
    # A block's rows are read side by side, which the processor does not take for one stream.
    for line in range(0, group * height, target.CACHE_LINE_BYTES // rows.dtype.itemsize):
        ahead = (first + block.width) * block.pitch + column * height + line
        prefetch(rows, ahead, not block.is_inward)
    turn_groups(tile, places, rows, starts, across, block.is_inward)


def turn_groups(
    tile: Pointer,
    places: Sequence[Vector],
    rows: Pointer,
    starts: Sequence[Vector],
    across: Lanes,
    is_inward: bool,
) -> None:
    """Between a group of elements at each of the `starts`, and a lane of the vectors at the `places`."""
    height, group = len(starts), across.width
    if is_inward:
        pieces = [load(rows, start, across) for start in starts]
        vectors = transposed_in_groups([concatenated(pieces[row::group]) for row in range(group)])
        for place, vector in zip(places, vectors, strict=True):
            store(tile, place, vector, height)
        return
    vectors = transposed_in_groups([load(tile, place, height) for place in places])
    for row in reversed(range(height)):  # so that the last row overwrites its stand-ins
        piece = vectors[row % group].shuffle(range(row - row % group, row - row % group + group))
        store(rows, starts[row], piece, across)


@primitive
def _move_packed(block: Block, length: int, height: int) -> None:
    """A full block of very short rows with nothing between them, as the channels of pixels are."""
    for first in range(0, block.width, height):
        places = [column * block.width + first for column in range(length)]
        turn_packed(block.tile, places, block.rows, first * length, height, block.is_inward)


def turn_packed(
    tile: Pointer, places: Sequence[Operand], rows: Pointer, start: Operand, height: int, is_inward: bool
) -> None:
    """As `turn_groups`, for rows that follow each other from `start` on."""
    length = len(places)
    lines, parts = (
        [(tile, place) for place in places],
        [(rows, start + part * height) for part in range(length)],
    )
    sources, targets = (parts, lines) if is_inward else (lines, parts)
    step = length if is_inward else height
    order = sorted(range(length * height), key=lambda element: element % step)
    joined = concatenated([load(*source, height) for source in sources])
    for part, (tensor, offset) in enumerate(targets):
        store(tensor, offset, joined.shuffle(order[part * height : (part + 1) * height]), height)


def turned_shape(itemsize: int) -> tuple[int, int]:
    """How many rows are turned at a time, and how many elements of each."""
    return target.REGISTER_BYTES // max(itemsize, 4), _GROUP_BYTES // max(itemsize, 4)


@no_type_check  # Numba types a kernel
def turn(block, length, count, is_packed, height, group):
    if is_packed & (length == 1):
        _move_packed(block, 1, height)
    elif is_packed & (length == 2):
        _move_packed(block, 2, height)
    elif is_packed & (length == 3):
        _move_packed(block, 3, height)
    elif is_packed & (length == 4):
        _move_packed(block, 4, height)
    elif length < group:
        for first in range(0, count, height):
            _move_columns(block, first, height, 0, lanes(group, length))
    else:
        whole = lanes(group, group, True)
        for first in range(0, count, height):
            for column in range(0, length - group, group):
                _move_columns(block, first, height, column, whole)
            _move_columns(block, first, height, length - group, whole)  # some of them again


def tile_dtype(dtype: DType, real: DType) -> DType:
    return dtype if dtype.kind in "biu" else real


@cache
def routine(dtype: DType, real: DType, width: int, is_inward: bool) -> compiler.Code:
    """The address that `turn_in` or `turn_out` needs."""
    held = tile_dtype(dtype, real)
    most, group = turned_shape(held.itemsize)
    height = min(most, width)

    def emit(tile: ir.Value, rows: ir.Value, *words: ir.Value) -> None:
        room, pitch, length, count = (Vector(INT64, 1, word) for word in words)
        pointers = Pointer(held, real, tile, room), Pointer(dtype, real, rows, room)
        block = Block(*pointers, pitch, length, count, width, is_inward)
        is_packed = (pitch == length) & (count == width)
        # Every lane of a tile is filled, since arithmetic on stale bits can be very slow.
        moved = constant(width, INT64) if is_inward else count
        compiler.inline(turn, block, length, moved, is_packed, height, group)
        builder().ret_void()

    return compiler.specialise(turn, (dtype, real, width, is_inward), _ROUTINE_TYPE, emit)


@primitive
def turn_rows(
    address: Vector,
    tile: Pointer,
    place: Operand,
    tensor: Pointer,
    offset: Operand,
    pitch: Operand,
    length: Operand,
    of: Lanes,
) -> None:
    """Moves a row for each lane in use between a tensor and a tile, whichever way the routine goes.

    Rows past the end of the tensor are left out. The tile needs `SPARE_COLUMNS` after those in use.
    """
    room, step, size = tensor.size - offset, as_vector(pitch, INT64), as_vector(length, INT64)
    fits = (of.count - 1) * step + size <= room
    count = branch(fits.ir, lambda: of.count, lambda: (room - size) // maximum(step, 1) + 1)
    with builder().if_then((where(size > 0, count, 0) > 0).ir):
        function = builder().inttoptr(address.ir, _ROUTINE_TYPE.as_pointer())
        builder().call(function, [tile.at(place), tensor.at(offset), room.ir, step.ir, size.ir, count.ir])
