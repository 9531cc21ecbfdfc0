"""The kernel for contractions too thin for tiles, such as depthwise convolutions and products with a vector.

A thread takes a small *box* of outputs and terms, unrolled, straight from global memory, and loads each
element of the box once. With one operand, the same kernel merges parts and repacks arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from ..threads.accumulators import tree
from ..threads.machine import WARP, Item, machine
from ..threads.team import register
from ..threads.tiles import BOOL, CHUNKS, INT32, Tile, constants, literal, shuffled, where
from .arithmetic import Arithmetic, repeat
from .cores import Panel
from .mending import count_to_mend, exact_total
from .walks import Coordinates, Grid, Port, Results, Steps, Walk, moved, shifts

Point = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Gather:
    """How an operand moves along each axis of the box."""

    port: Port
    steps: tuple[Tile, ...]
    window_steps: tuple[Point, ...]  # by window
    bare: tuple[bool, ...]  # whether the axis moves it other than through a window
    lane: int | None  # the axis that its vectors lie along

    def at(self, point: Sequence[Tile]) -> Coordinates:
        """How far it has moved at a point of the box that is known only at run time."""
        rows = (self.steps, *(tuple(map(literal, steps)) for steps in self.window_steps))
        return shifts((rows,), point)[0]

    def load(
        self, origin: Coordinates, points: Sequence[Point], live: Tile, zeros: bool
    ) -> list[tuple[Item, Item]]:
        """The element at each point, and whether it counts. With `zeros`, all count, but some are zero."""
        loaded: dict[tuple[Point, Point], tuple[Tile, Tile]] = {}
        found = []
        for point in points:
            lane = 0 if self.lane is None else point[self.lane] % self.port.lanes
            first = tuple(value - lane * (axis == self.lane) for axis, value in enumerate(point))
            slides = tuple(sum(map(math.prod, zip(first, steps, strict=True))) for steps in self.window_steps)
            key = slides, tuple(value for value, is_bare in zip(first, self.bare, strict=True) if is_bare)
            if key not in loaded:
                shift = sum(
                    (step * value for step, value in zip(self.steps, first, strict=True) if value), literal(0)
                )
                coordinates = moved(origin, [shift, *map(literal, slides)])
                counts = self.port.is_inside(coordinates, live)
                loaded[key] = self.port.load(coordinates, counts), literal(True) if zeros else counts
            values, counts = loaded[key]
            found.append((values.items[lane], counts.items[0]))
        return found


@dataclass(frozen=True, eq=False)
class Direct:
    """A block is teams of `members` rows of `width` threads. A column's threads share a box of outputs."""

    arithmetic: Arithmetic
    threads: int
    width: int
    members: int
    grid: Grid  # says which boxes of outputs a block has, and which part of the depth
    outputs: Point  # the sizes of the box's kept axes; the last has the results' lanes
    terms: Point
    kept: Walk  # from box to box
    depth: Walk
    operands: tuple[Gather, ...]
    steps: Tile  # in a part
    turns: int  # boxes of terms at each step
    chain: int | None
    mends: bool
    within: Steps  # the box's outputs, for the results
    results: Results

    def run(self) -> None:
        block, thread = self.grid.block(), register("tid.x")
        number, part = block.numbers
        member = thread // self.width % self.members
        column = thread // (self.width * self.members) * self.width + thread % self.width
        box = number * (self.threads // self.members) + column
        exists = box < self.kept.count
        origins = list(map(moved, block.origins, self.kept.at(where(exists, box, 0))))
        shape = 1, 1, math.prod(self.outputs)

        def position(turn: Tile) -> Tile:
            return (part * self.steps * self.turns + turn) * self.members + member

        def take(step: Tile, totals: Tile) -> Tile:
            for turn in range(self.turns):
                totals = self._add(totals, origins, position(step * self.turns + turn))
            return totals

        totals = self.arithmetic.nothing(shape)
        if self.operands:
            totals = self.arithmetic.reduce(self.steps, shape, self.chain, take)
            totals = self._across_members(self._mended(totals, origins, position) if self.mends else totals)
        lanes = self.results.port.lanes
        points = list(product(*map(range, self.outputs)))[::lanes]
        digits = [constants(values, box.dtype, CHUNKS) for values in zip(*points, strict=True)]
        places = list(map(moved, origins[len(self.operands) :], shifts(self.within, digits)))
        places = [[position.broadcast((1, len(points), 1)) for position in place] for place in places]
        totals = replace(totals, shape=(1, len(points), lanes))
        self.results.store(self.arithmetic, places, totals, exists & (member == 0))

    def _add(self, totals: Tile, origins: Sequence[Coordinates], position: Tile) -> Tile:
        points = [
            kept + term
            for term in product(*map(range, self.terms))
            for kept in product(*map(range, self.outputs))
        ]
        live, zeros = position < self.depth.count, self.arithmetic.ignores_zeros
        found = [
            operand.load(moved(origin, shift), points, live, zeros)
            for operand, origin, shift in zip(self.operands, origins, self.depth.at(position), strict=False)
        ]
        count = len(totals.items)
        for first in range(0, len(points), count):
            elements, counts = [], literal(True)
            for pairs in found:
                items, flags = zip(*pairs[first : first + count], strict=True)
                elements.append(replace(totals, items=items))
                counts &= Tile(BOOL, totals.shape, flags)
            totals = self.arithmetic.add(totals, elements, counts)
        return totals

    def _mended(self, totals: Tile, origins: Sequence[Coordinates], position: Callable[[Tile], Tile]) -> Tile:
        size, ports = math.prod(self.terms), [operand.port for operand in self.operands]

        def mend(output: Tile, totals: Tile) -> Tile:
            def find(term: Tile) -> tuple[list[Coordinates], Tile]:
                cell, point = (
                    position(term // size),
                    _digits(output, self.outputs) + _digits(term, self.terms),
                )
                moves = zip(origins, self.depth.at(cell), self.operands, strict=False)
                return [moved(*move, operand.at(point)) for *move, operand in moves], cell < self.depth.count

            exact = exact_total(self.arithmetic, ports, self.steps * (self.turns * size), find)
            return where(output == constants(range(len(totals.items)), INT32), exact, totals)

        count = count_to_mend(totals, ([number] for number in range(len(totals.items))))
        return repeat(count.astype(self.steps.dtype), totals, mend)

    def _across_members(self, totals: Tile) -> Tile:
        """The first member ends with the totals of all."""
        team, distance = self.width * self.members, self.width
        while distance < min(team, WARP):
            totals = self.arithmetic.merge(totals, shuffled(totals, distance))
            distance *= 2
        if team <= WARP:
            return totals
        thread, count = register("tid.x"), len(totals.items)
        board = Panel(machine().shared_memory(0), totals.dtype, literal(0), self.threads, True)
        places = board.offset(constants(range(count), INT32), thread)
        for place, item in zip(places.items, totals.items, strict=True):
            board.store(place, [item])
        machine().barrier()
        first = places - thread % team // WARP * WARP
        warps = [replace(totals, items=tuple(board.load(first + k, 1))) for k in range(0, team, WARP)]
        return tree(warps, self.arithmetic.merge)


def _digits(number: Tile, sizes: Point) -> list[Tile]:
    return [number // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]


def direct_contraction(job: Direct) -> None:
    job.run()
