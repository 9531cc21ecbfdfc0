"""A way to tile a contraction directly, and how it reads its operands and writes its sums."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from ...contraction.notation import Index
from ...contraction.problem import Problem
from ...contraction.views import Piece, View, Window
from ..target import CACHE_LINE_BYTES, PAGE_BYTES, REGISTER_BYTES
from .boxes import Box, Sizes, block_count, fit, volume
from .library import Library, same
from .machine import (
    BAND_BYTES,
    CACHED_BYTES,
    CROWDED_BYTES,
    FAR_BYTES,
    NEAREST_BYTES,
    comes_from_memory,
)
from .mover import Layout, Mover
from .pieces import share_of_terms, split
from .products import WIDE_BAND
from .routines import sliding
from .routines.tiles import SKIPS_PADDING, SKIPS_ZEROS, Form, add, tile_widths

# How many terms a register adds before its sum goes to memory. This also bounds the rounding error.
TERMS = 640
# Sums of more blocks than this are added in levels, for the same reason.
MOST_BLOCKS = 64
_SMALL_FILTER_BYTES = 1 << 20
_FEW_ROWS, _LARGE, _MOST_PHASED_TAPS = 12, 1024, 16
_FOLLOWED_STREAMS = 16  # by a processor's own prefetcher
MOST_CLIPPED_TAPS = {Form.OUTER: 49, Form.INNER: 49, Form.LANEWISE: 27}  # where zeros may fill instead


class Access(Enum):
    IN_PLACE = auto()
    STAGED = auto()  # each task copies what it reads
    SHARED = auto()  # an earlier stage copies all of it


@dataclass(frozen=True)
class Method:
    """In `Form.OUTER` the lanes run along an index of `problem.right` alone."""

    problem: Problem
    library: Library
    form: Form
    lane: Index
    is_swapped: bool
    clips: bool  # whether terms that are outside are left out, rather than read as zeros
    # If set, the left operand is copied so that its elements are adjacent along this index of the depth.
    left_lane: Index | None = None

    # The iteration space

    @cached_property
    def groups(self) -> tuple[list[Index], list[Index], list[Index]]:
        """The batch, rows and columns, each outermost first."""
        left, right = self.problem.left.indices, self.problem.right.indices
        taps = [window.kept for window in self.problem.windows if window.kept.extent < window.reduced.extent]
        others = sorted((i for i in self.problem.kept if i is not self.lane), key=lambda index: index in taps)
        rows = [index for index in others if index not in right]
        columns = [index for index in others if index not in left + rows and self.form is not Form.LANEWISE]
        batch = [index for index in others if index not in rows + columns]
        return batch, rows, columns if self.form is Form.INNER else [*columns, self.lane]

    @cached_property
    def depth(self) -> list[Index]:
        return sorted(self.problem.depth, key=lambda i: (i is self.lane, -self.problem.left.reach(i)))

    @cached_property
    def pieces(self) -> list[Piece]:
        return split(self.problem.windows, self.clips and not self.correlates_along)

    @cached_property
    def density(self) -> float:
        """The share of all terms that the pieces hold."""
        return sum(map(share_of_terms, self.pieces))

    @cached_property
    def covers_outputs(self) -> bool:
        """Whether every output is in some piece. Any other has no terms."""
        return (
            sum(math.prod(_lengths(self.problem.kept, piece)) for piece in self.pieces)
            == self.problem.outputs
        )

    @cached_property
    def skips(self) -> dict[int, int]:
        """By their sides, the operands that hold zeros for terms that are left out, and which zeros."""
        return {
            side: SKIPS_ZEROS[side] if view.is_mask else SKIPS_PADDING[side]
            for side, view in enumerate(self.problem.operands)
            if view.is_mask or not (self.clips or all(window.is_inside for window in view.windows))
        }

    @cached_property
    def cuts_lanes(self) -> bool:
        return any(self.lane in piece for piece in self.pieces)

    # Tiles and blocks

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return tile_widths(self.form, self.library.arithmetic.term is None)

    @property
    def panel_width(self) -> int:
        return self.library.lanes * max(self.widths[-1], 2)

    @property
    def lane_unit(self) -> int:
        """What a task's share of the lanes must be a multiple of."""
        return self.lane.extent if self.overlaps else self.panel_width

    @cached_property
    def is_scattered(self) -> bool:
        """Whether each term of a tile takes a cache line of its own from the left operand."""
        return self.form is Form.OUTER and self._left_pitch >= CACHE_LINE_BYTES and not self.left_lane

    def depth_block(self, sizes: Sizes) -> dict[Index, int]:
        depth = {index: sizes[index] for index in self.depth}
        return fit(depth, self._depth_limit, {self.lane: self.library.lanes}, self.left_lane)

    @cached_property
    def deepest(self) -> dict[Index, int]:
        """The depth of the piece that has the most terms."""
        shapes = (_lengths(self.depth, piece) for piece in self.pieces)
        return dict(
            zip(self.depth, max(shapes, key=math.prod, default=_lengths(self.depth, {})), strict=True)
        )

    @cached_property
    def passes(self) -> int:
        """The most blocks that the depth of any piece has."""
        shapes = {_lengths(self.depth, piece) for piece in self.pieces}
        depths = (dict(zip(self.depth, shape, strict=True)) for shape in shapes)
        return max((block_count(depth, self.depth_block(depth)) for depth in depths), default=1)

    @cached_property
    def is_large(self) -> bool:
        """Whether it is a product so large every way that a task should copy many rows, for many columns."""
        _, rows, columns = map(volume, self.groups)
        if self.form is not Form.OUTER or self.problem.windows or self.is_scattered:
            return False
        if self.left_lane:  # turning the rows costs more
            return min(4 * rows, columns, volume(self.depth)) >= _LARGE // 4
        return min(rows, columns, volume(self.depth)) >= _LARGE

    def band(self, sizes: Sizes) -> int:
        """How many columns to keep in cache. Only packed ones stream well from the second level."""
        if self.form is not Form.OUTER or not (self.is_large or self.problem.right.windows):
            return WIDE_BAND
        room = BAND_BYTES if self.is_large else NEAREST_BYTES // 2
        column_bytes = math.prod(sizes[index] for index in self.depth) * REGISTER_BYTES
        widest = self.widths[min(math.prod(sizes[index] for index in self.groups[1]), len(self.widths)) - 1]
        return max(room // column_bytes // widest, 1) * widest

    @cached_property
    def slides_along(self) -> Window | None:
        """A window along whose kept index a block that is long enough goes to the sliding tile."""
        has_few_rows = self.form is Form.LANEWISE or (self.form is Form.OUTER and volume(self.groups[1]) <= 2)
        if not has_few_rows or volume(self.depth) > TERMS or self.passes > 1 or self.correlates_along:
            return None
        image = self.problem.left if self.form is Form.LANEWISE else self.problem.right
        windows = reversed(image.windows)
        return next(
            (window for window in windows if self._suits_sliding(window, window.kept, window.reduced)), None
        )

    @cached_property
    def correlates_along(self) -> Window | None:
        """Likewise along its reduced index, where the taps are kept."""
        is_filter_gradient = self.form is Form.LANEWISE and volume(self.groups[1]) < volume(self.depth)
        if not is_filter_gradient or self.problem.right.windows or self.lane in self.problem.window_indices:
            return None
        if self.clips and self.skips:  # the tiles that skip zeros would read outside
            return None
        if any(window.divisor > 1 or window.kept not in self.groups[1] for window in self.problem.windows):
            return None
        windows = reversed(self.problem.windows)
        return next(
            (window for window in windows if self._suits_sliding(window, window.reduced, window.kept)), None
        )

    def _suits_sliding(self, window: Window, pixel: Index, tap: Index) -> bool:
        is_dense = window.steps[pixel] in [stride * abs(window.steps[tap]) for stride in sliding.STRIDES]
        is_long = tap.extent > 1 and pixel.extent >= sliding.OUTPUTS + (tap.extent - 1) * self.clips
        return (
            bool(self.library.slide)
            and is_dense
            and is_long
            and window.divisor == 1
            and self.lane not in window.steps
        )

    @property
    def fetches_ahead(self) -> bool:
        """Only tiles that compute much on what they read have time to spare."""
        is_busy = self.form is Form.OUTER and volume(self.groups[1]) >= _FEW_ROWS
        return is_busy and comes_from_memory(self.problem) and not self.is_large

    # Reading

    @cached_property
    def accesses(self) -> tuple[Access, Access]:
        left, right = self.problem.operands
        may_stay = [self._has_vectors(left), self._has_vectors(right)]
        if self.form is Form.OUTER:
            _, rows, columns = map(volume, self.groups)
            is_crowded = self._left_pitch % (2 * CROWDED_BYTES) == 0 and columns > 2 * self.panel_width
            may_stay[0] = not (is_crowded or self.left_lane or self.is_large)
            may_stay[1] &= rows <= _FEW_ROWS or bool(right.windows)
        elif self.form is Form.LANEWISE and not self.slides_along and not self.correlates_along:
            # These tiles hop about, so they would wait on memory that a copy streams.
            may_stay[0] &= not comes_from_memory(self.problem) and volume(self.depth) <= TERMS
            may_stay[1] &= not comes_from_memory(self.problem)
        return self._access(left, may_stay[0]), self._access(right, may_stay[1])

    @cached_property
    def layouts(self) -> tuple[Layout, Layout]:
        if self.form is not Form.OUTER:
            return Layout(lane=self.lane), Layout(lane=self.lane)
        right, (batch, _, columns) = self.problem.right, self.groups
        # A filter that is packed only once may as well be in the very order in which it is read.
        depth = sorted(self.depth, key=lambda index: right.is_constant and index is self.left_lane)
        # Each phase reads only its own taps, which should not lie between those of the others.
        phased = [window.reduced for window in self.problem.windows if window.divisor > 1]
        depth.sort(key=lambda index: index not in phased or index.extent > _MOST_PHASED_TAPS)
        has_panels = not right.windows and self.lane not in self.problem.window_indices
        packed = Layout([*batch, *columns, *depth], self.lane, self.panel_width * has_panels, depth)
        return Layout(lane=self.left_lane, is_broadcast=True), packed

    # Writing

    @property
    def sums_layout(self) -> Layout:
        return Layout(self.problem.kept, None if self.form is Form.INNER else self.lane)

    @cached_property
    def overlaps(self) -> bool:
        """Whether a short row's last vector is moved back to end with it, and so sums some outputs twice."""
        lanes, extent = self.library.lanes, self.lane.extent
        if self.form is Form.LANEWISE:  # it may then read and write in place
            are_adjacent = self.problem.left.reach(self.lane) == self.problem.result.reach(self.lane) == 1
            is_small = volume(self.depth) <= MOST_CLIPPED_TAPS[self.form] and extent <= 128 * lanes
            pays = are_adjacent and is_small and not self.correlates_along
        else:
            pays = (
                self.form is Form.OUTER and self.lane in self.problem.window_indices and extent <= 16 * lanes
            )
        return pays and extent > lanes and extent % lanes != 0 and self.passes == 1 and not self.cuts_lanes

    @cached_property
    def sums_in_result(self) -> bool:
        """Whether tiles can store straight into the result, where the epilogue then finds them in cache."""
        result = self.problem.result
        is_whole = self.overlaps or self.lane.extent % self.library.lanes == 0
        has_vectors = self.form is Form.INNER or (is_whole and result.strides.get(self.lane) == 1)
        return has_vectors and result.dtype == self.library.real

    @cached_property
    def addend(self) -> View | None:
        """If all that the epilogue does is to add a bias, and the tiles can do that."""
        library, (batch, rows, _) = self.library, self.groups
        if library.epilogue.function is not add or library.arithmetic.term or self.form is Form.INNER:
            return None
        if self.correlates_along:
            return None
        bias = self.problem.extras[0]
        assert isinstance(bias, View)
        if self.lane in bias.strides:
            fits = bias.strides[self.lane] == 1 and not any(index in bias.strides for index in rows)
        else:
            fits = self.form is Form.OUTER and all(index in batch + rows for index in bias.strides)
        is_stored_directly = self.sums_in_result and not self.cuts_lanes and self.passes <= MOST_BLOCKS
        return (
            bias
            if fits and is_stored_directly and self.covers_outputs and bias.dtype == library.real
            else None
        )

    @property
    def needs_no_finish(self) -> bool:
        return self.sums_in_result and (self.library.epilogue.function is same or self.addend is not None)

    def finish(self, mover: Mover, sums: View, box: Box) -> None:
        mover.finish(self.problem, sums, box)

    @cached_property
    def _depth_limit(self) -> int:
        if self.form is Form.INNER:
            # A tile's rows should stay in the first-level cache, if more columns will need them.
            is_reused = volume(self.groups[2]) > self.widths[0]
            return TERMS * self.library.lanes // (2 if is_reused else 1)
        limit = TERMS // 5 if self.is_scattered else TERMS
        if streams := self._most_streams:
            return min(streams, limit)
        # If both operands are copied for each block, shallow and wide blocks copy the least.
        return TERMS * 2 // 5 if self.left_lane and Access.SHARED not in self.accesses else limit

    @property
    def _most_streams(self) -> int | None:
        """If few rows cross a large operand, it is best read in the order of memory, in shallow blocks."""
        right, (_, rows, columns) = self.problem.right, map(volume, self.groups)
        is_plain = self.form is Form.OUTER and not right.windows and right.reach(self.lane) == 1
        if not is_plain or right.is_constant or rows > _FEW_ROWS:
            return None
        row_bytes = columns * self.library.real.itemsize
        waits = comes_from_memory(self.problem) or (right.bytes > FAR_BYTES and rows <= len(self.widths))
        if waits and row_bytes >= PAGE_BYTES:
            return _FOLLOWED_STREAMS
        return max(CACHED_BYTES // 4 // row_bytes, TERMS // 10) if volume(self.depth) > TERMS else None

    @cached_property
    def _left_pitch(self) -> int:
        """The bytes between the left operand's closest terms."""
        reaches = (self.problem.left.reach(index) for index in self.depth if index.extent > 1)
        return min(filter(None, reaches), default=1) * self.library.real.itemsize

    def _has_vectors(self, view: View) -> bool:
        """Whether the lanes are adjacent, and whole vectors of them stay inside the tensor."""
        is_whole = self.form is Form.INNER or self.lane.extent % self.library.lanes == 0
        is_whole |= self.form is Form.LANEWISE and self.overlaps
        return is_whole and not self.cuts_lanes and view.dense().strides.get(self.lane) == 1

    def _access(self, view: View, may_stay: bool) -> Access:
        is_inside = self.clips or all(window.is_inside for window in view.windows)
        if may_stay and is_inside and view.dtype == self.library.real:
            return Access.IN_PLACE
        return Access.SHARED if not view.windows and self._is_worth_sharing(view) else Access.STAGED

    def _is_worth_sharing(self, view: View) -> bool:
        """Never so for an operand that is large and may grow with the batch."""
        problem = self.problem
        uses = volume(index for index in problem.kept if index not in view.strides)
        if view.is_constant or (uses >= 256 and volume(view.strides) * 4 <= _SMALL_FILTER_BYTES):
            return True
        if uses >= 1024 and view is problem.operands[not self.is_swapped] and view.size <= problem.outputs:
            return True
        # A piece has only some of a filter's taps, and a copy of those alone is slow to turn.
        has_taps = any(
            w.reduced in view.strides and w.reduced.extent < w.kept.extent for w in problem.windows
        )
        return has_taps and len(self.pieces) > 1 and view.reach(self.lane) > 1


def _lengths(indices: Sequence[Index], piece: Piece) -> tuple[int, ...]:
    return tuple(piece[index].length if index in piece else index.extent for index in indices)
