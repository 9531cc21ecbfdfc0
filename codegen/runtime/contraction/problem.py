"""A contraction with its sizes known, in as few indices as its memory allows."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from ..device import Buffer, Real
from .notation import Index, Read, Subscript
from .views import View, Window

# What an epilogue takes after the total. Views vary from element to element.
Extra = View | Real | float | int


@dataclass(frozen=True)
class Problem:
    kept: tuple[Index, ...]  # in the result's order
    depth: tuple[Index, ...]
    left: View
    right: View
    result: View
    extras: tuple[Extra, ...]
    triangle: View | None = None  # see `cpu.contraction.triangles`

    @property
    def operands(self) -> tuple[View, View]:
        return self.left, self.right

    @property
    def views(self) -> list[View]:
        others = (other for other in (*self.extras, self.triangle) if isinstance(other, View))
        return [self.left, self.right, self.result, *others]

    @property
    def windows(self) -> tuple[Window, ...]:
        return self.left.windows + self.right.windows

    @property
    def window_indices(self) -> list[Index]:
        return [index for window in self.windows for index in window.steps]

    @property
    def outputs(self) -> int:
        return math.prod(index.extent for index in self.kept)

    @property
    def bytes(self) -> int:
        return sum(view.bytes for view in (*self.operands, self.result))

    @property
    def has_terms(self) -> bool:
        return all(index.extent for index in self.depth) and all(w.size and w.divisor for w in self.windows)

    def holding(self, is_constant: Callable[[Buffer], bool]) -> Problem:
        """With the operands that a prepared op holds marked as such."""
        left, right = (
            replace(v, is_constant=isinstance(v.memory, Buffer) and is_constant(v.memory))
            for v in self.operands
        )
        return replace(self, left=left, right=right)

    def swapped(self) -> Problem:
        return replace(self, left=self.right, right=self.left)


def state(
    left: Read,
    right: Read,
    depth: Sequence[Index],
    result: Read,
    extras: Sequence[Read | Index | Extra],
    triangle: Subscript | None = None,
) -> Problem:
    kept = [index for subscript in result.subscripts for index in subscript.steps]
    uses = Counter(
        index for read in (left, right) for s in read.subscripts if _is_window(s) for index in s.steps
    )
    operands = [view_of(read, depth, uses) for read in (left, right)]
    # A window that lacks a kept or a reduced index was given one, with a single value.
    windows = [window for operand in operands for window in operand.windows]
    kept = [*(window.kept for window in windows if window.kept not in kept), *kept]
    depth = [*(window.reduced for window in windows if window.reduced not in depth), *depth]
    viewed = tuple(
        view_of(extra)
        if isinstance(extra, Read)
        else View(None, 0, {extra: 1})
        if isinstance(extra, Index)
        else extra
        for extra in extras
    )
    slack = View(None, triangle.offset, triangle.steps) if triangle else None
    return simplified(
        Problem(tuple(kept), tuple(depth), operands[0], operands[1], view_of(result), viewed, slack)
    )


def simplified(problem: Problem) -> Problem:
    """Without the indices that have one value, and with those merged that are adjacent in every view."""
    needed = set(problem.window_indices)
    for index in (*problem.kept, *problem.depth):
        if index.extent == 1 and index not in needed:
            problem = _renamed(problem, {index: None})
    while pair := _mergeable(problem, needed):
        outer, inner = pair
        problem = _renamed(problem, {outer: None, inner: Index(outer.extent * inner.extent)})
    return problem


def sliced(problem: Problem, index: Index, start: int, stop: int) -> Problem:
    """With only some values of an index that is in no window."""
    return simplified(_renamed(problem, {index: Index(stop - start)}, {index: start}))


def _is_window(subscript: Subscript) -> bool:
    return len(subscript.steps) > 1 or subscript.offset != 0 or subscript.divisor != 1


def view_of(read: Read, depth: Sequence[Index] = (), uses: Counter[Index] | None = None) -> View:
    """A subscript stays a window if it may be outside, or if its two indices overlap and are its own."""
    base, stride = 0, 1
    strides: Counter[Index] = Counter()
    windows: list[Window] = []
    own_uses = Counter(index for subscript in read.subscripts for index in subscript.steps)
    for subscript, size in reversed(list(zip(read.subscripts, read.sizes, strict=True))):
        steps = subscript.steps
        kept, reduced = ([i for i in steps if (i in depth) == is_reduced] for is_reduced in (False, True))
        window = None
        if uses is not None and len(kept) < 2 and len(reduced) < 2:
            pair = [*kept, Index(1)][0], [*reduced, Index(1)][0]
            moves = (pair[0], steps.get(pair[0], 0), pair[1], steps.get(pair[1], 0))
            window = Window(*moves, subscript.offset, subscript.divisor, size, stride)
            overlaps = all(index.extent > 1 and uses[index] == own_uses[index] == 1 for index in pair)
            if window.divisor == 1 and window.is_inside and not overlaps:
                window = None
        if window:
            windows.insert(0, window)
        else:
            base += subscript.offset * stride
            strides.update({index: step * stride for index, step in steps.items()})
        stride *= size
    moving = {index: stride for index, stride in reversed(strides.items()) if stride}
    return View(read.buffer, base, moving, tuple(windows))


def _mergeable(problem: Problem, in_windows: set[Index]) -> tuple[Index, Index] | None:
    for group in (problem.kept, problem.depth):
        for outer, inner in permutations([index for index in group if index not in in_windows], 2):
            if all(v.strides.get(outer, 0) == v.strides.get(inner, 0) * inner.extent for v in problem.views):
                return outer, inner
    return None


def _renamed(
    problem: Problem, names: dict[Index, Index | None], starts: dict[Index, int] | None = None
) -> Problem:
    """An index that is renamed None is dropped. Another counts from its start."""

    def listed(indices: Sequence[Index]) -> tuple[Index, ...]:
        return tuple(new for index in indices if (new := names.get(index, index)))

    def view(old: View) -> View:
        strides = {new: step for index, step in old.strides.items() if (new := names.get(index, index))}
        shift = sum(old.offset(index, start) for index, start in (starts or {}).items())
        return replace(old, base=old.base + shift, strides=strides)

    extras = tuple(view(extra) if isinstance(extra, View) else extra for extra in problem.extras)
    left, right, result = map(view, (problem.left, problem.right, problem.result))
    triangle = problem.triangle and view(problem.triangle)
    return Problem(listed(problem.kept), listed(problem.depth), left, right, result, extras, triangle)
