"""Calls the tile routines on dense boxes, by tabulating where everything in them lies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...contraction.notation import Index
from ...contraction.problem import Problem
from ...contraction.views import Progression, View
from ...device import Buffer
from .boxes import Box, each_block
from .machine import comes_from_memory
from .mover import Mover
from .routines.sliding import OUTPUTS, RUNS, STRIDES
from .routines.tiles import FROM_COLUMNS, FROM_NOTHING, FROM_ROWS, FROM_SUMS
from .tape import Int, Local, Value, Word, ceil_divide, least

WIDE_BAND = 1 << 30
_FETCH_DISTANCE_BYTES = 2048


@dataclass(frozen=True)
class Product:
    mover: Mover
    box: Box
    lane: Index
    left: View
    right: View
    sums: View
    addend: View | None = None  # what the first block's sums are added to
    overlaps: bool = False  # whether the last vector is moved back to end with the lanes, which it sums again

    @property
    def views(self) -> list[View]:
        return [self.left, self.right, self.sums, self.addend or View(self.right.memory, 0)]

    def multiply(
        self,
        routine: int,
        groups: Sequence[Sequence[Index]],
        earlier: Int,
        band: int = WIDE_BAND,
        skips: Int = 0,
    ) -> None:
        """`groups` are the batch, rows, columns and depth. `earlier` blocks of the depth are in the sums.

        `skips` has a bit for each operand whose padding must not be multiplied.
        """
        tape, (*kept, depth) = self.mover.tape, groups
        origin = least(self._origin + earlier * FROM_SUMS, FROM_SUMS)
        with self._tabulable(kept) as part:
            tables: list[Word] = [
                *(part._table(part.views, group) for group in kept),
                part._depth_table(depth),
            ]
            run = self.box[self.lane].length
            tape.call(routine, part._tensors, tables, run, origin, skips, tape.queue, band)

    def slide(self, problem: Problem, outputs: Sequence[Index]) -> bool:
        """Sums all of the depth by sliding along a window of the left operand, if one of `outputs` suits."""
        strides, box, real = self.left.strides, self.box, self.mover.library.real
        pairs = [
            (window.kept, window.reduced)
            for window in problem.windows
            if window.kept in outputs and window.kept not in [*self.right.strides, *self.views[-1].strides]
            if isinstance(length := box[window.kept].length, int) and length >= OUTPUTS
            if all(isinstance(box[index].length, int) for index in problem.depth)
            if box[window.reduced].longest >= min(RUNS) and strides[window.reduced]
            if strides[window.kept] in [stride * abs(strides[window.reduced]) for stride in STRIDES]
        ]
        if not pairs or not (routine := self.mover.library.slide):
            return False
        output, tap = pairs[-1]
        pitch, runs = abs(strides[tap]), _runs(box[tap].longest)
        stride = strides[output] // pitch
        # Earlier outputs have brought in all but the last rows of the window.
        fetched_from = (
            (box[tap].longest - stride) * len(runs[0])
            if comes_from_memory(problem) and isinstance(self.left.memory, Buffer)
            else WIDE_BAND
        )
        distance = max(OUTPUTS * stride * pitch, _FETCH_DISTANCE_BYTES // real.itemsize)
        outer = [index for index in problem.kept if index not in (output, self.lane)]
        with (self if strides[tap] > 0 else self._reversed(tap))._tabulable([outer]) as part:
            tables: list[Word] = [part._table(part.views, group) for group in (outer, [self.lane])]
            tables += [part._run_table(problem.depth, tap, starts) for starts in runs]
            pitches = (pitch, part.right.strides.get(tap, 0), self.sums.strides[output])
            shape = (box[output].length, stride, int(self.lane in self.right.strides), self._origin)
            self.mover.tape.call(routine, part._tensors, tables, pitches, shape, fetched_from, distance)
        return True

    @contextmanager
    def _tabulable(self, groups: Sequence[Sequence[Index]]) -> Iterator[Product]:
        """A table allows one index to fall short. Any more in its group are looped over."""
        ragged = (
            [i for i in group if isinstance(self.box[i].length, Value) and self.box[i].longest > 1]
            for group in groups
        )
        surplus = [index for group in ragged for index in sorted(group, key=lambda i: i is self.lane)[:-1]]
        with each_block(self.mover.tape, self.box, dict.fromkeys(surplus, 1)) as box:
            yield replace(self, box=box)

    def _reversed(self, tap: Index) -> Product:
        """With a whole window's taps in the opposite order."""
        taps = self.box[tap].longest
        flip = {tap: Progression(taps - 1, -1, taps)}
        left, right = self.left.within(flip), self.right.within(flip)
        return replace(self, left=left, right=right)

    @property
    def _origin(self) -> int:
        if self.addend is None:
            return FROM_NOTHING
        return FROM_COLUMNS if self.lane in self.addend.strides else FROM_ROWS

    @property
    def _tensors(self) -> list[Word]:
        return [*(view.memory or () for view in self.views), *(view.at(self.box) for view in self.views)]

    def _run_table(self, depth: Sequence[Index], tap: Index, starts: range) -> Local:
        """Of the depth, with just the taps that start runs."""
        offsets, _ = self._offsets([self.left, self.right], [index for index in depth if index is not tap])
        moves = np.outer(starts, [view.strides.get(tap, 0) for view in (self.left, self.right)]).astype(np.int64)
        return self.mover.tape.table(offsets[:, None] + moves, len(offsets) * len(starts))

    def _depth_table(self, depth: Sequence[Index]) -> Local:
        return self._table([self.left, self.right], [index for index in depth if index is not self.lane])

    def _table(self, views: Sequence[View], indices: Sequence[Index]) -> Local:
        return self.mover.tape.table(*self._offsets(views, indices))

    def _offsets(self, views: Sequence[View], indices: Sequence[Index]) -> tuple[np.ndarray[Any, Any], Int]:
        """An index that may fall short goes first, so that a short block takes a prefix of the table."""
        box, lane = self.box, self.lane
        offsets = np.zeros((1, len(views)), np.int64)
        count: Int = 1
        for index in sorted(
            indices, key=lambda i: (isinstance(box[i].length, int), i is lane, -self.left.reach(i))
        ):
            _, length, longest = box[index]
            step = self.mover.library.lanes if index is lane else 1
            count *= ceil_divide(length, step)
            positions = np.arange(0, length if isinstance(length, int) else longest, step)
            if index is lane and self.overlaps:
                positions = np.minimum(positions, longest - step)
            if len(positions) > 1:
                moves = np.stack([view.offset(index, positions) for view in views], axis=1)
                offsets = (offsets[:, None] + moves).reshape(-1, len(views))
        return offsets, count


def _runs(taps: int) -> tuple[range, range]:
    """Where the long runs of taps start, and where the short ones do. Together they leave none over."""
    long, short = RUNS
    middle = next(middle for middle in range(taps // long * long, -1, -long) if (taps - middle) % short == 0)
    return range(0, middle, long), range(middle, taps, short)
