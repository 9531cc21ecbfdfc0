"""Adds up the blocks of a depth, in an order that keeps rounding errors small and never varies."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from ...common.numbers import ceil_divide
from ...contraction.views import View
from . import methods
from .boxes import Box, Sizes, Span, block_count, bounds, numbered_block
from .mover import Layout, Mover
from .tape import Int, clamp, least


@dataclass(frozen=True)
class Accumulation:
    """`add` takes the sums, a block, and how many came before it."""

    mover: Mover
    box: Box
    block: Sizes
    layout: Layout
    add: Callable[[View, Box, Int], None]
    # If given, it is told of each block first, of the next, and whether there is one; if not, of the first.
    foresee: Callable[[Box, Box, Int], None] | None = None

    def record(self, sums: View, part: Int = 0, parts: int = 1) -> None:
        count = block_count(bounds(self.box), self.block)
        share = ceil_divide(count, parts)
        if share * (parts - 1) >= count:  # the last part has nothing to add
            self._clear(sums)
        length = least(count - part * share, share) if count % parts else share
        if parts == 1:  # a task may have narrowed the depth
            length = math.prod(
                ceil_divide(self.box[index].length, size) for index, size in self.block.items()
            )
        self._record(sums, Span(part * share, length, share))

    def _record(self, sums: View, numbers: Span) -> None:
        tape = self.mover.tape
        if numbers.longest <= methods.MOST_BLOCKS:
            with tape.loop(0, numbers.length) as turn:
                number = numbers.start + turn
                block = numbered_block(self.box, self.block, number)
                if self.foresee:
                    has_more = clamp(block_count(bounds(self.box), self.block) - 1 - number, 0, 1)
                    self.foresee(
                        block, numbered_block(self.box, self.block, (number + 1) * has_more), has_more
                    )
                self.add(sums, block, turn)
            return
        size = max(ceil_divide(numbers.longest, methods.MOST_BLOCKS), math.isqrt(numbers.longest))
        self._clear(sums)
        with tape.loop(0, numbers.length, size) as done:
            some = self.mover.allocate(self.box, self.layout)
            self._record(some, Span(numbers.start + done, least(numbers.length - done, size), size))
            self.mover.merge(sums, some, self.box)

    def _clear(self, sums: View) -> None:
        self.mover.fill(sums, self.box, self.mover.library.arithmetic.identity)
