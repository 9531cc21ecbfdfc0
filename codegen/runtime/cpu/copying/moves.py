"""What both kernels do with elements. A large output is put together in scratch, and streamed from there."""

from dataclasses import replace

from ...device import Buffer
from .. import target
from ..compiling.emit import builder, counted_loop, primitive
from ..vectors.lanes import lanes
from ..vectors.memory import Pointer, fetch_ahead, move
from ..vectors.vector import INT64, Operand, Vector, minimum


def is_streamed(y: Buffer) -> bool:
    return target.is_streamed(y.nbytes)


def line_width(y: Buffer) -> int:
    """How many elements to move at a time: whole cache lines."""
    return max(2 * target.REGISTER_BYTES, target.CACHE_LINE_BYTES) // max(y.dtype.itemsize, 2)


@primitive
def destination(y: Pointer, at: Vector, staging: Pointer, is_staged: Vector) -> Pointer:
    """Where to put together what belongs in `y` from `at` on."""
    address = builder().select((is_staged != 0).ir, staging.address, y.at(at))
    return replace(y, address=address, is_streamed=None)


@primitive
def stream(
    y: Pointer, at: Vector, x: Pointer, source: Operand, length: Vector, width: int, ahead: Pointer | None
) -> None:
    """Copies a run, and fetches as much of `ahead`. Only the vectors at its ends go through the cache."""
    head = minimum(-at & (width - 1), length)
    move(y, at, x, source, lanes(width, head))
    with counted_loop(((length - head) // width).ir) as turn:
        column = Vector(INT64, 1, turn) * width + head
        if ahead is not None:
            fetch_ahead(ahead, column, width)
        move(y, at + column, x, source + column, width)
    tail = (length - head) & (width - 1)
    move(y, at + length - tail, x, source + length - tail, lanes(width, tail))


@primitive
def from_offset(tensor: Pointer, offset: Operand) -> Pointer:
    return replace(tensor, address=tensor.at(offset), size=tensor.size - offset)
