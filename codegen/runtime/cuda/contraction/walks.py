"""How a kernel finds elements: it counts through groups of indices, and each group moves the coordinates.

An access's coordinates are its offset, and then its position in each of its windows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any, TypeAlias

from ..threads.machine import Item, machine
from ..threads.team import Divisor, register
from ..threads.tensors import Tensor, inside
from ..threads.tiles import INT32, Nature, Tile, as_tile, common_shape, constants, literal, where
from .arithmetic import Arithmetic

Coordinates: TypeAlias = Sequence[Tile]
Steps: TypeAlias = tuple[tuple[tuple[Tile, ...], ...], ...]  # by access, coordinate and digit


def shifts(steps: Steps, values: Sequence[Tile]) -> list[Coordinates]:
    """How far the digits' values move each access."""

    def shift(by_digit: Sequence[Tile]) -> Tile:
        terms = (value * step for value, step in zip(values, by_digit, strict=True) if step.constant != 0)
        return sum(terms, literal(0).astype(INT32, Nature.EXACT))

    return [list(map(shift, access)) for access in steps]


def moved(*moves: Coordinates) -> list[Tile]:
    return [sum(parts[1:], parts[0]) for parts in zip(*moves, strict=True)]


@dataclass(frozen=True, eq=False)
class Digit:
    """An index, or several that memory lets merge."""

    extent: Divisor
    # For taps in phases: which of the grid's phases, and the extent in a block that has one tap fewer.
    phases: int | None = None
    fewer: Divisor | None = None

    def extent_in(self, block: Block | None) -> Divisor:
        if block is None or self.phases is None or self.fewer is None:
            return self.extent
        is_short = block.taps[self.phases] < self.extent.value
        pairs = zip(vars(self.fewer).values(), vars(self.extent).values(), strict=True)
        return Divisor(*(None if b is None else where(is_short, a, b) for a, b in pairs))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Walk:
    digits: tuple[Digit, ...]  # the last counts fastest
    steps: Steps
    count: Tile

    def split(self, position: Tile, block: Block | None = None) -> list[Tile]:
        values = []
        for digit in reversed(self.digits[1:]):
            position, value = digit.extent_in(block).divide(position)
            values.append(value)
        return [position, *reversed(values)][: len(self.digits)]

    def at(self, position: Tile, block: Block | None = None) -> list[Coordinates]:
        """How far each access has moved at a position."""
        return shifts(self.steps, self.split(position.astype(self.count.dtype, self.count.nature), block))


@dataclass(frozen=True, eq=False)
class Division:
    """`(remainder * kept_step + tap * tap_step + offset) / divisor`, of `tasks.Phases`."""

    kept_step: Tile
    tap_step: Tile
    offset: Tile
    divisor: Tile
    extent: Tile  # of the taps
    period: Tile
    common: Tile  # the greatest divisor of `tap_step` and `divisor`
    inverse: Tile  # of `tap_step / common`, modulo `period`

    def solve(self, remainder: Tile) -> tuple[Tile, Tile, Tile]:
        """The first tap that divides exactly (`extent` if none does), its quotient, and how many do."""
        rest = remainder * self.kept_step + self.offset
        first = -(rest // self.common) * self.inverse % self.period
        exists = (rest % self.common == 0) & (first < self.extent)
        first = where(exists, first, self.extent)
        start = (rest + first * self.tap_step) // self.divisor
        return first, start, (self.extent - first + self.period - 1) // self.period


@dataclass(frozen=True)
class Block:
    numbers: Sequence[Tile]  # the values of the indices that the planner asked for
    origins: Sequence[Coordinates]  # of each access
    taps: Sequence[Tile]  # in each of the phases


@dataclass(frozen=True, eq=False)
class Grid:
    """What the number of a block says."""

    walk: Walk  # its only access has the asked-for indices, and then the phases' remainders, as coordinates
    divisions: tuple[Division, ...]
    # Its digits are those of `walk`, the first tap and start of each division, and last the number 1.
    origins: Steps

    def block(self) -> Block:
        values = self.walk.split(register("ctaid.x", self.walk.count.dtype))
        (numbers,) = shifts(self.walk.steps, values)
        asked = len(numbers) - len(self.divisions)
        solved = [division.solve(r) for division, r in zip(self.divisions, numbers[asked:], strict=True)]
        values += [value for first, start, _ in solved for value in (first, start)]
        return Block(numbers[:asked], shifts(self.origins, [*values, literal(1)]), [s[2] for s in solved])


@dataclass(frozen=True, eq=False)
class Port:
    """An access, as a kernel makes it: to runs of `lanes` neighbours, `width` at a time."""

    tensor: Tensor | None  # None if its offset is its value
    sizes: tuple[Tile, ...]  # of its windows
    lanes: int = 1
    width: int = 1
    lane_step: Tile | None = None

    @property
    def address(self) -> Item:
        assert self.tensor is not None and self.tensor.address is not None
        return self.tensor.address.items[0]

    def is_inside(self, coordinates: Coordinates, live: Tile) -> Tile:
        return reduce(and_, map(inside, coordinates[1:], self.sizes), live)

    def _offsets(self, coordinates: Coordinates) -> Tile:
        if self.lane_step is None or self.lane_step.constant == 0:
            return coordinates[0]
        return (
            coordinates[0]
            + constants(range(0, self.lanes, self.width), self.lane_step.dtype) * self.lane_step
        )

    def load(self, coordinates: Coordinates, live: Tile) -> Tile:
        """The elements, or zeros where they are not `live`."""
        offsets, tensor = self._offsets(coordinates), self.tensor
        if tensor is None:
            return offsets
        terms, chunks, vectors = shape = common_shape(offsets, live)
        items = [
            item
            for offset, allowed in zip(offsets.spread(shape), live.spread(shape), strict=True)
            for item in machine().load_or_zeros(
                "global", self.address, offset, tensor.dtype, self.width, allowed
            )
        ]
        return Tile(tensor.dtype, (terms, chunks, vectors * self.width), tuple(items)).astype(tensor.working)

    def store(self, coordinates: Coordinates, values: Tile, live: Tile) -> None:
        assert self.tensor is not None
        offsets, dtype = self._offsets(coordinates), self.tensor.dtype
        shape = common_shape(offsets, live)
        items = values.astype(dtype).spread((shape[0], shape[1], self.lanes))
        for k, (offset, allowed) in enumerate(zip(offsets.spread(shape), live.spread(shape), strict=True)):
            vector = items[k * self.width : (k + 1) * self.width]
            machine().store("global", self.address, offset, dtype, vector, allowed)


@dataclass(frozen=True, eq=False)
class Results:
    port: Port
    extras: tuple[Any, ...]  # ports, and values that all outputs share

    def store(self, arithmetic: Arithmetic, places: Sequence[Coordinates], totals: Tile, live: Tile) -> None:
        """Applies the epilogue and stores. `places` has the result's coordinates, then each extra's."""
        own, *others = places
        live = self.port.is_inside(own, as_tile(live))
        extras = [
            extra.load(others.pop(0), live) if isinstance(extra, Port) else extra for extra in self.extras
        ]
        self.port.store(own, arithmetic.finish(totals, extras), live)
