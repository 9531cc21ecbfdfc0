"""Computes a contraction term by term."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from ...contraction.problem import Problem
from ...contraction.views import Piece, View
from .accumulation import Accumulation
from .ahead import Region, expect
from .boxes import Box, Sizes, Span, bounds, each_block, fit, sizes_of, volume, whole
from .costs import Cut, footprint
from .direct_costs import is_stepped
from .machine import CACHED_BYTES, NEAREST_BYTES
from .methods import Access, Method
from .mover import Layout, Mover, unfolds
from .pieces import intersect
from .products import Product
from .routines.tiles import Form
from .slides import can_slide, correlate, slide
from .stages import Stages
from .tape import Int
from .triangles import Strips


@dataclass(frozen=True)
class Summer:
    """Records how a task computes the sums of a box of outputs."""

    method: Method
    operands: tuple[View, ...]
    is_ready: tuple[bool, ...]  # whether each operand can be read where it is
    addend: View | None = None  # a bias that the tiles add

    def staging_whole(self, mover: Mover, box: Box, sides: Sequence[int] = (0, 1)) -> Summer:
        """Copies each operand for all of the depth at once, if that stays in cache."""
        operands, is_ready = list(self.operands), list(self.is_ready)
        box = whole(self.method.depth) | box
        sizes = bounds(box)
        for side in sides:
            view, layout = operands[side], self.method.layouts[side]
            fits = footprint(view, sizes, layout.lane)[0] * mover.library.real.itemsize <= CACHED_BYTES
            has_phases = any(w.divisor > 1 and unfolds(w, sizes, layout.lane) for w in view.windows)
            if not is_ready[side] and fits and not has_phases:
                operands[side], is_ready[side] = mover.stage(view, box, layout), True
        return replace(self, operands=tuple(operands), is_ready=tuple(is_ready))

    def sum(self, mover: Mover, sums: View, box: Box, part: Int = 0, parts: int = 1) -> None:
        method, problem = self.method, self.method.problem
        if not method.covers_outputs:
            mover.fill(sums, box, mover.library.arithmetic.identity)
        for piece in method.pieces:
            inner, target = intersect(whole(method.depth) | box, piece), sums.within(piece)
            operands = tuple(view.within(piece) for view in self.operands)
            summer = replace(self, operands=operands, addend=self.addend and self.addend.within(piece))
            with mover.tape.when_less(0, math.prod(inner[i].length for i in problem.kept if i in piece)):
                summer._sum_piece(mover, target, inner, piece, part, parts)

    def foresee_task(self, mover: Mover, box: Box) -> None:
        """Where a task is one block of the depth, it fetches the next task's operands and a result."""
        method, depth = self.method, whole(self.method.depth)
        regions = [Region(view, mover.next_task | depth) for view in reversed(self.operands)]
        regions.append(Region(method.problem.result, mover.next_task if method.sums_in_result else box))
        terms = volume(method.depth)
        expect(mover, regions, volume(method.problem.kept, box) * terms * method.density, terms)

    def _sum_piece(self, mover: Mover, sums: View, box: Box, piece: Piece, part: Int, parts: int) -> None:
        method, layout = self.method, self.method.sums_layout
        # Whole vectors would overwrite the outputs of other pieces.
        own = mover.allocate(box, layout) if layout.lane in piece else sums
        foresee = partial(self._foresee, mover, piece) if method.fetches_ahead and method.passes > 1 else None
        block, sides = method.depth_block(bounds(box)), method.skips

        def attempt(is_careful: Int) -> Int:
            add = partial(self._add, mover, is_careful * sum(sides.values()))
            Accumulation(mover, box, block, layout, add, foresee).record(own, part, parts)
            return sum(self._count_spoiled(mover, own, box, self.operands[1 - side]) for side in sides)

        if sides:
            mover.tape.retry(attempt)
        else:
            attempt(0)
        if own is not sums:
            mover.copy(sums, own, box)

    @staticmethod
    def _count_spoiled(mover: Mover, sums: View, box: Box, factors: View) -> Int:
        """A factor that is not finite spoils every sum that it is in, so one of those is enough to test."""
        others = [index for index in sums.strides if index not in factors.indices]
        return mover.count_not_finite(sums, box | {index: Span(box[index].start, 1, 1) for index in others})

    def _foresee(self, mover: Mover, piece: Piece, box: Box, following: Box, has_more: Int) -> None:
        """Fetches the next block of the depth. After the last comes the first, of the next task."""
        kept, depth = self.method.problem.kept, self.method.depth
        next_task = intersect(whole([*kept, *depth]) | mover.next_task, piece)
        later = following | {index: next_task[index] for index in kept}
        regions = [
            Region(
                view, following, (1 - has_more) * (Region(view, later).start - Region(view, following).start)
            )
            for view in self.operands
        ]
        expect(mover, regions, volume([*kept, *depth], box), volume(depth, box))

    def _add(self, mover: Mover, skips: Int, sums: View, box: Box, earlier: Int) -> None:
        method = self.method
        left, right = (
            (view if is_ready else mover.stage(view, box, layout)).dense()
            for view, is_ready, layout in zip(self.operands, self.is_ready, method.layouts, strict=True)
        )
        product = Product(mover, box, method.lane, left, right, sums, self.addend, method.overlaps)
        routine = mover.library.products[method.form, method.is_swapped]
        sliding = self._sliding(product, earlier)
        if sliding:
            with mover.tape.when_less(skips, 1):
                sliding()
        if not sliding or method.skips:
            with mover.tape.when_less(0, skips) if sliding else nullcontext():
                product.multiply(
                    routine, (*method.groups, method.depth), earlier, method.band(bounds(box)), skips
                )

    def _sliding(self, product: Product, earlier: Int) -> Callable[[], None] | None:
        """What records the product in sliding tiles, if they can take it."""
        method, window = self.method, self.method.slides_along
        if method.correlates_along:
            return partial(correlate, product, method, earlier)
        if method.form is Form.OUTER:
            product = replace(product, left=product.right, right=product.left)
        if not window or not can_slide(product, window.kept, window.reduced, method.depth):
            return None
        is_even = isinstance(product.box[window.kept].length, int)
        is_own = not any(window.kept in view.strides for view in (product.right, product.views[-1]))
        return partial(slide, product, method, window) if is_even and is_own else None


def schedule(stages: Stages, method: Method, cut: Cut) -> None:
    problem = method.problem
    operands = tuple(
        stages.pack(view, layout) if access is Access.SHARED else view
        for view, access, layout in zip(problem.operands, method.accesses, method.layouts, strict=True)
    )
    summer = Summer(method, operands, tuple(access is not Access.STAGED for access in method.accesses))
    # In this order each thread reads just its own share of the larger operand.
    larger = max(problem.operands, key=lambda view: view.size).indices
    cut = replace(cut, block={i: cut.block[i] for i in sorted(problem.kept, key=lambda i: i not in larger)})
    strips = Strips.of(method)
    if strips and method.library.cores > 1 and Access.STAGED not in method.accesses:  # tasks differ in length
        cut.block[strips.across] = min(cut.block[strips.across], 2 * strips.size)

    def record(mover: Mover, box: Box) -> None:
        if method.fetches_ahead and method.passes == 1:
            summer.foresee_task(mover, box)
        sides = [] if strips and strips.across is method.lane else [1]
        shared = replace(summer, addend=method.addend).staging_whole(mover, box, sides)
        steps = {**_step(method, bounds(box)), **({strips.across: strips.size} if strips else {})}
        with each_block(mover.tape, box, steps) as step:
            sums = problem.result if method.sums_in_result else mover.allocate(step, method.sums_layout)
            with mover.tape.scope():
                some = strips.narrowed(mover, step) if strips else step
                shared.staging_whole(mover, some).sum(mover, sums, some)
            if not method.needs_no_finish:
                method.finish(mover, sums, step)

    if cut.parts > 1:
        stages.add_in_parts(cut, method.sums_layout, partial(summer.sum, parts=cut.parts), method.finish)
    else:
        stages.add(cut.block, record, cut.cycles)


def _step(method: Method, sizes: Sizes) -> Sizes:
    itemsize, rows = method.library.real.itemsize, method.groups[1]
    whole_right, _ = footprint(method.problem.right, {**sizes, **sizes_of(method.depth)}, method.lane)
    if not is_stepped(method, whole_right * itemsize):
        return {}
    row_bytes = math.prod(size for index, size in sizes.items() if index not in rows) * itemsize
    tallest = len(method.widths)
    limit = max(NEAREST_BYTES // row_bytes, 4 * tallest)
    return fit({index: sizes[index] for index in rows}, limit, dict.fromkeys(rows[-1:], tallest))


def schedule_empty(stages: Stages, problem: Problem) -> None:
    """With no terms, every total is the reduction's identity."""

    def record(mover: Mover, box: Box) -> None:
        sums = mover.allocate(box, Layout(problem.kept))
        mover.fill(sums, box, stages.library.arithmetic.identity)
        mover.finish(problem, sums, box)

    stages.add_moves(problem.kept, record)
