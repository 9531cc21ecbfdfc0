"""How one window becomes tiles of a plain window, whose stride and dilation are 1 and whose taps are few.

A stride deals the taps and the image into *phases*, which are summed as channels are. An exact division deals
the taps and the pixels into phases instead. A dilation deals the pixels into *lattices*, as separate as
images. And many taps are cut into *chunks*. Zeros complete the last tile and the last chunk.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from ....common.numbers import ceil_divide
from ....contraction.notation import Index
from ....contraction.views import View, Window
from ..boxes import Box, Span, whole
from ..routines.polynomials import POINT_COUNTS, Line, amplification, has_zero
from ..tape import Int

_MOST_STEP = 64


class Walk(NamedTuple):
    """Where the elements of each line lie along an axis."""

    first: int
    steps: dict[Index, int]  # from line to line
    step: int
    length: int

    def span(self, box: Box) -> Span:
        """From the first element of the box's lines to the last."""
        start: Int = self.first
        length: Int = 1
        longest = 1
        line = self.step, Span(0, self.length, self.length)
        for step, span in [line, *((step, box[index]) for index, step in self.steps.items())]:
            start += step * (span.start if step >= 0 else span.start + span.length - 1)
            length, longest = length + abs(step) * (span.length - 1), longest + abs(step) * (span.longest - 1)
        return Span(start, length, longest)

    def leaves(self, extent: int) -> bool:
        """Whether any element is outside an axis of this extent."""
        start, _, length = self.span(whole(self.steps))
        assert isinstance(start, int)
        return start < 0 or start + length > extent

    def over(self, view: View, index: Index) -> View:
        """With the indices that count lines in place of the axis's own."""
        stride = view.strides[index]
        strides = view.without([index]).strides | {own: step * stride for own, step in self.steps.items()}
        return replace(view, base=view.base + self.first * stride, strides=strides)


class Phases(NamedTuple):
    """Some points, and the phases whose taps are not zero at them."""

    points: range
    phases: range


@dataclass(frozen=True, eq=False)
class Axis:
    window: Window
    pixel: Index
    tap: Index
    outputs: int  # of each tile
    terms: int  # of each chunk
    lead: int = 0  # pixels that the first tile starts early, so that all phases have the same taps

    @property
    def is_divided(self) -> bool:
        return self.window.divisor > 1

    @cached_property
    def point(self) -> Index:
        return Index(self.outputs + self.terms - 1)

    @cached_property
    def phase(self) -> Index:
        return Index(self.window.divisor * self.window.steps[self.pixel] // self._shared_step)

    @cached_property
    def lattice(self) -> Index:
        return Index(abs(self.window.steps[self.tap]) // self._shared_step)

    @cached_property
    def tile(self) -> Index:
        return Index(ceil_divide(self.pixel.extent + self.lead, self.outputs * self._spacing))

    @cached_property
    def chunk(self) -> Index:
        return Index(ceil_divide(self.taps_in_phase, self.terms))

    @property
    def taps_in_phase(self) -> int:
        if self.is_divided:
            return (self._reached[-1] + self.phase.extent - 1) // self.phase.extent + 1 - self._nearest
        return int(ceil_divide(self.tap.extent, self.phase.extent))

    @cached_property
    def pixels(self) -> Walk:
        steps = {self.tile: self.outputs * self._spacing, self.phase if self.is_divided else self.lattice: 1}
        return Walk(-self.lead, steps, self._spacing, self.outputs)

    @cached_property
    def taps(self) -> Walk:
        """In the order in which they move forwards along the image."""
        sign = 1 if self.window.steps[self.tap] > 0 else -1
        step = sign * self.phase.extent
        if self.is_divided:
            first, by_phase = step * self._nearest - sign * (self.window.offset - self.lead), -sign
        else:
            first, by_phase = (self.tap.extent - 1) * (sign < 0), sign
        return Walk(first, {self.chunk: step * self.terms, self.phase: by_phase}, step, self.terms)

    @cached_property
    def patches(self) -> Walk:
        """Along the image's own axis."""
        if self.is_divided:
            return Walk(
                self._nearest, {self.tile: self.outputs, self.chunk: self.terms}, 1, self.point.extent
            )
        by_pixel, by_tap = (self.window.steps[index] for index in (self.pixel, self.tap))
        steps = {index: step * by_pixel for index, step in self.pixels.steps.items()}
        steps |= {index: step * by_tap for index, step in self.taps.steps.items()}
        first = self.window.offset + self.taps.first * by_tap
        return Walk(first, steps, self._spacing * by_pixel, self.point.extent)

    def line(self, walk: Walk) -> Line:
        return Line(self.point.extent, walk.length)

    @cached_property
    def amplification(self) -> float:
        return max(amplification(self.line(walk)) for walk in (self.pixels, self.taps))

    @cached_property
    def live(self) -> list[Phases]:
        """At infinity a phase's taps give their last, and at 0 their first. Either may be an added zero."""
        points, every = range(self.point.extent), range(self.phase.extent)
        ends = {points[-1]: self.terms - 1} | ({0: 0} if has_zero(len(points)) else {})

        def phases(point: int) -> range:
            if point not in ends or self.chunk.extent > 1:
                return every
            first, step = self.taps.first + ends[point] * self.taps.step, self.taps.steps[self.phase]
            found = [phase for phase in every if 0 <= first + phase * step < self.tap.extent]
            return range(found[0], found[-1] + 1)

        runs = ((list(run), found) for found, run in groupby(points, phases))
        return [Phases(range(run[0], run[-1] + 1), found) for run, found in runs]

    @cached_property
    def products(self) -> int:
        """For each tile, lattice and chunk."""
        return sum(len(points) * len(phases) for points, phases in self.live)

    @property
    def _shared_step(self) -> int:
        return math.gcd(*self.window.steps.values())

    @property
    def _spacing(self) -> int:
        """Between the pixels of one line."""
        return self.phase.extent if self.is_divided else self.lattice.extent

    @property
    def _reached(self) -> list[int]:
        """The least and the most that the taps add to a pixel, before the division."""
        offset = self.window.offset - self.lead
        return sorted(offset + t * self.window.steps[self.tap] for t in (0, self.tap.extent - 1))

    @property
    def _nearest(self) -> int:
        return int(ceil_divide(self._reached[0], self.phase.extent))


def is_modest(window: Window) -> bool:
    """Whether a copy of a stretch of its axis is not mostly gaps."""
    return max(window.divisor, *map(abs, window.steps.values())) <= _MOST_STEP


def axes(window: Window, pixel: Index, tap: Index) -> Iterator[Axis]:
    """The ways that save multiplications: for each number of points, the one that needs the fewest."""
    by_pixel, by_tap = window.steps[pixel], abs(window.steps[tap])
    if by_pixel <= 0 or by_tap == 0 or (window.divisor > 1 and (by_pixel, by_tap) != (1, 1)):
        return
    plain = Axis(window, pixel, tap, 1, 1)
    if tap.extent <= plain.phase.extent:
        return

    def products(axis: Axis) -> int:
        return axis.products * axis.tile.extent * axis.lattice.extent * axis.chunk.extent

    led = min(
        (replace(plain, lead=lead) for lead in range(window.divisor)), key=lambda axis: axis.taps_in_phase
    )
    for points in POINT_COUNTS:
        sized = (
            replace(axis, outputs=points + 1 - terms, terms=terms)
            for axis in ([led, plain] if led.lead else [plain])
            for terms in range(2, min(points, axis.taps_in_phase + 1))
        )
        best = min(sized, key=products)
        if products(best) * window.divisor < pixel.extent * tap.extent:
            yield best
