"""Winograd's method where the taps are reduced: a convolution, or its input's gradient."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from ....common.numbers import ceil_divide, round_up
from ....contraction.notation import Index
from ....contraction.views import View
from ..accumulation import Accumulation
from ..ahead import Region, expect
from ..boxes import Box, Span, each_block, fit, sizes_of, volume, whole
from ..machine import comes_from_memory
from ..mover import Layout, Mover
from ..stages import Stages
from ..tape import Int
from .estimates import Choice, channel_block, is_remote
from .form import Winograd

_TRANSFORMED_SQUARES = 2048  # of the filter, by one task
_CONCLUDED_SUMS = 1 << 13  # of small images, at a time


def schedule(stages: Stages, form: Winograd, choice: Choice) -> None:
    problem, filters, width = form.problem, form.filters, form.method.panel_width
    source = _Filter(form, problem.right)
    if choice.is_shared:
        points, buffer = stages.temporary(source.points_layout)
        block = dict.fromkeys(form.batch, 1) | fit(sizes_of([filters]), 2 * width, {filters: width})
        block |= fit(sizes_of([form.channel]), _TRANSFORMED_SQUARES // block[filters] // volume(form.taps))
        stages.add(
            block, partial(source.transform, points=points), points.size / stages.library.cores, [buffer]
        )
        source = _Filter(form, points, is_transformed=True)
    elif problem.right.is_constant and not source.edges:
        source = _Filter(form, stages.pack(problem.right, source.taps_layout), is_packed=True)

    # In this order each thread reads just its own share of the larger operand.
    order = [*form.batch, *form.tiles]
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
    def edges(self) -> list[Index]:
        """The taps that zeros complete."""
        return [tap for tap, walk in self.form.tap_walks.items() if walk.leaves(tap.extent)]

    @property
    def taps_layout(self) -> Layout:
        form = self.form
        return self._in_panels([], [form.channel, *map(form.roles.tap, form.problem.windows)])

    @property
    def points_layout(self) -> Layout:
        return self._in_panels(self.form.points, [*self.form.taps, self.form.channel])

    def points(self, mover: Mover, box: Box) -> View:
        if self.is_transformed:
            return self.view
        points = mover.allocate(box, self.points_layout)
        with mover.tape.scope():
            self.transform(mover, box, points)
        return points

    def transform(self, mover: Mover, box: Box, points: View) -> None:
        form, filters, width = self.form, self.form.filters, self.form.method.panel_width
        box = form.padded(box)
        taps = (
            self.view
            if self.is_packed or self._has_panels
            else mover.pad(self.view, box, self.edges, self.taps_layout)
        )
        panel, (start, length, longest) = Index(0), box[filters]
        result, source = (view.in_panels(filters, panel, start, width) for view in (points, taps))
        lanes = min(width, round_up(longest, mover.library.lanes))
        box[panel] = Span(0, ceil_divide(length, width), ceil_divide(longest, width))
        box[filters] = Span(0, lanes, lanes)
        form.transform(mover, result, source, form.tap_walks, box, filters)

    @property
    def _has_panels(self) -> bool:
        """Whether whole panels of the taps can be read where they are."""
        view, filters, method = self.view, self.form.filters, self.form.method
        is_whole = view.strides[filters] == 1 and filters.extent % method.panel_width == 0
        return is_whole and view.dtype == method.library.real and not self.edges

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
        box = box | whole([form.channel])
        patches = form.patches(mover, box)
        if comes_from_memory(form.problem) and self.source.is_transformed and not is_remote(form):
            now, later = (form.exact(tiles) for tiles in (box, box | mover.next_task))
            self._expect(mover, [Region(form.problem.result, now), Region(form.problem.left, later)], box)
        block = channel_block(form, self.step, self.source.is_transformed)
        layout = Layout([*form.points, *form.lattices, *form.tiles, form.filters], form.filters)
        sums = self.step * volume(map(form.roles.pixel, form.problem.windows), form.padded(box))
        images = fit(sizes_of(form.roles.images, box), _CONCLUDED_SUMS // sums)
        with each_block(mover.tape, box | form.uncut, {form.filters: self.step}) as step:
            products = mover.allocate(step, layout)
            add = partial(self._add, mover, patches)
            foresee = None if self.source.is_transformed else partial(self._foresee, mover)
            Accumulation(mover, step, block, layout, add, foresee).record(products)
            with each_block(mover.tape, step, images) as some:
                form.conclude(mover, products, some, block[form.channel] * volume(form.taps))

    def _add(self, mover: Mover, patches: View, products: View, box: Box, earlier: Int) -> None:
        form, points = self.form, self.source.points(mover, box)

        def fetch_next_point(some: Box) -> None:
            if self.source.is_transformed and is_remote(form):
                products, terms = volume(some, some), volume([*form.taps, form.channel], some)
                regions = [Region(points, some, points.strides[form.points[-1]])]
                expect(mover, regions, products, terms, most=4 * products)

        form.multiply(mover, (patches, points, products), box, earlier, fetch_next_point)

    def _foresee(self, mover: Mover, box: Box, following: Box, has_more: Int) -> None:
        """Fetches the next block of a filter that is still to be transformed."""
        form, view = self.form, self.source.view
        shift = (1 - has_more) * view.offset(form.filters, self.step)
        self._expect(mover, [Region(view, form.exact(following), shift)], box)

    def _expect(self, mover: Mover, regions: list[Region], box: Box) -> None:
        form = self.form
        products = form.products * volume([*form.tiles, form.channel, form.filters], box)
        expect(mover, regions, products, volume([*form.taps, form.channel], box | form.uncut), most=products)
