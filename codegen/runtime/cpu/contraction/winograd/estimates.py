"""Picks the tiles of Winograd's method, and cuts it into the tasks that should finish soonest."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ....common.numbers import ceil_divide
from ....contraction.notation import Index
from ....contraction.views import View, Window
from .. import costs
from ..boxes import block_count, fit, sizes_of, volume
from ..costs import CALLS, STAGE, Cut, Grid, overflow
from ..machine import CACHED_BYTES, FAR_BYTES, LAST_CACHE_BYTES, MOST_TRANSFORMED_BYTES
from ..methods import Method
from ..pieces import split
from .axes import Walk
from .form import Winograd
from .recognition import FEWEST_FILTERS, forms

# Cycles, fitted to the timings of a thousand cuts of a hundred layers.
_LINE, _COEFFICIENT = 2.8, 0.35  # for a vector of each line of a transform, and each entry of its matrix
_JUDGE = 16.0  # for each result, whatever its lanes
_TILE, _MOVING = 2.1, 0.65  # times the usual estimates: to start and store tiles, and to copy and finish
_COLD = 1.4  # times what concluding takes, where it writes a filter's gradient
# For a vector that the second cache level cannot hold: to read it, broadcast its elements, and write it.
_FAR_READ, _FAR_BROADCAST, _FAR_WRITE = 1.3, 1.6, 1.0
# For each vector of a transformed filter: to write it for one task, or for all, and to read it from memory.
_OWN_WRITE, _SHARED_WRITE, _MEMORY_READ = 1.5, 11.0, 8.0
_HIDDEN = 0.8  # how much of the shorter of computing and fetching the longer hides

_DEEP_TILES, _SHALLOW_TILES = 64, 160  # in each block of a filter gradient's depth, and in its only one
CHANNEL_STEP = 32
_LIKELY_FORMS = 3
_FEW_CORNERS = 1 / 16  # of the tiles
# By how much a result must be expected to pass that test, and how far chance moves the size of one lane.
_MARGIN, _CHANCE = 1.7, 1.5
_MOST_VARIED_BYTES = 4 << 20  # of a prepared filter, in a form whose axes differ
_MOST_SHARED_BYTES = 10 << 20  # of a filter that each call transforms anew


@dataclass(frozen=True)
class Choice:
    """Where the taps are reduced."""

    cut: Cut
    step: int  # how many filters a task takes at a time
    is_shared: bool  # whether an earlier stage transforms the filter, or each task the part that it needs


def _is_far_constant(view: View, size: int) -> bool:
    """A model's layers share the last cache, so a prepared filter is gone from it by its next call."""
    return view.is_constant and size >= FAR_BYTES


def is_remote(form: Winograd) -> bool:
    """Whether the transformed filter is likely to come from memory."""
    is_far = _is_far_constant(form.problem.right, form.points_bytes)
    return is_far or form.points_bytes > LAST_CACHE_BYTES // 4


def channel_block(form: Winograd, step: int, is_shared: bool) -> dict[Index, int]:
    """The blocks are even if they can be, as a short one upsets the order in which tiles take their terms."""
    row_bytes = step * form.method.library.real.itemsize * (1 if is_shared else volume(form.points) * 3 // 2)
    most = max(min(max(CACHED_BYTES // row_bytes, 32), 512, form.most_terms) // volume(form.taps), 1)
    even = (size for size in range(most, most // 2, -1) if form.channel.extent % size == 0)
    return fit(sizes_of([form.channel]), next(even, most) if most < form.channel.extent else most)


def is_shallow(form: Winograd) -> bool:
    """Whether the depth of a filter's gradient is one block. A task then takes its channels in steps."""
    return volume([*form.tiles, *form.lattices]) <= min(_SHALLOW_TILES, form.most_terms)


def tile_block(form: Winograd) -> dict[Index, int]:
    depth = min(_DEEP_TILES * (8 if form.has_flat_patches else 1), form.most_terms)
    return (
        sizes_of(form.tiles)
        if is_shallow(form)
        else fit(sizes_of(form.tiles), depth // volume(form.lattices))
    )


def likeliest(method: Method) -> list[Winograd]:
    """Of forms that differ only in the order of their axes, it takes one."""
    suitable = (form for form in forms(method) if _is_thrifty(form) and not _doubts_corners(form))
    ranked = sorted(suitable, key=lambda form: _Costs(form).roughly(), reverse=True)
    distinct = {(form.products * volume(form.tiles), form.has_flat_patches): form for form in ranked}
    return sorted(distinct.values(), key=ranked.index)[-_LIKELY_FORMS:]


def _is_thrifty(form: Winograd) -> bool:
    """A prepared op keeps its filter as each form transforms it, so a large one may take only a few forms."""
    is_square = not form.plain_windows and len({axis.point.extent for axis in form.axes}) == 1
    return is_square or not form.problem.right.is_constant or form.points_bytes <= _MOST_VARIED_BYTES


def _doubts_corners(form: Winograd) -> bool:
    """An output at a corner has fewer terms. Whether the test of trust would fail on many tiles for that."""
    if form.roles.keeps_taps or math.prod(2 / max(axis.tile.extent, 2) for axis in form.axes) < _FEW_CORNERS:
        return False
    size = math.sqrt(math.prod(_least_share(axis.window) for axis in form.axes))
    terms = min(volume([*form.taps, form.channel]), form.most_terms)
    return size * form.shortfall(terms) < _MARGIN / (1 - _CHANCE / math.sqrt(min(form.filters.extent, 64)))


@lru_cache(maxsize=8)
def _least_share(window: Window) -> float:
    """Of the taps, that any output has inside the axis."""
    counts = [
        piece[window.reduced].length if window.reduced in piece else window.reduced.extent
        for piece in split((window,), True)
    ]
    return min(counts, default=1) / max(counts, default=1)


def for_outputs(form: Winograd) -> Choice:
    return min(_Costs(form).choices(), key=lambda choice: choice.cut.cycles)


def for_taps(form: Winograd) -> Cut:
    own = _Costs(form)
    kept, parts = own.taps_grid()
    return costs.cheapest(own.of_taps(kept, parts), kept, parts)


def _spilled(size: Any) -> Any:
    """What share of so many bytes the second cache level cannot hold."""
    return np.maximum(1 - 1.5 * CACHED_BYTES / size, 0)


class _Costs:
    def __init__(self, form: Winograd) -> None:
        self.form, self.lanes, self.cores = form, form.method.library.lanes, form.method.library.cores
        self.vector_bytes = self.lanes * form.method.library.real.itemsize
        self.points, self.taps, self.lattices = map(volume, (form.points, form.taps, form.lattices))
        self.live = form.products / self.lattices  # vectors of the filter, for each channel
        strides = math.prod(abs(window.steps[form.roles.pixel(window)]) for window in form.plain_windows)
        weights = volume(map(form.roles.tap, form.plain_windows))
        # For one vector of all the squares of a tile, or of a channel's taps: their cycles, and their points.
        self.patch_cycles, self.patch_points = self._squares([axis.patches for axis in form.axes], strides)
        self.tile_cycles, self.tile_points = self._squares([axis.pixels for axis in form.axes], 1)
        self.tap_cycles, self.tap_points = self._squares([axis.taps for axis in form.axes], weights)

    def roughly(self) -> float:
        """The cycles of all cores together, however it is cut."""
        form, channels = self.form, self.form.channel.extent
        tiles, vectors = volume(form.tiles), ceil_divide(form.filters.extent, self.lanes)
        weights, terms = self.live * channels * vectors, min(self.taps * channels, form.most_terms)
        multiplying = weights * (tiles * self.lattices * (1 / 2 + 2 * _TILE / terms) + 2 * _FAR_READ)
        spreading = (self.patch_cycles + self.patch_points * _FAR_WRITE) * self._vectors(channels)
        moving = tiles * (spreading + (self.tile_cycles + self.tile_points * _FAR_WRITE / 2) * vectors)
        if form.problem.right.is_constant:
            return float(moving + self._overlapped(multiplying, weights * _MEMORY_READ * is_remote(form)))
        transforming = (self.tap_cycles + self.tap_points * (_OWN_WRITE + _FAR_WRITE)) * channels * vectors
        return float(moving + multiplying + transforming)

    # Where the taps are reduced

    def choices(self) -> Iterator[Choice]:
        form, filters = self.form, self.form.filters
        panels = (form.method.panel_width * count for count in (1, 2, 4, 8))
        steps = dict.fromkeys(min(step, filters.extent) for step in panels if self._is_steady(step))
        may_share = form.points_bytes <= _MOST_SHARED_BYTES or form.problem.right.is_constant
        fewest, most = (max(rows // self.lattices, 1) for rows in (4, 8192 // self.points))
        tile_blocks = costs.blocks(sizes_of(form.tiles), {}, fewest, most)
        for step in steps or [filters.extent]:
            kept = costs.grid(tile_blocks, costs.blocks(sizes_of([filters]), {filters: step}, step, 1 << 20))
            kept |= dict.fromkeys(form.batch, 1)
            moving = self.moving(kept, step)
            for is_shared in [False, True][: 1 + may_share]:
                yield Choice(
                    costs.cheapest(self.of_outputs(kept, step, is_shared, moving), kept), step, is_shared
                )

    def moving(self, kept: Grid, step: int) -> Any:
        """What a task spends on all but the filter and the tiles."""
        form = self.form
        tiles, steps = math.prod(kept[index] for index in form.tiles), ceil_divide(kept[form.filters], step)
        concluding = self._concluding(tiles * self.tile_cycles, {**kept, form.filters: step})
        return self._spreading({**kept, **sizes_of([form.channel])}) + steps * concluding

    def of_outputs(self, kept: Grid, step: int, is_shared: bool, moving: Any) -> Any:
        form, channels = self.form, self.form.channel.extent
        tiles, vectors = math.prod(kept[index] for index in form.tiles), ceil_divide(step, self.lanes)
        block = channel_block(form, step, is_shared)[form.channel]
        passes, weights = ceil_divide(channels, block), self.live * channels * vectors
        patches, products = (
            self.patch_points * tiles * self._vectors(channels),
            self.tile_points * tiles * vectors,
        )
        held = (patches + products + (not is_shared) * weights / passes) * self.vector_bytes
        far = _spilled(held + is_shared * weights * self.vector_bytes)

        per_term, per_pass = costs.tile_cycles(form.method, tiles * self.lattices, vectors)
        multiplying = per_term * channels * self.live + _TILE * per_pass * self.points * passes
        # A block of few channels uses only part of each cache line of the patches.
        line_reads = min(max(2 * self.lanes / block, 1), passes)
        waiting = far * (patches * line_reads * _FAR_BROADCAST + products * passes * _FAR_WRITE)
        if is_shared:
            share = form.points_bytes * kept[form.filters] / form.filters.extent
            filtering = _spilled(share) * weights * _FAR_READ
        else:
            own = _spilled(2 * weights / passes * self.vector_bytes) + far / 2
            filtering = channels * vectors * self._transforming(block, step, _OWN_WRITE + own * _FAR_WRITE)
        per_step = multiplying + waiting + filtering + CALLS * (4 + passes * self._calls)
        per_step = self._with_fetching(per_step, kept, channels * vectors, is_shared)

        cycles = (
            moving + _spilled(held) * patches * _FAR_WRITE + ceil_divide(kept[form.filters], step) * per_step
        )
        return self._makespan(kept, 1, cycles, held) + is_shared * self._sharing

    def _transforming(self, channels: int, filters: int, writing: Any) -> Any:
        """For one vector of a channel's taps, in blocks of this size."""
        form, cycles = self.form, self.tap_cycles + self.tap_points * writing
        if form.problem.right.is_constant:
            return cycles
        block = dict.fromkeys(form.batch, 1) | {form.channel: channels, form.filters: filters}
        return cycles + self._copying(form.problem.right, form.filters, block) * self.lanes / (
            channels * filters
        )

    @cached_property
    def _sharing(self) -> Any:
        """For the stage that transforms the whole filter. A prepared op has run it already."""
        form = self.form
        vectors = volume([*form.batch, form.channel]) * ceil_divide(form.filters.extent, self.lanes)
        cycles = self._transforming(form.channel.extent, 2 * form.method.panel_width, _SHARED_WRITE)
        return 0 if form.problem.right.is_constant else STAGE + vectors * cycles / self.cores

    def _with_fetching(self, computing: Any, kept: Grid, squares: int, is_shared: bool) -> Any:
        """A prepared filter comes from memory. It then stays in the last cache, if it fits."""
        form, right = self.form, self.form.problem.right
        size = form.points_bytes if is_shared else right.bytes
        if not _is_far_constant(right, size):
            return computing
        turns = block_count(sizes_of(form.tiles), {index: kept[index] for index in form.tiles})
        share = 1 if size > LAST_CACHE_BYTES // 2 else np.minimum(self.cores / turns, 1)
        vectors = squares * (self.live if is_shared else volume(map(form.roles.tap, form.problem.windows)))
        return computing + share * (self._overlapped(computing, vectors * _MEMORY_READ) - computing)

    # Where they are kept

    def taps_grid(self) -> tuple[Grid, Any]:
        form, width = self.form, self.form.method.panel_width
        rows, columns = (
            costs.blocks(sizes_of([i]), {i: width}, 16, 1024 if is_shallow(form) else 256)
            for i in (form.channel, form.filters)
        )
        steady = [sizes for sizes in columns if self._is_steady(sizes[form.filters])] or [
            sizes_of([form.filters])
        ]
        passes = block_count(sizes_of(form.tiles), tile_block(form))
        parts = costs.part_counts(min(passes, MOST_TRANSFORMED_BYTES // form.points_bytes))
        return costs.grid(rows, steady) | dict.fromkeys(form.batch, 1), parts

    def of_taps(self, kept: Grid, parts: Any) -> Any:
        form, block, channels = self.form, tile_block(self.form), kept[self.form.channel]
        tiles, passes = math.prod(block.values()), block_count(sizes_of(form.tiles), block)
        vectors, sizes = ceil_divide(kept[form.filters], self.lanes), {**kept, **block}
        step = np.minimum(channels, CHANNEL_STEP) if is_shallow(form) else channels
        steps = ceil_divide(channels, step)
        patches, gradients = (
            tiles * self.patch_points * self._vectors(step),
            tiles * self.tile_points * vectors,
        )
        products = self.tap_points * step * vectors
        held = (patches + gradients + products) * self.vector_bytes

        per_term, per_pass = costs.tile_cycles(form.method, step * self.taps, vectors)
        multiplying = form.products / self.taps * (per_term * tiles + _TILE * per_pass / self.lattices)
        spreading = self._spreading({**sizes, form.channel: step}) + (4 + self._calls) * CALLS
        waiting = (
            patches * (_FAR_WRITE + _FAR_BROADCAST)
            + (gradients + products) * _FAR_READ
            + products * _FAR_WRITE
        )
        per_block = (
            steps * (multiplying + spreading + _spilled(held) * waiting) + tiles * vectors * self.tile_cycles
        )
        copying = (
            self._copying(form.problem.right, form.filters, sizes) + _spilled(held) * gradients * _FAR_WRITE
        )
        concluding = _COLD * self._concluding(channels * self.tap_cycles, kept)
        merging = STAGE + parts * form.points_bytes / self.vector_bytes * _SHARED_WRITE / self.cores
        cycles = (per_block + copying) * ceil_divide(passes, parts) + concluding
        return self._makespan(kept, parts, cycles, held) + (parts > 1) * merging

    # What both share

    @property
    def _calls(self) -> int:
        return math.prod(len(axis.live) for axis in self.form.axes)

    def _makespan(self, kept: Grid, parts: Any, cycles: Any, held: Any) -> Any:
        limit = overflow(held, MOST_TRANSFORMED_BYTES, 0, MOST_TRANSFORMED_BYTES)
        return costs.makespan(block_count(sizes_of(list(kept)), kept) * parts, cycles * limit, self.cores)

    def _overlapped(self, computing: Any, fetching: Any) -> Any:
        """Each point fetches the next, so nothing hides the first."""
        return computing + fetching * (1 + 1 / self.points) - _HIDDEN * np.minimum(computing, fetching)

    def _squares(self, walks: list[Walk], repeats: int) -> tuple[float, int]:
        counts, cycles = [walk.length for walk in walks], 0.0
        for position, axis in enumerate(self.form.axes):
            length, counts[position] = counts[position], 1
            cycles = cycles + math.prod(counts) * (_LINE + _COEFFICIENT * length * axis.point.extent)
            counts[position] = axis.point.extent
        repeats *= volume(index for walk in walks for index in walk.steps if index in self.form.uncut)
        return cycles * repeats, math.prod(counts) * repeats

    def _vectors(self, channels: Any) -> Any:
        return channels / self.lanes if self.form.has_flat_patches else ceil_divide(channels, self.lanes)

    def _is_steady(self, size: int) -> bool:
        """Whether the last block of filters has enough lanes for the test of trust."""
        return not 0 < self.form.filters.extent % size < FEWEST_FILTERS * 3 // 4

    def _in_pixels(self, sizes: Grid) -> Grid:
        form = self.form
        pixels = {a.pixel: sizes[a.tile] * a.pixels.steps[a.tile] for a in form.axes if a.tile in sizes}
        return {**sizes_of([*map(form.roles.tap, form.problem.windows)]), **sizes, **pixels}

    def _copying(self, view: View, lane: Index | None, sizes: Grid) -> Any:
        rate = costs.copy_rate(view, lane if lane in view.strides else None, self.lanes)
        rate += costs.waiting(self.form.problem) / self.lanes / _MOVING
        return _MOVING * costs.traffic(view, self._in_pixels(sizes), rate)

    def _spreading(self, sizes: Grid) -> Any:
        form = self.form
        vectors = math.prod(sizes[index] for index in form.tiles) * self._vectors(sizes[form.channel])
        for window in form.plain_windows:  # the pixels of its neighbours are transformed too
            pixel, breadth = form.roles.pixel(window), window.breadth(self._in_pixels(sizes))
            vectors = vectors * breadth / max(abs(window.steps[pixel]), 1) / sizes[pixel]
        lane = None if form.has_flat_patches else form.channel
        return self._copying(form.problem.left, lane, sizes) + vectors * self.patch_cycles

    def _concluding(self, square_cycles: Any, sizes: Grid) -> Any:
        """`square_cycles` are for one vector of the filters."""
        form, sizes = self.form, self._in_pixels(sizes)
        results = math.prod(sizes[index] for index in form.problem.kept if index is not form.filters)
        finishing = _MOVING * costs.finishing(form.problem.result, form.filters, sizes, self.lanes)
        return (
            ceil_divide(sizes[form.filters], self.lanes) * (square_cycles + results)
            + results * _JUDGE
            + finishing
        )
