"""Stride-1 3x3 windows by Winograd's method: transforms around 36 products that the direct tiles compute.

It serves two forms. In a convolution, or its input's gradient, the taps are reduced. In the filter's gradient
they are kept, and the pixels are reduced. Results that the last transform doubts are computed again directly.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ...contraction.notation import Index
from ...contraction.problem import Problem
from ...contraction.views import Piece, Progression, View
from .boxes import Box, Span, each_block, fit, sizes_of, volume, whole
from .direct import Summer
from .machine import CACHED_BYTES
from .methods import Access, Method
from .mover import Layout, Mover
from .products import Product
from .routines.tiles import Form
from .routines.transforms import PATCH, POINTS, TAPS, TILE, Transform
from .tape import Int, Value, Word, ceil_divide, least

FEWEST_CHANNELS = 16  # also enough lanes for their summed magnitudes to be steady


class Squares(NamedTuple):
    view: View
    down: int  # the strides within one square
    across: int


@dataclass(frozen=True)
class Winograd:
    """What both forms share. `method` is the direct one, with the image on the left."""

    method: Method
    channel: Index  # of the image
    images: Sequence[Index]  # the image's other indices, but for the batch
    pixels: Sequence[Index]
    taps: Sequence[Index]

    @property
    def problem(self) -> Problem:
        return self.method.problem

    @property
    def batch(self) -> list[Index]:
        return self.method.groups[0]

    @property
    def filters(self) -> Index:
        return self.method.lane

    @property
    def all_tiles(self) -> list[Index]:
        return [*self.images, *self.tiles]

    @property
    def points_bytes(self) -> int:
        """Of the whole filter, once transformed."""
        return POINTS * volume([*self.batch, self.channel, self.filters]) * self.method.library.real.itemsize

    @property
    def keeps_taps(self) -> bool:
        return self.taps[0] in self.problem.kept

    @cached_property
    def tiles(self) -> list[Index]:
        return [Index(ceil_divide(pixel.extent, TILE)) for pixel in self.pixels]

    @cached_property
    def point(self) -> Index:
        return Index(POINTS)

    @cached_property
    def flips(self) -> Piece:
        """Makes every tap move forwards along its axis."""
        windows = zip(self.taps, self.problem.windows, strict=True)
        return {tap: Progression(TAPS - 1, -1, TAPS) for tap, window in windows if window.steps[tap] < 0}

    @cached_property
    def image(self) -> View:
        """It is read for whole tiles, which may run past the last pixel."""
        windows = zip(self.problem.windows, self.pixels, strict=True)
        overrun = tuple(replace(window, overrun=-pixel.extent % TILE) for window, pixel in windows)
        return replace(self.problem.left, windows=overrun)

    def in_pixels(self, box: Box, is_padded: bool) -> Box:
        spans = {}
        for pixel, tile in zip(self.pixels, self.tiles, strict=True):
            start, length, longest = box[tile].start * TILE, box[tile].length * TILE, box[tile].longest * TILE
            is_even = is_padded or pixel.extent % TILE == 0
            spans[pixel] = Span(start, length if is_even else least(length, pixel.extent - start), longest)
        return box | spans | whole(self.taps)

    def as_points(self, view: View) -> Squares:
        return Squares(view, view.strides[self.point] * PATCH, view.strides[self.point])

    def as_taps(self, view: View) -> Squares:
        flipped = view.within(self.flips)
        return Squares(flipped, *(flipped.strides[tap] for tap in self.taps))

    def as_tiles(self, view: View) -> Squares:
        down, across = (view.strides[pixel] for pixel in self.pixels)
        strides = view.without([*self.pixels, *self.taps]).strides
        strides |= {self.tiles[0]: TILE * down, self.tiles[1]: TILE * across}
        return Squares(replace(view, strides=strides), down, across)

    def spread(self, mover: Mover, which: Transform, source: View, box: Box, lane: Index) -> View:
        """Transforms the box's tiles of an image, a cacheful at a time."""
        points = mover.allocate(box, Layout([self.point, *self.all_tiles, lane], lane))
        pixels = math.prod(box[tile].longest * TILE + TAPS - 1 for tile in self.tiles)
        room = max(CACHED_BYTES // 2 // (pixels * mover.library.real.itemsize), 64)
        block = dict.fromkeys(self.images, 1) | fit(
            sizes_of([lane], box), room, {lane: self.method.panel_width}
        )
        with each_block(mover.tape, box, block) as some:
            staged = mover.stage(source, self.in_pixels(some, is_padded=True), Layout(lane=lane))
            patches = self.as_tiles(staged.within(self.flips).dense())
            transform(mover, which, self.as_points(points), patches, some, (*self.tiles, lane))
        return points

    def products(self, box: Box) -> int:
        return volume([self.point, *self.all_tiles, self.channel, self.filters], box)

    def multiply(
        self,
        mover: Mover,
        views: tuple[View, View, View],
        box: Box,
        rows: list[Index],
        depth: list[Index],
        earlier: Int,
    ) -> None:
        routine = mover.library.products[Form.OUTER, False]
        Product(mover, box, self.filters, *views).multiply(
            routine, ([self.point], rows, [self.filters], depth), earlier
        )

    def redo_if(self, doubts: Value, mover: Mover, sums: View, box: Box) -> None:
        image = self.problem.left if self.keeps_taps else self.image
        is_ready = [access is Access.IN_PLACE for access in self.method.accesses]
        is_ready[0] &= all(window.is_inside for window in image.windows)
        with mover.tape.when_less(0, doubts):
            summer = Summer(self.method, (image, self.problem.right), tuple(is_ready))
            summer.staging_whole(mover, box).sum(mover, sums, box)


def transform(
    mover: Mover,
    which: Transform,
    result: Squares,
    source: Squares,
    box: Box,
    indices: Sequence[Index],
    wanted: Sequence[Int] = (1 << 62, 1 << 62),
) -> Value:
    """Gives how many squares are in doubt. `indices` run down and across the grid, then along the lanes."""
    *grid, lane = indices
    sides: list[Word] = [
        (view.memory or (), view.at(box), [view.strides.get(index, 0) for index in grid], down, across)
        for view, down, across in (result, source)
    ]
    counts = [*(box[index].length for index in grid), ceil_divide(box[lane].length, mover.library.lanes)]
    return mover.tape.call(mover.library.transforms[which], counts, list(wanted), sides)


def recognise(method: Method) -> Winograd | None:
    problem, (batch, rows, columns) = method.problem, method.groups
    windows = problem.left.windows
    is_plain = method.form is Form.OUTER and not method.clips and not method.left_lane
    if not is_plain or len(windows) != 2 or problem.right.windows or len(columns) != 1:
        return None
    kept, reduced = [window.kept for window in windows], [window.reduced for window in windows]
    for taps, pixels, with_taps, with_pixels in (
        (reduced, kept, problem.depth, rows),
        (kept, reduced, rows, problem.depth),
    ):
        is_dense = all(
            tap.extent == TAPS and abs(window.steps[tap]) == window.steps[pixel] == window.divisor == 1
            for window, tap, pixel in zip(windows, taps, pixels, strict=True)
        )
        channels = [index for index in with_taps if index not in taps]
        images = [index for index in with_pixels if index not in pixels]
        # Each operand must have just the indices that an image, and a filter or a gradient, have.
        is_image = set(problem.left.strides) == {*batch, *channels, *images} and len(channels) == 1
        is_filter = set(problem.right.strides) == {*batch, *problem.depth, method.lane} and set(kept) <= set(
            rows
        )
        if (
            is_dense
            and is_image
            and is_filter
            and min(channels[0].extent, method.lane.extent) >= FEWEST_CHANNELS
        ):
            return Winograd(method, channels[0], images, pixels, taps)
    return None
