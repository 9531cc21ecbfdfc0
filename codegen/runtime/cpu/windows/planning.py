"""From what a schedule states to a stage: the kernel, its blocks and its scratch."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ...common.numbers import LARGEST_FIXED, ceil_divide
from ...common.trees import map_tree
from ...device import Buffer
from .. import target, tiling
from ..launching.stage import Scratch, Stage, Tiles
from ..vectors.vector import INT32, INT64, DType
from .arrays import Factors
from .axes import Axis
from .control import Span
from .kernels import Chain, Job, reduce_blocks, spread_blocks
from .scatter import Ring, scatter_blocks

if TYPE_CHECKING:
    from ..plan import Plan

_BLOCK_BYTES = 16 << 10  # between two passes
_MOST_BLOCK_BYTES = 4 << 20  # to which a block may grow so that it repeats less of its neighbours' work
_HALO_SHARE = 4  # a block is at least this many times what it has in common with the next
_MOST_TRIES = 24  # for each source; past that, one addition where it points is less work
_MOST_JOINED_TAPS = 16
_WIDE_WINDOW, _MOST_MERGED_TAPS = 5, 256
_SPARE = 4 * target.REGISTER_BYTES  # elements after a block, for the vectors that run on
_NARROW = (1 << 31) - _SPARE  # up to here, positions are counted in 32 bits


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
    def is_regular(self) -> bool:
        return self.stride > 0 and self.dilation > 0

    @property
    def period(self) -> int:
        return max(abs(self.stride) // max(math.gcd(self.stride, self.dilation), 1), 1)

    @property
    def overlap(self) -> int:
        return ceil_divide(self.taps, self.period)

    @property
    def extent(self) -> int:
        return max(self.taps - 1, 0) * abs(self.dilation) + 1

    @property
    def halo(self) -> int:
        """How many elements neighbouring windows have in common."""
        return max(self.extent - self.stride, 0)

    def elements(self, windows: int) -> int:
        """The most that so many neighbouring windows lie on."""
        return (
            self.size if windows >= self.count else min((windows - 1) * self.stride + self.extent, self.size)
        )

    def windows(self, elements: int) -> int:
        """The most that lie on so many neighbouring elements."""
        most = ceil_divide(elements + self.extent - 1, self.stride) if elements < self.size else self.count
        return min(most, self.count)


class Found(NamedTuple):
    """Positions that are not stored, as they are the "argmax" or "argmin" of these windows over `source`."""

    op: str
    source: Buffer


@dataclass(frozen=True)
class _Word:
    """An integer that is not compiled in."""

    value: int


@dataclass(frozen=True)
class _Emitted(Stage):
    """Its kernel emits itself, without Numba. It takes trees, whose leaves are the arguments."""

    trees: tuple[Any, ...] = field(default=(), compare=False)

    @property
    def variant(self) -> Hashable:
        return super().variant, _with_leaves(self.trees, lambda _: None)

    def emit(self, values: Sequence[Any]) -> None:
        rest = iter(values)
        decoded = _with_leaves(
            self.trees, lambda leaf: Span(next(rest), next(rest)) if isinstance(leaf, Tiles) else next(rest)
        )
        self.kernel(*decoded)


def _with_leaves(trees: Any, function: Callable[[Any], Any]) -> Any:
    return map_tree(Buffer | Scratch | Tiles | _Word, function, trees)


def _stage(kernel: Callable[..., None], real: DType, *trees: Any) -> Stage:
    leaves: list[Any] = []
    _with_leaves(trees, lambda leaf: leaves.append(leaf.value if isinstance(leaf, _Word) else leaf))
    return _Emitted(kernel, tuple(leaves), real, trees)


def _factors(factors: Any, divisors: Any) -> Factors | None:
    return Factors(factors or divisors, divisors is not None) if factors or divisors else None


def _word(value: int) -> Any:
    return _Word(value)


def _small(value: int) -> Any:
    return value if abs(value) <= LARGEST_FIXED else _Word(value)


@dataclass(frozen=True)
class Planes:
    """The arrays of a job: so many planes of windowed axes, with or without channels after them."""

    plan: Plan
    count: int
    windows: Sequence[Window]
    channels: int | None

    @property
    def real(self) -> DType:
        return self.plan.real

    def reduce(
        self,
        op: str,
        source: Buffer,
        *,
        values: Buffer | None = None,
        positions: Buffer | None = None,
        factors: Buffer | None = None,
        divisors: Buffer | None = None,
    ) -> None:
        """Stores each window's "sum", "max" or "min", or its position. A sum may be scaled."""
        op = op if positions is None else f"arg{op}"
        self._in_one_way(
            lambda planes: planes._reduce(op, source, (values, positions), _factors(factors, divisors))
        )

    def _in_one_way(self, run: Callable[[Planes], None]) -> None:
        whole = self._as_one_axis()
        with self.plan.alternative(whole is not None and self._is_covered(), whole is not None):
            if whole:
                run(whole)
        with self.plan.otherwise():
            run(self)

    def _reduce(
        self, op: str, source: Buffer, results: tuple[Buffer | None, ...], scaling: Factors | None
    ) -> None:
        index = self._index(source)
        block = self._gathered_block(self._itemsize(op, source, index))
        chain, work = self._gathering(op, source, index, block), self._gathering_work(op)
        tiles = tiling.tiles([self.count, *(w.count for w in self.windows[:2])], work, block)
        job = self._job(tiles, block, index, chain, results, factors=scaling)
        self.plan.add(_stage(reduce_blocks, self.real, job), work=work)

    def spread(
        self,
        source: Buffer,
        result: Buffer,
        *,
        picks: Buffer | Found | None = None,
        factors: Buffer | None = None,
        divisors: Buffer | None = None,
    ) -> None:
        """Adds each window's source to all its elements, or to the one that it picks."""
        self._in_one_way(lambda planes: planes._spread(source, result, picks, _factors(factors, divisors)))

    def _spread(
        self, source: Buffer, result: Buffer, picks: Buffer | Found | None, scaling: Factors | None
    ) -> None:
        if any(window.stride == 0 for window in self.windows):  # 0 divides nothing
            windows = [replace(w, count=0, stride=1) if w.stride == 0 else w for w in self.windows]
            replace(self, windows=windows)._spread(source, result, picks, scaling)
            return
        first, *others = self.windows
        *outer, last = self.windows
        # Were each stride's results to try all the taps that may reach them, there would be so many tries.
        tries = math.prod(window.overlap * abs(window.stride) for window in outer) * last.taps
        is_apart = all(window.overlap <= 1 for window in outer)
        is_tried = tries <= _MOST_TRIES and (is_apart or self.channels is not None)
        is_tried = is_tried and all(window.overlap <= LARGEST_FIXED for window in outer)
        if picks is not None and not (is_tried or (is_apart and last.overlap <= 1)):
            self._scattered(result, source, picks)
            return
        index = self._index(source, picks.source if isinstance(picks, Found) else picks)
        joined = len(self.windows) if is_apart or picks is not None else 1
        sizes, counts = [w.size for w in self.windows], [w.count for w in self.windows]
        row_bytes = self._run(sizes[1:]) * self.real.itemsize // (4 if joined > 1 else 1)
        planes, windows = self._cut(first, first.count, row_bytes, ceil_divide(first.halo, abs(first.stride)))
        block = [planes, max(first.size if windows >= first.count else windows * first.stride, 1)]
        rows = [planes, first.windows(block[1]), *counts[1:]]
        lengths = [
            self._run([*rows[: axis + 1], *sizes[axis:]]) for axis in range(len(sizes) - 1, joined - 1, -1)
        ]
        lengths = [self._run(rows)] * (scaling is not None and self.channels is None) + lengths
        chain = self._chain("sum", source, self.real, lengths, [self.real], joined)
        work = self._run([self.count, *sizes]) * (first.overlap + 2) / 8 + self._search_work(picks)
        tiles = tiling.tiles([self.count, first.size], work, block)
        job = self._job(
            tiles, block, index, chain, (result,), factors=scaling, **self._picks(picks, index, rows)
        )
        self.plan.add(_stage(spread_blocks, self.real, job), work=work)

    def _as_one_axis(self) -> Planes | None:
        """As one axis with one window. That is what they are if each axis has one window that covers it."""
        if self.channels is not None or len(self.windows) < 2 or self.windows[-1].taps < _WIDE_WINDOW:
            return None
        taps = math.prod(window.taps for window in self.windows)
        return (
            replace(self, windows=[Window(taps, 1, taps, max(taps, 1))])
            if taps <= _MOST_MERGED_TAPS
            else None
        )

    def _is_covered(self) -> bool:
        return all(
            (w.taps, w.count, w.dilation, w.low) == (w.size, 1, 1, 0) and w.stride for w in self.windows
        )

    def _scattered(self, result: Buffer, source: Buffer, picks: Buffer | Found) -> None:
        first, index = (
            self.windows[0],
            self._index(source, picks.source if isinstance(picks, Found) else picks),
        )
        sizes, counts = [w.size for w in self.windows], [w.count for w in self.windows]
        row = self._run(sizes[1:])
        block = self._gathered_block(self.real.itemsize + index.itemsize, is_scattered=True)
        box = [*block, *counts[2:]]
        ring = max(1 << (block[0] * first.elements(block[1]) * row + _SPARE).bit_length(), _SPARE)
        index, sources = INT64 if ring > _NARROW else index, self._run(box)
        work = self._run([self.count, *counts]) * 3 + result.size / 4 + self._search_work(picks)
        rows = (
            max(block[1] * first.stride, _HALO_SHARE * first.halo) if block[1] < first.count else first.size
        )
        tiles = tiling.tiles([self.count, first.size], work, [block[0], max(rows, 1)])
        chain = self._chain("sum", source, self.real, [], [], 1)
        job = self._job(tiles, block, index, chain, (result,), **self._picks(picks, index, box))
        lists: list[Any] = [Scratch(dtype, sources + _SPARE) for dtype in (index, self.real)]
        sums: Any = Scratch(self.real, ring + _SPARE)
        self.plan.add(_stage(scatter_blocks, self.real, job, Ring(sums, _word(ring - 1), *lists)), work=work)

    def _run(self, lengths: Sequence[int]) -> int:
        return math.prod(lengths) * (1 if self.channels is None else self.channels)

    def _index(self, *arrays: Buffer | None) -> DType:
        """As wide as the values, so that one comparison's mask serves both."""
        farthest = [max(w.size, abs(w.low) + w.count * abs(w.stride) + w.extent) for w in self.windows]
        is_far = max(*farthest, math.prod(w.taps for w in self.windows)) >= _NARROW
        is_wide = any(array and self._dtype(array).itemsize > INT32.itemsize for array in arrays)
        return INT64 if is_far or is_wide else INT32

    def _dtype(self, source: Buffer, op: str = "") -> DType:
        if source.dtype.kind not in "iu":
            return self.real
        return INT32 if op.startswith("arg") and source.dtype.itemsize < INT32.itemsize else source.dtype

    def _itemsize(self, op: str, source: Buffer, index: DType) -> int:
        return self._dtype(source, op).itemsize + index.itemsize * op.startswith("arg")

    def _cut(self, window: Window, rows: int, row_bytes: int, halo: int = 0) -> tuple[int, int]:
        """How many planes a block has, and how many of each one's rows."""
        fitting = _BLOCK_BYTES // max(row_bytes, 1)
        if fitting >= rows or not window.is_regular:
            return max(fitting // max(rows, 1), 1), max(rows, 1)
        wanted = max(fitting, min(_HALO_SHARE * halo, _MOST_BLOCK_BYTES // row_bytes), 1)
        return 1, ceil_divide(rows, ceil_divide(rows, wanted))

    def _gathered_block(self, itemsize: int, is_scattered: bool = False) -> list[int]:
        """In planes, and in windows of the first two axes."""
        first, *others = self.windows
        wide = [max(window.size, window.count) for window in others]
        row_bytes = self._run(wide) * itemsize
        if not others or is_scattered:  # no scratch holds the elements, but a block should not outgrow a task
            row_bytes *= max(min(abs(first.stride), first.size) // (2 if is_scattered else 1), 1)
        if self._joined() > len(others) > 0 and not is_scattered:
            row_bytes //= 2
        block = list(self._cut(first, first.count, row_bytes))
        if others and block[1] == 1 and row_bytes > _BLOCK_BYTES:
            second = others[0]
            halo = ceil_divide(second.halo, max(second.stride, 1))
            block.append(
                self._cut(second, second.count, self._run(wide[1:]) * itemsize * second.stride, halo)[1]
            )
        elif others:
            block.append(max(others[0].count, 1))
        return block

    def _gathering(self, op: str, source: Buffer, index: DType, block: Sequence[int]) -> Chain:
        box = [*block, *(window.count for window in self.windows[len(block) - 1 :])]
        needed = [window.elements(count) for window, count in zip(self.windows, box[1:], strict=True)]
        joined, dtype = self._joined(), self._dtype(source, op)
        lengths = [self._run([*box[: axis + 1], *needed[axis:]]) for axis in range(joined, len(needed))]
        return self._chain(op, source, dtype, lengths, [dtype, *[index] * op.startswith("arg")], joined)

    def _joined(self) -> int:
        """How many axes the first pass takes. One whose windows overlap much gets a pass of its own."""
        for axis, window in enumerate(self.windows[1:], 1):
            is_along = self.channels is None and axis == len(self.windows) - 1
            taps = [each.taps for each in self.windows[: axis + 1]]
            is_small = max(taps) <= LARGEST_FIXED and 0 < math.prod(taps) <= _MOST_JOINED_TAPS
            if not is_small or window.taps > abs(window.stride) * (1 if is_along else 1.5):
                return axis
        return len(self.windows)

    @staticmethod
    def _chain(
        op: str, source: Any, dtype: DType, lengths: Sequence[int], dtypes: Sequence[DType], joined: int
    ) -> Chain:
        scratch: Any = tuple(tuple(Scratch(each, length + _SPARE) for each in dtypes) for length in lengths)
        return Chain(op, source, dtype, scratch, joined)

    def _picks(self, picks: Buffer | Found | None, index: DType, box: Sequence[int]) -> dict[str, Any]:
        if not isinstance(picks, Found):
            return {"picks": picks}
        found = Scratch(index, self._run(box) + _SPARE)
        return {"picks": found, "search": self._gathering(*picks, index, box)}

    def _gathering_work(self, op: str) -> float:
        work, lengths = 0.0, [window.size for window in self.windows]
        for axis, window in enumerate(self.windows):
            lengths[axis] = window.count
            work += self._run([self.count, *lengths]) * (window.taps + 1) / 8
        return work * (2 if op.startswith("arg") else 1)

    def _search_work(self, picks: Buffer | Found | None) -> float:
        return self._gathering_work(picks.op) if isinstance(picks, Found) else 0

    def _job(
        self, tiles: Any, block: Sequence[int], index: DType, chain: Chain, results: Any, **rest: Any
    ) -> Job:
        axes = []
        for number, w in enumerate(self.windows):
            later = [each.taps for each in self.windows[number + 1 :]]
            weight = (
                math.prod(later) if all(taps <= LARGEST_FIXED for taps in later) else _word(math.prod(later))
            )
            back = w.period * w.dilation // w.stride if w.stride else 0
            steps = map(_small, (w.taps, w.stride, w.dilation))
            taps = map(_small, (w.period, back, w.overlap))
            axes.append(Axis(_word(w.size), _word(w.count), *steps, _word(w.low), *taps, weight))  # type: ignore[call-arg]
        channels = None if self.channels is None else _word(self.channels)
        return Job(
            tuple(tiles), tuple(map(_word, block)), tuple(axes), channels, index, chain, results, **rest
        )
