"""Tells the tiles what to fetch ahead. It changes no result, and an address may be outside its tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ...common.numbers import ceil_divide
from ...contraction.views import View
from ...device import Buffer
from ..target import CACHE_LINE_BYTES
from .boxes import Box, bounds, positions
from .machine import FAR_BYTES, MOST_BYTES
from .mover import Mover
from .routines import prefetching
from .routines.prefetching import FRACTION_BITS, RUN_WORDS, TERMS_PER_BURST
from .routines.tiles import Form, tile_widths
from .tape import Int

_MOST_RUNS, _MOST_BURST = 4096, 24


class Region(NamedTuple):
    """What a box reads of a view."""

    view: View
    box: Box
    shift: Int = 0  # in elements

    @property
    def start(self) -> Int:
        starts = (positions(window, self.box).start * window.stride for window in self.view.windows)
        return sum(starts, self.view.at(self.box) + self.shift)

    def runs(self) -> tuple[np.ndarray[Any, Any], int]:
        """Where each run of nearby elements starts, and their length, in bytes; none if too many."""
        view, sizes, itemsize = self.view, bounds(self.box), self.view.dtype.itemsize
        axes = [(window.stride, min(window.breadth(sizes), window.size)) for window in view.windows]
        for index, stride in view.strides.items():
            if view.panels and view.panels.along is index:
                _, width, panel_stride = view.panels
                axes += [(1, width), (panel_stride, ceil_divide(sizes[index], width))]
            else:
                axes.append((stride, sizes[index]))
        starts, length = np.zeros(1, np.int64), itemsize
        for stride, count in sorted(axes):
            if len(starts) == 1 and 0 <= stride * itemsize <= length + CACHE_LINE_BYTES:
                length += stride * itemsize * (count - 1)
            elif len(starts) * count > _MOST_RUNS or abs(stride) > view.size:
                return starts[:0], 0
            else:
                starts = (np.arange(count)[:, None] * (stride * itemsize) + starts).ravel()
        return starts, length + CACHE_LINE_BYTES - itemsize


def expect(
    mover: Mover, regions: Iterable[Region], products: float, terms: int, most: int = MOST_BYTES
) -> None:
    """Spreads the fetching of regions over the next `products` multiplications, in tiles `terms` deep."""
    tape, tables, total = mover.tape, [], 0
    bases: list[Int] = []
    for region in regions:
        memory = region.view.memory
        if isinstance(memory, Buffer) and region.view.bytes >= FAR_BYTES:
            starts, length = region.runs()
            if 0 < len(starts) * length <= most - total:
                tables.append(np.stack(np.broadcast_arrays(len(bases), starts, length), axis=1))
                bases.append(tape.address(memory) + region.start * memory.dtype.itemsize)
                total += len(starts) * length
    if not tables or not products:
        return
    widths = tile_widths(Form.OUTER, is_product=True)
    vectors_per_burst = min(terms, TERMS_PER_BURST) * len(widths) * widths[-1]
    bytes_per_vector = total * mover.library.lanes / products
    burst = min(math.ceil(bytes_per_vector * vectors_per_burst / CACHE_LINE_BYTES), _MOST_BURST)
    pace = min(bytes_per_vector / burst, CACHE_LINE_BYTES / vectors_per_burst)
    runs = np.concatenate([*tables, np.zeros((1, RUN_WORDS), np.int64)])
    words = {
        prefetching.BURST: burst,
        prefetching.PACE: math.ceil(pace * 2**FRACTION_BITS),
        prefetching.ADDRESS: 0,
        prefetching.END: 0,
        prefetching.NEXT_RUN: tape.address(tape.table(runs, len(runs))),
    }
    for position, value in [*words.items(), *enumerate(bases, prefetching.BASES)]:
        tape.store(tape.queue, position, value)
