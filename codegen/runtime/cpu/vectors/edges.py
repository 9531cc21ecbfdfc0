"""Loads at the ends of an axis whose positions are clamped to it, or wrap around it, as a stencil's do."""

from typing import Any

from ..compiling.emit import primitive
from ..compiling.records import branch
from .lanes import Lanes, inside, lane_numbers
from .memory import Pointer, one_by_one, peek
from .values import where
from .vector import INT32, INT64, Operand, as_vector, maximum, minimum


@primitive
def clamped(tensor: Pointer, row: Operand, first: Operand, size: Operand, of: Lanes) -> Any:
    """Peeks at `row + min(max(first + lane, 0), size - 1)`."""
    is_low = lane_numbers(of.width) < (-minimum(maximum(as_vector(first, INT64), -of.width), 0)).astype(INT32)
    end = where(is_low, peek(tensor, row), peek(tensor, row + size - 1))
    return where(inside(first, size, of), peek(tensor, row + first, of.width), end)


@primitive
def wrapped(tensor: Pointer, row: Operand, first: Operand, size: Operand, of: Lanes) -> Any:
    """Peeks at `row + (first + lane) % size`."""
    start = where(first < 0, first + size, first)

    def once() -> Any:
        before, after = (peek(tensor, row + place, of.width) for place in (start, start - size))
        return where(inside(start, size, of), before, after)

    def often() -> Any:
        return tensor.decode(one_by_one(tensor, of.width, lambda lane: (lane + first) % size + row))

    return branch(((start >= 0) & (start + of.count <= 2 * size)).ir, once, often)
