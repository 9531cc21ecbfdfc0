"""The passes over an axis that comes last in memory. Their lanes run along it, a window to each."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

from ..compiling.records import branch
from ..vectors.lanes import UINT64, inside, lane_numbers
from ..vectors.turning import concatenated, transposed_in_groups, turned_shape
from ..vectors.vector import INT64, DType, Operand, Vector, as_vector, maximum, minimum, where
from .arrays import Array, FactorVectors, Readable
from .axes import Spreading, Stretch
from .control import Cell, floored, integer, is_fixed, steps
from .passes import Pass
from .rows import Line, Row
from .terms import Term

_TAPS_AT_ONCE = 4  # of a window that is not compiled in
_WILD = 1 << 40  # a stride whose multiples may wrap


class Counter:
    """Each lane's remainder and quotient, as the lanes count on a vector at a time."""

    def __init__(self, divisor: Vector, lanes: int, dtype: DType) -> None:
        numbers = lane_numbers(lanes).astype(INT64)
        self.opening = (numbers % divisor).astype(dtype), (numbers // divisor).astype(dtype)
        self._divisor, self._remainder, self._quotient = (
            number.astype(dtype) for number in (divisor, lanes % divisor, lanes // divisor)
        )

    def following(self, remainder: Vector, quotient: Vector) -> tuple[Vector, Vector]:
        remainder += self._remainder
        carries = remainder >= self._divisor
        carried = quotient + self._quotient + carries.astype(quotient.dtype)
        return remainder - where(carries, self._divisor, 0), carried


def gather_along(of: Pass) -> None:
    axis, lanes, length, index = of.walk.axis, of.lanes, of.results.length, of.reduction.positions
    # If the windows go on from row to row at their own stride, no lane need idle at a row's end.
    is_flat = (length * axis.stride == of.rows.pitch) & (integer(axis.stride) < _WILD) & (not of.rows.outer)
    rows, run = (
        replace(of.rows, count=where(is_flat, 1, of.rows.count)),
        where(is_flat, of.rows.count, 1) * length,
    )
    first, last = map(axis.element, (of.results.start, of.results.stop - 1))
    corners = [inside(element + tap, axis.size) for element in (first, last) for tap in (0, axis.reach)]
    windows = _Windows(of, is_padded=~reduce(Vector.__and__, corners))
    counter, target = Counter(length, lanes, index), of.target.in_runs(run, lanes)
    factors = FactorVectors(of.factors, lanes) if of.factors else None
    with rows.each() as row:
        counts = Cell(counter.opening)
        if factors:
            factors.place.set(row.windows + of.results.start)
        with steps(0, run, lanes) as lane:
            elements = counts.get()[0] * as_vector(axis.stride, index) + first.astype(index)
            term = windows.reduced(row, first + lane * axis.stride, elements)
            of.store(target, row.number * length + lane, factors.applied(term) if factors else term)
            if of.rows.outer:
                counts.set((counts.get()[0] + lanes, counts.get()[1]))
            else:
                counts.set(counter.following(*counts.get()))


class _Windows:
    """Reduces a vector of windows."""

    def __init__(self, of: Pass, is_padded: Vector) -> None:
        self._of, self._axis, self._is_padded = of, of.walk.axis, is_padded
        window, stride, dilation = self._axis.window, self._axis.stride, self._axis.dilation
        self._group = min(turned_shape(of.reduction.dtype.itemsize)[1], of.lanes)
        if isinstance(dilation, int) and dilation > 0:
            taps = window if isinstance(window, int) and window else _TAPS_AT_ONCE
            self._offsets = range(0, taps * dilation, dilation)
        else:
            self._offsets = range(1)
        spare = 0 if is_fixed(stride, 1) else 1 if is_fixed(stride, 2) else self._group - 1
        length = (of.lanes - 1) * stride + self._offsets[-1] + spare + 1
        self._readable = Readable(of.sources, where(inside(stride, _WILD), length, 1 << 62))

    def reduced(self, row: Row, offset: Vector, elements: Vector) -> Term:
        """`elements` are those under each lane's first tap."""
        reduction, window, count = self._of.reduction, self._axis.window, len(self._offsets)
        if is_fixed(window, count):
            return reduction.merged(self._terms(row, offset, elements, 0))
        state = Cell(reduction.begun(self._of.lanes, window))
        with steps(0, window, count) as tap:
            state.set(reduction.continued(state.get(), self._terms(row, offset, elements, tap)))
        return reduction.ended(state.get())

    def _terms(self, row: Row, offset: Vector, elements: Vector, first_tap: Operand) -> tuple[Term, ...]:
        of, axis, count = self._of, self._axis, len(self._offsets)
        offset += first_tap * axis.dilation
        lowest, highest = row.bounds

        def quickly(is_unrolled: bool) -> tuple[Term, ...]:
            """The lines are merged before they are shuffled."""
            loads = self._loads()

            def terms(line: Line) -> list[list[Term]]:
                vectors = (
                    tuple(load(source, line.offset + offset) for source in of.sources) for load in loads
                )
                return [[of.reduction.tapped(term, line.position)] for term in vectors]

            merged = of.over_lines(row, is_unrolled, len(loads), terms)
            return tuple(zip(*map(self._shuffled, zip(*merged, strict=True)), strict=True))

        def gathered(line: Line) -> list[list[Term]]:
            starts = (line.offset + offset + tap for tap in self._offsets)
            vectors = (
                tuple(source.gather(at, of.lanes, axis.stride) for source in of.sources) for at in starts
            )
            return [[of.reduction.tapped(term, line.position)] for term in vectors]

        def slowly() -> tuple[Term, ...]:
            return of.over_lines(row, False, count, gathered)

        is_readable = self._readable.has(lowest + offset, highest - lowest)
        usual, rolled = (
            partial(quickly, True),
            partial(branch, is_readable.ir, partial(quickly, False), slowly),
        )
        is_exact = of.reduction.may_repeat or row.most <= 1
        loaded = branch((is_readable & of.unrolls(row)).ir, usual, slowly if is_exact else rolled)
        taps = [first_tap + number for number in range(len(loaded))]
        terms = tuple(of.reduction.tapped(term, tap) for term, tap in zip(loaded, taps, strict=True))

        def masked(term: Term, tap: Operand) -> Term:
            size = where(integer(tap) < axis.window, axis.size, 0)
            return of.reduction.masked(term, are_inside(elements, tap * axis.dilation, size))

        is_plain = ~self._is_padded & (integer(taps[-1]) < axis.window)
        return branch(is_plain.ir, lambda: terms, lambda: tuple(map(masked, terms, taps)))

    @property
    def _shared(self) -> int:
        """How many neighbouring taps come from as many loads."""
        stride = self._axis.stride
        return stride if isinstance(stride, int) and stride in (1, 2) else self._group

    @property
    def _starts(self) -> list[int]:
        starts: list[int] = []
        for tap in self._offsets:
            starts += [tap] * (not starts or tap >= starts[-1] + self._shared)
        return starts

    def _loads(self) -> list[Callable[[Array, Vector], Vector]]:
        """Each group of lanes is loaded on its own, so that no shuffle has to leave it."""
        stride, lanes, group = self._axis.stride, self._of.lanes, self._group

        def load(shift: Operand, source: Array, first: Vector) -> Vector:
            if self._shared == 1:
                return source.load(first + shift, lanes)
            return source.load_groups(
                [first + shift + lane * stride for lane in range(0, lanes, group)], group
            )

        step = group if is_fixed(stride, 2) else stride
        return [partial(load, start + row * step) for start in self._starts for row in range(self._shared)]

    def _shuffled(self, loaded: Sequence[Vector]) -> list[Vector]:
        """A vector for each tap."""
        lanes, group, shared = self._of.lanes, self._group, self._shared
        found: dict[int, Vector] = {}
        for number, start in enumerate(self._starts):
            vectors = loaded[number * shared : (number + 1) * shared]
            if is_fixed(self._axis.stride, 2):
                pairs = [(lane - lane % group, 2 * (lane % group)) for lane in range(lanes)]
                evens = [first + place % group + place // group * lanes for first, place in pairs]
                vectors = [vectors[0].shuffle([pick + odd for pick in evens], vectors[1]) for odd in (0, 1)]
            found |= dict(
                enumerate(
                    transposed_in_groups(vectors) if not is_fixed(self._axis.stride, 1, 2) else vectors, start
                )
            )
        return [found[tap] for tap in self._offsets]


def are_inside(positions: Vector, shift: Operand, size: Operand) -> Vector:
    """Few processors compare vectors as unsigned, so both sides are moved by half their range."""
    half = -(1 << 8 * positions.dtype.itemsize - 1)
    return positions + as_vector(shift + half, positions.dtype) < as_vector(size + half, positions.dtype)


def spread_along(of: Pass) -> None:
    """Results that lie a stride apart have the same taps. Each such phase is a vector of its own."""
    walk, reduction, lanes, length = of.walk, of.reduction, of.lanes, of.results.length
    assert isinstance(walk, Spreading) and isinstance(stride := walk.axis.stride, int)
    axis, (back, period) = walk.axis, walk.next_term
    phases = [walk.phase(integer(of.results.start) + phase) for phase in range(stride)]
    target = of.target.in_runs(where(length % (lanes * stride) == 0, 0, 1), lanes)
    is_unrolled = isinstance(axis.overlap, int) and axis.overlap > 0
    numbers = range(axis.overlap if isinstance(axis.overlap, int) and is_unrolled else 1)
    shifts = [phase.source + number * back for phase in phases for number in (numbers[0], numbers[-1])]
    lowest = reduce(minimum, shifts)
    readable = Readable(of.sources, minimum((reduce(maximum, shifts) - lowest).view(UINT64), _WILD) + lanes)

    # Windows that fill the axis exactly need no test: only the lanes past its end have none.
    is_exact = (axis.element(0) == 0) & (axis.element(axis.count) >= axis.size) & (len(numbers) == 1)
    is_exact &= is_fixed(axis.window, stride) and is_fixed(axis.dilation, 1)

    def terms(row: Row, window: Vector, first: Operand) -> list[list[Term]]:
        """For each phase."""
        places = [(phase, first + number) for phase in phases for number in numbers]
        start, stop = row.bounds

        def of_line(load: Callable[[Array, Operand, int], Vector], line: Line) -> list[list[Term]]:
            offsets = (line.offset + window + phase.source + number * back for phase, number in places)
            loaded = (tuple(load(source, offset, lanes) for source in of.sources) for offset in offsets)
            taps = (phase.tap + number * period for phase, number in places)
            return [
                [reduction.tapped(term, line.position, tap)] for term, tap in zip(loaded, taps, strict=True)
            ]

        def over_lines(load: Callable[[Array, Operand, int], Vector], is_unrolled: bool) -> tuple[Term, ...]:
            return of.over_lines(row, is_unrolled, len(places), partial(of_line, load))

        def masked(term: Term, place: tuple[Stretch, Operand]) -> Term:
            (phase, number), windows = place, window.astype(reduction.positions) + lane_numbers(lanes)
            count = where(number < phase.terms, axis.count, 0)
            return reduction.masked(term, are_inside(windows, phase.source + number * back, count))

        is_usual = readable.has(start + window + lowest + first * back, stop - start) & (row.count > 0)
        found = branch(
            is_usual.ir,
            partial(over_lines, Array.load, row.most == 1),
            partial(over_lines, Array.gather, False),
        )
        kept = branch(is_exact.ir, lambda: found, lambda: tuple(map(masked, found, places)))
        return [list(kept[at : at + len(numbers)]) for at in range(0, len(kept), len(numbers))]

    with of.rows.each() as row, steps(0, floored(length + (stride - 1), stride), lanes) as window:
        if is_unrolled:
            totals = list(map(reduction.merged, terms(row, window, 0)))
        else:
            states = [Cell(reduction.begun(lanes, axis.overlap)) for _ in phases]
            with steps(0, axis.overlap) as number:
                for state, own in zip(states, terms(row, window, number), strict=True):
                    state.set(reduction.continued(state.get(), own))
            totals = [reduction.ended(state.get()) for state in states]
        parts = [concatenated(part) for part in zip(*totals, strict=True)]
        order = [place % stride * lanes + place // stride for place in range(stride * lanes)]
        interleaved = [
            tuple(part.shuffle(order[at : at + lanes]) for part in parts)
            for at in range(0, len(order), lanes)
        ]
        target.store(row.number * length + window * stride, *interleaved)
