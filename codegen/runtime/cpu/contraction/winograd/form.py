"""A contraction with some of its windows transformed, and the steps that both forms share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from ....contraction.notation import Index
from ....contraction.problem import Problem
from ....contraction.views import View, Window
from ..boxes import Box, Span, each_block, fit, positions, sizes_of, volume, whole
from ..direct import Summer
from ..machine import CACHED_BYTES
from ..methods import Access, Method
from ..mover import Layout, Mover
from ..products import Product
from ..routines.polynomials import Line
from ..routines.tiles import Form
from ..tape import Int, least, most
from .axes import Axis, Walk
from .squares import Squares, from_points, to_points

_FEW_CHANNELS = 16
# Rounding errors grow as the transforms' amplification times the root of the terms that a register adds. At
# this bound they are a few millionths of the largest result. Factors of 16 bits have lost far more already.
_MOST_NOISE, _HALF_NOISE_ALLOWANCE, _TRANSFORM_TERMS = 240, 8, 16
# A result that is small beside its square's products has that much more noise. Past these it is in doubt.
_MOST_TRUSTED_NOISE, _MOST_SHORTFALL = 900, 8
_REDONE_PIXELS = 12  # along an axis that has no tiles


@dataclass(frozen=True)
class Roles:
    """The parts that indices play. `method` is the direct one, with the image on the left."""

    method: Method
    keeps_taps: bool
    channel: Index  # of the image
    images: Sequence[Index]  # the image's other indices, but for the batch

    def pixel(self, window: Window) -> Index:
        return window.reduced if self.keeps_taps else window.kept

    def tap(self, window: Window) -> Index:
        return window.kept if self.keeps_taps else window.reduced


@dataclass(frozen=True)
class Winograd:
    roles: Roles
    axes: Sequence[Axis]  # any other window stays as it is

    # Indices

    @property
    def method(self) -> Method:
        return self.roles.method

    @property
    def problem(self) -> Problem:
        return self.method.problem

    @property
    def batch(self) -> list[Index]:
        return self.method.groups[0]

    @property
    def channel(self) -> Index:
        return self.roles.channel

    @property
    def filters(self) -> Index:
        return self.method.lane

    @cached_property
    def plain_windows(self) -> list[Window]:
        return [window for window in self.problem.windows if all(window is not a.window for a in self.axes)]

    @cached_property
    def points(self) -> list[Index]:
        """They count the separate matrix products."""
        return [*(axis.point for axis in self.axes), *(axis.phase for axis in self.axes if axis.is_divided)]

    @cached_property
    def tiles(self) -> list[Index]:
        """Those that count pixels, and may be cut."""
        tiles = {axis.pixel: axis.tile for axis in self.axes}
        pixels = map(self.roles.pixel, self.problem.windows)
        return [*self.roles.images, *(tiles.get(pixel, pixel) for pixel in pixels)]

    @cached_property
    def lattices(self) -> list[Index]:
        return [axis.lattice for axis in self.axes]

    @cached_property
    def taps(self) -> list[Index]:
        """Those that count what is left of the taps."""
        phases = [axis.phase for axis in self.axes if not axis.is_divided]
        return [*(axis.chunk for axis in self.axes), *phases, *map(self.roles.tap, self.plain_windows)]

    @cached_property
    def uncut(self) -> Box:
        return whole([*self.points, *self.lattices, *self.taps])

    # Sizes

    @cached_property
    def products(self) -> int:
        """For each tile, channel and filter."""
        live = math.prod(axis.products / (axis.point.extent * axis.phase.extent) for axis in self.axes)
        return round(volume(self.uncut) * live)

    @property
    def points_bytes(self) -> int:
        """Of the whole filter, once transformed."""
        indices = [*self.batch, *self.points, *self.taps, self.channel, self.filters]
        return volume(indices) * self.method.library.real.itemsize

    @cached_property
    def amplification(self) -> float:
        """Of rounding errors, as they weigh on the result."""
        is_half = self.problem.result.dtype.itemsize == 2 and self.problem.left.dtype.itemsize == 2
        return math.prod(axis.amplification for axis in self.axes) / (_HALF_NOISE_ALLOWANCE if is_half else 1)

    @cached_property
    def most_terms(self) -> int:
        """That a register may add."""
        return int((_MOST_NOISE / self.amplification) ** 2) - _TRANSFORM_TERMS

    def shortfall(self, terms: int) -> float:
        """How far a result may fall below what the size of its square's products promises, and be trusted."""
        noise = self.amplification * math.sqrt(terms + _TRANSFORM_TERMS)
        return min(_MOST_TRUSTED_NOISE / noise, _MOST_SHORTFALL)

    @cached_property
    def has_flat_patches(self) -> bool:
        """Whether the channels are too few for lanes, which then run along whole rows of the image."""
        image, innermost = self.problem.left, min(axis.window.stride for axis in self.axes)
        others = [*self.roles.images, *map(self.roles.pixel, self.plain_windows)]
        has_rows = any(image.reach(index) < innermost and index.extent >= _FEW_CHANNELS for index in others)
        return has_rows and self.channel.extent < _FEW_CHANNELS

    # Boxes and views

    def padded(self, box: Box) -> Box:
        """With the pixels and taps of the box's tiles and chunks, which may run past the real ones."""
        box = box | self.uncut
        pixels = {axis.pixel: axis.pixels.span(box) for axis in self.axes if axis.tile in box}
        return box | pixels | {axis.tap: axis.taps.span(box) for axis in self.axes}

    def exact(self, box: Box) -> Box:
        box = self.padded(box) | whole(axis.tap for axis in self.axes)
        for axis in self.axes:
            if axis.tile in box and axis.pixels.leaves(axis.pixel.extent):
                start, length, longest = box[axis.pixel]
                first = most(start, 0) if axis.lead else start
                box[axis.pixel] = Span(first, least(start + length, axis.pixel.extent) - first, longest)
        return box

    def as_points(self, view: View) -> Squares:
        points = [axis.point for axis in self.axes]
        return Squares(view.without(points), [view.strides[point] for point in points])

    @cached_property
    def pixel_walks(self) -> dict[Index, Walk]:
        return {axis.pixel: axis.pixels for axis in self.axes}

    @cached_property
    def tap_walks(self) -> dict[Index, Walk]:
        return {axis.tap: axis.taps for axis in self.axes}

    # Steps

    def transform(
        self, mover: Mover, points: View, source: View, walks: dict[Index, Walk], box: Box, lane: Index
    ) -> None:
        to_points(mover, self._lines(walks), self.as_points(points), _squares(source, walks), box, lane)

    def spread(
        self,
        mover: Mover,
        source: View,
        walks: dict[Index, Walk],
        box: Box,
        layout: Layout,
        edges: list[Index],
    ) -> View:
        """Transforms the squares of an image, a cacheful at a time. They may overrun the `edges`."""
        lane, points = layout.lane, mover.allocate(box, layout)
        assert lane
        spans = box | {index: walk.span(box) for index, walk in walks.items()}
        pixels = volume((i for i in source.strides if i not in [lane, *self.roles.images]), spans)
        room = max(CACHED_BYTES // 2 // (pixels * mover.library.real.itemsize), 64)
        block = fit(sizes_of([*self.roles.images, lane], box), room, {lane: self.method.panel_width})
        with each_block(mover.tape, spans, block) as some:
            staged = mover.pad(source, some, edges, Layout(lane=lane))
            self.transform(mover, points, staged, walks, some, lane)
        return points

    def patches(self, mover: Mover, box: Box) -> View:
        """The image's squares at the points."""
        image, box = self.problem.left, box | self.uncut
        own = {window: Index(window.size) for window in image.windows}
        strides = {self.channel: 1} | image.strides | {axis: window.stride for window, axis in own.items()}
        source = replace(image, strides=strides, windows=())
        walks = {own[axis.window]: axis.patches for axis in self.axes}
        box |= {own[window]: positions(window, box) for window in self.plain_windows}
        edges = [index for index, walk in walks.items() if walk.leaves(index.extent)]
        edges += [own[window] for window in self.plain_windows if not window.is_inside]
        stretches = {self.roles.pixel(window): own[window] for window in self.plain_windows}
        moving = [index for walk in walks.values() for index in walk.steps]
        order = [axis.point for axis in self.axes] + [index for index in self.taps if index in moving]
        order += [*self.lattices, *(stretches.get(index, index) for index in self.tiles), self.channel]
        if self.has_flat_patches:
            points = self._spread_flat(mover, source, walks, box, order, edges)
        else:
            points = self.spread(mover, source, walks, box, Layout(order, self.channel), edges)
        windows = tuple(replace(window, stride=points.strides[own[window]]) for window in self.plain_windows)
        return replace(points.without(own.values()), windows=windows).dense()

    def multiply(
        self,
        mover: Mover,
        views: tuple[View, View, View],
        box: Box,
        earlier: Int,
        foresee: Callable[[Box], None] = lambda _: None,
    ) -> None:
        """The patches, their partners, and the products. Those of taps that are zero are not written."""
        routine = mover.library.products[Form.OUTER, False]
        sides = [*self.tiles, *self.lattices], [*self.taps, self.channel]
        rows, depth = reversed(sides) if self.roles.keeps_taps else sides
        for live in product(*(axis.live for axis in self.axes)):
            some = box | self.uncut
            for axis, (points, phases) in zip(self.axes, live, strict=True):
                some |= {axis.point: _span(points), axis.phase: _span(phases)}
            foresee(some)
            groups = (self.points, rows, [self.filters], depth)
            Product(mover, some, self.filters, *views).multiply(routine, groups, earlier)

    def conclude(self, mover: Mover, products: View, box: Box, terms: int) -> None:
        """Turns products, summed `terms` at a time, into finished sums. It redoes what is in doubt."""
        box, kept = self.padded(box), self.problem.kept
        self._clear_unwritten(mover, products, box)
        sums = mover.allocate(box, self.method.sums_layout)
        verdicts = mover.allocate(box, Layout([index for index in kept if index is not self.filters]))
        walks = self.tap_walks if self.roles.keeps_taps else self.pixel_walks
        sides = _squares(sums, walks), self.as_points(products), _squares(verdicts, walks)
        from_points(mover, self._lines(walks), sides, box, self.filters, self.shortfall(terms))
        self.redo(mover, sums, verdicts, box)
        mover.finish(self.problem, sums, self.exact(box))

    def redo(self, mover: Mover, sums: View, verdicts: View, box: Box) -> None:
        tape, accesses = mover.tape, self.method.accesses
        summer = Summer(self.method, self.problem.operands, tuple(a is Access.IN_PLACE for a in accesses))
        block = dict.fromkeys([*self.roles.images, *(axis.tile for axis in self.axes)], 1)
        block |= dict.fromkeys(map(self.roles.pixel, self.plain_windows[-1:]), _REDONE_PIXELS)
        with tape.when_less(0, mover.count_not_finite(verdicts, self.exact(box))):
            summer = summer.staging_whole(mover, self.exact(box), sides=[1])
            with each_block(tape, box, {} if self.roles.keeps_taps else block) as some:
                exact = self.exact(some)
                with tape.when_less(0, mover.count_not_finite(verdicts, exact)):
                    summer.staging_whole(mover, exact).sum(mover, sums, exact)

    def _lines(self, walks: dict[Index, Walk]) -> list[Line]:
        return [axis.line(walk) for axis, walk in zip(self.axes, walks.values(), strict=True)]

    def _spread_flat(
        self,
        mover: Mover,
        source: View,
        walks: dict[Index, Walk],
        box: Box,
        order: list[Index],
        edges: list[Index],
    ) -> View:
        """All that lies within a step of the last transformed axis is one row of lanes."""
        spans = box | {index: walk.span(box) for index, walk in walks.items()}
        staged = mover.pad(source, spans, edges, Layout())
        row = Index(min(staged.strides[index] for index in walks))
        held = list(staged.strides)
        within = {index: staged.strides[index] for index in held[max(map(held.index, walks)) + 1 :]}
        start = sum(box[index].start * stride for index, stride in within.items())
        rows = replace(staged, base=staged.base + start, strides=staged.without(within).strides | {row: 1})
        box = box | whole([row])
        points = mover.allocate(box, Layout([index for index in order if index not in within], row))
        self.transform(mover, points, rows, walks, box, row)
        return replace(points, base=points.base - start, strides=points.without([row]).strides | within)

    def _clear_unwritten(self, mover: Mover, products: View, box: Box) -> None:
        for axis in (axis for axis in self.axes if axis.phase in products.strides):
            for points, phases in axis.live:
                for dead in (range(phases.start), range(phases.stop, axis.phase.extent)):
                    if dead:
                        mover.fill(products, box | {axis.point: _span(points), axis.phase: _span(dead)}, 0.0)


def _span(values: range) -> Span:
    return Span(values.start, len(values), len(values))


def _squares(view: View, walks: dict[Index, Walk]) -> Squares:
    steps = [walk.step * view.strides[index] for index, walk in walks.items()]
    for index, walk in walks.items():
        view = walk.over(view, index)
    return Squares(view, steps)
