"""Works out which elements a slice takes, and cuts them into chunks and runs."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...common.numbers import ceil_divide

_MOST_RUNS = 512  # in a chunk, so that their table leaves most of the cache to the data
_FARTHEST = 1 << 62  # no array is that long, and the kernel's arithmetic on it cannot wrap


@dataclass(frozen=True)
class Axis:
    """Turn `j` of `count` copies position `(origin + j * step) // repeat` to `first + j * period`."""

    size: int
    source_size: int
    first: int
    period: int
    count: int
    origin: int
    step: int
    repeat: int

    @property
    def is_contiguous(self) -> bool:
        return self.period == self.step == self.repeat == 1

    @property
    def is_whole(self) -> bool:
        return self.is_contiguous and self.count == self.size == self.source_size


def axis(
    size: int, source_size: int, shift: int = 0, step: int = 1, divisor: int = 1, repeat: int = 1
) -> Axis:
    """Position `o` reads `(o * step + shift) / divisor`, if that comes out even; or else `o // repeat`."""
    if repeat <= 0:
        step, repeat = -1 if repeat else 0, 1
    if divisor < 0:
        shift, step, divisor = -shift, -step, -divisor
    if divisor == 0:
        shift, step, divisor = -1, 0, 1
    common = math.gcd(step, divisor)
    period = divisor // common
    first = -shift // common * pow(step // common, -1, period) % period
    origin, step = (first * step + shift) // divisor, step // common
    start, stop = _turns_inside(origin, step, source_size * repeat, ceil_divide(size - first, period))
    count = max(stop - start, 0) if shift % common == 0 else 0
    first, origin = (first + start * period, origin + start * step) if count else (0, 0)
    step = max(min(step, _FARTHEST), -_FARTHEST)
    return Axis(size, source_size, first, min(period, _FARTHEST), count, origin, step, repeat)


def _turns_inside(origin: int, step: int, limit: int, turns: int) -> tuple[int, int]:
    if step == 0:
        return 0, turns if 0 <= origin < limit else 0
    if step < 0:
        origin, step = limit - 1 - origin, -step
    return max(ceil_divide(-origin, step), 0), min(ceil_divide(limit - origin, step), turns)


@dataclass(frozen=True)
class Chunks:
    """A chunk has some turns of the `cut` axis, and all of the later axes."""

    outer: Sequence[Axis]
    cut: Axis
    inner: Sequence[Axis]
    turns: int

    @property
    def last(self) -> Axis:
        return self.inner[-1] if self.inner else self.cut

    @property
    def pitch(self) -> int:
        return math.prod(each.size for each in self.inner)

    @property
    def leading(self) -> int:
        """How many chunks come before the cut axis's first turn."""
        return ceil_divide(self.cut.first, self.turns * self.cut.period)

    @property
    def across(self) -> int:
        """How many chunks the cut axis has."""
        return self.leading + ceil_divide(self.cut.size - self.cut.first, self.turns * self.cut.period)

    @property
    def count(self) -> int:
        return self.across * math.prod(each.size for each in self.outer)

    def runs(self) -> NDArray[np.int64]:
        """Where each run starts in the output and in the input, from where the chunk's first turn does."""
        cut = replace(
            self.cut, first=0, count=min(self.turns, self.cut.count), origin=self.cut.origin % self.cut.repeat
        )
        starts = np.zeros((1, 2), np.int64)
        for each in (cut, *self.inner)[:-1]:
            turn = np.arange(each.count)
            own = [each.first + turn * each.period, (each.origin + turn * each.step) // each.repeat]
            starts = (starts[:, None] * (each.size, each.source_size) + np.stack(own, 1)).reshape(-1, 2)
        return starts * (self.last.size, self.last.source_size) + (self.last.first if self.inner else 0, 0)


def chunks(axes: Sequence[Axis], room: int) -> Chunks:
    """Cuts the outermost axis of which a whole pattern of turns fits in `room` elements."""
    *outer, cut = _merged(axes)
    found = Chunks(outer, cut, [], max(room // cut.period, 1))
    while found.outer:
        *outer, cut = found.outer
        inner = [found.cut, *found.inner]
        runs = math.prod(each.count for each in inner[:-1])
        size = math.prod(each.size for each in inner) * cut.period
        turns = min(room // max(size, 1), _MOST_RUNS // max(runs, 1)) // cut.repeat * cut.repeat
        if turns == 0:
            break
        found = Chunks(outer, cut, inner, turns)
    return found


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """An axis that is copied whole lengthens the one before it, if that is contiguous."""
    merged = [axes[0]]
    for each in axes[1:]:
        if each.is_whole and merged[-1].is_contiguous:
            size, source_size, first, _, count, origin, *_ = (n * each.size for n in astuple(merged.pop()))
            each = Axis(size, source_size, first, 1, count, origin, 1, 1)
        merged.append(each)
    return merged
