"""Orders a task's indices into a matrix product's, and repacks operands where that pays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...contraction.notation import Index, Subscript
from ..threads.machine import VECTOR_BYTES
from .arithmetic import Arithmetic
from .tasks import Access, Task, merged, volume

Indices = tuple[Index, ...]


@dataclass(frozen=True)
class Reading:
    """How an operand is best read."""

    is_along_depth: bool
    run: int  # the elements of one access
    gap: int  # between the elements that neighbouring threads read, if `run` is 1
    digits: int  # that its depth is counted in
    steady_depth: int  # how many neighbouring depths differ only in the last digit


@dataclass(frozen=True)
class Product:
    """A task as a batch of matrix products. If the result lies along a side, that is the columns."""

    task: Task
    batch: Indices
    sides: tuple[Indices, Indices]  # the rows and the columns
    aligned: bool
    packs: tuple[Task, ...] = ()  # which must run first

    @classmethod
    def of(cls, task: Task, aligned: bool) -> Product:
        left, right = task.operands
        batch = tuple(index for index in task.kept if left.uses(index) and right.uses(index))
        rows = tuple(index for index in task.kept if not right.uses(index))
        columns = tuple(index for index in task.kept if index not in batch + rows)
        if rows and task.result.by_step(rows + columns)[-1] in rows:
            arithmetic = replace(task.arithmetic, is_swapped=task.arithmetic.term is not None)
            task, rows, columns = replace(task, arithmetic=arithmetic, operands=(right, left)), columns, rows
        return cls(
            task, batch, (tuple(task.operands[0].by_step(rows)), tuple(task.result.by_step(columns))), aligned
        )

    @cached_property
    def operands(self) -> list[Access]:
        return [operand.without_needless_tests() for operand in self.task.operands]

    @cached_property
    def readings(self) -> list[Reading]:
        return [self._reading(operand, side) for operand, side in zip(self.operands, self.sides, strict=True)]

    @property
    def count(self) -> int:
        return volume(self.batch) * volume(self.task.remainders)

    @cached_property
    def result_gap(self) -> int:
        return _gap(self.task.result, self.sides[1])

    def _reading(self, operand: Access, side: Indices) -> Reading:
        depth, uneven = self.task.depth, self.task.uneven_taps
        digits = merged(depth, operand.coordinates, uneven)
        last = digits[-1] if digits and digits[-1][0] not in uneven else []
        options = [
            Reading(
                along_depth,
                operand.vector_width(runs, self.aligned),
                _gap(operand, order),
                len(digits),
                volume(last),
            )
            for along_depth, order, runs in ((False, side, side), (True, depth, last))
        ]
        return min(options, key=lambda option: (-option.run, option.gap))

    def with_depth(self, depth: Sequence[Index]) -> Product:
        return replace(self, task=replace(self.task, depth=tuple(depth)))

    def packed(self, side: int, index: Index, pads: bool) -> Product:
        """With a copy of one operand whose last axis is `index`: whole vectors long, if it `pads`."""
        operand = self.task.operands[side]
        inner = operand.step(index)
        extent = operand.axes[inner]
        length = index.extent + -index.extent % (VECTOR_BYTES // operand.dtype.itemsize) * pads
        outer, across, along = Index(operand.size // (inner * extent)), Index(inner), Index(length)
        copy = Access.dense(operand.dtype, [outer, across, along])
        source = Access(operand.memory, outer * (inner * extent) + across + along * inner)
        source = source.within(along, extent) if length > extent else source
        kept = tuple(i for i in (outer, across, along) if i.extent > 1)
        copying = Task(Arithmetic("sum", self.task.arithmetic.real), kept, (), (source,), copy)

        def moved(step: int) -> int:
            return step * length if abs(step) < inner else step // extent * length

        steps = {i: moved(step) for i, step in operand.bare.steps.items() if i is not index}
        far, near = divmod(operand.bare.offset, inner * extent)
        windows = tuple(
            w._replace(stride=moved(w.stride)) for w in operand.windows if not w.is_test_of(index)
        )
        bare = Subscript(steps | {along: 1}, (far * inner + near) * length)
        task = self.task.recounted(index, along, along).with_operand(side, Access(copy.memory, bare, windows))
        sides = [sorted(group, key=lambda i: i is index) for group in self.sides]
        rows, columns = (tuple(along if i is index else i for i in group) for group in sides)
        return replace(self, task=task, sides=(rows, columns), packs=(*self.packs, copying))

    def variants(self, pads: bool) -> Iterator[Product]:
        """Those worth weighing. Padding to whole vectors is for tensor cores, which need them."""
        depth, operands = self.task.depth, self.task.operands
        orders = [tuple(operand.by_step(depth)) for operand in operands]
        if channels := [i for i in depth if not any(operand.tests(i) for operand in operands)]:
            last = max(channels, key=lambda index: index.extent)
            orders.append(tuple(sorted(orders[0], key=lambda index: index is last)))
        for order in dict.fromkeys(orders):
            for first in self.with_depth(order)._packings(0, pads):
                yield from first._packings(1, pads)

    def _packings(self, side: int, pads: bool) -> Iterator[Product]:
        yield self
        operand = self.task.operands[side]
        if self.readings[side].run * operand.dtype.itemsize == VECTOR_BYTES:
            return
        axes = [index for index in self.sides[side] if operand.has_axis(index)]
        chosen = [max(axes, key=lambda index: index.extent)] if axes else []
        for index in (*chosen, *filter(operand.has_axis, self.task.depth[-1:])):
            yield self.packed(side, index, pads)


def _gap(operand: Access, order: Indices) -> int:
    return (abs(operand.step(order[-1])) if order else 0) or operand.size
