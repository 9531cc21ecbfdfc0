"""Copies between views of any strides."""

import math
from dataclasses import dataclass

import numpy as np

from ...device import Buffer, Problem
from .. import kernels
from ..parameters import integer
from ..plan import Plan
from ..sharing import Loop

Axes = tuple[int, ...]


@dataclass(frozen=True)
class Copy:
    """A copy's geometry, in units that both views are aligned to. Called, it is the copy's schedule."""

    unit: int  # in bytes
    axes: tuple[tuple[int, int, int], ...]  # each one's extent, and its strides in the target and the source

    @staticmethod
    def between(shape: Axes, target: Axes, source: Axes, itemsize: int, alignment: int) -> "Copy":
        """From the two views' strides, and a divisor of both addresses and the item's size."""
        axes = [axis for axis in zip(shape, target, source, strict=True) if axis[0] > 1]
        unit = math.gcd(alignment, *(stride for _, *both in axes for stride in both))
        merged = [(itemsize // unit, 1, 1)]
        for extent, to, of in sorted(axes, key=lambda axis: abs(axis[1])):
            inner, inner_to, inner_of = merged[-1]
            if (to, of) == (inner * inner_to * unit, inner * inner_of * unit):
                merged[-1] = extent * inner, inner_to, inner_of
            else:
                merged.append((extent, to // unit, of // unit))
        return Copy(unit, tuple(reversed(merged)))

    def before_first(self, side: int) -> int:
        """How far the first element of the target (side 0) or source (1) lies above the lowest."""
        return sum((1 - extent) * min(strides[side], 0) for extent, *strides in self.axes)

    @property
    def problem(self) -> Problem:
        spans = [
            1 + sum((extent - 1) * abs(strides[side]) for extent, *strides in self.axes) for side in (0, 1)
        ]
        dtype = np.dtype(f"u{self.unit}")
        return Problem(
            {"target": Buffer(0, dtype, spans[0]), "source": Buffer(1, dtype, spans[1])}, np.dtype("f4")
        )

    def __call__(self, plan: Plan, *, target: Buffer, source: Buffer) -> None:
        extents = [extent for extent, _, _ in self.axes]
        index = plan.index_type([target, source], math.prod(extents))
        to, of = [
            kernels.Layout(
                integer(self.before_first(side), index), tuple(integer(a[1 + side], index) for a in self.axes)
            )
            for side in (0, 1)
        ]
        loops = [Loop(extent, widest=1, is_crosswise=abs(step) == 1) for extent, _, step in self.axes]
        plan.run(kernels.restride, {}, loops, target=target, source=source, to=to, of=of)
