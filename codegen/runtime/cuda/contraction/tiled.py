"""The kernel for contractions with many rows and columns: an implicit matrix product.

Each step's share of the operands is gathered into shared memory a few steps ahead of its use. The totals
leave through shared memory too, so that the epilogue and the stores run along the result's own lines.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from ..threads.machine import VECTOR_BYTES, DType, Item, machine
from ..threads.team import Divisor, register
from ..threads.tiles import (
    CHUNKS,
    INT32,
    SCALAR,
    TERMS,
    Nature,
    Tile,
    apply,
    common_shape,
    constants,
    literal,
    where,
)
from .arithmetic import Arithmetic, for_each
from .cores import Core, Panel, TensorCore
from .mending import count_to_mend, exact_total
from .walks import Block, Coordinates, Grid, Port, Results, Walk, moved

Store: TypeAlias = tuple[Panel, Item, Sequence[Item]]
_ROWS_AT_ONCE = 4  # whose epilogue a thread has under way


@dataclass(frozen=True)
class Route:
    """How one operand's share of a step reaches shared memory."""

    dtype: DType  # that it has there
    side: int
    depth: int
    runs_along_depth: bool  # as neighbouring threads, and the elements of one copy, do
    run: int  # the elements of one copy
    across: int  # how many threads are neighbours
    lies_along_depth: bool  # in shared memory
    has_whole_steps: bool  # whether only the last digit of the depth changes within a step
    is_masked: bool

    @property
    def pitch(self) -> int:
        """One vector more than a line, so that consecutive lines start in different banks."""
        return (self.depth if self.lies_along_depth else self.side) + VECTOR_BYTES // self.dtype.itemsize

    @property
    def size(self) -> int:
        return self.pitch * (self.side if self.lies_along_depth else self.depth)

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize * (1 + self.is_masked)

    def slots(self, threads: int) -> tuple[range, range]:
        """Where a thread's copies lie from its first: along the side, and along the depth."""
        near, far = self.across * self.run, threads // self.across
        steps = (far, near) if self.runs_along_depth else (near, far)
        return range(0, self.side, steps[0]), range(0, self.depth, steps[1])


@dataclass(frozen=True, eq=False)
class Stream:
    route: Route
    port: Port
    side: Walk
    depth: Walk

    def panel(self, skip: int, stage: Tile) -> Panel:
        route = self.route
        start = stage * (route.bytes // route.dtype.itemsize)
        panel = Panel(machine().shared_memory(skip), route.dtype, start, route.pitch, route.lies_along_depth)
        return replace(panel, mask=replace(panel, start=start + route.size)) if route.is_masked else panel

    def copier(
        self, threads: int, block: Block, origin: Coordinates, first: Tile, end: Tile
    ) -> Callable[[Panel, Tile], list[Store]]:
        """What starts the copies of a step, for the side from `first` and the depths before `end`."""
        route, thread = self.route, register("tid.x")
        near, far = thread % route.across * route.run, thread // route.across
        side, depth = (far, near) if route.runs_along_depth else (near, far)
        sides, depths = (
            constants(s, INT32, axis) for s, axis in zip(route.slots(threads), (CHUNKS, TERMS), strict=True)
        )
        # Past the last row or column, any elements will do: nothing that comes of them is stored.
        positions = first + side + sides
        fixed = moved(origin, *self.side.at(where(positions < self.side.count, positions, 0)))
        if route.has_whole_steps:
            steps = [by_digit[-1] for by_digit in self.depth.steps[0]]
            fixed = moved(fixed, [depth * step if step.constant != 0 else step for step in steps])

        def copy(panel: Panel, start: Tile) -> list[Store]:
            if route.has_whole_steps:
                within = [depths * step if step.constant != 0 else step for step in steps]
                shift, live = moved(*self.depth.at(start, block), within), start < end
            else:
                position = start + depth + depths
                shift, live = moved(*self.depth.at(position, block)), position < end
            coordinates = moved(fixed, shift)
            own = panel.at(side, depth)
            return self._copy(
                own, own.offset(sides, depths), coordinates[0], self.port.is_inside(coordinates, live)
            )

        return copy

    def _copy(self, panel: Panel, places: Tile, offsets: Tile, live: Tile) -> list[Store]:
        """Elements that must be converted pass through registers. It leaves their stores for later."""
        run, shape = self.route.run, common_shape(places, offsets, live)
        stores: list[Store] = []
        places, offsets, live = (tile.broadcast(shape) for tile in (places, offsets, live))
        assert self.port.tensor is not None
        if self.port.tensor.dtype == panel.dtype:
            for place, offset, allowed in zip(places.items, offsets.items, live.items, strict=True):
                machine().start_copy(
                    panel.address, place, self.port.address, offset, panel.dtype, run, allowed
                )
        else:
            values = replace(self.port, width=run).load([offsets], live).astype(panel.dtype).items
            stores += [
                (panel, place, values[k * run : (k + 1) * run]) for k, place in enumerate(places.items)
            ]
        if panel.mask is not None:
            for place, flag in zip(
                (places + self.route.size).items, live.astype(panel.dtype).items, strict=True
            ):
                panel.store(place, [flag] * run)
        return stores


@dataclass(frozen=True, eq=False)
class Tiled:
    arithmetic: Arithmetic
    core: Core
    grid: Grid  # says which tile of rows and of columns a block has, and which part of the depth
    streams: tuple[Stream, ...]
    steps: Tile  # in a part
    chain: int | None
    mends: bool
    uneven: tuple[int, ...]  # the phases in which the number of taps differs from block to block
    others: Tile  # the depth without those taps
    rows: Walk
    columns: Walk
    results: Results

    def run(self) -> None:
        core, block = self.core, self.grid.block()
        row, column, part = block.numbers
        corner = row * core.rows, column * core.columns
        start, end = part * self.steps * core.depth, self.others
        for number in self.uneven:
            end *= block.taps[number]
        end = apply("minimum", end, start + self.steps * core.depth)
        totals = self._totals(block, corner, start, end)
        machine().await_copies(0)
        machine().barrier()
        board = Panel(machine().shared_memory(0), totals.dtype, literal(0), board_pitch(core), True)
        core.put(totals, board)
        if self.mends:
            # What meets one operand's padding is a factor of the other's.
            groups = (line for k, s in enumerate(self.streams) if s.port.sizes for line in core.lines(1 - k))
            for_each(count_to_mend(totals, groups), partial(self._mend, board, block, corner, start, end))
        machine().barrier()
        self._store(board, block.origins[2:], corner)

    def _panels(self, step: Tile) -> list[Panel]:
        stages = literal(self.core.stages).astype(INT32, Nature.EXACT)
        _, stage = Divisor(stages).divide(step.astype(INT32, Nature.EXACT))
        left, right = self.streams
        return [left.panel(0, stage), right.panel(left.route.bytes * self.core.stages, stage)]

    def _totals(self, block: Block, corner: Sequence[Tile], start: Tile, end: Tile) -> Tile:
        core = self.core
        copiers = [
            stream.copier(core.threads, block, origin, first, end)
            for stream, origin, first in zip(self.streams, block.origins, corner, strict=False)
        ]

        stores: list[Store] = []

        def fetch(step: Tile) -> None:
            for copy, panel in zip(copiers, self._panels(step), strict=True):
                stores.extend(copy(panel, start + step * core.depth))
            machine().end_copy_group()

        def deliver() -> None:
            while stores:
                Panel.store(*stores.pop())

        def fill(step: Tile) -> None:
            fetch(step)
            deliver()

        def take(step: Tile, totals: Tile) -> Tile:
            machine().await_copies(core.stages - 2)
            machine().barrier()
            ahead = step + (core.stages - 1)
            totals = core.multiply(self.arithmetic, totals, self._panels(step), lambda: fetch(ahead))
            deliver()
            return totals

        for_each(literal(core.stages - 1).astype(end.dtype, Nature.EXACT), fill)
        steps = (end - start + (core.depth - 1)) // core.depth
        return self.arithmetic.reduce(steps, core.shape, self.chain, take)

    def _mend(
        self, board: Panel, block: Block, corner: Sequence[Tile], start: Tile, end: Tile, number: Tile
    ) -> None:
        """One of the totals that this thread has left on the board."""
        place = self.core.place(number, board.dtype)
        offset = board.offset(*place)
        total = Tile(board.dtype, SCALAR, tuple(board.load(offset, 1)))
        is_spoilt, origins = total != total, []
        for stream, origin, first, own in zip(self.streams, block.origins, corner, place, strict=False):
            is_spoilt &= first + own < stream.side.count
            origins.append(moved(origin, *stream.side.at(first + own)))

        def find(term: Tile) -> tuple[list[Coordinates], Tile]:
            pairs = zip(origins, self.streams, strict=True)
            return [moved(origin, *s.depth.at(start + term, block)) for origin, s in pairs], is_spoilt

        ports = [stream.port for stream in self.streams]
        exact = exact_total(self.arithmetic, ports, where(is_spoilt, end - start, 0), find)
        board.store(offset.items[0], where(is_spoilt, exact, total).items)

    def _store(self, board: Panel, origins: Sequence[Coordinates], corner: Sequence[Tile]) -> None:
        core, lanes, thread = self.core, self.results.port.lanes, register("tid.x")
        across = min(core.columns // lanes, core.threads)
        down = core.threads // across
        at_once = max(1, min(core.rows // down, _ROWS_AT_ONCE * across * lanes // core.columns))
        column = thread % across * lanes + constants(range(0, core.columns, across * lanes), INT32, TERMS)
        exists = corner[1] + column < self.columns.count
        fixed = list(map(moved, origins, self.columns.at(corner[1] + column)))
        width = min(lanes, VECTOR_BYTES // board.dtype.itemsize)

        def store(turn: Tile) -> None:
            row = (
                turn * (down * at_once)
                + thread // across
                + constants(range(0, down * at_once, down), INT32, CHUNKS)
            )
            offsets = board.offset(row, column) + constants(range(0, lanes, width), INT32)
            totals = Tile(board.dtype, (*offsets.shape[:2], lanes), tuple(board.load(offsets, width)))
            places = list(map(moved, fixed, self.rows.at(corner[0] + row)))
            self.results.store(self.arithmetic, places, totals, exists & (corner[0] + row < self.rows.count))

        rows = apply("minimum", self.rows.count - corner[0], core.rows).astype(INT32, Nature.EXACT)
        for_each((rows + (down * at_once - 1)) // (down * at_once), store)


def board_pitch(core: Core) -> int:
    """Such that the rows that a warp writes at once lie in different banks."""
    return core.columns + (8 if isinstance(core, TensorCore) else 4)


def tiled_contraction(job: Tiled) -> None:
    job.run()
