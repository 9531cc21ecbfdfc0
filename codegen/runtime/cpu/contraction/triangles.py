"""Keeps a matrix product to a triangle, such as a causal mask leaves.

Between two kept indices, the triangle holds all the outputs that are needed. Between a kept and a reduced
index it is only a guess at where an operand is not zero, and each strip tests it before leaving any term out.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...common.numbers import round_up
from ...contraction.notation import Index
from ...contraction.views import View
from .boxes import Box, Span, whole
from .methods import Method
from .mover import Mover
from .routines.tiles import Form
from .tape import Int, clamp, least

_STRIP = 48  # values of one index that share a range of the other


@dataclass(frozen=True)
class Strips:
    method: Method
    slack: View  # which is negative outside the triangle
    across: Index  # that is cut into strips
    along: Index  # that each strip narrows

    @classmethod
    def of(cls, method: Method) -> Strips | None:
        problem, (_, rows, _) = method.problem, method.groups
        slack, depth = problem.triangle, method.depth
        if not slack or len(slack.strides) != 2 or method.form is not Form.OUTER or problem.windows:
            return None
        across, along = sorted(slack.strides, key=lambda index: (index in depth, index is method.lane))
        if along in depth:
            are_real = all(view.dtype == method.library.real for view in problem.operands)
            fits = are_real and len(depth) == 1 and across in (*rows, method.lane)
        else:
            fits = along is method.lane and not method.skips
        return (
            cls(method, slack, across, along) if fits and min(across.extent, along.extent) > _STRIP else None
        )

    @property
    def size(self) -> int:
        return int(round_up(_STRIP, self.method.panel_width if self.across is self.method.lane else 1))

    def narrowed(self, mover: Mover, strip: Box) -> Box:
        """It keeps at least one value of the index, and starts at a whole panel."""
        box, steps = whole(self.method.depth) | strip, self.slack.strides
        (first, count, _), (start, length, longest) = box[self.across], box[self.along]
        reach = self.slack.base + steps[self.across] * (first + (count - 1) * (steps[self.across] > 0))
        if steps[self.along] < 0:
            spared = clamp(start + length - 1 - reach, 0, length - 1)
            outside = Span(start + length - spared, spared, longest)
        else:
            unit = self.method.panel_width
            spared = clamp(0 - reach - start, 0, length - 1) // unit * unit
            outside = Span(start, spared, longest)
        if self.along in self.method.depth:
            spared *= 1 - least(self._count_doubts(mover, box | {self.along: outside}), 1)
        return box | {self.along: Span(start + spared * (steps[self.along] > 0), length - spared, longest)}

    def _count_doubts(self, mover: Mover, outside: Box) -> Int:
        """A term may be left out if one factor is zero, and the other is finite."""
        largest = float(np.finfo(self.method.library.real).max)
        return sum(
            mover.count_beyond(view, outside, 0.0 if self.across in view.strides else largest)
            for view in self.method.problem.operands
        )
