"""Cuts a direct method into the tasks that should finish soonest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.numbers import ceil_divide, round_up
from ...contraction.notation import Index
from ...contraction.views import Progression, View
from . import costs
from .boxes import block_count, sizes_of, volume
from .costs import CALLS, STAGE, Cut, Grid, footprint, overflow, traffic
from .machine import BAND_BYTES, CACHED_BYTES, MOST_BYTES, NEAREST_BYTES
from .methods import Access, Method
from .pieces import share_of_terms
from .routines import sliding
from .routines.tiles import Form

# Cycles for each vector that is read where it lies, and to merge another core's.
_READ, _MERGE = 1.0, 10.0
_UNFETCHED = 2  # times as long a wait for memory, if nothing fetches it ahead
_RUN, _RAGGED_RUN = (
    0.5,
    2,
)  # in vectors: to start a run of `Form.INNER`, and one that ends in part of a vector
_RAGGED_ROWS = {Form.OUTER: 0.6, Form.INNER: 0.6, Form.LANEWISE: 2}  # for each piece, term and column
_CORRELATING = 0.6  # for each vector of products
_SCATTER, _MOVE = 1.0, 0.3  # for each element
# A small result may be summed in many parts, and a larger one in a few.
_PARTS_ELEMENTS, _FEW_PARTS, _FEW_PARTS_ELEMENTS = 1 << 16, 8, 1 << 18


def is_stepped(method: Method, right_bytes: Any) -> Any:
    """Whether a task copies its right operand once, then takes its rows a few at a time."""
    is_plain = method.form is Form.OUTER and not method.problem.left.windows and len(method.pieces) == 1
    return (is_plain and method.accesses[1] is Access.STAGED) & (right_bytes <= CACHED_BYTES)


def least_cycles(method: Method) -> float:
    """What its multiplications alone would take."""
    problem, lane = method.problem, method.lane
    others = volume(index for index in (*problem.kept, *problem.depth) if index is not lane)
    return float(
        others * ceil_divide(lane.extent, method.library.lanes) * method.density / 2 / method.library.cores
    )


def cut(method: Method) -> Cut:
    problem, (batch, rows, columns) = method.problem, method.groups
    row_units = {rows[-1]: len(method.widths)} if rows and rows[-1].extent > 96 else {}
    kept = costs.grid(
        costs.blocks(sizes_of(batch), {}, 1, 512),
        costs.blocks(sizes_of(rows), row_units, 12, 4096),
        costs.blocks(sizes_of(columns), {method.lane: method.lane_unit}, 12, 4096),
    )
    few_parts = _FEW_PARTS if problem.outputs < _FEW_PARTS_ELEMENTS else 1
    parts = costs.part_counts(min(method.passes, max(few_parts, _PARTS_ELEMENTS // problem.outputs)))
    task = _Task(method, kept)
    summing = (
        (task.tiles() + task.reading()) * task.crowding() * ceil_divide(method.passes, parts) / method.passes
    )
    tasks = block_count(sizes_of(problem.kept), kept) * parts
    merging = (parts > 1) * (
        STAGE + parts * problem.outputs * _MERGE / method.library.lanes / method.library.cores
    )
    return costs.cheapest(
        costs.makespan(tasks, summing + task.writing(), method.library.cores) + merging + _packing(method),
        kept,
        parts,
    )


def _packing(method: Method) -> float:
    return sum(
        STAGE
        + costs.copy_rate(view, layout.lane, method.library.lanes)
        * volume(view.strides)
        / method.library.cores
        for view, access, layout in zip(method.problem.operands, method.accesses, method.layouts, strict=True)
        if access is Access.SHARED and not view.is_constant
    )


@dataclass(frozen=True)
class _Task:
    """The cycles that one task takes, for all of the depth."""

    method: Method
    kept: Grid

    def tiles(self) -> Any:
        method, pieces = self.method, len(self.method.pieces)
        batch, rows, columns = (self._vectors(group, self.kept) + np.zeros(1) for group in method.groups)
        # Averaged over the outputs: in a piece, each has only that piece's terms.
        terms = self._vectors(method.depth, sizes_of(method.depth)) * method.density
        if method.form is Form.INNER:
            vectors, rest = divmod(method.lane.extent, method.library.lanes)
            terms *= 1 + (_RAGGED_RUN if rest else _RUN) / (vectors + (rest > 0))
        # Where the taps are rows, clipping gives each a piece of its own.
        taps = [
            window.kept for window in method.problem.windows if window.kept.extent < window.reduced.extent
        ]
        shares = math.prod(
            self.kept[tap] for tap in taps if tap in method.groups[1] and pieces > 1 and method.clips
        )
        per_term, per_pass = (shares * cycles for cycles in costs.tile_cycles(method, rows / shares, columns))
        per_term = self._with_sliding(per_term * self._slowdown() * self._idle_lanes(), rows * columns)
        # Each piece's rows end in short tiles of their own.
        row_kinds = len({tuple(piece.get(index) for index in method.groups[1]) for piece in method.pieces})
        ragged = np.minimum(_RAGGED_ROWS[method.form] * max(row_kinds - 1, 0), rows) * columns
        summing = (per_term + ragged) * terms + per_pass * method.passes
        return batch * summing + CALLS * (method.passes + pieces)

    def _idle_lanes(self) -> float:
        """How many more vectors it takes, if pieces cut the lanes into short runs."""
        method, lane, lanes = self.method, self.method.lane, self.method.library.lanes
        if not method.cuts_lanes:
            return 1
        lengths = [piece[lane].length if lane in piece else lane.extent for piece in method.pieces]
        idle = [round_up(length, lanes) / length for length in lengths]
        mean = np.average(idle, weights=[share_of_terms(piece) for piece in method.pieces])
        return float(max(mean * lane.extent / round_up(lane.extent, lanes), 1))

    def _with_sliding(self, per_term: Any, sums: Any) -> Any:
        """The cycles for each term of so many vectors of sums, if the sliding tiles take what they can."""
        method = self.method
        if window := method.slides_along:
            pixels, taps = self.kept[window.kept], window.reduced.extent
            share = (pixels >= sliding.OUTPUTS) & (window.kept.extent % pixels == 0)
            share = share * (1 - method.clips * (taps - 3) / window.kept.extent)  # wide edges do not slide
            repeats = round_up(pixels, sliding.OUTPUTS) / pixels
            slid = sums / 2 * repeats * self._sliding_slowdown(taps) * self._idle_lanes()
            return per_term + share * (slid - per_term)
        if window := method.correlates_along:
            slid = sums * _CORRELATING * self._sliding_slowdown(window.kept.extent)
            edges = method.clips * (window.kept.extent - 1) / window.reduced.extent
            return np.where(self._is_whole(method.groups[1]), slid, 2 * per_term) * (1 + 2 * edges)
        return per_term

    def reading(self) -> Any:
        method, lanes = self.method, self.method.library.lanes
        depth = sizes_of(method.depth)
        block, cycles = method.depth_block(method.deepest), np.zeros(1)
        remote = costs.waiting(method.problem)
        remote *= _UNFETCHED if method.form is not Form.LANEWISE and not method.fetches_ahead else 1
        everything = {**self.kept, **depth}
        for side, view in enumerate(method.problem.operands):
            access, lane = method.accesses[side], method.layouts[side].lane
            if access is Access.SHARED:
                cycles = cycles + footprint(view, everything)[0] * _READ / lanes
            elif access is Access.IN_PLACE:
                repeats = np.where(self._bytes(side, depth) <= CACHED_BYTES, 1, max(self._repeats(view), 1))
                cycles = cycles + traffic(view, everything, (_READ + remote) / lanes) * repeats
            else:
                rate = costs.copy_rate(view, lane, lanes) + remote / lanes
                at_once = traffic(view, everything, rate, lane)
                by_blocks = (
                    traffic(view, {**self.kept, **block}, rate, lane) * method.passes * self._repeats(view)
                )
                cycles = cycles + np.where(self._bytes(side, depth) <= CACHED_BYTES, at_once, by_blocks)
        return cycles

    def crowding(self) -> Any:
        """How much slower it is for blocks that outgrow the cache."""
        block = self.method.depth_block(self.method.deepest)
        if self.method.is_large:  # it takes its columns a band at a time
            return overflow(np.maximum(self._bytes(0, block), self._bytes(1, block)), MOST_BYTES, 0)
        left_bytes = self._bytes(0, block) * (self.method.accesses[0] is Access.STAGED)
        return overflow(self._bytes(1, block), BAND_BYTES, 0.15) * overflow(left_bytes, CACHED_BYTES, 0.05)

    def writing(self) -> Any:
        method = self.method
        size: Any = math.prod(self.kept.values()) * method.library.real.itemsize
        size = np.where(
            is_stepped(method, self._bytes(1, sizes_of(method.depth))), np.minimum(size, NEAREST_BYTES), size
        )
        share = 0.3 if method.needs_no_finish else 0.8 if method.sums_in_result else 1
        cycles = share * costs.finishing(
            method.problem.result, method.sums_layout.lane, self.kept, method.library.lanes
        )
        if method.cuts_lanes:  # each piece's sums are then copied into place
            cycles = cycles + math.prod(self.kept.values()) * (_SCATTER if self._lane_step > 1 else _MOVE)
        slowdown = 0 if method.is_large and method.sums_in_result else 0.5 * min(method.passes, 4)
        return cycles * overflow(size, CACHED_BYTES, slowdown)

    @property
    def _lane_step(self) -> int:
        lane = self.method.lane
        return max((piece[lane].step for piece in self.method.pieces if lane in piece), default=1)

    def _repeats(self, view: View) -> float:
        """How many times over the pieces read a view, if each does so anew."""
        method, windows = self.method, view.windows
        spread = [*view.strides, *(max(window.steps, key=lambda index: index.extent) for window in windows)]

        def share(index: Index, along: Progression) -> float:
            whole = method.deepest.get(index, index.extent / along.step)
            return min(along.length / whole, 1) if index in spread else 1

        return sum(math.prod(share(*item) for item in piece.items()) for piece in method.pieces)

    def _is_whole(self, indices: Sequence[Index]) -> Any:
        return math.prod(self.kept[index] for index in indices) == volume(indices)

    def _sliding_slowdown(self, taps: int) -> Any:
        """The tiles of one segment take all lanes in turn. Under a large window, they crowd the cache."""
        method = self.method
        if taps <= sliding.RUNS[0] or method.form is not Form.LANEWISE:
            return 1
        lanes = method.lane.extent if method.accesses[0] is Access.IN_PLACE else self.kept[method.lane]
        size = taps * (sliding.OUTPUTS + 2 * taps) * lanes * method.library.real.itemsize
        return 1 + 0.6 * np.clip(2 * size / NEAREST_BYTES - 1, 0, 1)

    def _slowdown(self) -> float:
        """For unaligned vectors, and for terms of the left operand that seldom share a cache line."""
        method, left = self.method, self.method.problem.left
        unaligned = 1.15 if method.problem.right.windows else 1
        if method.form is not Form.OUTER or method.left_lane or left.bytes <= NEAREST_BYTES // 2:
            return unaligned
        return unaligned * (1 + 0.35 / volume(index for index in method.depth if left.reach(index) < 16))

    def _vectors(self, indices: Sequence[Index], sizes: Grid) -> Any:
        lane, lanes = self.method.lane, self.method.library.lanes
        return math.prod(ceil_divide(sizes[index], lanes if index is lane else 1) for index in indices)

    def _bytes(self, side: int, depth: Grid) -> Any:
        method = self.method
        elements, _ = footprint(
            method.problem.operands[side], {**self.kept, **depth}, method.layouts[side].lane
        )
        return elements * method.library.real.itemsize
