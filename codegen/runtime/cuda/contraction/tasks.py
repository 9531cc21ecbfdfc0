"""A contraction as the planner rewrites it. Every position in it is a linear function of its indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from ...common.numbers import ceil_divide
from ...contraction import views
from ...contraction.notation import Index, Position, Subscript, as_subscript
from ...contraction.problem import Problem
from ..parameters import Array, Temporary
from ..threads.machine import VECTOR_BYTES, DType
from .arithmetic import Arithmetic


def volume(indices: Iterable[Index]) -> int:
    return math.prod(index.extent for index in indices)


def _linear(steps: dict[Index, int], offset: int = 0) -> Subscript:
    return Subscript({index: step for index, step in steps.items() if step and index.extent != 1}, offset)


def _substituted(position: Subscript, index: Index, value: Position) -> Subscript:
    others = Subscript(position.steps | {index: 0}, position.offset)
    total = others + as_subscript(value) * position.steps.get(index, 0)
    return _linear(total.steps, total.offset)


def bounds(position: Subscript) -> tuple[int, int]:
    reaches = [step * (index.extent - 1) for index, step in position.steps.items()]
    lowest, highest = (sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    return position.offset + lowest, position.offset + highest


def merged(
    indices: Sequence[Index], positions: Sequence[Subscript], alone: Container[Index] = ()
) -> list[list[Index]]:
    """The indices in groups, each of which moves every position as a single index would."""
    groups: list[list[Index]] = []
    for index in (index for index in indices if index.extent > 1):
        outer = groups[-1][-1] if groups else None
        if (
            outer is not None
            and outer not in alone
            and index not in alone
            and all(p.steps.get(outer, 0) == p.steps.get(index, 0) * index.extent for p in positions)
        ):
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


class Window(NamedTuple):
    """An axis that a position may lie outside. With a stride of 0 it is only a test."""

    position: Subscript
    size: int
    stride: int = 0

    def is_test_of(self, index: Index) -> bool:
        return self.stride == 0 and self.position == index.subscript


@dataclass(frozen=True)
class Access:
    """The element of an array that the indices select. Without memory, it stands for its own offset."""

    memory: Array | None
    bare: Subscript  # the part of the offset that no window accounts for
    windows: tuple[Window, ...] = ()
    # The sizes, by stride, of the array's axes that one index has to itself. They could be moved.
    axes: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def dense(cls, dtype: DType, indices: Sequence[Index]) -> Access:
        """A new temporary, with an element for each value of the indices."""
        steps = {index: volume(indices[k + 1 :]) for k, index in enumerate(indices)}
        return cls(Temporary(dtype, volume(indices)), _linear(steps))

    @cached_property
    def place(self) -> Subscript:
        return sum((window.position * window.stride for window in self.windows), self.bare)

    @property
    def coordinates(self) -> list[Subscript]:
        return [self.place, *(window.position for window in self.windows)]

    @property
    def dtype(self) -> DType:
        assert self.memory is not None
        return self.memory.dtype

    @property
    def size(self) -> int:
        return self.memory.size if self.memory else 0

    def step(self, index: Index) -> int:
        return self.place.steps.get(index, 0)

    def uses(self, index: Index) -> bool:
        return index in self.bare.steps or self.tests(index)

    def tests(self, index: Index) -> bool:
        return any(index in window.position.steps for window in self.windows)

    def has_axis(self, index: Index) -> bool:
        """Whether the index runs along one of `axes`, and perhaps on into padding."""
        step = self.bare.steps.get(index, 0)
        is_alone = [*self.bare.steps.values()].count(step) == 1
        is_plain = all(window.is_test_of(index) for window in self.windows if index in window.position.steps)
        return step in self.axes and self.axes[step] <= index.extent and is_alone and is_plain

    def by_step(self, indices: Iterable[Index]) -> list[Index]:
        """From the one that moves furthest through memory. Those that do not move come before all."""
        return sorted(indices, key=lambda index: -abs(self.step(index) or math.inf))

    def vector_width(self, indices: Sequence[Index], aligned: bool) -> int:
        """How many elements one access can take, when the last of these indices counts fastest."""
        if self.memory is None or not (aligned or isinstance(self.memory, Temporary)):
            return 1
        run, steps = 1, dict(self.place.steps)
        for index in reversed(indices):
            if steps.get(index) != run or self.tests(index):
                break
            run *= index.extent
            del steps[index]
        return math.gcd(VECTOR_BYTES // self.dtype.itemsize, run, self.place.offset, *steps.values())

    def substituted(self, index: Index, value: Position) -> Access:
        windows = (w._replace(position=_substituted(w.position, index, value)) for w in self.windows)
        return replace(self, bare=_substituted(self.bare, index, value), windows=tuple(windows))

    def within(self, position: Position, size: int, stride: int = 0) -> Access:
        return replace(self, windows=(*self.windows, Window(as_subscript(position), size, stride)))

    def without_needless_tests(self) -> Access:
        bare, windows = self.bare, []
        for window in self.windows:
            lowest, highest = bounds(window.position)
            if lowest >= 0 and highest < window.size:
                bare += window.position * window.stride
            else:
                windows.append(window)
        return Access(self.memory, bare, tuple(windows))


@dataclass(frozen=True)
class Phases:
    """An exact division, rid of its inexact terms.

    The kept index is split into a multiple and a `remainder`, and each block has one remainder. The taps
    that divide exactly for it are then evenly spaced. A block works out its `first_tap` and `start`.
    """

    window: views.Window
    remainder: Index
    first_tap: Index
    start: Index  # the position at the first of the block's outputs and taps
    taps: Index  # counts them, where there are the most
    period: int  # of the taps

    @property
    def is_even(self) -> bool:
        """Whether every remainder has as many taps."""
        return self.period == self.window.divisor and self.window.reduced.extent % self.period == 0


@dataclass(frozen=True)
class Task:
    """`result = epilogue(reduction over depth of the operands' term, *extras)`, for each of the kept."""

    arithmetic: Arithmetic
    kept: tuple[Index, ...]
    depth: tuple[Index, ...]
    operands: tuple[Access, ...]  # one if the terms are its elements, and none if there are no terms
    result: Access
    extras: tuple[Any, ...] = ()  # accesses, and values that all outputs share
    phases: tuple[Phases, ...] = ()

    @property
    def at_outputs(self) -> list[Access]:
        return [self.result, *(extra for extra in self.extras if isinstance(extra, Access))]

    @property
    def accesses(self) -> list[Access]:
        return [*self.operands, *self.at_outputs]

    @property
    def multiplies_padding(self) -> bool:
        """Whether zeros stand for the elements that a window overhangs. See `mending`."""
        windows = (window for operand in self.operands for window in operand.without_needless_tests().windows)
        return self.arithmetic.ignores_zeros and len(self.operands) == 2 and any(w.stride for w in windows)

    @property
    def remainders(self) -> list[Index]:
        return [phases.remainder for phases in self.phases]

    @property
    def uneven_taps(self) -> dict[Index, int]:
        """Those whose number differs from block to block, and which of the phases each belongs to."""
        return {phases.taps: number for number, phases in enumerate(self.phases) if not phases.is_even}

    def mapped(self, change: Callable[[Access], Access]) -> Task:
        extras = tuple(change(extra) if isinstance(extra, Access) else extra for extra in self.extras)
        return replace(
            self, operands=tuple(map(change, self.operands)), result=change(self.result), extras=extras
        )

    def with_operand(self, side: int, operand: Access) -> Task:
        return replace(self, operands=(*self.operands[:side], operand, *self.operands[side + 1 :]))

    def recounted(self, old: Index, new: Index, value: Position) -> Task:
        """With `new` counting in place of `old`, which then has this value. Those too large are left out."""
        lowest, highest = bounds(as_subscript(value))

        def change(access: Access) -> Access:
            # An output too many may read whatever its windows allow, as it is never stored.
            matters = access.uses(old) if old in self.depth else old in access.bare.steps
            is_tested = any(w.position == old.subscript and w.size <= old.extent for w in access.windows)
            if matters and not is_tested and (lowest < 0 or highest >= old.extent):
                access = access.within(old, old.extent)
            return access.substituted(old, value)

        kept, depth = (tuple(new if i is old else i for i in group) for group in (self.kept, self.depth))
        return replace(self.mapped(change), kept=kept, depth=depth)

    def split(self, part: Index, order: Sequence[Index]) -> tuple[Task, Task]:
        """A task that leaves the total of each part of the depth in memory, and one that merges those."""
        totals = Access.dense(self.arithmetic.real, [part, *self.remainders, *order])
        first = replace(self, arithmetic=replace(self.arithmetic, epilogue=None), result=totals, extras=())
        kept = (*self.remainders, *self.kept)
        merging = replace(self.arithmetic, term=None)
        return first, Task(merging, kept, (part,), (totals,), self.result, self.extras)


def task_of(problem: Problem, arithmetic: Arithmetic, extras: Sequence[Any]) -> Task:
    """`extras` has None in the place of each of the problem's own."""
    own = (_access(e) if isinstance(e, views.View) else e for e in problem.extras)
    filled = tuple(next(own) if extra is None else extra for extra in extras)
    task = Task(arithmetic, problem.kept, (), (), _access(problem.result), filled)
    if problem.has_terms:
        task = replace(task, depth=problem.depth, operands=tuple(map(_access, problem.operands)))
        for side, view in enumerate(problem.operands):
            for window in view.windows:
                task = _with_window(task, side, window)
    kept, depth = (tuple(i for i in group if i.extent != 1) for group in (task.kept, task.depth))
    return replace(task, kept=kept, depth=depth)


def _access(view: views.View) -> Access:
    assert isinstance(view.base, int)
    access = Access(view.memory, _linear(view.strides, view.base))
    # The windows move as far as their axes reach.
    moves = _linear(access.bare.steps | {Index(w.size): w.stride for w in view.windows}, view.base)
    axes = {
        step: index.extent for index, step in access.bare.steps.items() if _is_axis(moves, index, access.size)
    }
    return replace(access, axes=axes)


def _is_axis(moves: Subscript, index: Index, size: int) -> bool:
    """Whether every other index stays within one of its steps, or takes strides of all of them."""
    step = moves.steps[index]
    whole = step * index.extent
    if step < 0 or size % whole:
        return False
    inner = {other: move for other, move in moves.steps.items() if other is not index and move % whole}
    lowest, highest = bounds(Subscript(inner, moves.offset % whole))
    return lowest >= 0 and highest < step


def _with_window(task: Task, side: int, window: views.Window) -> Task:
    if window.divisor == 1:
        position = _linear(window.steps, window.offset)
    else:
        task, position = _in_phases(task, window)
    return task.with_operand(side, task.operands[side].within(position, window.size, window.stride))


def _in_phases(task: Task, window: views.Window) -> tuple[Task, Subscript]:
    kept, reduced, divisor = window.kept, window.reduced, window.divisor
    spacing, period = (divisor // math.gcd(step, divisor) for step in (window.kept_step, window.reduced_step))
    outputs, taps = Index(ceil_divide(kept.extent, spacing)), Index(ceil_divide(reduced.extent, period))
    remainder = Index(min(spacing, kept.extent))
    # Extents that rule out nothing: these two are not counted, but computed.
    first_tap, start = Index(reduced.extent + 1), Index(window.size + 1)
    phases = Phases(window, remainder, first_tap, start, taps, period)
    task = task.recounted(kept, outputs, outputs * spacing + remainder)
    task = task.mapped(lambda access: access.substituted(reduced, taps * period + first_tap))
    depth = tuple(taps if index is reduced else index for index in task.depth)
    steps = {outputs: window.kept_step * spacing // divisor, taps: window.reduced_step * period // divisor}
    return replace(task, depth=depth, phases=(*task.phases, phases)), _linear(steps | {start: 1})
