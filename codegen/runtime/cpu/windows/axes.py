"""Which taps reach a position. The *wide* side of an axis has its elements, and the other its windows."""

from collections.abc import Callable
from dataclasses import dataclass

from ..compiling.records import branch
from ..vectors.lanes import inside
from ..vectors.vector import Operand, Vector, maximum, minimum, where
from .control import Cell, Span, clamped, floored, integer, is_fixed, steps

MOST_PHASES = 4  # with a longer stride, most results have their neighbour's sources


@dataclass(frozen=True, eq=False)
class Stretch:
    """Neighbouring results that have equally many terms. The first result's first term is described."""

    length: Vector
    terms: Vector
    source: Vector
    tap: Vector


@dataclass(frozen=True, eq=False)
class Axis:
    """Tap `r` of window `o` lies on element `o * stride + r * dilation - low`."""

    size: Operand  # of the wide side
    count: Operand  # of windows
    window: Operand
    stride: Operand
    dilation: Operand
    low: Operand
    period: Operand  # the taps that lie on one element are this far apart,
    back: Operand  # and their windows this far
    overlap: Operand  # the most of them that there are
    weight: Operand  # of a tap in a window's row-major position

    @property
    def reach(self) -> Operand:
        return (self.window - 1) * self.dilation

    def element(self, window: Operand) -> Vector:
        return integer(window) * self.stride - self.low


@dataclass(frozen=True, eq=False)
class Walk:
    """An axis, from its elements to its windows."""

    axis: Axis

    @property
    def sources(self) -> Operand:
        return self.axis.size

    @property
    def results(self) -> Operand:
        return self.axis.count

    @property
    def next_term(self) -> tuple[Operand, Operand]:
        """How far its source and its tap are from those of the term before."""
        return self.axis.dilation, 1

    @property
    def next_result(self) -> tuple[Operand, int]:
        """The same, from one result of a stretch to the next."""
        return self.axis.stride, 0

    @property
    def most_terms(self) -> Operand:
        return self.axis.window

    def needed(self, results: Span) -> Span:
        """The sources of some results. An axis is only cut if its steps are positive."""
        first, last = map(self.axis.element, (results.start, results.stop - 1))
        return self._unless_whole(results, first, last + self.axis.reach + 1)

    def _unless_whole(self, results: Span, start: Vector, stop: Vector) -> Span:
        is_whole, start = results.length == self.results, clamped(start, 0, self.sources)
        stop = clamped(stop, start, self.sources)
        return Span(where(is_whole, 0, start), where(is_whole, self.sources, stop))

    def stretch(self, result: Vector) -> Stretch:
        axis, first = self.axis, self.axis.element(result)
        last = first + axis.reach

        def interior() -> Stretch:
            more = floored(axis.size - 1 - maximum(first, last), axis.stride)
            length = where(integer(axis.stride) > 0, more + 1, 1)
            return Stretch(length, integer(axis.window), first, integer(0))

        def border() -> Stretch:
            if is_fixed(axis.dilation, 1):
                tap = maximum(-first, 0)
                terms = maximum(minimum(axis.size - first, axis.window) - tap, 0)
            else:
                tap, terms = _valid_taps(axis, lambda tap: inside(first + tap * axis.dilation, axis.size))
            return Stretch(integer(1), terms, first + tap * axis.dilation, tap)

        return branch((inside(first, axis.size) & inside(last, axis.size)).ir, interior, border)


class Spreading(Walk):
    """An axis, from its windows to its elements. Its stride is not 0."""

    @property
    def sources(self) -> Operand:
        return self.axis.count

    @property
    def results(self) -> Operand:
        return self.axis.size

    @property
    def next_term(self) -> tuple[Operand, Operand]:
        return -self.axis.back, self.axis.period

    @property
    def next_result(self) -> tuple[Operand, int]:
        return (1, 0) if is_fixed(self.axis.stride, 1) else (0, 1)

    @property
    def most_terms(self) -> Operand:
        return self.axis.overlap

    @property
    def phases(self) -> list[int]:
        """If they are few and compiled in: how many terms each of a stride's results has."""
        window, stride = self.axis.window, self.axis.stride
        if not (isinstance(window, int) and isinstance(stride, int) and is_fixed(self.axis.dilation, 1)):
            return []
        return [len(range(tap, window, stride)) for tap in range(stride)] if 1 < stride <= MOST_PHASES else []

    def needed(self, results: Span) -> Span:
        axis = self.axis
        ends = (results.start + axis.low - axis.reach, results.stop + axis.low)
        return self._unless_whole(results, *(floored(end - 1, axis.stride) + 1 for end in ends))

    def phase(self, element: Vector) -> Stretch:
        """Its terms if there were windows everywhere."""
        axis, padded = self.axis, element + self.axis.low
        if is_fixed(axis.dilation, 1):
            tap = padded - floored(padded, axis.stride) * axis.stride
            terms = floored(axis.window - 1 - tap, axis.stride) + 1
        else:
            tap, terms = _valid_taps(axis, lambda tap: (padded - tap * axis.dilation) % axis.stride == 0)
        return Stretch(integer(1), terms, floored(padded - tap * axis.dilation, axis.stride), tap)

    def stretch(self, result: Vector) -> Stretch:
        axis, padded = self.axis, result + self.axis.low

        def is_reached(tap: Vector) -> Vector:
            start = padded - tap * axis.dilation
            return (start % axis.stride == 0) & inside(floored(start, axis.stride), axis.count)

        def searched() -> Stretch:
            tap, terms = _valid_taps(axis, is_reached)
            return Stretch(integer(1), terms, floored(padded - tap * axis.dilation, axis.stride), tap)

        def worked_out() -> Stretch:
            begun, ended = (
                clamped(floored(padded - taps, axis.stride) + 1, 0, axis.count) for taps in (0, axis.window)
            )
            terms = begun - ended
            if is_fixed(axis.stride, 1):
                length = where(terms == axis.window, axis.count - padded, 1)
            else:
                begins, ends = axis.element(begun), axis.element(ended) + axis.window
                change = minimum(
                    where(begun < axis.count, begins, axis.size), where(terms > 0, ends, axis.size)
                )
                length = change - result
            return Stretch(length, terms, begun - 1, result - axis.element(begun - 1))

        if not is_fixed(axis.dilation, 1):
            return searched()
        if isinstance(axis.stride, int):
            return worked_out() if axis.stride > 0 else searched()
        return branch((integer(axis.stride) > 0).ir, worked_out, searched)


def _valid_taps(axis: Axis, is_valid: Callable[[Vector], Vector]) -> tuple[Vector, Vector]:
    """The first, and how many there are."""
    first, count = Cell(integer(0)), Cell(integer(0))
    with steps(0, axis.window) as tap:
        holds = is_valid(tap)
        first.set(where(holds & (count.get() == 0), tap, first.get()))
        count.set(count.get() + integer(holds))
    return first.get(), count.get()
