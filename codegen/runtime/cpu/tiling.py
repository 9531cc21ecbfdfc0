"""Cuts loops into tasks. No cut depends on the number of threads, and therefore no result does.

Work is counted in rough processor cycles.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..common.numbers import ceil_divide, round_up
from .launching.stage import Tiles
from .vectors.reductions import BLOCK_TERMS

LONG_WORK = 20_000  # from here on, threads save more than it costs to hand them the job
_TASK_WORK = (2_500, 60_000)  # a task is worth claiming, yet short enough to balance the load
_TASKS = 16
_MAX_PARTS, _MIN_PART_ROWS = 64, 128
_LONG_TILE_BYTES, _MAX_TILE_BYTES = 64 << 10, 1100 << 10
_BLOCK_BYTES, _MAX_BLOCK_ROWS = 4 << 10, 8
_MIN_FOLLOWING_ROWS, _STEP_BYTES = 16, 16 << 10
_GOOD_FILL = 0.7  # of a vector's lanes
_WIDE_BLOCK_ROWS = 8  # wide rows often fall into the same sets of the cache, which have about this many ways
_MAX_AHEAD = 12_288  # elements; what is fetched further ahead may be gone again when it is needed


def _task_count(work: float) -> int:
    return math.ceil(work / min(max(work / _TASKS, _TASK_WORK[0]), _TASK_WORK[1])) if work >= LONG_WORK else 1


def _cut(extents: Sequence[int], pieces: int, steps: Sequence[int]) -> list[Tiles]:
    cut = []
    for extent, step in zip(extents, steps, strict=True):
        units = max(ceil_divide(extent, step), 1)
        size = max(units // pieces, 1)
        cut.append(Tiles(extent, size * step))
        pieces = ceil_divide(pieces, ceil_divide(units, size))
    return cut


def tiles(extents: Sequence[int], work: float, steps: Sequence[int]) -> list[Tiles]:
    """Cuts a box, outer axes first. Each tile's size is a multiple of its axis's step."""
    return _cut(extents, _task_count(work), steps)


def block_rows(row_bytes: int) -> int:
    """How many rows to take through several passes, so that a few such blocks stay in the first cache."""
    return min(max(_BLOCK_BYTES // max(row_bytes, 1), 1), _MAX_BLOCK_ROWS)


def suits_turning(rows: int, length: int, columns: int, longest: float, lanes: int, itemsize: int) -> bool:
    """Whether lanes across the rows would be fuller than along them, with a tile of `columns` in cache."""

    def fill(extent: int, width: int) -> float:
        return extent / round_up(extent, width) if extent else 0

    tile_bytes = columns * lanes * itemsize
    blocks = 2 if tile_bytes > _LONG_TILE_BYTES else 1  # one long block would leave the other threads idle
    is_fuller = fill(rows, blocks * lanes) > min(fill(length, lanes), _GOOD_FILL)
    return tile_bytes <= _MAX_TILE_BYTES and length <= max(longest, 0.5) * lanes and is_fuller


@dataclass(frozen=True)
class Parts:
    """How a column reduction is cut up."""

    rows: Tiles
    columns: list[Tiles]
    merged_columns: list[Tiles]  # for the kernel that merges the parts
    block_rows: int  # how many rows to take at a time
    pitch: int  # the last kept extent, rounded up to whole vectors
    part_size: int  # the lanes in one part's accumulators
    work: float
    # How many elements ahead to prefetch, and how that changes with the place in a block.
    ahead: int
    ahead_by_row: int = 0
    ahead_by_column: int = 0
    step_rows: int = 0  # if set, that many rows at a time follow the stage before through the cache

    @property
    def part_rows(self) -> int:
        return self.rows.size

    @property
    def part_count(self) -> int:
        return self.rows.count

    @property
    def merge_work(self) -> int:
        return self.part_size * self.part_count


def parts(
    rows: int, step: int, columns: Sequence[int], lanes: int, work: float, batch: Sequence[int] = ()
) -> Parts:
    """Cuts the rows into a bounded number of parts, and the kept axes too if that gives few tasks.

    Each matrix of a batch is cut as it would be alone, so that its sums do not depend on the others.
    """
    pieces = _task_count(work)
    own_pieces = _task_count(work / max(math.prod(batch), 1))
    count = max(min(own_pieces, _MAX_PARTS, rows // (_MIN_PART_ROWS if columns else step)), 1)
    part = Tiles(rows, max(ceil_divide(rows, count * step), 1) * step)
    if not columns:
        return Parts(part, [], [], part.size, lanes, lanes, work, ahead=32 * lanes)
    kept = [*batch, *columns]
    steps = [*[1] * (len(kept) - 1), lanes]
    pitch = round_up(columns[-1], lanes)
    size = math.prod(kept[:-1]) * pitch
    block = BLOCK_TERMS * math.prod(columns)
    cut = Parts(
        rows=part,
        columns=_cut(kept, ceil_divide(min(pieces, _TASKS), count) if count < _TASKS // 2 else 1, steps),
        merged_columns=tiles(kept, size * count, steps),
        block_rows=BLOCK_TERMS,
        pitch=pitch,
        part_size=size,
        work=work,
        ahead=4 * lanes,
    )
    if block > _MAX_AHEAD:
        return replace(cut, block_rows=_WIDE_BLOCK_ROWS)
    return replace(cut, ahead=block, ahead_by_row=lanes - columns[-1], ahead_by_column=BLOCK_TERMS - 1)


def following(cut: Parts, row_bytes: int, lanes: int, work: float) -> Parts | None:
    """The same, cut so that each task can do the rows of another stage too, if that leaves enough tasks."""
    rows, pieces = cut.rows.extent, _task_count(work)
    count = min(pieces, _MAX_PARTS, rows // _MIN_FOLLOWING_ROWS)
    if pieces == 1 or count < min(pieces, _TASKS):
        return None
    share = ceil_divide(rows, count)
    blocks = max(min(_STEP_BYTES // (row_bytes * cut.block_rows), share // (4 * cut.block_rows)), 1)
    step = blocks * cut.block_rows
    whole = [Tiles(each.extent, each.extent) for each in cut.columns]
    part = Tiles(rows, round_up(share, step))
    merged = tiles(
        [each.extent for each in whole], cut.part_size * part.count, [*[1] * (len(whole) - 1), lanes]
    )
    return replace(cut, rows=part, columns=whole, merged_columns=merged, work=work, step_rows=step)
