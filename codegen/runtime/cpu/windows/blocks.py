"""The sizes of a job, and the blocks that it is cut into."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...common.numbers import LARGEST_FIXED, ceil_divide

_BLOCK_BYTES = 16 << 10  # between two passes
_MOST_BLOCK_BYTES = 4 << 20  # to which a block may grow so that it repeats less of its neighbours' work
_HALO_SHARE = 4  # a block is at least this many times what it has in common with the next
_MOST_JOINED_TAPS = 16
_WIDE_WINDOW, _MOST_MERGED_TAPS = 5, 256


@dataclass(frozen=True)
class Window:
    """Along an axis of `size` elements, tap `r` of window `o` lies on `o * stride + r * dilation - low`."""

    size: int
    count: int
    taps: int
    stride: int = 1
    dilation: int = 1
    low: int = 0

    @property
    def period(self) -> int:
        """How far apart the taps are that may lie on one element."""
        return max(abs(self.stride) // max(math.gcd(self.stride, self.dilation), 1), 1)

    @property
    def overlap(self) -> int:
        return ceil_divide(self.taps, self.period)

    @property
    def extent(self) -> int:
        return max(self.taps - 1, 0) * abs(self.dilation) + 1

    @property
    def halo(self) -> int:
        """How many of the windows that reach an element begin before its stride does."""
        return ceil_divide(max(self.extent - self.stride, 0), max(self.stride, 1))

    @property
    def farthest(self) -> int:
        return max(self.size, abs(self.low) + self.count * abs(self.stride) + self.extent)

    def elements(self, windows: int) -> int:
        """The most that so many neighbouring windows lie on."""
        return (
            min((windows - 1) * self.stride + self.extent, self.size) if windows < self.count else self.size
        )

    def windows(self, elements: int) -> int:
        """The most that lie on so many neighbouring elements."""
        most = ceil_divide(elements + self.extent - 1, self.stride) if elements < self.size else self.count
        return min(most, self.count)

    def block_elements(self, windows: int) -> int:
        """The elements that go with a block of windows."""
        return max(windows * self.stride if windows < self.count else self.size, 1)

    def cut(self, row_bytes: int, halo: int = 0) -> list[int]:
        """How many planes a block has, and how many of each one's windows."""
        fitting, count = _BLOCK_BYTES // max(row_bytes, 1), max(self.count, 1)
        if fitting >= count or self.stride <= 0 or self.dilation <= 0:
            return [max(fitting // count, 1), count]
        wanted = max(fitting, min(_HALO_SHARE * halo, _MOST_BLOCK_BYTES // row_bytes), 1)
        return [1, ceil_divide(count, ceil_divide(count, wanted))]


@dataclass(frozen=True)
class Planes:
    """So many planes of windowed axes, with or without channels after them."""

    count: int
    windows: Sequence[Window]
    channels: int | None

    @property
    def sizes(self) -> list[int]:
        return [window.size for window in self.windows]

    @property
    def counts(self) -> list[int]:
        return [window.count for window in self.windows]

    def run(self, lengths: Sequence[int]) -> int:
        return math.prod(lengths) * (1 if self.channels is None else self.channels)

    @property
    def are_apart(self) -> bool:
        return all(window.overlap <= 1 for window in self.windows)

    @property
    def is_covered(self) -> bool:
        """Whether each axis has one window, of just its size."""
        return all(
            (w.taps, w.count, w.dilation, w.low) == (w.size, 1, 1, 0) and w.stride for w in self.windows
        )

    def as_one_axis(self) -> "Planes | None":
        """What they amount to if they are covered, where that is faster: their rows would be short."""
        taps = math.prod(window.taps for window in self.windows)
        is_small = self.windows[-1].taps >= _WIDE_WINDOW and 0 < taps <= _MOST_MERGED_TAPS
        if self.channels is None and len(self.windows) > 1 and is_small:
            return replace(self, windows=[Window(taps, 1, taps, taps)])
        return None

    def transposable(self) -> "Planes":
        """A stride of 0 divides nothing, so the transpose has no terms."""
        return replace(self, windows=[w if w.stride else replace(w, count=0, stride=1) for w in self.windows])

    @property
    def joined(self) -> int:
        """How many axes a window's first pass takes. One on which windows overlap much gets its own."""
        for axis, window in enumerate(self.windows[1:], 1):
            is_along = self.channels is None and axis == len(self.windows) - 1
            taps = [each.taps for each in self.windows[: axis + 1]]
            is_small = max(taps) <= LARGEST_FIXED and 0 < math.prod(taps) <= _MOST_JOINED_TAPS
            if not is_small or window.taps > abs(window.stride) * (1 if is_along else 1.5):
                return axis
        return len(self.windows)

    def block(self, itemsize: int) -> list[int]:
        """In planes and in windows. Only the first two axes are cut."""
        first, *others = self.windows
        wide = [max(window.size, window.count) for window in others]
        if not others:  # no scratch holds the elements, but a block should not outgrow a task
            return first.cut(self.run([max(min(abs(first.stride), first.size), 1)]) * itemsize)
        row_bytes = self.run(wide) * itemsize // (2 if self.joined == len(self.windows) else 1)
        block, second = first.cut(row_bytes), others[0]
        if block[1] > 1 or row_bytes <= _BLOCK_BYTES:
            return [*block, max(second.count, 1)]
        return [*block, second.cut(self.run([second.stride, *wide[1:]]) * itemsize, second.halo)[1]]

    def task_rows(self, block: Sequence[int]) -> int:
        """The fewest elements of the first axis that a task of a scatter should own."""
        first = self.windows[0]
        return first.block_elements(max(block[1], _HALO_SHARE * first.halo))

    def between_passes(self, block: Sequence[int]) -> list[int]:
        """How many elements a block of windows has before each pass but the first."""
        box = [*block, *self.counts[len(block) - 1 :]]
        needed = [window.elements(count) for window, count in zip(self.windows, box[1:], strict=True)]
        return [self.run([*box[: axis + 1], *needed[axis:]]) for axis in range(self.joined, len(needed))]

    @property
    def terms(self) -> int:
        """Loads and stores, if each axis has a pass."""
        sizes, counts = self.sizes, self.counts
        return sum(
            self.run([self.count, *counts[: axis + 1], *sizes[axis + 1 :]]) * (window.taps + 1)
            for axis, window in enumerate(self.windows)
        )
