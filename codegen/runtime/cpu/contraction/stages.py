"""Lists stages: grids of tasks that each record the same program for their own box."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ...contraction.notation import Index
from ...contraction.views import View
from ...device import Buffer
from ..plan import Plan
from .boxes import Box, Sizes, block_count, bounds, fit, numbered_block, sizes_of, whole
from .costs import Cut
from .library import Library
from .mover import Layout, Mover
from .tape import Int, Tape

_MOVED_ELEMENTS = (1 << 13, 1 << 16)  # the least and the most, for one task

Record = Callable[[Mover, Box], None]


@dataclass(frozen=True)
class Stages:
    plan: Plan
    library: Library

    def add(self, block: Sizes, record: Record, cycles: float, derives: Sequence[Buffer] = ()) -> None:
        """A task for each block of the indices. One thread takes neighbours, the last index fastest."""
        tape, box = Tape(), whole(block)
        record(
            Mover(tape, self.library, numbered_block(box, block, tape.task + 1)),
            numbered_block(box, block, tape.task),
        )
        stage = tape.stage(block_count(bounds(box), block), self.library.real)
        self.plan.add(stage, work=cycles * self.library.cores, derives=derives)

    def add_moves(
        self,
        order: Sequence[Index],
        record: Record,
        units: Sizes | None = None,
        derives: Sequence[Buffer] = (),
    ) -> None:
        """A stage that spends little on each element."""
        elements = math.prod(index.extent for index in order)
        size = min(max(elements // (4 * self.library.cores), _MOVED_ELEMENTS[0]), _MOVED_ELEMENTS[1])
        self.add(fit(sizes_of(order), size, units), record, elements / 2 / self.library.cores, derives)

    def temporary(self, layout: Layout) -> tuple[View, Buffer]:
        """Memory that all tasks share, for every value of the layout's indices."""
        view = Mover(Tape(), self.library).allocate(whole(layout.order), layout, self.plan.temporary)
        assert isinstance(view.memory, Buffer)
        return view, view.memory

    def pack(self, source: View, layout: Layout) -> View:
        """A copy of a whole operand. A prepared op makes it once."""
        order = sorted(source.strides, key=source.reach, reverse=True)
        packed, buffer = self.temporary(
            replace(layout, order=[i for i in layout.order if i in order] or order)
        )
        units = {layout.lane: max(layout.panel_width, self.library.lanes)} if layout.lane else {}
        self.add_moves(order, lambda mover, box: mover.copy(packed, source, box), units, [buffer])
        return packed

    def add_in_parts(
        self,
        cut: Cut,
        layout: Layout,
        sum_part: Callable[[Mover, View, Box, Int], None],
        conclude: Callable[[Mover, View, Box], None],
        merged_block: Sizes | None = None,
    ) -> None:
        """One stage sums each part of the depth, and another merges the parts in order."""
        part = Index(cut.parts)
        partials, _ = self.temporary(replace(layout, order=[part, *layout.order]))

        def of_part(number: Int) -> View:
            return replace(partials.without([part]), base=number * partials.strides[part])

        def record_part(mover: Mover, box: Box) -> None:
            sum_part(mover, of_part(box[part].start), box, box[part].start)

        def record_merge(mover: Mover, box: Box) -> None:
            with mover.tape.loop(1, cut.parts) as number:
                mover.merge(of_part(0), of_part(number), box)
            conclude(mover, of_part(0), box)

        self.add({part: 1, **cut.block}, record_part, cut.cycles)
        if merged_block:
            self.add(merged_block, record_merge, cut.cycles)
        else:
            self.add_moves(layout.order, record_merge)
