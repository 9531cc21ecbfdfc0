"""The rows of a pass. If it takes in the axes before its own, a row reads a *line* for each of their taps."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import product

from ..compiling.emit import I64, builder, stack_slot
from ..vectors.memory import read, write
from ..vectors.vector import INT64, Operand, Vector, llvm_type, maximum, minimum, where
from .axes import Spreading, Stretch, Walk
from .control import Cell, Span, integer, steps, while_below


@dataclass(frozen=True, eq=False)
class Outer:
    """An axis that a later one's pass takes in. The most terms that a result has on it are compiled in."""

    walk: Walk
    results: Span
    pitch: Operand

    @property
    def most(self) -> int:
        assert isinstance(most := self.walk.most_terms, int)
        return most


@dataclass(frozen=True, eq=False)
class Line:
    offset: Vector
    position: Operand  # its taps' share of the position in the window


class Row:
    def __init__(
        self, number: Vector, start: Vector, windows: Vector, at: Sequence[tuple[Outer, Stretch]]
    ) -> None:
        """`windows` counts those of a plane that come before the row's."""
        self.number, self.windows, self._start, self._at = number, windows, start, at
        self.most = math.prod(outer.most for outer, _ in at)
        self.count = math.prod((stretch.terms for _, stretch in at), start=integer(1))
        # A transposed window's rows mostly have fewer lines than they might, so they loop over a table.
        self.is_tabled = self.most > 1 and isinstance(at[0][0].walk, Spreading)
        if self.is_tabled:
            self._table = stack_slot(llvm_type(INT64, 2 * self.most))
            self._tabulate()

    def lines(self, repeating: bool) -> list[Line]:
        """All that a row can have. If it has fewer, but some, they may be repeated to make up the number."""
        return [
            self._line(
                [
                    minimum(n, at.terms - 1) if repeating and n else n
                    for n, (_, at) in zip(numbers, self._at, strict=True)
                ]
            )
            for numbers in product(*(range(outer.most) for outer, _ in self._at))
        ]

    @contextmanager
    def each_line(self) -> Iterator[Line]:
        if not self.is_tabled:
            with self._walked() as line:
                yield line
            return
        with steps(0, 2 * self.count, 2) as word:
            yield Line(*(read(self._word(word + part), INT64) for part in (0, 1)))

    @property
    def bounds(self) -> tuple[Vector, Vector]:
        """The lowest and the highest offset of its lines."""
        lowest = highest = self._line([0] * len(self._at)).offset
        for outer, at in self._at:
            reach = (at.terms - 1) * outer.walk.next_term[0] * outer.pitch if outer.most > 1 else 0
            lowest, highest = lowest + minimum(reach, 0), highest + maximum(reach, 0)
        return lowest, highest

    def _line(self, numbers: Sequence[Operand]) -> Line:
        offset = self._start
        position: Operand = 0
        for number, (outer, at) in zip(numbers, self._at, strict=True):
            source, tap = outer.walk.next_term
            offset += (at.source + number * source) * outer.pitch
            position += (at.tap + number * tap) * outer.walk.axis.weight
        return Line(offset, position)

    def _word(self, number: Vector) -> object:
        return builder().gep(self._table, [number.ir], source_etype=I64)

    @contextmanager
    def _walked(self) -> Iterator[Line]:
        with ExitStack() as stack:
            loops = (steps(0, minimum(at.terms, outer.most)) for outer, at in self._at)
            yield self._line(list(map(stack.enter_context, loops)))

    def _tabulate(self) -> None:
        word = Cell(integer(0))
        with self._walked() as line:
            write(self._word(word.get()), line.offset)
            write(self._word(word.get() + 1), integer(line.position))
            word.set(word.get() + 2)


@dataclass(frozen=True, eq=False)
class Rows:
    """So many, `pitch` apart, each of which stands for all the results of the `outer` axes."""

    count: Vector
    pitch: Operand
    outer: Sequence[Outer]
    # In a plane's windows: where the first row's start, and how many a row has and a plane.
    first_window: Operand = 0
    row_windows: Operand = 0
    plane_windows: Operand = 0

    @contextmanager
    def each(self) -> Iterator[Row]:
        number, windows = Cell(integer(0)), Cell(integer(self.first_window))
        openings = [outer.walk.stretch(integer(outer.results.start)) for outer in self.outer]
        with steps(0, self.count) as row, ExitStack() as stack:
            at, before = [], integer(0)
            for outer, opening in zip(self.outer, openings, strict=True):
                result, stretch = stack.enter_context(_each_result(outer, opening))
                before = before * outer.walk.axis.count + (
                    stretch.source if isinstance(outer.walk, Spreading) else result
                )
                at.append((outer, stretch))
            yield Row(number.get(), row * self.pitch, before * self.row_windows if at else windows.get(), at)
            number.set(number.get() + 1)
            following = windows.get() + self.row_windows
            windows.set(where(following < self.plane_windows, following, 0))


@contextmanager
def stretches(
    of: Callable[[Vector], Stretch], results: Span, opening: Stretch
) -> Iterator[tuple[Vector, Stretch]]:
    """Each with its first result. The first is the same in every row, so it is worked out beforehand."""
    position, stretch = Cell(integer(results.start)), Cell(opening)
    with while_below(position, results.stop) as result:
        length = minimum(stretch.get().length, results.stop - result)
        yield result, replace(stretch.get(), length=length)
        position.set(result + length)
        with builder().if_then((position.get() < results.stop).ir):
            stretch.set(of(position.get()))


@contextmanager
def _each_result(outer: Outer, opening: Stretch) -> Iterator[tuple[Vector, Stretch]]:
    source, tap = outer.walk.next_result
    with stretches(outer.walk.stretch, outer.results, opening) as (first, at), steps(0, at.length) as turn:
        yield first + turn, replace(at, source=at.source + turn * source, tap=at.tap + turn * tap)
