"""How the work of a loop nest is shared among threads and blocks, given its sizes and the chip's.

The aims, in order: neighbouring threads touch neighbouring memory; each thread has several loads in flight;
there are enough blocks for every multiprocessor. Every choice here is compiled in, so each is made among few.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..common.numbers import ceil_divide
from .threads.machine import VECTOR_BYTES, WARP

_SECTOR_BYTES, _LINE_BYTES = 32, 128
MOST_LANES = 8
_MAP_BYTES = 32  # of the largest array that a thread takes, if there are threads to spare
_WINDOW_ELEMENTS, _MOST_WINDOW_ELEMENTS, _MOST_TAPS = 36, 80, 27
_SLIDING_BYTES = 288  # in a thread's windows, where they overlap
_GATHERED_BYTES = 8  # of neighbouring outputs that a thread gathers one by one
_MOST_CHUNKS = 8
_STEP_ELEMENTS, _MOST_DEPTH = 32, 4  # that a thread loads at each step of a reduction
_ROW_ELEMENTS = 16  # that a thread holds of a row, by choice
_ROW_REGISTERS = 168, 128, 64  # that a thread may use: in a usual block, a large one and the largest
_ROW_DEPTHS = (1, 2, 3, 4, 6, 8)
_SHORT_REDUCTION = 16  # terms, or steps: not worth sharing further
_BLOCKS_PER_PROCESSOR = 4


@dataclass(frozen=True)
class Chip:
    processors: int
    capability: tuple[int, int]
    threads: int = 256  # in a usual block
    most_threads: int = 1024
    # Positions overshoot their extents by up to a grid's width, which this leaves room for.
    narrow_limit: int = 2**31 - 2**25

    @property
    def blocks(self) -> int:
        """Enough to keep memory busy."""
        return self.processors * _BLOCKS_PER_PROCESSOR


@dataclass(frozen=True, eq=False)
class Loop:
    """One index of a nest. A schedule lists them from the one that moves furthest through memory."""

    extent: int
    is_reduced: bool = False
    is_window: bool = False  # small enough to be unrolled
    widest: int = MOST_LANES  # the most neighbours that one thread should take
    is_gathered: bool = False  # subscripts are computed from it, as they are where a window slides
    is_crosswise: bool = False  # the data is contiguous along it, though the result is not


@dataclass(frozen=True)
class Data:
    """The largest array of a nest."""

    size: int
    itemsize: int
    is_aligned: bool  # whether every array is, for vectors

    def is_mostly_output(self, loops: Sequence[Loop]) -> bool:
        """With so few bytes for each output, instructions run out before bandwidth does."""
        return 2 * math.prod(loop.extent for loop in loops if not loop.is_reduced) > self.size


@dataclass(frozen=True)
class Cut:
    """How one loop is dealt out. See `team.Axis`."""

    run: int = 1
    chunks: int = 1
    patch: int = 1

    def cells(self, loop: Loop) -> int:
        return ceil_divide(loop.extent // self.run, self.chunks * self.patch)


@dataclass(frozen=True)
class Sharing:
    """See `team.Team`."""

    loops: Sequence[Loop]
    threads: int
    cuts: dict[Loop, Cut] = field(default_factory=dict)
    width: int = 1
    members: int = 1
    depth: int = 1
    taps: int = 0
    parts: int = 1

    @cached_property
    def kept(self) -> list[Loop]:
        return [loop for loop in self.loops if not loop.is_reduced]

    @cached_property
    def reduced(self) -> list[Loop]:
        return [loop for loop in self.loops if loop.is_reduced]

    @property
    def innermost(self) -> Loop | None:
        return next((loop for loop in reversed(self.loops) if loop.extent != 1), None)

    @property
    def is_by_rows(self) -> bool:
        """Whether neighbours in memory are terms of one output."""
        return self.innermost is not None and self.innermost.is_reduced

    @property
    def lanes(self) -> int:
        return self.cut(self.innermost).run if self.innermost else 1

    @property
    def columns(self) -> int:
        """How many threads have outputs of their own."""
        return math.prod(self.cut(loop).cells(loop) * self.cut(loop).patch for loop in self.kept)

    @property
    def term_cells(self) -> int:
        return math.prod(self.cut(loop).cells(loop) for loop in self.reduced[: len(self.reduced) - self.taps])

    @property
    def blocks(self) -> int:
        return ceil_divide(self.columns * self.members, self.threads)

    @property
    def steps(self) -> int:
        return ceil_divide(self.term_cells, self.parts * self.members * self.depth)

    def cut(self, loop: Loop) -> Cut:
        return self.cuts.get(loop, Cut())

    def with_cut(self, loop: Loop, **changes: int) -> Sharing:
        return replace(self, cuts={**self.cuts, loop: replace(self.cut(loop), **changes)})


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _run(loop: Loop, data: Data, room: int = VECTOR_BYTES) -> int:
    widest = max(min(room // data.itemsize, loop.widest), 1) if data.is_aligned else 1
    return math.gcd(loop.extent, widest)


def _with_lanes(loops: Sequence[Loop], chip: Chip, data: Data) -> Sharing:
    plain = Sharing(loops, chip.threads)
    if plain.innermost is None:
        return plain
    room = _GATHERED_BYTES * data.is_mostly_output(loops) if plain.innermost.is_gathered else VECTOR_BYTES
    return plain.with_cut(plain.innermost, run=_run(plain.innermost, data, room))


def _line_width(sharing: Sharing, data: Data) -> int:
    """How many neighbouring threads read a whole cache line."""
    return min(WARP, max(1, _LINE_BYTES // (sharing.lanes * data.itemsize)))


def share(loops: Sequence[Loop], chip: Chip, data: Data) -> Sharing:
    """For maps, and reductions in a loop."""
    sharing = _with_lanes(loops, chip, data)
    terms = math.prod(loop.extent for loop in sharing.reduced)
    if sharing.is_by_rows and terms > 4 * sharing.lanes:
        return _among_members(sharing, chip, width=1, fewest=_line_width(sharing, data))
    if sharing.is_by_rows:
        return _alone(sharing, chip, data)
    if terms > _SHORT_REDUCTION and 2 * sharing.columns < chip.blocks * chip.threads:
        is_window = all(loop.is_window or loop.extent == 1 for loop in sharing.reduced)
        if not is_window or terms > _MOST_TAPS:
            width = min(_line_width(sharing, data), power_of_two(sharing.columns))
            return _among_members(sharing, chip, width, fewest=1)
    crosswise = next((loop for loop in sharing.kept if loop.is_crosswise and loop.extent > 1), None)
    if crosswise and crosswise is not sharing.innermost and terms == 1:
        return _transposing(sharing, crosswise, _run(crosswise, data))
    return _alone(sharing, chip, data)


def _alone(sharing: Sharing, chip: Chip, data: Data) -> Sharing:
    """Each thread makes its own outputs."""
    taps, elements = 0, sharing.lanes
    for loop in reversed(sharing.reduced):
        is_small = loop.is_window and loop.extent > 0 or loop.extent == 1
        fits = elements * loop.extent <= min(_MOST_WINDOW_ELEMENTS, _MOST_TAPS * sharing.lanes)
        if not is_small or not fits or sharing.cut(loop).run > 1:
            break
        taps, elements = taps + 1, elements * loop.extent
    sharing = replace(sharing, taps=taps)
    if elements == sharing.lanes and sharing.term_cells > 1:
        sharing = replace(sharing, taps=0, depth=_depth(sharing))
        elements *= sharing.depth
    return _with_chunks(sharing, chip, data, elements)


def _with_chunks(sharing: Sharing, chip: Chip, data: Data, elements: int) -> Sharing:
    """Gives each thread several tiles of so many elements, if there are threads to spare."""
    spare = min(sharing.columns // (chip.blocks * chip.threads), _MOST_CHUNKS)

    def chunks_in(budget: int) -> int:
        return max(power_of_two(min(budget // elements, spare) + 1) // 2, 1)

    is_window = elements > sharing.lanes
    # Neighbouring windows share loads, and the taps that a stride rules out repeat from row to row.
    sliding = next((loop for loop in sharing.kept if loop.is_gathered and loop.extent % 2 == 0), None)
    if is_window and sliding and sliding is not sharing.innermost and data.is_mostly_output(sharing.loops):
        rows = chunks_in(_SLIDING_BYTES // max(data.itemsize, 2))
        return sharing.with_cut(sliding, run=math.gcd(sliding.extent, rows))
    chunks = chunks_in(_WINDOW_ELEMENTS if is_window else _MAP_BYTES // data.itemsize)
    if chunks == 1:
        return sharing
    # Along the outermost loop, a thread's chunks share their guards and all that is per feature.
    runs = {loop: sharing.cut(loop).cells(loop) for loop in sharing.kept}
    even = (loop for loop, count in runs.items() if -count % chunks <= count // 8)
    return sharing.with_cut(next(even, max(runs, key=runs.__getitem__)), chunks=chunks)


def _depth(sharing: Sharing) -> int:
    return min(
        _MOST_DEPTH * (2 if sharing.lanes == 1 else 1),
        _STEP_ELEMENTS // sharing.lanes,
        power_of_two(sharing.term_cells),
    )


def _among_members(sharing: Sharing, chip: Chip, width: int, fewest: int) -> Sharing:
    """Threads, and then blocks, share each output until the chip is full."""
    cells, depth = sharing.term_cells, _depth(sharing)
    to_fill = power_of_two(ceil_divide(2 * chip.blocks * chip.threads, max(sharing.columns, 1)))
    members = min(max(to_fill, WARP if width == 1 else 1), power_of_two(ceil_divide(cells, depth)))
    members = min(max(members, min(fewest, power_of_two(cells))), chip.threads // width)
    depth = min(depth, power_of_two(ceil_divide(cells, members)))
    sharing = replace(sharing, width=width, members=members, depth=depth)
    if 2 * sharing.steps <= _SHORT_REDUCTION:
        return sharing
    parts = min(chip.blocks // max(sharing.blocks, 1), sharing.steps // 2, chip.threads * _MOST_DEPTH)
    return replace(sharing, parts=max(parts, 1))


def merging(sharing: Sharing) -> Sharing:
    """For the launch that merges the parts of a reduction, all in one step."""
    members = power_of_two(ceil_divide(sharing.parts, _MOST_DEPTH))
    width = min(WARP, sharing.threads // members)
    return Sharing(sharing.loops, sharing.threads, {}, width, members, _MOST_DEPTH, parts=sharing.parts)


def _transposing(sharing: Sharing, crosswise: Loop, run: int) -> Sharing:
    """Each thread turns a small square in its registers, and a block takes a compact patch of squares."""
    assert sharing.innermost is not None
    across = min(8 if sharing.lanes > 1 else 16, power_of_two(sharing.innermost.extent // sharing.lanes))
    runs, down = crosswise.extent // run, sharing.threads // across
    while down * across > WARP and -runs % down > runs // 8:
        down //= 2
    return sharing.with_cut(sharing.innermost, patch=across).with_cut(crosswise, run=run, patch=down)


def share_rows(loops: Sequence[Loop], chip: Chip, data: Data, words: int) -> Sharing | None:
    """For a kernel that holds all of an output's terms, in `words` registers each. None if too many."""
    sharing = _with_lanes(loops, chip, data)
    cells, lanes, line = sharing.term_cells, sharing.lanes, _line_width(sharing, data)
    if cells == 0:
        return None
    widths = [1]
    if not sharing.is_by_rows:
        widest = min(line, power_of_two(sharing.columns))
        widths = [
            w
            for w in (32, 16, 8, 4, 2, 1)
            if w == widest or w * lanes * data.itemsize >= _SECTOR_BYTES and w < widest
        ]
    fewest = min(line, power_of_two(cells)) if sharing.is_by_rows and cells > 4 else 1
    usual = min(max(_ROW_ELEMENTS // lanes, 1), _ROW_DEPTHS[-1])
    # Beside the terms there are addresses, each output's statistics, and values made from several arrays.
    reserved = 24 + 8 * words * (1 if sharing.is_by_rows else lanes)
    has_own_offsets = sum(loop.extent > 1 for loop in sharing.reduced) > 1
    blocks = chip.threads, chip.most_threads // 2, chip.most_threads
    for threads, registers in zip(blocks, _ROW_REGISTERS, strict=True):
        room = (registers - reserved) // ((2 * words - 1) * lanes + has_own_offsets)
        for width in widths:
            members = min(max(power_of_two(ceil_divide(cells, usual)), fewest), threads // width)
            if width == 1 and members == 2 * WARP and cells <= WARP * min(room, _ROW_DEPTHS[-1]):
                members = WARP  # which needs no barrier
            depth = next((depth for depth in _ROW_DEPTHS if depth * members >= cells), None)
            if depth and depth <= room:
                return replace(sharing, threads=threads, width=width, members=members, depth=depth)
    return None
