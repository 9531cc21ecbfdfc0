"""From a task's indices and accesses to the walks and ports that its kernel takes."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

from ...common.parameters import Kernel
from ...contraction.notation import Index, Subscript
from ..parameters import Fixed, divisor, integer
from ..plan import Plan
from ..threads.tiles import Tile
from .tasks import Access, Phases, Task, bounds, merged, volume
from .walks import Digit, Division, Grid, Port, Results, Steps, Walk

_LARGEST_INTEGER = 2**62


class Lowering:
    def __init__(self, plan: Plan, task: Task) -> None:
        self.plan, self.task = plan, task
        positions = [position for access in task.accesses for position in access.coordinates]
        reaches = [highest - lowest + abs(p.offset) for p in positions for lowest, highest in [bounds(p)]]
        reaches += [
            volume(task.kept) * volume(task.remainders),
            volume(task.depth),
            *map(_reach, task.phases),
        ]
        if max(reaches) > _LARGEST_INTEGER:
            raise ValueError("strides, dilations or paddings this large overflow 64 bits on a GPU")
        numbers = [access.memory for access in task.accesses] + list(task.extras)
        self.index = plan.index_type(numbers, *reaches)

    def number(self, value: int) -> Tile:
        return integer(Fixed(value) if value in (0, 1) else value, self.index)

    def walk(
        self, indices: Sequence[Index], accesses: Sequence[Access], alone: Container[Index] = ()
    ) -> Walk:
        groups = merged(indices, [position for access in accesses for position in access.coordinates], alone)
        digits = tuple(Digit(divisor(volume(group), self.index)) for group in groups)
        return Walk(
            digits, self.steps([group[-1] for group in groups], accesses), self.number(volume(indices))
        )

    def depth_walk(self, operand: Access) -> Walk:
        """One in which each block counts only the taps that it has."""
        depth, uneven = self.task.depth, self.task.uneven_taps
        walk, groups = self.walk(depth, [operand], uneven), merged(depth, operand.coordinates, uneven)
        digits = (
            Digit(digit.extent, uneven[index], divisor(index.extent - 1, self.index))
            if index in uneven
            else digit
            for digit, (index, *_) in zip(walk.digits, groups, strict=True)
        )
        return replace(walk, digits=tuple(digits))

    def steps(self, indices: Sequence[Index], accesses: Sequence[Access]) -> Steps:
        return tuple(tuple(self._along(indices, p) for p in access.coordinates) for access in accesses)

    def grid(self, indices: Sequence[Index], asked: Sequence[Index]) -> Grid:
        """Blocks count through the indices, among which are the `asked` and the phases' remainders."""
        indices = [index for index in indices if index.extent > 1]
        digits = tuple(Digit(divisor(index.extent, self.index)) for index in indices)
        numbers = tuple(self._along(indices, index.subscript) for index in (*asked, *self.task.remainders))
        known = [*indices, *(index for p in self.task.phases for index in (p.first_tap, p.start))]
        origins = tuple(
            tuple((*self._along(known, p), self.number(p.offset)) for p in access.coordinates)
            for access in self.task.accesses
        )
        walk = Walk(digits, (numbers,), self.number(0))
        return Grid(walk, tuple(map(self._division, self.task.phases)), origins)

    def port(self, access: Access, along: Sequence[Index] = (), lanes: int = 1) -> Port:
        """For runs of `lanes`, in which the last of `along` counts fastest and no window changes."""
        tensor = self.plan.argument(access.memory, self.index)
        sizes = tuple(integer(window.size, self.index) for window in access.windows)
        if lanes == 1:
            return Port(tensor, sizes)
        width = math.gcd(lanes, access.vector_width(along, self.plan.aligned))
        return Port(tensor, sizes, lanes, width, self.number(access.step(along[-1])))

    def results(self, along: Sequence[Index], lanes: int) -> Results:
        def extra(value: Any) -> Any:
            if isinstance(value, Access):
                return self.port(value, along, lanes)
            return self.plan.argument(value, self.index)

        return Results(self.port(self.task.result, along, lanes), tuple(map(extra, self.task.extras)))

    def launch(self, kernel: Kernel, job: object, blocks: int, threads: int, shared_bytes: int) -> None:
        self.plan.launch(
            kernel, [job], index=self.index, grid=(blocks, 1), threads=threads, shared_bytes=shared_bytes
        )

    def _along(self, indices: Sequence[Index], position: Subscript) -> tuple[Tile, ...]:
        return tuple(self.number(position.steps.get(index, 0)) for index in indices)

    def _division(self, phases: Phases) -> Division:
        window = phases.window
        numbers = window.kept_step, window.reduced_step, window.offset
        # Halving is by far the most common, and needs no division.
        whole, period, common = (
            integer(Fixed(value) if value <= 2 else value, self.index)
            for value in (window.divisor, phases.period, window.divisor // phases.period)
        )
        kept_step, tap_step, offset, extent, inverse = (
            integer(value, self.index) for value in (*numbers, window.reduced.extent, _inverse(phases))
        )
        return Division(kept_step, tap_step, offset, whole, extent, period, common, inverse)


def _inverse(phases: Phases) -> int:
    """The one nearest to zero, so that products with it stay small."""
    period = phases.period
    inverse = pow(phases.window.reduced_step * period // phases.window.divisor, -1, period)
    return inverse - period if 2 * inverse > period else inverse


def _reach(phases: Phases) -> int:
    window = phases.window
    rest = abs(window.kept_step) * window.kept.extent + abs(window.offset)
    taps = (abs(window.reduced_step) + 1) * window.reduced.extent
    return 2 * (rest * max(abs(_inverse(phases)), 1) + taps + window.divisor)
