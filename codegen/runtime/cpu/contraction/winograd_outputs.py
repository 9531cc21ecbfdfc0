"""Winograd's method where the taps are reduced: a convolution, or its input's gradient."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from ...contraction.notation import Index
from ...contraction.views import View
from .accumulation import Accumulation
from .ahead import Region, expect
from .boxes import Box, Span, each_block, fit, sizes_of, whole
from .machine import CORES, comes_from_memory
from .mover import Layout, Mover
from .routines.transforms import Transform
from .stages import Stages
from .tape import Int, ceil_divide, round_up
from .winograd import Winograd, transform
from .winograd_costs import Choice, channel_block, is_remote


def schedule(stages: Stages, form: Winograd, choice: Choice) -> None:
    problem, filters, width = form.problem, form.filters, form.method.panel_width
    source = _Filter(form, problem.right)
    if choice.is_shared:
        points, buffer = stages.temporary(source.points_layout)
        block = dict.fromkeys(form.batch, 1) | fit(sizes_of([filters]), 2 * width, {filters: width})
        block |= fit(sizes_of([form.channel]), 64)
        stages.add(block, partial(source.transform, points=points), points.size / CORES, [buffer])
        source = _Filter(form, points, is_transformed=True)
    elif problem.right.is_constant:
        source = _Filter(form, stages.pack(problem.right, source.taps_layout), is_packed=True)

    # In this order each thread reads just its own share of the larger operand.
    order = [*form.batch, *form.all_tiles]
    order.insert(len(order) if problem.left.size > 4 * problem.right.size else len(form.batch), filters)
    block = {index: choice.cut.block[index] for index in order}
    stages.add(block, _Task(form, source, choice.step).record, choice.cut.cycles)


@dataclass(frozen=True)
class _Filter:
    form: Winograd
    view: View
    is_packed: bool = False
    is_transformed: bool = False

    @property
    def taps_layout(self) -> Layout:
        return self._in_panels([], [self.form.channel, *self.form.taps])

    @property
    def points_layout(self) -> Layout:
        return self._in_panels([self.form.point], [self.form.channel])

    def points(self, mover: Mover, box: Box) -> View:
        if self.is_transformed:
            return self.view
        points = mover.allocate(box, self.points_layout)
        with mover.tape.scope():
            self.transform(mover, box, points)
        return points

    def transform(self, mover: Mover, box: Box, points: View) -> None:
        form, filters, width = self.form, self.form.filters, self.form.method.panel_width
        box = box | whole([*form.taps, form.point])
        taps = self.view if self.is_packed else mover.stage(self.view, box, self.taps_layout)
        panel, (start, length, longest) = Index(0), box[filters]
        result, source = (view.in_panels(filters, panel, start, width) for view in (points, taps))
        lanes = min(width, round_up(longest, mover.library.lanes))
        box[panel] = Span(0, ceil_divide(length, width), ceil_divide(longest, width))
        box[filters] = Span(0, lanes, lanes)
        indices = (panel, form.channel, filters)
        transform(mover, Transform.TAPS, form.as_points(result), form.as_taps(source), box, indices)

    def _in_panels(self, outside: list[Index], inside: list[Index]) -> Layout:
        form = self.form
        return Layout(
            [*form.batch, *outside, form.filters, *inside], form.filters, form.method.panel_width, inside
        )


@dataclass(frozen=True)
class _Task:
    """Transforms some tiles of the image once, then takes its filters a step at a time."""

    form: Winograd
    source: _Filter
    step: int

    def record(self, mover: Mover, box: Box) -> None:
        form = self.form
        box = box | whole([form.point, form.channel, *form.taps])
        patches = form.spread(mover, Transform.PATCH, form.image, box, form.channel)
        if comes_from_memory(form.problem) and self.source.is_transformed and not is_remote(form):
            now, later = (form.in_pixels(tiles, is_padded=True) for tiles in (box, box | mover.next_task))
            self._expect(mover, [Region(form.problem.result, now), Region(form.problem.left, later)], box)
        block = channel_block(form, self.step, self.source.is_transformed)
        layout = Layout([form.point, *form.all_tiles, form.filters], form.filters)
        with each_block(mover.tape, box, {form.filters: self.step}) as step:
            products = mover.allocate(step, layout)
            add, foresee = partial(self._add, mover, patches), partial(self._foresee, mover)
            Accumulation(mover, step, block, layout, add, foresee).record(products)
            with each_block(mover.tape, step, dict.fromkeys(form.images, 1)) as image:
                self._conclude(mover, products, image)

    def _add(self, mover: Mover, patches: View, products: View, box: Box, earlier: Int) -> None:
        form, points = self.form, self.source.points(mover, box)
        form.multiply(mover, (patches, points, products), box, form.all_tiles, [form.channel], earlier)

    def _foresee(self, mover: Mover, box: Box, following: Box, has_more: Int) -> None:
        """Fetches the filter: its next block or, if it is transformed already, always the next point."""
        form, view = self.form, self.source.view
        if not self.source.is_transformed:
            self._expect(
                mover, [Region(view, following, (1 - has_more) * view.offset(form.filters, self.step))], box
            )
        elif is_remote(form):
            self._expect(mover, [Region(view, box, view.strides[form.point])], box)

    def _expect(self, mover: Mover, regions: list[Region], box: Box) -> None:
        products = self.form.products(box)
        expect(mover, regions, products, box[self.form.channel].longest, most=products)

    def _conclude(self, mover: Mover, products: View, box: Box) -> None:
        form = self.form
        padded, exact = form.in_pixels(box, is_padded=True), form.in_pixels(box, is_padded=False)
        sums = mover.allocate(padded, form.method.sums_layout)
        sides = form.as_tiles(sums), form.as_points(products)
        wanted = [exact[pixel].length for pixel in form.pixels]
        doubts = transform(mover, Transform.TO_TILE, *sides, box, (*form.tiles, form.filters), wanted)
        form.redo_if(doubts, mover, sums, padded)
        mover.finish(form.problem, sums, exact)
