"""How a block multiplies what lies in its shared memory: in registers, or on tensor cores."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import and_
from typing import TypeVar

from ..threads.machine import VECTOR_BYTES, WARP, DType, Item, machine
from ..threads.team import register
from ..threads.tiles import CHUNKS, INT32, LANES, Operand, Shape, Tile, along, as_tile, constants, literal
from .arithmetic import Arithmetic

Number = TypeVar("Number", int, Tile)
_TRUE = literal(True).items[0]
_HEAD_START = 3  # the last depth whose loads come before the next step's copies
_MATRIX = 16  # the side of what a warp loads at once for tensor cores


@dataclass(frozen=True)
class Panel:
    """A matrix in shared memory, whose lines lie `pitch` apart. Its side is a block's rows or columns."""

    address: Item
    dtype: DType
    start: Tile
    pitch: int
    is_along_depth: bool  # whether a line is one position of the side at all depths
    mask: Panel | None = None  # holds 1 for each element that is not left out

    def offset(self, side: Operand, depth: Operand) -> Tile:
        line, place = (side, depth) if self.is_along_depth else (depth, side)
        return self.start + as_tile(line) * self.pitch + place

    def at(self, side: Tile, depth: Operand = 0) -> Panel:
        """The same from a thread's own corner, so that all further offsets are constants."""
        mask = self.mask and self.mask.at(side, depth)
        return Panel(
            self.address, self.dtype, self.offset(side, depth), self.pitch, self.is_along_depth, mask
        )

    def load(self, offsets: Tile, count: int) -> list[Item]:
        loads = (machine().load("shared", self.address, k, self.dtype, count, _TRUE) for k in offsets.items)
        return [item for items in loads for item in items]

    def store(self, offset: Item, items: Sequence[Item]) -> None:
        machine().store("shared", self.address, offset, self.dtype, items, _TRUE)


@dataclass(frozen=True)
class Core:
    """A block's tile of outputs, and the share of it that each thread or warp keeps in registers."""

    rows: int
    columns: int
    own_rows: int
    own_columns: int
    depth: int  # of a step
    stages: int  # how many steps shared memory holds

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.own_rows * self.own_columns)

    @property
    def shape(self) -> Shape:
        """Of a thread's totals."""
        return 1, self.own_rows, self.own_columns

    def multiply(
        self, arithmetic: Arithmetic, totals: Tile, panels: Sequence[Panel], meanwhile: Callable[[], None]
    ) -> Tile:
        """Takes in one step's terms. `meanwhile` is called once the first are on their way to registers."""
        sides = []
        for side, (panel, axis) in enumerate(zip(panels, (CHUNKS, LANES), strict=True)):
            first, others = self._positions(side, panel.dtype)
            sides.append((others, panel.at(first), axis))
        for depth in range(self.depth):
            elements = [_line(panel, others, depth, axis) for others, panel, axis in sides]
            masks = (_line(p.mask, others, depth, axis) != 0 for others, p, axis in sides if p.mask)
            totals = arithmetic.add(totals, elements, reduce(and_, masks, literal(True)))
            if depth == _HEAD_START:
                meanwhile()
        return totals

    def put(self, totals: Tile, board: Panel) -> None:
        """Leaves the totals on a board whose lines are rows."""
        (row, rows), (column, columns) = (self._positions(side, board.dtype) for side in range(2))
        board, run = board.at(row, column), _run(board.dtype)
        for (i, down), j in product(enumerate(rows), range(0, self.own_columns, run)):
            first = i * self.own_columns + j
            board.store(board.offset(down, columns[j]).items[0], totals.items[first : first + run])

    def place(self, number: Tile, dtype: DType) -> list[Tile]:
        """The row and column of one of a thread's totals."""
        own = enumerate(self._own(number))
        return [self._positions(side, dtype)[0] + self._distance(side, k, dtype) for side, k in own]

    def lines(self, side: int) -> list[list[int]]:
        """The numbers of a thread's totals, row by row or column by column."""
        found: dict[int, list[int]] = {}
        for number in range(math.prod(self.shape)):
            found.setdefault(self._own(number)[side], []).append(number)
        return list(found.values())

    def _own(self, number: Number) -> tuple[Number, Number]:
        return number // self.own_columns, number % self.own_columns

    @property
    def _counts(self) -> tuple[int, int]:
        return self.rows // self.own_rows, self.columns // self.own_columns

    def _distance(self, side: int, number: Number, dtype: DType) -> Number:
        run = _run(dtype)
        return number // run * run * self._counts[side] + number % run

    def _positions(self, side: int, dtype: DType) -> tuple[Tile, list[int]]:
        """A thread's first row or column, and how far from it each of its own is.

        A warp is 4 x 8 threads if it can be, in squares of four. Shared memory then serves a 128-bit load
        of either operand in two cycles, rather than four.
        """
        counts = self._counts
        across = max(min(8, counts[1]), WARP // counts[0])
        lane, warp, warps = register("tid.x") % WARP, register("tid.x") // WARP, counts[1] // across
        if side:
            place = warp % warps * across + lane // 2 % across
        else:
            place = warp // warps * (WARP // across) + lane // (2 * across) * 2 + lane % 2
        own = self.own_columns if side else self.own_rows
        return place * _run(dtype), [self._distance(side, k, dtype) for k in range(own)]


def _run(dtype: DType) -> int:
    return VECTOR_BYTES // dtype.itemsize


def _line(panel: Panel, positions: Sequence[int], depth: int, axis: int) -> Tile:
    """The elements at the positions, which come in whole vectors."""
    run = _run(panel.dtype)
    items = panel.load(panel.offset(constants(positions[::run], INT32), depth), run)
    return Tile(panel.dtype, along(axis, len(positions)), tuple(items))


@dataclass(frozen=True)
class TensorCore(Core):
    """For sums of products of 16-bit floats. The own rows and columns are a warp's."""

    @property
    def threads(self) -> int:
        return super().threads * WARP

    @property
    def shape(self) -> Shape:
        return self.own_rows // _MATRIX, self.own_columns // 8, 4

    def multiply(
        self, arithmetic: Arithmetic, totals: Tile, panels: Sequence[Panel], meanwhile: Callable[[], None]
    ) -> Tile:
        sums = [totals.items[k : k + 4] for k in range(0, len(totals.items), 4)]
        named = [self._named(side, panel) for side, panel in enumerate(panels)]

        def load(depth: int) -> list[list[Sequence[Item]]]:
            return [
                [
                    machine().load_matrices(
                        p.address, p.offset(k, depth).items[0], p.dtype, not p.is_along_depth
                    )
                    for k in range(0, own, _MATRIX)
                ]
                for p, own in zip(named, (self.own_rows, self.own_columns), strict=True)
            ]

        loaded = load(0)
        for depth in range(_MATRIX, self.depth + 1, _MATRIX):
            lefts, rights = loaded
            if depth < self.depth:
                loaded = load(depth)
            halves = [half for right in rights for half in (right[:2], right[2:])]
            sums = [
                tuple(machine().multiply_matrices(panels[0].dtype, left, right, so_far))
                for (left, right), so_far in zip(product(lefts, halves), sums, strict=True)
            ]
            if depth == _MATRIX:
                meanwhile()
        return Tile(totals.dtype, totals.shape, tuple(item for four in sums for item in four))

    def put(self, totals: Tile, board: Panel) -> None:
        board = board.at(*self._first)
        for k in range(0, len(totals.items), 2):
            board.store(board.offset(*self._own(k)).items[0], totals.items[k : k + 2])

    def place(self, number: Tile, dtype: DType) -> list[Tile]:
        return [first + distance for first, distance in zip(self._first, self._own(number), strict=True)]

    @property
    def _first(self) -> tuple[Tile, Tile]:
        lane = register("tid.x") % WARP
        return self._corner(0) + lane // 4, self._corner(1) + lane % 4 * 2

    def _own(self, number: Number) -> tuple[Number, Number]:
        """Of each 16 x 8 product, a thread has two neighbours in one row and the two 8 rows below."""
        matrix, across = number // 4, self.shape[1]
        return matrix // across * _MATRIX + number // 2 % 2 * 8, matrix % across * 8 + number % 2

    def _corner(self, side: int) -> Tile:
        warp, across = register("tid.x") // WARP, self.columns // self.own_columns
        return warp % across * self.own_columns if side else warp // across * self.own_rows

    def _named(self, side: int, panel: Panel) -> Panel:
        """From the line that this thread names, so that matrices come in the order that a product takes."""
        lane = register("tid.x") % WARP
        line, first, second = lane % 8, lane // 8 % 2 * 8, lane // 16 * 8
        position, depth = (second, first) if side else (first, second)
        position += self._corner(side)
        return panel.at(position + line, depth) if panel.is_along_depth else panel.at(position, depth + line)
