"""Calls the tile routines on dense boxes, by tabulating where everything in them lies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...common.numbers import ceil_divide
from ...contraction.notation import Index
from ...contraction.views import View
from ..compiling.compiler import Code
from .boxes import Box, each_block
from .mover import Mover
from .routines.tiles import FROM_COLUMNS, FROM_NOTHING, FROM_ROWS, FROM_SUMS
from .tape import Int, Local, Value, Word, least

WIDE_BAND = 1 << 30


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
        routine: Code,
        groups: Sequence[Sequence[Index]],
        earlier: Int,
        band: int = WIDE_BAND,
        skips: Int = 0,
    ) -> None:
        """`groups` are the batch, rows, columns and depth. `earlier` blocks of the depth are in the sums.

        `skips` says which zeros must not be multiplied.
        """
        tape, (*kept, depth) = self.mover.tape, groups
        origin = least(self.origin + earlier * FROM_SUMS, FROM_SUMS)
        with self.tabulable(kept) as part:
            tables: list[Word] = [
                *(part.table(part.views, group) for group in kept),
                part._depth_table(depth),
            ]
            run = self.box[self.lane].length
            tape.call(routine, part.tensors, tables, run, origin, skips, tape.queue, band)

    @contextmanager
    def tabulable(self, groups: Sequence[Sequence[Index]]) -> Iterator[Product]:
        """A table allows one index to fall short. Any more in its group are looped over."""
        ragged = (
            [i for i in group if isinstance(self.box[i].length, Value) and self.box[i].longest > 1]
            for group in groups
        )
        surplus = [index for group in ragged for index in sorted(group, key=lambda i: i is self.lane)[:-1]]
        with each_block(self.mover.tape, self.box, dict.fromkeys(surplus, 1)) as box:
            yield replace(self, box=box)

    @property
    def origin(self) -> int:
        if self.addend is None:
            return FROM_NOTHING
        return FROM_COLUMNS if self.lane in self.addend.strides else FROM_ROWS

    @property
    def tensors(self) -> list[Word]:
        return [*(view.memory or () for view in self.views), *(view.at(self.box) for view in self.views)]

    def _depth_table(self, depth: Sequence[Index]) -> Local:
        return self.table([self.left, self.right], [index for index in depth if index is not self.lane])

    def table(self, views: Sequence[View], indices: Sequence[Index]) -> Local:
        return self.mover.tape.table(*self.offsets(views, indices))

    def offsets(self, views: Sequence[View], indices: Sequence[Index]) -> tuple[np.ndarray[Any, Any], Int]:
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
