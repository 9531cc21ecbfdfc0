"""Restates a window over one signal as a matrix product.

With a single filter, no element would serve two sums of a tile. So the outputs are folded into rows, as
`o = row * width + lane`, and the lane moves to the filter: `x[row * width + q] * h[q - lane]`, summed
over `q`. That takes `width - 1` more terms, whose weights are padding.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ...common.numbers import ceil_divide
from ...contraction.notation import Index
from ...contraction.problem import Problem
from ...contraction.views import View, Window
from .boxes import Box, Span
from .library import Library
from .methods import Method
from .mover import Layout, Mover
from .patches import restated
from .routines.tiles import Form
from .tape import least

_FEWEST_TAPS = 8


@dataclass(frozen=True, kw_only=True)
class Folded(Method):
    """The last row may run past the outputs, so they are finished as they were first stated."""

    original: Problem
    output: Index
    row: Index

    @property
    def sums_layout(self) -> Layout:
        return Layout(
            sorted(self.problem.kept, key=lambda index: (index is self.lane, index is self.row)), self.lane
        )

    @cached_property
    def sums_in_result(self) -> bool:
        return self.output.extent % self.lane.extent == 0 and super().sums_in_result

    def finish(self, mover: Mover, sums: View, box: Box) -> None:
        start, length, longest = (size * self.lane.extent for size in box[self.row])
        assert isinstance(longest, int)
        outputs = Span(start, least(length, self.output.extent - start), longest)
        sums = replace(sums, strides=sums.without([self.row, self.lane]).strides | {self.output: 1})
        mover.finish(self.original, sums, box | {self.output: outputs})


def foldings(problem: Problem, library: Library) -> Iterator[Method]:
    signal, weights = problem.operands
    has_filters = any(index not in signal.indices for index in problem.kept)
    if library.arithmetic.term or has_filters or weights.windows or not signal.windows:
        return
    window = signal.windows[-1]
    is_dense = (window.kept_step, abs(window.reduced_step), window.divisor) == (1, 1, 1)
    is_own = window.reduced in weights.strides and window.kept not in weights.strides
    if is_dense and is_own and window.reduced.extent >= _FEWEST_TAPS:
        for vectors in (1, 2):
            yield _folded(problem, library, window, vectors * library.lanes)


def _folded(problem: Problem, library: Library, window: Window, width: int) -> Method:
    (signal, weights), output, tap = problem.operands, window.kept, window.reduced
    row, lane, term = Index(ceil_divide(output.extent, width)), Index(width), Index(tap.extent + width - 1)
    base, stride = weights.base, weights.strides[tap]
    if window.reduced_step > 0:  # the filter is read from its end, so that lanes run forwards along it
        offset, base = window.offset, base + (tap.extent - 1) * stride
        shifted = Window(lane, 1, term, -1, tap.extent - 1, 1, tap.extent, -stride)
    else:
        offset = window.offset + width - 1
        shifted = Window(lane, 1, term, 1, 1 - width, 1, tap.extent, stride)
    coarse = replace(window, kept=row, kept_step=width, reduced=term, offset=offset)
    folded = replace(
        restated(problem, output, 0, {row: width, lane: 1}),
        depth=tuple(term if index is tap else index for index in problem.depth),
        left=replace(signal, windows=(*signal.windows[:-1], coarse)),
        right=replace(weights.without([tap]), base=base, windows=(shifted,)),
    )
    return Folded(folded, library, Form.OUTER, lane, False, False, original=problem, output=output, row=row)
