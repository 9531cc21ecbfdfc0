"""Winograd's method where the taps are kept: the gradient of a convolution's filter."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

from ...contraction.notation import Index
from ...contraction.views import View, Window
from .accumulation import Accumulation
from .ahead import Region, expect
from .boxes import Box, fit, sizes_of, volume, whole
from .costs import Cut
from .machine import comes_from_memory
from .mover import Layout, Mover
from .routines.transforms import TILE, Transform
from .stages import Stages
from .tape import Int
from .winograd import Winograd, transform
from .winograd_costs import tile_block


def schedule(stages: Stages, form: Winograd, cut: Cut) -> None:
    task = _Task(form, cut.parts)
    cut = replace(cut, block={index: cut.block.get(index, index.extent) for index in task.layout.order})
    if cut.parts > 1:
        merged_block = cut.block | fit(sizes_of([form.channel]), 16)
        stages.add_in_parts(cut, task.layout, task.sum_part, task.conclude, merged_block)
    else:
        stages.add(cut.block, task.record, cut.cycles)


@dataclass(frozen=True)
class _Task:
    """Sums the products of some channels and filters over the tiles, and transforms them just once."""

    form: Winograd
    parts: int

    @property
    def layout(self) -> Layout:
        form = self.form
        return Layout([*form.batch, form.point, form.channel, form.filters], form.filters)

    def record(self, mover: Mover, box: Box) -> None:
        products = mover.allocate(box, self.layout)
        with mover.tape.scope():
            self.sum_part(mover, products, box, 0)
        self.conclude(mover, products, box)

    def sum_part(self, mover: Mover, products: View, box: Box, part: Int) -> None:
        form, add = self.form, partial(self._add, mover)
        foresee = partial(self._foresee, mover) if comes_from_memory(form.problem) else None
        accumulation = Accumulation(
            mover, box | whole(form.all_tiles), tile_block(form), self.layout, add, foresee
        )
        accumulation.record(products, part, self.parts)

    def conclude(self, mover: Mover, products: View, box: Box) -> None:
        form, single = self.form, Index(1)
        box = box | whole([*form.taps, single])
        sums = mover.allocate(box, form.method.sums_layout)
        sides = form.as_taps(sums), form.as_points(products)
        doubts = transform(mover, Transform.TO_TAPS, *sides, box, (single, form.channel, form.filters))
        form.redo_if(doubts, mover, sums, box)
        mover.finish(form.problem, sums, box)

    @cached_property
    def _gradient(self) -> View:
        """With its pixels as windows, so that zeros complete the last tiles."""
        form, view = self.form, self.form.problem.right
        windows = tuple(
            Window(tap, 0, pixel, 1, 0, 1, pixel.extent, view.strides[pixel], -pixel.extent % TILE)
            for tap, pixel in zip(form.taps, form.pixels, strict=True)
        )
        return replace(view.without(form.pixels), windows=windows)

    def _add(self, mover: Mover, products: View, box: Box, earlier: Int) -> None:
        form = self.form
        patches = form.spread(mover, Transform.PATCH, form.image, box, form.channel)
        tiles = form.spread(mover, Transform.TILE, self._gradient, box, form.filters)
        form.multiply(mover, (patches, tiles, products), box, [form.channel], form.all_tiles, earlier)

    def _foresee(self, mover: Mover, box: Box, following: Box, has_more: Int) -> None:
        form = self.form
        regions = [Region(view, form.in_pixels(following, is_padded=True)) for view in form.problem.operands]
        expect(mover, regions, form.products(box), volume(form.all_tiles, box))
