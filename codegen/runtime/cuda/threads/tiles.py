"""Tiles: the few numbers that one thread holds for one value of the math.

A tile has three axes, and broadcasts as an array does. Whatever is constant is folded here, while the
kernel is compiled, so a flag that is off or a window tap that is never inside costs nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from . import twins
from .machine import DType, Item, is_constant, machine

Shape: TypeAlias = tuple[int, int, int]
# The axes: terms of a reduction; outputs that lie far apart; neighbours in memory.
TERMS, CHUNKS, LANES = range(3)
SCALAR: Shape = (1, 1, 1)
BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)

_GROWING = ("add", "sub", "mul", "neg", "abs", "quotient")


class Nature(IntEnum):
    """Ordered so that an operation has the greatest nature among its operands."""

    LITERAL = 0  # takes the dtype of the operand beside it
    EXACT = 1  # index arithmetic, which the plan has made wide enough never to overflow
    PLAIN = 2
    UNBOUNDED = 3  # an index from a tensor: compared as it is, but widened before any arithmetic


def _operator(operation: str, *, swapped: bool = False) -> Callable[[Tile, Operand], Tile]:
    def method(self: Tile, other: Operand) -> Tile:
        return apply(operation, other, self) if swapped else apply(operation, self, other)

    return method


def _both_ways(function: Callable[[Operand, Operand], Tile]) -> tuple[Callable[[Tile, Operand], Tile], ...]:
    return (lambda self, other: function(self, other)), (lambda self, other: function(other, self))


def floor_divide(dividend: Operand, divisor: Operand) -> Tile:
    return divide_whole(dividend, divisor)[0]


def modulo(dividend: Operand, divisor: Operand) -> Tile:
    return divide_whole(dividend, divisor)[1]


def power(base: Operand, exponent: Operand) -> Tile:
    count = as_tile(exponent).constant if as_tile(exponent).dtype.kind in "iu" else None
    base, exponent = promote(base, exponent)
    result = literal(1).astype(base.dtype)
    if count is not None and 0 <= count <= (4 if base.dtype.kind == "f" else 64):
        for step in range(count):
            result = result * base if step else base
        return result
    if base.dtype.kind == "f":
        return apply("pow", base, exponent)
    for _ in range(8 * exponent.dtype.itemsize):
        result = where(exponent & 1 != 0, result * base, result)
        base, exponent = base * base, exponent >> 1
    return result


@dataclass(frozen=True, eq=False)
class Tile:
    dtype: DType
    shape: Shape
    items: tuple[Item, ...]  # row-major
    nature: Nature = Nature.PLAIN

    __array_ufunc__ = None

    @property
    def constant(self) -> Any:
        """Its value, if that is one number known when the kernel is compiled. Otherwise None."""
        return self.items[0].item() if self.shape == SCALAR and is_constant(self.items[0]) else None

    def spread(self, shape: Shape) -> Sequence[Item]:
        """Its items, broadcast to `shape`."""
        return self.items if shape == self.shape else [self.items[k] for k in _sources(self.shape, shape)]

    def broadcast(self, shape: Shape) -> Tile:
        return Tile(self.dtype, shape, tuple(self.spread(shape)), self.nature)

    def take(self, axis: int, which: slice) -> Tile:
        chosen = _positions(self.shape)[(slice(None),) * axis + (which,)]
        return Tile(self.dtype, chosen.shape, tuple(self.items[k] for k in chosen.flat), self.nature)

    def map(self, function: Callable[[Item], Item]) -> Tile:
        return Tile(self.dtype, self.shape, tuple(map(function, self.items)), self.nature)

    def astype(self, dtype: DType, nature: Nature = Nature.PLAIN) -> Tile:
        def convert(item: Item) -> Item:
            return (twins if is_constant(item) else machine()).convert(item, self.dtype, dtype)

        return Tile(dtype, self.shape, self.items if dtype == self.dtype else self.map(convert).items, nature)

    def __bool__(self) -> bool:
        raise TypeError("a kernel cannot branch on a tile")

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __and__, __rand__ = _operator("and"), _operator("and", swapped=True)
    __or__, __ror__ = _operator("or"), _operator("or", swapped=True)
    __rshift__ = _operator("shift_right")
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __floordiv__, __rfloordiv__ = _both_ways(floor_divide)
    __mod__, __rmod__ = _both_ways(modulo)
    __pow__, __rpow__ = _both_ways(power)

    def __eq__(self, other: Operand) -> Tile:  # type: ignore[override]
        return apply("eq", self, other)

    def __ne__(self, other: Operand) -> Tile:  # type: ignore[override]
        return apply("ne", self, other)

    def __neg__(self) -> Tile:
        return apply("neg", self)

    def __invert__(self) -> Tile:
        return apply("xor", self, True)


class Count(Tile):
    """A number that all threads share, for `range`."""

    def __index__(self) -> int:
        return int(np.ravel(self.items[0])[0])


Operand: TypeAlias = Tile | bool | int | float


@dataclass(frozen=True)
class Cast:
    """A dtype, as a kernel's argument. Calling it converts."""

    dtype: DType

    def __call__(self, value: Operand) -> Tile:
        return as_tile(value).astype(self.dtype)


@cache
def _positions(shape: Shape) -> Any:
    return np.arange(shape[0] * shape[1] * shape[2]).reshape(shape)


@cache
def _sources(shape: Shape, target: Shape) -> tuple[int, ...]:
    return tuple(np.broadcast_to(_positions(shape), target).ravel().tolist())


def common_shape(*tiles: Tile) -> Shape:
    terms, chunks, lanes = map(max, zip(SCALAR, *(tile.shape for tile in tiles), strict=True))
    return terms, chunks, lanes


def along(axis: int, length: int) -> Shape:
    terms, chunks, lanes = (length if k == axis else 1 for k in range(3))
    return terms, chunks, lanes


def constants(values: Iterable[Any], dtype: DType, axis: int = LANES, nature: Nature = Nature.EXACT) -> Tile:
    items = tuple(dtype.type(value) for value in values)
    return Tile(dtype, along(axis, len(items)), items, nature)


def concatenate(tiles: Sequence[Tile], axis: int) -> Tile:
    """Tiles of one shape and dtype, end to end."""
    first, items = tiles[0], [item for tile in tiles for item in tile.items]
    order = np.concatenate([_positions(first.shape) + k * len(first.items) for k in range(len(tiles))], axis)
    return Tile(first.dtype, order.shape, tuple(items[k] for k in order.flat), first.nature)


def literal(value: bool | int | float) -> Tile:
    item = np.asarray(value)[()]
    return Tile(item.dtype, SCALAR, (item,), Nature.LITERAL)


def as_tile(value: Operand) -> Tile:
    return value if isinstance(value, Tile) else literal(value)


def variable(tile: Tile, shape: Shape) -> Tile:
    """The tile with no constant items. What a loop carries must have the same form at every turn."""
    items = (machine().convert(item, tile.dtype, tile.dtype) for item in tile.spread(shape))
    return Tile(tile.dtype, shape, tuple(items))


def promote(*operands: Operand) -> list[Tile]:
    """The operands in one dtype, by NumPy's rules."""
    tiles = [as_tile(operand) for operand in operands]
    firm = [tile for tile in tiles if tile.nature is not Nature.LITERAL] or tiles
    dtype, nature = np.result_type(*(tile.dtype for tile in firm)), max(tile.nature for tile in tiles)
    for tile in tiles:
        if tile.nature is Nature.LITERAL and not _holds(dtype, tile):
            dtype = np.result_type(dtype, tile.dtype)
    return [tile.astype(dtype, nature) for tile in tiles]


def _holds(dtype: DType, number: Tile) -> bool:
    if dtype.kind in "fc" or number.dtype.kind == "b":
        return True
    if dtype.kind == "b" or number.dtype.kind == "f":
        return False
    return number.constant is None or np.iinfo(dtype).min <= number.constant <= np.iinfo(dtype).max


def _shortcut(operation: str, dtype: DType, operands: Sequence[Item]) -> Item | None:
    """The result, where one constant operand decides it."""
    if operation == "select":
        return operands[1 if operands[0] else 2] if is_constant(operands[0]) else None
    if dtype.kind not in "biu" or len(operands) != 2:
        return None
    commutes = operation in ("add", "mul", "and", "or")
    for other, known in (operands, operands[::-1]) if commutes else (operands,):
        if not is_constant(known):
            continue
        if known == 0 and operation in ("mul", "and", "add", "sub", "or", "shift_right"):
            return known if operation in ("mul", "and") else other
        if known == 1 and (operation in ("mul", "quotient") or dtype.kind == "b" and commutes):
            return known if operation in ("or", "add") else other
    return None


def _elementwise(operation: str, dtype: DType, nature: Nature, tiles: Sequence[Tile]) -> Tile:
    def compute(*operands: Item) -> Item:
        if all(map(is_constant, operands)):
            return twins.apply(operation, dtype, *operands)
        decided = _shortcut(operation, dtype, operands)
        if decided is not None:
            return decided
        return machine().apply(operation, dtype, *operands, exact=nature is Nature.EXACT)

    shape = common_shape(*tiles)
    items = tuple(map(compute, *(tile.spread(shape) for tile in tiles)))
    if operation in twins.COMPARISONS:
        dtype, nature = BOOL, Nature.PLAIN
    if dtype == BOOL and all(is_constant(item) and item == items[0] for item in items):
        shape, items = SCALAR, items[:1]
    return Tile(dtype, shape, items, nature)


def apply(operation: str, *operands: Operand) -> Tile:
    tiles = promote(*operands)
    if tiles[0].nature is Nature.UNBOUNDED and operation in _GROWING:
        tiles = [tile.astype(INT64) for tile in tiles]
    return _elementwise(operation, tiles[0].dtype, tiles[0].nature, tiles)


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Tile:
    condition, (if_true, if_false) = as_tile(condition), promote(if_true, if_false)
    if condition.constant is not None:
        return if_true if condition.constant else if_false
    return _elementwise("select", if_true.dtype, if_true.nature, [condition, if_true, if_false])


def shuffled(tile: Tile, distance: int) -> Tile:
    """The tile of the thread in this warp whose number is this thread's xor `distance`."""
    return tile.map(lambda item: machine().shuffle(item, tile.dtype, distance))


def unsigned(tile: Tile) -> Tile:
    return tile.astype(np.dtype(f"u{tile.dtype.itemsize}"))


def divide_whole(dividend: Operand, divisor: Operand) -> tuple[Tile, Tile]:
    """NumPy's `divmod`: the remainder has the divisor's sign, and integers divided by zero give zero."""
    a, b = promote(dividend, divisor)
    if a.dtype.kind == "f":
        remainder = apply("fmod", a, b)
        quotient = apply("floor", (a - remainder) / b + 0.5)
        # Past 2 ** 22 there may be no room for that half, and no need of it.
        quotient = where(apply("abs", quotient) < 2.0**22, quotient, apply("floor", (a - remainder) / b))
        by_zero = a / b, remainder
    elif b.constant is not None and b.constant > 0 and b.constant.bit_count() == 1:
        return a >> (b.constant.bit_length() - 1), a & (b.constant - 1)
    else:
        quotient = apply("quotient", a, where(b == 0, 1, b))
        remainder = a - quotient * b
        by_zero = b, b
    crossed = (remainder != 0) & ((remainder < 0) != (b < 0))
    quotient, remainder = where(crossed, quotient - 1, quotient), where(crossed, remainder + b, remainder)
    return where(b == 0, by_zero[0], quotient), where(b == 0, by_zero[1], remainder)
