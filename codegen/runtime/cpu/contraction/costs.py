"""What things cost, in processor cycles, for choosing among methods and among ways to cut one into tasks.

An estimate is computed for a whole grid of cuts at once, so sizes here are NumPy arrays.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.numbers import ceil_divide, round_up
from ...contraction.notation import Index
from ...contraction.problem import Problem
from ...contraction.views import View
from .boxes import Sizes, fit
from .machine import CACHED_BYTES, MOST_BYTES, comes_from_memory
from .methods import Method
from .mover import is_strided
from .routines.tiles import Form

# To start a task, the routines of one block, and a stage that threads share.
_TASK, CALLS, STAGE = 400, 250, 2500
_FMA_LATENCY, _TILE_START = 4, 8
# For each vector that is moved.
_COPY, _TRANSPOSE, _GATHER, _FINISH, _REMOTE = 2.0, 4.0, 14.0, 2.5, 2.0
# For each run of adjacent elements, in a tensor that fits the cache and in one that does not.
_NEAR_RUN, _FAR_RUN = 5, 25

Grid = Mapping[Index, Any]


@dataclass(frozen=True)
class Cut:
    cycles: float
    block: dict[Index, int]  # of kept indices, for one task
    parts: int = 1  # into which the depth is split; a second stage merges them


def makespan(tasks: Any, task_cycles: Any, cores: int) -> Any:
    """A core may be late or slow, which costs some part of one task."""
    is_shared = (tasks > 1) & (cores > 1)
    rounds = ceil_divide(tasks, cores) + 0.08 * is_shared
    return rounds * (task_cycles + _TASK) + STAGE * is_shared


def blocks(sizes: Sizes, units: Sizes, smallest: int, largest: int) -> list[dict[Index, int]]:
    """Even blocks of many sizes."""
    total = math.prod(sizes.values())
    found: dict[tuple[int, ...], dict[Index, int]] = {}
    pieces = max(total // largest, 1)
    while not found or total // pieces >= smallest:
        block = fit(sizes, ceil_divide(total, pieces), units)
        found[tuple(block.values())] = block
        pieces += 1 << max(pieces.bit_length() - 2, 0)
    return list(found.values())


def grid(*options: Sequence[Sizes]) -> dict[Index, Any]:
    """Each list of blocks along an axis of its own."""
    return {
        index: np.array([block[index] for block in listed], float).reshape(-1, *[1] * axis)
        for axis, listed in enumerate(options)
        for index in listed[0]
    }


def part_counts(most: int) -> Any:
    """Along an axis beyond those of any `grid`."""
    return (1 << np.arange(min(max(most, 1), 64).bit_length())).reshape(-1, 1, 1, 1)


def cheapest(cycles: Any, sizes: Grid, parts: Any = 1) -> Cut:
    cycles, parts, *columns = np.broadcast_arrays(cycles, parts, *sizes.values())
    best = np.argmin(cycles)
    block = {index: int(column.flat[best]) for index, column in zip(sizes, columns, strict=True)}
    return Cut(float(cycles.flat[best]), block, int(parts.flat[best]))


def footprint(view: View, sizes: Grid, lane: Index | None = None) -> tuple[Any, Any]:
    """How many elements a copy of a block holds, and how many of them are adjacent in the source."""
    axes = [(abs(stride), sizes[index], index.extent) for index, stride in view.strides.items()]
    for window in view.windows:
        count = sizes[window.kept] * sizes[window.reduced]
        count = count if is_strided(window, lane) else np.minimum(window.breadth(sizes), count)
        axes.append((abs(window.stride), count, window.size))
    elements = run = spanned = np.ones(1)
    for stride, count, extent in sorted(axes, key=lambda axis: axis[0]):
        elements = elements * count
        run = np.where(stride <= 2 * spanned, run * count, run)
        spanned = np.where((stride <= 2 * spanned) & (count >= extent), stride * extent, 0)
    return elements, run


def traffic(view: View, sizes: Grid, cycles_per_element: float, lane: Index | None = None) -> Any:
    elements, run = footprint(view, sizes, lane)
    return elements * (cycles_per_element + (_FAR_RUN if view.bytes > CACHED_BYTES else _NEAR_RUN) / run)


def waiting(problem: Problem) -> float:
    """The further cycles for each vector that is read, if the tensors come from memory."""
    return _REMOTE * comes_from_memory(problem)


def copy_rate(view: View, lane: Index | None, lanes: int) -> float:
    """Cycles for each element of a copy whose lanes run along `lane`."""
    if lane is None:
        return _COPY / lanes
    unused: float = round_up(lane.extent, lanes) / lane.extent * (1.5 if lane.extent < lanes else 1)
    if view.reach(lane) <= 2:
        is_padded = any(lane in window.steps and not window.is_inside for window in view.windows)
        return (_COPY * max(view.reach(lane), 1) + is_padded * _COPY) * unused / lanes
    return min(_transposing(view, lane, lanes) * unused, _GATHER / lanes)


def _transposing(view: View, lane: Index, lanes: int) -> float:
    across = max(view.reach(lane), 1)  # the elements that lie between two lanes
    return float(_TRANSPOSE * round_up(across, lanes) / across / lanes)


def finishing(result: View, lane: Index | None, sizes: Grid, lanes: int) -> Any:
    turning = _transposing(result, lane, lanes) if lane and result.strides.get(lane) != 1 else 0
    return traffic(result, sizes, _FINISH / lanes + turning)


def overflow(size: Any, limit: int, slowdown: float, most: int = MOST_BYTES) -> Any:
    """A factor that rises as `size` outgrows a cache, and rules out what takes too much memory."""
    return 1 + slowdown * np.clip(size / limit - 1, 0, 1) + np.maximum(size / most - 1, 0) * 100


def tile_cycles(method: Method, rows: Any, columns: Any) -> tuple[Any, Any]:
    """For a block of tiles: the cycles for each term, and those to start and store them."""
    strips = ceil_divide(rows, len(method.widths))
    height = rows / strips
    widest = np.array(method.widths)[np.ceil(height).astype(int) - 1]

    def per_term(width: Any) -> Any:
        loads = height * (width if method.form is Form.LANEWISE else 1) + width
        return np.maximum(
            np.maximum(height * width / 2, loads * (0.8 if method.form is Form.LANEWISE else 0.6)),
            _FMA_LATENCY,
        )

    rest = columns % widest
    terms = strips * (columns // widest * per_term(widest) + (rest > 0) * per_term(rest))
    per_sum = 3 if method.form is Form.INNER else 1
    return terms, strips * ceil_divide(columns, widest) * _TILE_START + rows * columns * per_sum
