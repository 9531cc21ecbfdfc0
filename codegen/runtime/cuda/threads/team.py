"""Which outputs and terms each thread takes, and how the threads that share an output combine their work.

Every nest kernel has a `Team` as its first argument. `sharing` picks its form for the sizes at hand, so one
kernel serves rows, columns and windows, with or without vectors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import count

import numpy as np

from .accumulators import MERGES, Accumulator, Folding, LongSum, Spread, Winner, tree
from .machine import WARP, DType, machine
from .tensors import Index, Tensor, index, shared
from .tiles import (
    CHUNKS,
    INT32,
    INT64,
    LANES,
    SCALAR,
    TERMS,
    Cast,
    Count,
    Nature,
    Operand,
    Tile,
    along,
    apply,
    as_tile,
    constants,
    literal,
    shuffled,
    unsigned,
    where,
)

# A reduction's accumulator, and the operation that it merges with.
_REDUCTIONS: dict[str, tuple[type[Accumulator], str]] = {
    **{reduction: (Accumulator, operation) for reduction, operation in MERGES.items()},
    "argmax": (Winner, "maximum"),
    "argmin": (Winner, "minimum"),
    "deviation": (Spread, "add"),
}
MOST_FIELDS = 4  # of an accumulator


def register(name: str, dtype: DType = INT32) -> Tile:
    return Tile(INT32, SCALAR, (machine().register(name),)).astype(dtype, Nature.EXACT)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Divisor:
    value: Tile
    # With these, a dividend below 2 ** 31 takes one multiplication and one shift.
    multiplier: Tile | None = None
    shift: Tile | None = None

    def divide(self, dividend: Tile) -> tuple[Tile, Tile]:
        """The quotient and remainder of a number that is not negative."""
        bits = unsigned(dividend)
        if self.multiplier is None or self.shift is None:
            quotient = apply("quotient", bits, unsigned(self.value))
        else:
            quotient = (apply("high_product", bits, self.multiplier) + bits) >> self.shift
        quotient = quotient.astype(dividend.dtype, Nature.EXACT)
        return quotient, dividend - quotient * self.value


@dataclass(frozen=True, eq=False)
class Axis:
    """How the values of one index are dealt out: in runs of neighbours, of which a thread takes `chunks`."""

    runs: Tile  # the extent, in runs
    cells: Divisor  # how many threads, or patches of threads, lie along it
    run: int = 1
    run_axis: int = LANES
    chunks: int = 1
    patch: int = 1  # neighbouring threads walk a patch of this length before moving on

    def values(self, cell: Tile) -> tuple[Index, Tile]:
        """The index's values in a cell, and which exist. The others are replaced by the first."""
        live = literal(True)
        if self.chunks > 1:
            cell = cell + constants(range(self.chunks), cell.dtype, CHUNKS) * self.cells.value
        if self.chunks > 1 or self.patch > 1:
            live = cell < self.runs
            cell = where(live, cell, 0)
        steps = constants(range(self.run), cell.dtype, self.run_axis)
        return index(cell * self.run + steps, self.run_axis), live


def locate(
    axes: Sequence[Axis], position: Tile, *, may_overshoot: bool = True
) -> tuple[tuple[Index, ...], Tile]:
    """The indices at a row-major position among the axes' cells, and which of them exist."""
    within, cells = [], []
    for axis in reversed(axes):
        within.append(position % axis.patch)
        position //= axis.patch
    outermost = next((axis for axis in axes if axis.cells.value.constant != 1), None)
    live = position < 1 if outermost is None and may_overshoot else literal(True)
    for axis in reversed(axes):
        if axis.cells.value.constant == 1:
            cell = literal(0).astype(position.dtype, Nature.EXACT)
        elif axis is outermost:
            live = position < axis.cells.value if may_overshoot else live
            cell = where(live, position, 0)
        else:
            position, cell = axis.cells.divide(position)
        cells.append(cell)
    indices = []
    for axis, cell, inner in zip(axes, cells[::-1], within[::-1], strict=True):
        values, exists = axis.values(cell * axis.patch + inner)
        indices.append(values)
        live &= exists
    return tuple(indices), live


class Phase(Enum):
    """A long reduction to few outputs takes two launches of its kernel."""

    WHOLE = auto()
    PARTS = auto()  # each row of the grid reduces some of the terms, and leaves its accumulators in memory
    MERGE = auto()  # the team's terms are those accumulators


@dataclass(frozen=True, eq=False)
class Team:
    """A block is `threads / (width * members)` teams, each `members` rows of `width` neighbouring threads.

    The threads of one column share their outputs and divide the terms. Both counts are powers of two.
    """

    kept: tuple[Axis, ...]
    reduced: tuple[Axis, ...]
    steps: Count
    threads: int
    width: int = 1
    members: int = 1
    depth: int = 1  # terms that a thread takes at each step
    taps: int = 0  # how many of the last reduced axes are small windows, taken whole at each step
    is_long: bool = False  # whether there are so many steps that sums must make up for their rounding
    phase: Phase = Phase.WHOLE
    parts: Tile | None = None
    partials: Tensor | None = None

    def outputs(self) -> tuple[tuple[Index, ...], Tile]:
        """The kept indices, and which of their values this thread is the one to store."""
        indices, live = self._kept()
        return indices, live & (self._member == 0) & (self.phase is not Phase.PARTS)

    def terms(self, step: Operand) -> tuple[tuple[Index, ...], Tile]:
        """The reduced indices at one step, and which of their values exist."""
        if self.steps.constant == 0:
            return (index(literal(0).astype(self._index)),) * len(self.reduced), literal(False)
        position = as_tile(step).astype(self._index, Nature.EXACT)
        if self.steps.constant == 1:
            position *= 0
        if self.parts is not None:
            position = position * self.parts + register("ctaid.y", self._index)
        position = self._dealt(position)
        split = len(self.reduced) - self.taps
        shared_out = self.members * self.depth > 1 or self.parts is not None
        indices, live = locate(self.reduced[:split], position, may_overshoot=shared_out)
        taps = np.indices(self._windows).reshape(self.taps, math.prod(self._windows))
        return (*indices, *(index(constants(tap, self._index, TERMS)) for tap in taps)), live

    def row(self) -> tuple[tuple[Index, ...], Tile]:
        """Where one step covers all the terms: their indices, and which exist for outputs that exist."""
        indices, live = self.terms(0)
        return indices, live & self._kept()[1]

    def start(self, reduction: str, kind: Cast, when: Operand = True) -> Accumulator:
        """A reduction with no terms yet. `kind` is the type of its terms."""
        accumulator, operation = _REDUCTIONS[reduction]
        if reduction == "sum" and self.is_long and kind.dtype.kind in "fc":
            accumulator = LongSum
        runs = [math.prod(a.run for a in self.kept if a.run_axis == axis) for axis in (CHUNKS, LANES)]
        outputs = 1, runs[0] * math.prod(axis.chunks for axis in self.kept), runs[1]
        terms = self.depth * math.prod(self._windows), 1, math.prod(axis.run for axis in self.reduced)
        empty = accumulator.start(
            operation, kind.dtype, self._index, Folding(terms, self.steps.constant == 1), outputs
        )
        return replace(empty, is_on=as_tile(when).constant)

    def combine(self, *accumulators: Accumulator) -> tuple[Tile, ...]:
        """The results of reductions, over all the team's threads."""
        results = []
        for slot, accumulator in zip(count(step=MOST_FIELDS), accumulators):
            accumulator = accumulator.settled()
            if accumulator.is_on and self.phase is Phase.MERGE:
                accumulator = self._load_partials(accumulator, slot)
            if accumulator.is_on:
                accumulator = self._across_members(accumulator)
            if accumulator.is_on and self.phase is Phase.PARTS:
                self._store_partials(accumulator, slot)
            results.append(accumulator.result())
        return tuple(results)

    def reduce(self, reduction: str, term: Operand, live: Operand, position: Operand = 0) -> Tile:
        """A whole reduction over `row`."""
        dtype = as_tile(term).dtype
        widens = reduction in ("sum", "prod") and dtype.kind in "biu"
        accumulator = self.start(reduction, Cast(INT64 if widens else dtype))
        if as_tile(live).constant is False:
            return accumulator.result()
        fields = accumulator.summarise(term, as_tile(live), position)
        return self._across_members(replace(accumulator, fields=fields)).result()

    def wait(self) -> None:
        """Until every member has come this far."""
        if self.members > 1:
            machine().barrier()

    @property
    def _index(self) -> DType:
        return self.steps.dtype

    @property
    def _windows(self) -> list[int]:
        return [axis.runs.constant for axis in self.reduced[len(self.reduced) - self.taps :]]

    @property
    def _member(self) -> Tile:
        return register("tid.x", self._index) // self.width % self.members

    def _dealt(self, step: Tile) -> Tile:
        """The positions of this thread's terms, where each step deals `depth` to every member."""
        turns = constants(range(self.depth), self._index, TERMS)
        return (step * self.depth * self.members + self._member) + turns * self.members

    def _kept(self) -> tuple[tuple[Index, ...], Tile]:
        column = register("tid.x", self._index)
        if self.members > 1:
            column = column // (self.width * self.members) * self.width + column % self.width
        return locate(self.kept, register("ctaid.x", self._index) * (self.threads // self.members) + column)

    def _across_members(self, accumulator: Accumulator) -> Accumulator:
        """Every member ends with the fields of all."""
        rows, warps = WARP // self.width, self.width * self.members // WARP
        fields = self._across_warp(accumulator, accumulator.fields, min(rows, self.members))
        if warps > 1:
            others = zip(*(self._of_other_warps(field, rows, warps) for field in fields), strict=True)
            fields = self._across_warp(accumulator, tree(list(others), accumulator.merge), min(rows, warps))
        return replace(accumulator, fields=fields)

    def _across_warp(self, accumulator: Accumulator, fields: tuple[Tile, ...], rows: int) -> tuple[Tile, ...]:
        for doubling in range(rows.bit_length() - 1):
            fields = accumulator.merge(fields, tuple(shuffled(f, self.width << doubling) for f in fields))
        return fields

    def _of_other_warps(self, field: Tile, rows: int, warps: int) -> list[Tile]:
        """The field as the team's warps have it. The `rows` members in a warp divide those among them."""
        thread, lanes = register("tid.x"), field.shape[LANES]
        board = shared(field.dtype, self.threads // WARP, self.width, lanes)
        warp, column, lane = thread // WARP, index(thread % self.width), index(constants(range(lanes), INT32))
        machine().barrier()
        board.store((index(warp), column, lane), field, thread % WARP < self.width)
        machine().barrier()
        first = warp // warps * warps + thread // self.width % min(rows, warps)
        return [board[index(first + k), column, lane] for k in range(0, warps, rows)]

    def _partial(self, field: Tile, slot: int, part: Tile) -> tuple[Tensor, tuple[Index, ...]]:
        """Where one field of every part and output lies, and the subscripts of this thread's."""
        assert self.partials is not None
        assert self.parts is not None
        sizes = [axis.runs * axis.run for axis in self.kept]
        # Each slot has room for the widest dtype.
        slots = self.partials.dtype.itemsize // field.dtype.itemsize
        tensor = replace(self.partials, dtype=field.dtype, working=field.dtype).shaped(0, self.parts, *sizes)
        return tensor, (index(literal(slot * slots).astype(self._index)), index(part), *self._kept()[0])

    def _store_partials(self, accumulator: Accumulator, first_slot: int) -> None:
        leads = self._kept()[1] & (self._member == 0)
        for slot, field in enumerate(accumulator.fields, first_slot):
            tensor, subscripts = self._partial(field, slot, register("ctaid.y", self._index))
            tensor.store(subscripts, field, leads)

    def _load_partials(self, empty: Accumulator, first_slot: int) -> Accumulator:
        assert self.parts is not None
        part = self._dealt(literal(0).astype(self._index, Nature.EXACT))
        exists, folding, fields = part < self.parts, Folding(along(TERMS, self.depth)), []
        for slot, field in enumerate(empty.fields, first_slot):
            tensor, subscripts = self._partial(field, slot, where(exists, part, 0))
            fields.append(folding.split(where(exists, tensor[subscripts], field)))
        return replace(empty, fields=tree(list(zip(*fields, strict=True)), empty.merge))
