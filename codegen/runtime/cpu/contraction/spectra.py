"""Fourier sums of real signals, by a fast transform. A task turns a few signals on their side at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...common.numbers import ceil_divide, round_up
from ...contraction.notation import Index, Read
from ...contraction.problem import Problem, simplified, view_of
from ...contraction.views import View
from ..plan import Plan
from ..vectors.vector import INT64
from . import methods
from .boxes import Box, Span, each_block, fit, sizes_of, volume, whole
from .library import Epilogue, compile_library, same
from .mover import Layout, Mover
from .routines import butterflies
from .routines.butterflies import FREQUENCIES, RADICES, fourier_routine, row_length
from .routines.tiles import Arithmetic
from .stages import Stages
from .tape import Int, Word, least

# Cycles for each vector of signals: for a row that is turned, a complex number in a pass, and a direct term.
_TURN, _PASS, _TERM = 5, 4, 1.5
_TASK_CYCLES = 20_000


def fourier(
    plan: Plan,
    signal: Read,
    sample: Index,
    frequency: Index,
    period: int,
    *,
    cos: Read | None = None,
    sin: Read | None = None,
) -> None:
    """Lists the stage for `cos = sum(signal * cos(2 * pi * frequency * sample / period))`, and for `sin`."""
    real = plan.real
    library = compile_library(
        Arithmetic("sum", real), (signal.buffer.dtype,), Epilogue(same, real, ()), plan.cores
    )
    for kernel in (butterflies.transform, butterflies.add_directly):
        fourier_routine(kernel, real)
    cosines, sines = (view_of(read) if read else View(None, 0) for read in (cos, sin))
    if not (written := cos or sin) or not written.buffer.size:
        return
    others = tuple(
        index for position in written.subscripts for index in position.steps if index is not frequency
    )
    # Only to merge the indices that tell the signals apart.
    problem = simplified(Problem(others, (), view_of(signal), cosines, sines, ()))
    task = _Task(problem.left, [problem.right, problem.result], problem.kept, sample, frequency, period, real)
    count = ceil_divide(volume(problem.kept), library.lanes)
    size = max(int(_TASK_CYCLES / task.cycles), 1) * library.lanes
    order = [*(index for index in problem.kept if index is not task.lane), task.lane]
    block = fit(sizes_of(order), size, {task.lane: row_length(real)})
    Stages(plan, library).add(block, task.record, count * task.cycles / plan.cores)


def _turns(numerators: np.ndarray[Any, Any], period: int) -> np.ndarray[Any, Any]:
    """A cosine and a sine for each."""
    with np.errstate(all="ignore"):
        angles = math.tau * numerators.ravel() / period
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def _factors(number: int) -> list[int] | None:
    found = []
    for radix in RADICES:
        while number > 1 and number % radix == 0:
            found.append(radix)
            number //= radix
    return found if number == 1 else None


@dataclass(frozen=True)
class _Task:
    signal: View
    results: Sequence[View]  # with the cosine and with the sine; one may have no memory
    others: Sequence[Index]  # that tell the signals apart
    sample: Index
    frequency: Index
    period: int
    real: np.dtype[Any]

    @cached_property
    def lane(self) -> Index:
        return max(self.others, key=lambda index: index.extent, default=Index(1))

    @property
    def length(self) -> int:
        """Of the complex transform. With an even period, two samples make one number."""
        return abs(self.period) // (2 - self.period % 2)

    @cached_property
    def radices(self) -> list[int] | None:
        """Of the passes, if they can take the period and are sooner done than the direct sums."""
        radices = _factors(self.length) if self.sample.extent <= abs(self.period) else None
        return radices if radices and self._fast_cycles(radices) < self._direct_cycles else None

    @property
    def cycles(self) -> float:
        summing = self._fast_cycles(self.radices) if self.radices else self._direct_cycles
        return summing + _TURN * (self.sample.extent + 2 * self.frequency.extent)

    def record(self, mover: Mover, box: Box) -> None:
        block = dict.fromkeys(self.others, 1) | {self.lane: row_length(self.real)}
        with each_block(mover.tape, box, block) as some:
            some[self.lane] = some[self.lane]._replace(longest=block[self.lane])
            wave, rounded = Index(2), round_up(self.frequency.extent, FREQUENCIES)
            held = some | whole([wave]) | {self.frequency: Span(0, rounded, rounded)}
            sums = mover.allocate(held, Layout([self.frequency, wave], self.lane))
            # The passes would turn an infinite sample into NaN.
            spoiled = self._transform(mover, sums, some, self.radices) if self.radices else 1
            with mover.tape.when_less(0, spoiled):
                mover.fill(sums, held, 0.0)
                self._sum_directly(mover, sums, some)
            for number, result in enumerate(self.results):
                if result.memory:
                    own = replace(sums.without([wave]), base=sums.base + number * sums.strides[wave])
                    mover.copy(result, own, some | whole([self.frequency]))

    def _transform(self, mover: Mover, sums: View, box: Box, radices: Sequence[int]) -> Int:
        frequencies, span, passes = np.arange(self.frequency.extent), self.length, []
        turns = [_turns(frequencies, abs(self.period)) / 2]
        for radix in radices:
            passes.append([radix, self.length // span, span // radix, sum(map(len, turns))])
            turns.append(_turns(np.outer(np.arange(1, span // radix), np.arange(1, radix)), span))
            span //= radix
        # The passes leave each frequency where its digits, read backwards, say.
        order = np.arange(self.length).reshape(radices).transpose().ravel() * 2 * row_length(self.real)
        places = order[np.stack([frequencies, -frequencies], axis=1) % self.length]
        tables = self._tables(mover, np.concatenate(turns), passes, places)
        counts = box[self.lane].length, len(frequencies), len(passes), 1 if self.period > 0 else -1
        samples = self._turned(mover, box, abs(self.period), parts=1 + self.period % 2)
        routine = fourier_routine(butterflies.transform, self.real)
        return mover.tape.call(routine, samples.memory, sums.memory, tables, counts)

    def _sum_directly(self, mover: Mover, sums: View, box: Box) -> None:
        count, frequencies = self.sample.extent, self.frequency.extent
        # No angle is past the product of the indices, however long the period is.
        period = max(min(abs(self.period), count * (frequencies + FREQUENCIES)), 1)
        samples = self._turned(mover, box, count)
        tables = self._tables(mover, _turns(np.arange(period), self.period), [], [])
        routine = fourier_routine(butterflies.add_directly, self.real)
        with mover.tape.loop(0, count, methods.TERMS) as start:
            counts = box[self.lane].length, frequencies, start, least(start + methods.TERMS, count), period
            mover.tape.call(routine, samples.memory, sums.memory, tables, counts)

    def _turned(self, mover: Mover, box: Box, count: int, parts: int = 1) -> View:
        """A row for each part of so many samples. Zeros follow the signal, and are its imaginary parts."""
        part, lane = Index(1), self.lane
        box = box | {self.sample: Span(0, count, count), part: Span(0, parts, parts)}
        edges = [index for index in (self.sample, part) if box[index].longest > index.extent]
        return mover.pad(self.signal, box, edges, Layout([self.sample, part], lane))

    def _tables(self, mover: Mover, turns: np.ndarray[Any, Any], *others: ArrayLike) -> list[Word]:
        tables = turns.astype(self.real).view(INT64), *(np.array(table, INT64) for table in others)
        return [mover.tape.table(table, table.size) for table in tables]

    def _fast_cycles(self, radices: Sequence[int]) -> float:
        return _PASS * (self.length * len(radices) + self.frequency.extent)

    @property
    def _direct_cycles(self) -> float:
        return _TERM * self.sample.extent * self.frequency.extent
