"""Winograd's method where the taps are kept: the gradient of a convolution's filter."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

from ....contraction.views import View
from ..accumulation import Accumulation
from ..ahead import Region, expect
from ..boxes import Box, each_block, fit, sizes_of, volume, whole
from ..costs import Cut
from ..machine import comes_from_memory
from ..mover import Layout, Mover
from ..stages import Stages
from ..tape import Int
from .estimates import CHANNEL_STEP, is_shallow, tile_block
from .form import Winograd

_CONCLUDED_CHANNELS = 16


def schedule(stages: Stages, form: Winograd, cut: Cut) -> None:
    task = _Task(form, cut.parts)
    cut = replace(cut, block={index: cut.block.get(index, index.extent) for index in task.layout.order})
    if cut.parts > 1:
        merged_block = cut.block | fit(sizes_of([form.channel]), _CONCLUDED_CHANNELS)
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
        return Layout([*form.batch, *form.points, *form.taps, form.channel, form.filters], form.filters)

    def record(self, mover: Mover, box: Box) -> None:
        form = self.form
        if not is_shallow(form):
            products = mover.allocate(box, self.layout)
            with mover.tape.scope():
                self.sum_part(mover, products, box, 0)
            self._conclude_in_steps(mover, products, box)
            return
        depth = whole(form.tiles) | form.uncut
        gradients = self._gradients(mover, box | depth)
        with each_block(mover.tape, box, {form.channel: CHANNEL_STEP}) as step:
            products = mover.allocate(step, self.layout)
            with mover.tape.scope():
                form.multiply(
                    mover, (form.patches(mover, step | depth), gradients, products), step | depth, 0
                )
            self._conclude_in_steps(mover, products, step)

    def _conclude_in_steps(self, mover: Mover, products: View, box: Box) -> None:
        with each_block(
            mover.tape, box, fit(sizes_of([self.form.channel], box), _CONCLUDED_CHANNELS)
        ) as some:
            self.conclude(mover, products, some)

    def conclude(self, mover: Mover, products: View, box: Box) -> None:
        form = self.form
        form.conclude(mover, products, box, math.prod(tile_block(form).values()) * volume(form.lattices))

    def sum_part(self, mover: Mover, products: View, box: Box, part: Int) -> None:
        form, add = self.form, partial(self._add, mover)
        foresee = partial(self._foresee, mover) if comes_from_memory(form.problem) else None
        accumulation = Accumulation(
            mover, box | whole(form.tiles), tile_block(form), self.layout, add, foresee
        )
        accumulation.record(products, part, self.parts)

    def _add(self, mover: Mover, products: View, box: Box, earlier: Int) -> None:
        form, box = self.form, box | self.form.uncut
        form.multiply(mover, (form.patches(mover, box), self._gradients(mover, box), products), box, earlier)

    def _gradients(self, mover: Mover, box: Box) -> View:
        """Those of the outputs, at the points."""
        form, walks = self.form, self.form.pixel_walks
        layout = Layout([*form.points, *form.lattices, *form.tiles, form.filters], form.filters)
        edges = [pixel for pixel, walk in walks.items() if walk.leaves(pixel.extent)]
        return form.spread(mover, form.problem.right, walks, box, layout, edges)

    def _foresee(self, mover: Mover, box: Box, following: Box, has_more: Int) -> None:
        form = self.form
        regions = [Region(view, form.exact(following)) for view in form.problem.operands]
        products = form.products * volume([*form.tiles, form.channel, form.filters], box)
        expect(mover, regions, products, volume([*form.tiles, *form.lattices], box | form.uncut))
