"""From what a schedule states to a stage: the kernel, its dtypes and its scratch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ...common.numbers import LARGEST_FIXED, round_up
from ...device import Buffer
from .. import target, tiling
from ..launching.stage import Scratch
from ..vectors.vector import INT32, INT64, DType
from .arrays import Factors
from .axes import Axis
from .blocks import Planes
from .emitted import emitted, small, word
from .kernels import Chain, Job, reduce_blocks, spread_blocks
from .scatter import Lists, Ring, scatter_blocks

if TYPE_CHECKING:
    from ..plan import Plan

# Of taps for each source, across channels and along rows. Past that, one addition is less work.
_MOST_TRIES, _MOST_TRIES_ALONG, _FEWEST_TRIED_WINDOWS = 16, 8, 12
_TRIES_A_RESULT = 2  # what the stores cost, across channels
_FEWEST_JOINED_CHANNELS = 12
_SPARE = 4 * target.REGISTER_BYTES  # elements after a block, for the vectors that run on
_NARROW = (1 << 31) - _SPARE  # up to here, positions are counted in 32 bits
_TERMS_A_CYCLE = 8


class Found(NamedTuple):
    """Positions that are not stored, as they are the "argmax" or "argmin" of these windows over `source`."""

    op: str
    source: Buffer


@dataclass(frozen=True)
class Windows:
    plan: Plan
    planes: Planes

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
        op, scaling = op if positions is None else f"arg{op}", _factors(factors, divisors)
        self._merged_if_covered(lambda each: each._reduce(op, source, (values, positions), scaling))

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
        windows, scaling = replace(self, planes=self.planes.transposable()), _factors(factors, divisors)
        if picks is None:
            windows._merged_if_covered(lambda each: each._share(source, result, scaling))
        else:
            windows._merged_if_covered(lambda each: each._pick(source, result, picks))

    def _merged_if_covered(self, run: Callable[[Windows], None]) -> None:
        merged = self.planes.as_one_axis()
        with self.plan.alternative(merged is not None and self.planes.is_covered):
            if merged:
                run(replace(self, planes=merged))
        with self.plan.otherwise():
            run(self)

    def _reduce(
        self, op: str, source: Buffer, results: Sequence[Buffer | None], factors: Factors | None
    ) -> None:
        planes, index, work = self.planes, self._index(source), self._gathering_work(op)
        block = planes.block(sum(dtype.itemsize for dtype in self._parts(op, source, index)))
        tiles = tiling.tiles([planes.count, *planes.counts[:2]], work, block)
        job = self._job(tiles, block, index, self._gathering(op, source, index, block), results)
        self.plan.add(emitted(reduce_blocks, self.plan.real, replace(job, factors=factors)), work=work)

    def _share(self, source: Buffer, result: Buffer, factors: Factors | None) -> None:
        """One pass takes all the axes if each element has one line, and there are channels for the lanes."""
        *outer, _ = self.planes.windows
        channels, may_join = self.planes.channels, all(window.overlap <= 1 for window in outer)
        if may_join and outer and channels is not None:
            with self.plan.alternative(channels >= _FEWEST_JOINED_CHANNELS):
                self._spread(source, result, None, factors)
            with self.plan.otherwise():
                self._spread(source, result, None, factors, is_joined=False)
        else:
            self._spread(source, result, None, factors, is_joined=may_join)

    def _pick(self, source: Buffer, result: Buffer, picks: Buffer | Found) -> None:
        """Each element tries the taps that may reach it, or else each source is added where it points."""
        (*outer, last), channels = self.planes.windows, self.planes.channels
        tries = math.prod(window.overlap * abs(window.stride) for window in outer) * last.taps
        if channels is None:
            is_possible = 0 < tries <= _MOST_TRIES_ALONG // (1 + len(outer))
            pays = last.count >= _FEWEST_TRIED_WINDOWS
        else:
            cost = (tries + _TRIES_A_RESULT) * self.plan.real.itemsize // INT32.itemsize
            is_possible = tries > 0 and cost <= _MOST_TRIES and all(w.overlap <= LARGEST_FIXED for w in outer)
            pays = cost * round_up(channels, self.plan.lanes(self.plan.real)) <= _MOST_TRIES * channels
        with self.plan.alternative(is_possible and pays):
            if is_possible:
                self._spread(source, result, picks)
        with self.plan.otherwise():
            self._scatter(source, result, picks)

    def _spread(
        self,
        source: Buffer,
        result: Buffer,
        picks: Buffer | Found | None,
        factors: Factors | None = None,
        is_joined: bool = True,
    ) -> None:
        planes, real, index = self.planes, self.plan.real, self._index(source, picks)
        first, sizes = planes.windows[0], planes.sizes
        count, windows = first.cut(planes.run(sizes[1:]) * real.itemsize // (1 + 3 * is_joined), first.halo)
        block = [count, first.block_elements(windows)]
        box = [count, first.windows(block[1]), *planes.counts[1:]]
        lengths = [planes.run(box)] if factors and planes.channels is None else []
        if not is_joined:
            lengths += [
                planes.run([*box[: axis + 1], *sizes[axis:]]) for axis in range(len(sizes) - 1, 0, -1)
            ]
        chain = _chain("sum", source, [real], lengths, len(sizes) if is_joined else 1)
        work = result.size * (first.overlap + 2) / _TERMS_A_CYCLE + self._search_work(picks)
        job = self._job(tiling.tiles([planes.count, first.size], work, block), block, index, chain, [result])
        self.plan.add(emitted(spread_blocks, real, self._picking(job, picks, box, factors)), work=work)

    def _scatter(self, source: Buffer, result: Buffer, picks: Buffer | Found) -> None:
        planes, real, index = self.planes, self.plan.real, self._index(source, picks)
        first, row = planes.windows[0], planes.run(planes.sizes[1:])
        block = planes.block(real.itemsize + index.itemsize)
        box = [*block, *planes.counts[2:]]
        work = 3 * source.size + 2 * result.size / _TERMS_A_CYCLE + self._search_work(picks)
        count = planes.count if result.size else 0  # even a source that goes nowhere needs an element
        tiles = tiling.tiles([count, first.size], work, [block[0], planes.task_rows(block)])
        reached = 1 << (block[0] * first.elements(block[1]) * row + _SPARE).bit_length()
        places = INT64 if tiles[0].size * tiles[1].size * row + _SPARE > _NARROW else self._index(picks)
        job = self._job(tiles, block, index, _chain("sum", source, [real], [], 1), [result])
        terms, sources = result.dtype if planes.are_apart else real, planes.run(box)
        lists = Lists(_scratch(places, sources), _scratch(terms, sources), planes.are_apart)
        ring = None if result.dtype == terms else Ring(_scratch(real, reached), word(reached - 1))
        self.plan.add(emitted(scatter_blocks, real, self._picking(job, picks, box), lists, ring), work=work)

    def _index(self, *arrays: Buffer | Found | None) -> DType:
        """As wide as the values, so that one comparison's mask serves both."""
        windows = self.planes.windows
        is_far = max(math.prod(w.taps for w in windows), *(w.farthest for w in windows)) >= _NARROW
        is_wide = any(
            isinstance(a, Buffer) and self._in_registers(a).itemsize > INT32.itemsize for a in arrays
        )
        return INT64 if is_far or is_wide else INT32

    def _in_registers(self, array: Buffer) -> DType:
        return array.dtype if array.dtype.kind in "iu" else self.plan.real

    def _parts(self, op: str, source: Buffer, index: DType) -> list[DType]:
        """The dtypes of a term."""
        value = self._in_registers(source)
        return (
            [INT32 if value.itemsize < INT32.itemsize else value, index] if op.startswith("arg") else [value]
        )

    def _gathering(self, op: str, source: Buffer, index: DType, block: Sequence[int]) -> Chain:
        planes = self.planes
        return _chain(op, source, self._parts(op, source, index), planes.between_passes(block), planes.joined)

    def _gathering_work(self, op: str) -> float:
        return self.planes.terms * (2 if op.startswith("arg") else 1) / _TERMS_A_CYCLE

    def _search_work(self, picks: Buffer | Found | None) -> float:
        return self._gathering_work(picks.op) if isinstance(picks, Found) else 0

    def _picking(self, job: Job, picks: Any, box: Sequence[int], factors: Factors | None = None) -> Job:
        if not isinstance(picks, Found):
            return replace(job, picks=picks, factors=factors)
        search = self._gathering(picks.op, picks.source, job.index, box)
        return replace(job, picks=_scratch(job.index, self.planes.run(box)), search=search)

    def _job(self, tiles: Any, block: Sequence[int], index: DType, chain: Chain, results: Any) -> Job:
        windows, channels, axes = self.planes.windows, self.planes.channels, []
        for number, w in enumerate(windows):
            later = [each.taps for each in windows[number + 1 :]]
            weight = math.prod(later) if max(later, default=0) <= LARGEST_FIXED else word(math.prod(later))
            back = w.period * w.dilation // w.stride if w.stride else 0
            steps = small(w.taps), small(w.stride), small(w.dilation), word(w.low)
            taps = small(w.period), small(back), small(w.overlap)
            axes.append(Axis(word(w.size), word(w.count), *steps, *taps, weight))
        run = None if channels is None else word(channels)
        return Job(tuple(tiles), tuple(map(word, block)), tuple(axes), run, index, chain, tuple(results))


def _factors(factors: Any, divisors: Any) -> Factors | None:
    return Factors(factors or divisors, divisors is not None) if factors or divisors else None


def _scratch(dtype: DType, length: int) -> Any:
    return Scratch(dtype, length + _SPARE)


def _chain(op: str, source: Any, parts: Sequence[DType], lengths: Sequence[int], joined: int) -> Chain:
    scratch = tuple(tuple(_scratch(dtype, length) for dtype in parts) for length in lengths)
    return Chain(op, source, parts[0], scratch, joined)
