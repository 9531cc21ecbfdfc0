"""Moves boxes of elements: lays them out in scratch, copies, pads and fills them, and finishes sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...common.numbers import round_up
from ...contraction.notation import Index
from ...contraction.problem import Extra, Problem
from ...contraction.views import Panels, View, Window
from ..compiling.compiler import Code
from ..target import CACHE_LINE_BYTES
from .boxes import Box, Sizes, Span, bounds, positions, whole
from .library import Library
from .machine import CROWDED_BYTES
from .pieces import inside_range
from .routines.padding import PADDING
from .tape import Int, Memory, Tape, Word

_WORTHWHILE_CALL = 256  # in turns of a routine's three loops
_FAR_PITCH = 2048  # in bytes, between the rows of a copy's source
_FEWEST_SPACED_ROWS = 8


class Loop(NamedTuple):
    length: Int
    longest: int
    strides: tuple[int, ...]  # in each view


@dataclass(frozen=True)
class Layout:
    """How to order a copy. `lane`, if there is one, comes last and is padded to whole vectors."""

    order: Sequence[Index] = ()  # outermost first; without it, the source's order is kept
    lane: Index | None = None
    panel_width: int = 0  # if set, the lanes are cut into panels, outside the indices of `in_panel`
    in_panel: Sequence[Index] = ()
    is_broadcast: bool = False  # whether it is read an element at a time, so that unused lanes never are


@dataclass(frozen=True)
class Mover:
    tape: Tape
    library: Library
    next_task: Box = field(default_factory=dict)  # the one that this thread is likely to run next

    def allocate(self, box: Box, layout: Layout, memory: Callable[..., Memory] | None = None) -> View:
        """Room for the box, in scratch unless `memory` makes it."""
        real, lanes, lane = self.library.real, self.library.lanes, layout.lane
        sizes = {index: box[index].longest for index in layout.order if index is not lane}
        panel = Index(0)
        if lane:
            width = round_up(box[lane].longest, lanes)
            if 0 < layout.panel_width < width:
                outer = {index: size for index, size in sizes.items() if index not in layout.in_panel}
                sizes = outer | {panel: -(-width // layout.panel_width)} | sizes
                width = layout.panel_width
            sizes[lane] = width
        strides, size = {}, 1
        for index, count in reversed(sizes.items()):
            # A gap after just a few rows would keep their loop from merging with the next.
            is_early = lane and 1 < size // max(sizes[lane], 1) < _FEWEST_SPACED_ROWS
            if count > 1 and size * real.itemsize % CROWDED_BYTES == 0 and not is_early:
                size += CACHE_LINE_BYTES // real.itemsize
            strides[index], size = size, size * count
        panels = Panels(lane, layout.panel_width, strides.pop(panel)) if lane and panel in strides else None
        # The last vector of a row may start at any lane.
        held = (memory or self.tape.scratch)(real, size + lanes)
        view = View(held, 0, dict(reversed(strides.items())), panels=panels)
        return replace(view, base=0 - view.at(box))

    def copy(self, to: View, source: View, box: Box) -> None:
        """Copies the box's elements into memory of the op's real type."""
        if to.panels is None:
            self._copy(to, source, box)
            return
        lane, width, _ = to.panels
        start, length, longest = box[lane]
        panel, full = Index(0), length // width
        to, source = (view.in_panels(lane, panel, start, width) for view in (to, source))
        self._copy(to, source, box | {panel: Span(0, full, longest // width), lane: Span(0, width, width)})
        if lane.extent % width:
            rest = length - full * width
            with self.tape.when_less(0, rest):
                last = box | {panel: Span(full, 1, 1), lane: Span(0, width, width)}
                self.fill(to, last, 0.0)
                self._copy(to, source, last | {lane: Span(0, rest, width)})

    def fill(self, view: View, box: Box, value: float) -> None:
        self._map(self.library.fill, [view, value], box, [1])

    def merge(self, into: View, other: View, box: Box) -> None:
        self._map(self.library.merge, [into, into, other], box, [1, 1, 1])

    def count_not_finite(self, view: View, box: Box) -> Int:
        return self.count_beyond(view, box, float(np.finfo(self.library.real).max))

    def count_beyond(self, view: View, box: Box, limit: float) -> Int:
        """Zero unless some element is NaN, or its magnitude is past the limit."""
        return self.call(self.library.count_beyond, [view, limit], box, loops_over([view], box))

    def finish(self, problem: Problem, sums: View, box: Box) -> None:
        """Applies the epilogue to a box of totals, and stores it."""
        moving = [
            index for index in problem.kept if index in problem.result.strides and box[index].longest > 1
        ]
        with self.tape.scope():
            if moving and sums.strides[moving[-1]] != 1:
                turned = self.allocate(box, Layout(problem.kept))
                self.copy(turned, sums, box)
                sums = turned
            self._map(
                self.library.finish,
                [problem.result, sums, *problem.extras],
                box,
                self.library.epilogue.lane_strides,
            )

    def stage(self, source: View, box: Box, layout: Layout) -> View:
        """A copy in scratch of what the box reads, with zeros for what is outside."""
        unfolded = [window for window in source.windows if unfolds(window, bounds(box), layout.lane)]
        # Any other window is held as a stretch of its axis, which a new index runs along.
        axes = {window: Index(window.size) for window in source.windows if window not in unfolded}
        strides = source.strides | {axis: window.stride for window, axis in axes.items()}
        plain = replace(source, strides=strides, windows=tuple(unfolded)).dense()
        spans = box | {axis: positions(window, box) for window, axis in axes.items()}
        held = {index: spans[index] for index in plain.strides}
        lane = next((axis for window, axis in axes.items() if layout.lane in window.steps), layout.lane)
        order = [] if source.windows else [index for index in layout.order if index in held]
        taps = [self._taps(window, box, layout.lane)[0] for window in unfolded]
        order = order or sorted(held, key=lambda index: (index not in taps, -plain.reach(index)))
        staged = self.allocate(held, replace(layout, order=order, lane=lane))

        inside = held | {
            axis: _clipped(held[axis], 0, 1, w.size) for w, axis in axes.items() if not w.is_inside
        }
        ragged = [window for window in unfolded if not window.is_inside]
        self._clear_margins(staged, held, inside, bool(ragged), None if layout.is_broadcast else lane)
        with ExitStack() as loops:
            for window in ragged:
                tap, other = self._taps(window, box, layout.lane)
                at = loops.enter_context(self.tape.loop(box[tap].start, box[tap].start + box[tap].length))
                first = window.offset + at * window.steps[tap]
                inside[tap], inside[other] = (
                    Span(at, 1, 1),
                    _clipped(box[other], first, window.steps[other], window.size),
                )
            self.copy(staged, plain, inside)
        windows = tuple(replace(window, stride=staged.strides[axis]) for window, axis in axes.items())
        return replace(staged.without(axes.values()), windows=windows)

    def pad(self, source: View, box: Box, edges: Sequence[Index], layout: Layout) -> View:
        """A copy in scratch of a box that may overrun the extents of the `edges`, with zeros there."""
        order = layout.order or sorted(source.strides, key=source.reach, reverse=True)
        staged = self.allocate(box, replace(layout, order=order))
        inside = box | {index: _clipped(box[index], 0, 1, index.extent) for index in edges}
        self._clear_margins(staged, box, inside, bool(edges and staged.panels), layout.lane)
        self.copy(staged, source, inside)
        return staged

    @staticmethod
    def _taps(window: Window, box: Box, lane: Index | None) -> list[Index]:
        """The window's indices: first the one to take a value at a time."""
        return sorted(window.steps, key=lambda index: (index is lane, box[index].longest))

    def _clear_margins(
        self, staged: View, held: Box, inside: Box, is_ragged: bool, lane: Index | None
    ) -> None:
        """Junk in unused lanes is cleared too, since some processors are slow on subnormal numbers."""
        margins = [index for index in staged.strides if inside[index] is not held[index]]
        widths = []
        if lane and not staged.panels:
            _, length, longest = held[lane]
            widths = (
                [length] if isinstance(length, int) else [longest, lane.extent]
            )  # and the last block's end
        has_junk = any(width % self.library.lanes for width in widths)
        if is_ragged or has_junk or any(staged.strides[index] == 1 for index in margins):
            element = Index(staged.size)
            self.fill(View(staged.memory, 0, {element: 1}), whole([element]), PADDING)
            return
        for index in margins:
            outer, inner = held[index], inside[index]
            past = inner.start + inner.length
            for start, stop in ((outer.start, inner.start), (past, outer.start + outer.length)):
                if stop - start != 0:
                    self.fill(staged, held | {index: Span(start, stop - start, outer.longest)}, PADDING)

    def _copy(self, to: View, source: View, box: Box) -> None:
        copies, loops = self.library.copies[source.dtype], loops_over([to, source], box)
        lanes = loops[-1] if loops and loops[-1].strides[0] == 1 else None
        by_source = sorted(loops, key=lambda loop: loop.strides[1])
        across = next(
            (loop for loop in by_source if loop.strides[1] in copies.transposed and loop is not lanes), None
        )
        if lanes and lanes.strides[1] in copies.vectors and lanes.longest > 2:
            routine = copies.vectors[lanes.strides[1]]
            # A walk down each panel in turn would take one line from every page, which no prefetcher follows.
            pitches = [abs(loop.strides[1]) * source.dtype.itemsize for loop in loops[-3:-1]]
            if len(pitches) == 2 and pitches[0] < _FAR_PITCH <= pitches[1]:
                loops[-3:-1] = loops[-2], loops[-3]
        elif lanes and across and lanes.longest * across.longest > 2 * self.library.lanes:
            routine = copies.transposed[across.strides[1]]
            loops = [*(loop for loop in loops[:-1] if loop is not across), across, lanes]
        else:
            routine = copies.scalars
            if loops and loops[-1].longest < self.library.lanes:
                loops.sort(key=lambda loop: loop.longest)
        self.call(routine, [to, source], box, loops)

    def _map(
        self, routine: Code, arguments: Sequence[Extra], box: Box, lane_strides: Sequence[int | None]
    ) -> None:
        """The result comes first. If no loop has the routine's strides, it takes a lane at a time."""
        views = [argument for argument in arguments if isinstance(argument, View)]
        loops = loops_over(views, box)
        strides = zip(lane_strides, loops[-1].strides, strict=True) if loops else ()
        if any(expected not in (stride, None) for expected, stride in strides):
            loops.append(Loop(1, 1, (1,) * len(views)))
        self.call(routine, arguments, box, loops)

    def call(self, routine: Code, arguments: Sequence[View | Word], box: Box, loops: Sequence[Loop]) -> Int:
        """A routine runs three loops. Any others go on the tape, which adds up what the calls give."""
        views = [argument for argument in arguments if isinstance(argument, View)]
        loops = [*[Loop(1, 1, (0,) * len(views))] * (3 - len(loops)), *loops]
        if math.prod(loop.longest for loop in loops[-3:]) < _WORTHWHILE_CALL:
            loops[:-2] = sorted(loops[:-2], key=lambda loop: loop.longest)

        def record(outer: Sequence[Loop], starts: Sequence[Int]) -> Int:
            if outer:
                moves = list(zip(starts, outer[0].strides, strict=True))
                return self.tape.total(
                    0, outer[0].length, lambda turn: record(outer[1:], [at + turn * by for at, by in moves])
                )
            words: list[Word] = [loop.length for loop in loops[-3:]]
            streams = enumerate(starts)
            for argument in arguments:
                if isinstance(argument, View):
                    which, start = next(streams)
                    words += [argument.memory or (), start, [loop.strides[which] for loop in loops[-3:]]]
                else:
                    words.append(argument)
            return self.tape.call(routine, words)

        return record(loops[:-3], [view.at(box) for view in views])


def is_strided(window: Window, lane: Index | None) -> bool:
    """Whether the lanes run along the window, and read elements that are not adjacent."""
    return lane in window.steps and (window.steps[lane] <= 0 or window.divisor % window.steps[lane] != 0)


def unfolds(window: Window, sizes: Sizes, lane: Index | None) -> bool:
    """Whether a copy should hold each tap's elements apart, rather than a stretch of the axis."""
    return is_strided(window, lane) or window.breadth(sizes) > sizes[window.kept] * sizes[window.reduced]


def _clipped(span: Span, first: Int, step: int, size: int) -> Span:
    start, stop = inside_range(first, step, size, span.start, span.start + span.length)
    length = stop - start
    return Span(start, length, min(length, span.longest) if isinstance(length, int) else span.longest)


def loops_over(views: Sequence[View], box: Box) -> list[Loop]:
    """In the order of the first view's memory, and merged wherever all the views allow."""
    loops: list[Loop] = []
    for index in sorted(views[0].strides, key=lambda index: abs(views[0].strides[index])):
        _, length, longest = box[index]
        strides = tuple(view.strides.get(index, 0) for view in views)
        inner = loops[0] if loops else None
        if length == 1:
            continue
        if (
            inner
            and isinstance(inner.length, int)
            and strides == tuple(s * inner.length for s in inner.strides)
        ):
            loops[0] = Loop(length * inner.length, longest * inner.length, inner.strides)
        else:
            loops.insert(0, Loop(length, longest, strides))
    return loops
