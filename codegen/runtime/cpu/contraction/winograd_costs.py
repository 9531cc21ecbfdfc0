"""Cuts Winograd's method into the tasks that should finish soonest."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...contraction.notation import Index
from ...contraction.views import View
from . import costs
from .boxes import block_count, fit, sizes_of, volume
from .costs import CALLS, STAGE, Cut, Grid, overflow
from .machine import CACHED_BYTES, CORES, LAST_CACHE_BYTES, MOST_TRANSFORMED_BYTES
from .routines.transforms import POINTS, TAPS, TILE, Transform
from .tape import ceil_divide
from .winograd import FEWEST_CHANNELS, Winograd

# For one vector of a square.
_CYCLES = {
    Transform.PATCH: 100,
    Transform.TAPS: 75,
    Transform.TILE: 70,
    Transform.TO_TILE: 100,
    Transform.TO_TAPS: 100,
}
# Bytes a cycle for one core: reading the last cache, reading memory, and filling what others will read.
_CACHE_RATE, _MEMORY_RATE, _FILLING_RATE = 16, 6.5, 2.5
_DEEP_TILES = 64  # in a block of a filter gradient's depth


@dataclass(frozen=True)
class Choice:
    """Where the taps are reduced."""

    cut: Cut
    step: int  # how many filters a task takes at a time
    is_shared: bool  # whether an earlier stage transforms the filter, or each task the part that it needs


def is_remote(form: Winograd) -> bool:
    """Whether the whole transformed filter would have to come from memory."""
    return form.points_bytes > LAST_CACHE_BYTES // 2


def channel_block(form: Winograd, step: int, is_shared: bool) -> dict[Index, int]:
    row_bytes = step * form.method.library.real.itemsize * (1 if is_shared else POINTS)
    return fit(sizes_of([form.channel]), min(max(CACHED_BYTES * 5 // 8 // row_bytes, 32), 512))


def tile_block(form: Winograd) -> dict[Index, int]:
    return fit(sizes_of(form.all_tiles), _DEEP_TILES)


def _is_steady(form: Winograd, size: int) -> bool:
    """Whether the last block of filters has enough lanes for the test of trust."""
    return not 0 < form.filters.extent % size < FEWEST_CHANNELS * 3 // 4


def _in_pixels(form: Winograd, sizes: Grid) -> Grid:
    pixels = {pixel: sizes[tile] * TILE for pixel, tile in zip(form.pixels, form.tiles, strict=True)}
    return {**sizes_of([*form.taps, form.channel]), **sizes, **pixels}


def _spreading(form: Winograd, which: Transform, view: View, lane: Index, sizes: Grid) -> Any:
    lanes, sizes = form.method.library.lanes, _in_pixels(form, sizes)
    squares = math.prod(sizes[index] for index in [*form.all_tiles, lane])
    return costs.traffic(view, sizes, costs.copy_rate(view, lane, lanes)) + squares * _CYCLES[which] / lanes


def for_outputs(form: Winograd) -> Choice:
    extent, panels = form.filters.extent, (form.method.panel_width * count for count in (1, 2, 4, 8))
    steps = dict.fromkeys(min(step, extent) for step in panels if _is_steady(form, step)) or [extent]
    choices = [choice for step in steps for choice in _with_step(form, step)]
    return min(choices, key=lambda choice: choice.cut.cycles)


def _with_step(form: Winograd, step: int) -> Iterator[Choice]:
    method, problem, filters, channels = form.method, form.problem, form.filters, form.channel.extent
    lanes, itemsize = method.library.lanes, method.library.real.itemsize
    tile_blocks = costs.blocks(sizes_of(form.all_tiles), {}, 4, 128)
    kept = costs.grid(tile_blocks, costs.blocks(sizes_of([filters]), {filters: step}, step, 1 << 20))
    kept |= dict.fromkeys(form.batch, 1)
    tasks = block_count(sizes_of(list(kept)), kept)
    tiles, steps = math.prod(kept[index] for index in form.all_tiles), ceil_divide(kept[filters], step)

    finishing = costs.finishing(problem.result, filters, _in_pixels(form, kept | {filters: step}), lanes)
    moving = _spreading(form, Transform.PATCH, problem.left, form.channel, kept)
    moving = moving + steps * (tiles * step * _CYCLES[Transform.TO_TILE] / lanes + finishing)
    held = POINTS * tiles * (channels + step) * itemsize
    moving = moving * overflow(held, 2 * CACHED_BYTES, 0.3, MOST_TRANSFORMED_BYTES)
    per_term, per_pass = costs.tile_cycles(method, tiles, ceil_divide(step, lanes))
    copying = 0 if problem.right.is_constant else TAPS**2 * costs.copy_rate(problem.right, filters, lanes)
    per_filter = channels * (_CYCLES[Transform.TAPS] / lanes + copying)

    def multiplying(is_shared: bool) -> Any:
        passes = block_count(sizes_of([form.channel]), channel_block(form, step, is_shared))
        # Between passes the products are read back, from a farther cache if they are many.
        per_point = per_term * channels + per_pass * passes + 3 * tiles * step / lanes * (passes - 1)
        return steps * (POINTS * per_point * (1 + 0.03 * method.panel_width / step) + CALLS * (3 + passes))

    own = multiplying(is_shared=False) + kept[filters] * per_filter
    yield Choice(costs.cheapest(costs.makespan(tasks, moving + own), kept), step, is_shared=False)

    computing = multiplying(is_shared=True) * overflow(channels * step * itemsize, CACHED_BYTES // 4, 0.03)
    fetching = (
        POINTS * channels * kept[filters] * itemsize / (_MEMORY_RATE if is_remote(form) else _CACHE_RATE)
    )
    shared = np.maximum(computing, fetching) + 0.15 * np.minimum(computing, fetching)
    cycles = costs.makespan(tasks, moving + shared)
    if not problem.right.is_constant:
        cycles = (
            cycles
            + STAGE
            + (volume([*form.batch, filters]) * per_filter + form.points_bytes / _FILLING_RATE) / CORES
        )
    yield Choice(costs.cheapest(cycles, kept), step, is_shared=True)


def for_taps(form: Winograd) -> Cut:
    method, problem, filters, channel = form.method, form.problem, form.filters, form.channel
    lanes, block = method.library.lanes, tile_block(form)
    tiles, passes = math.prod(block.values()), block_count(sizes_of(form.all_tiles), block)
    rows, columns = (
        costs.blocks(sizes_of([i]), {i: method.panel_width}, 16, 256) for i in (channel, filters)
    )
    steady = [sizes for sizes in columns if _is_steady(form, sizes[filters])] or [sizes_of([filters])]
    kept = costs.grid(rows, steady) | dict.fromkeys(form.batch, 1)
    parts = costs.part_counts(min(passes, MOST_TRANSFORMED_BYTES // form.points_bytes))

    per_term, per_pass = costs.tile_cycles(method, kept[channel], ceil_divide(kept[filters], lanes))
    cycles = POINTS * (per_term * tiles + 2 * per_pass) + 4 * CALLS
    cycles = cycles + _spreading(form, Transform.PATCH, problem.left, channel, kept | block)
    cycles = cycles + _spreading(form, Transform.TILE, problem.right, filters, kept | block)
    squares = kept[channel] * kept[filters]
    held = POINTS * (squares + tiles * (kept[channel] + kept[filters])) * method.library.real.itemsize
    summing = (
        cycles * overflow(held, 2 * CACHED_BYTES, 0.1, MOST_TRANSFORMED_BYTES) * ceil_divide(passes, parts)
    )
    finishing = costs.finishing(problem.result, filters, kept | sizes_of(form.taps), lanes)
    concluding = squares * _CYCLES[Transform.TO_TAPS] / lanes + finishing
    merging = (parts > 1) * (STAGE + parts * form.points_bytes / _CACHE_RATE / CORES)
    tasks = block_count(sizes_of(list(kept)), kept) * parts
    return costs.cheapest(costs.makespan(tasks, summing + concluding) + merging, kept, parts)
