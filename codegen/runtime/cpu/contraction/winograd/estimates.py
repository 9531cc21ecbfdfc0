"""Picks the tiles of Winograd's method, and cuts it into the tasks that should finish soonest."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....contraction.notation import Index
from ....contraction.views import View
from .. import costs
from ..boxes import block_count, fit, sizes_of, volume
from ..costs import CALLS, STAGE, Cut, Grid, overflow
from ..machine import CACHED_BYTES, CORES, LAST_CACHE_BYTES, MOST_TRANSFORMED_BYTES, is_far_constant
from ..methods import Method
from ..tape import ceil_divide
from .axes import Walk
from .form import FEWEST_FILTERS, Winograd, forms

# Cycles, fitted to the timings of a thousand cuts of a hundred layers.
_LINE, _COEFFICIENT = 3.4, 0.3  # for a vector of each line of a transform, and each entry of its matrix
_JUDGE = 16.0  # for each result, whatever its lanes
_TILE, _MOVING = 2.2, 0.7  # times the usual estimates: to start and store tiles, and to copy and finish
_FAR = 1.0  # to read or write a vector that the second cache level cannot hold
# For each vector of a transformed filter: to write it for one task, or for all, and to read it from memory.
_OWN_WRITE, _SHARED_WRITE, _MEMORY_READ = 1.5, 18.0, 6.4
_HIDDEN = 0.6  # how much of the shorter of computing and fetching the longer hides

_DEEP_TILES = 64  # in a block of a filter gradient's depth
_LIKELY_FORMS = 3
_MOST_SHARED_BYTES = 10 << 20  # of a filter that each call transforms anew


@dataclass(frozen=True)
class Choice:
    """Where the taps are reduced."""

    cut: Cut
    step: int  # how many filters a task takes at a time
    is_shared: bool  # whether an earlier stage transforms the filter, or each task the part that it needs


def is_remote(form: Winograd) -> bool:
    """Whether the transformed filter is likely to come from memory."""
    is_far = is_far_constant(form.problem.right, form.points_bytes)
    return is_far or form.points_bytes > LAST_CACHE_BYTES // 4


def channel_block(form: Winograd, step: int, is_shared: bool) -> dict[Index, int]:
    row_bytes = step * form.method.library.real.itemsize * (1 if is_shared else volume(form.points))
    terms = min(max(CACHED_BYTES // row_bytes, 32), 512, form.most_terms)
    return fit(sizes_of([form.channel]), terms // volume(form.taps))


def tile_block(form: Winograd) -> dict[Index, int]:
    depth = min(_DEEP_TILES * (8 if form.has_flat_patches else 1), form.most_terms)
    return fit(sizes_of(form.tiles), depth // volume(form.lattices))


def likeliest(method: Method) -> list[Winograd]:
    """Of forms that differ only in the order of their axes, it takes one."""
    ranked = sorted(forms(method), key=lambda form: _Costs(form).roughly(), reverse=True)
    distinct = {(form.products * volume(form.tiles), form.has_flat_patches): form for form in ranked}
    return sorted(distinct.values(), key=ranked.index)[-_LIKELY_FORMS:]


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
        self.form, self.lanes = form, form.method.library.lanes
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
        terms = min(self.taps * channels, form.most_terms)
        weights = self.live * channels * vectors
        multiplying = weights * (tiles * self.lattices * (1 / 2 + 2 * _TILE / terms) + 2 * _FAR)
        patches = (self.patch_cycles + self.patch_points * _FAR) * self._vectors(channels)
        moving = tiles * (patches + (self.tile_cycles + self.tile_points * _FAR / 2) * vectors)
        if form.problem.right.is_constant:
            return float(self._overlapped(multiplying, weights * _MEMORY_READ * is_remote(form)) + moving)
        return float(
            multiplying + moving + (self.tap_cycles + self.tap_points * _OWN_WRITE) * channels * vectors
        )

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
        form, channels, right = self.form, self.form.channel.extent, self.form.problem.right
        tiles, steps = math.prod(kept[index] for index in form.tiles), ceil_divide(kept[form.filters], step)
        vectors, block = ceil_divide(step, self.lanes), channel_block(form, step, is_shared)[form.channel]
        passes, weights = ceil_divide(channels, block), self.live * channels * vectors
        patches, products = (
            self.patch_points * tiles * self._vectors(channels),
            self.tile_points * tiles * vectors,
        )
        held = (patches + products + (not is_shared) * weights / passes) * self.vector_bytes
        far = _spilled(held + is_shared * weights * self.vector_bytes)

        per_term, per_pass = costs.tile_cycles(form.method, tiles * self.lattices, vectors)
        computing = per_term * channels * self.live + _TILE * per_pass * self.points * passes
        computing = computing + CALLS * (4 + passes * self._calls)
        computing = computing + far * (patches + products * passes) * _FAR
        moving = moving + _spilled(held) * patches * _FAR
        taps = volume(map(form.roles.tap, form.problem.windows))
        copying = (
            0 if right.is_constant else taps * costs.copy_rate(right, form.filters, self.lanes) * self.lanes
        )
        once, tasks = 0.0, block_count(sizes_of(list(kept)), kept)
        if not is_shared:
            computing = computing + channels * vectors * (
                self.tap_cycles + copying + self.tap_points * _OWN_WRITE
            )
            computing = computing + far * weights * _FAR
        elif not right.is_constant:
            squares = volume([*form.batch, form.channel]) * ceil_divide(form.filters.extent, self.lanes)
            once = STAGE + squares * (self.tap_cycles + copying + self.tap_points * _SHARED_WRITE) / CORES
        if is_shared:
            computing = (
                computing
                + _spilled(form.points_bytes * kept[form.filters] / form.filters.extent) * weights * _FAR
            )
        size = form.points_bytes if is_shared else right.bytes
        if is_far_constant(right, size):
            # Once a thread has fetched the filter it stays in the last cache, if it fits.
            turns = block_count(sizes_of(form.tiles), {index: kept[index] for index in form.tiles})
            share = 1 if size > LAST_CACHE_BYTES // 2 else np.minimum(CORES / turns, 1)
            fetching = (weights if is_shared else taps * channels * vectors) * _MEMORY_READ
            computing = computing + share * (self._overlapped(computing, fetching) - computing)
        limit = overflow(held, MOST_TRANSFORMED_BYTES, 0, MOST_TRANSFORMED_BYTES)
        return costs.makespan(tasks, (moving + steps * computing) * limit) + once

    # Where they are kept

    def taps_grid(self) -> tuple[Grid, Any]:
        form, width = self.form, self.form.method.panel_width
        rows, columns = (
            costs.blocks(sizes_of([i]), {i: width}, 16, 256) for i in (form.channel, form.filters)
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
        spread = tiles * (self.patch_points * self._vectors(channels) + self.tile_points * vectors)
        products = self.tap_points * channels * vectors
        held = (spread + products) * self.vector_bytes

        per_term, per_pass = costs.tile_cycles(form.method, channels * self.taps, vectors)
        cycles = form.products / self.taps * (per_term * tiles + _TILE * per_pass / self.lattices)
        cycles = cycles + self._spreading(sizes) + self._copying(form.problem.right, form.filters, sizes)
        cycles = cycles + tiles * vectors * self.tile_cycles + (4 + self._calls) * CALLS
        cycles = cycles + _spilled(held) * (2 * spread + products) * _FAR
        cycles = cycles * ceil_divide(passes, parts) + self._concluding(channels * self.tap_cycles, kept)
        merging = (parts > 1) * (
            STAGE + parts * form.points_bytes / self.vector_bytes * _SHARED_WRITE / CORES
        )
        limit = overflow(held, MOST_TRANSFORMED_BYTES, 0, MOST_TRANSFORMED_BYTES)
        return costs.makespan(block_count(sizes_of(list(kept)), kept) * parts, cycles * limit) + merging

    # What both share

    @property
    def _calls(self) -> int:
        return math.prod(len(axis.live) for axis in self.form.axes)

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
