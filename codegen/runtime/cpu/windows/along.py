"""The passes over an axis that comes last in memory. Their lanes run along it, a window to each."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from ..compiling.records import branch
from ..vectors.lanes import UINT64, inside, lane_numbers
from ..vectors.turning import GROUP_BYTES, concatenated, transposed_in_groups
from ..vectors.vector import INT64, DType, Operand, Vector, as_vector, maximum, minimum, where
from .arrays import Array, FactorVectors, Readable
from .axes import Spreading
from .control import Cell, floored, integer, is_fixed, steps
from .passes import Pass
from .terms import Term

PHASED_STRIDES = (1, 2, 3, 4)  # with a longer one, most results have their neighbour's sources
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
    is_flat = (length * axis.stride == of.row_pitch) & (integer(axis.stride) < _WILD)
    runs, run = where(is_flat, 1, of.rows), where(is_flat, of.rows, 1) * length
    first, last = map(axis.element, (of.results.start, of.results.stop - 1))
    corners = [inside(element + tap, axis.size) for element in (first, last) for tap in (0, axis.reach)]
    windows = _Windows(of, is_padded=~reduce(Vector.__and__, corners))
    counter, target = Counter(length, lanes, index), of.target.in_runs(run, lanes)
    factors = FactorVectors(of.factors, lanes) if of.factors else None
    factor_row = Cell(of.factors.first if of.factors else integer(0))
    with steps(0, runs) as row:
        counts = Cell(counter.opening)
        if of.factors and factors:
            factors.place.set(factor_row.get() + of.results.start)
            factor_row.set(of.factors.moved(factor_row.get(), axis.count))
        with steps(0, run, lanes) as lane:
            elements = counts.get()[0] * as_vector(axis.stride, index) + first.astype(index)
            term = windows.reduced(row * of.row_pitch + first + lane * axis.stride, elements)
            of.store(target, row * length + lane, factors.applied(term) if factors else term)
            counts.set(counter.following(*counts.get()))


class _Windows:
    """Reduces a vector of windows."""

    def __init__(self, of: Pass, is_padded: Vector) -> None:
        self._of, self._axis, self._is_padded = of, of.walk.axis, is_padded
        window, stride, dilation = self._axis.window, self._axis.stride, self._axis.dilation
        self._group = min(GROUP_BYTES // max(of.reduction.dtype.itemsize, 4), of.lanes)
        if isinstance(dilation, int) and dilation > 0:
            taps = window if isinstance(window, int) and window else _TAPS_AT_ONCE
            self._offsets = range(0, taps * dilation, dilation)
        else:
            self._offsets = range(1)
        spare = 0 if is_fixed(stride, 1) else 1 if is_fixed(stride, 2) else self._group - 1
        length = (of.lanes - 1) * stride + self._offsets[-1] + spare + 1
        self._readable = Readable(of.sources, where(inside(stride, _WILD), length, 1 << 62))

    def reduced(self, offset: Vector, elements: Vector) -> Term:
        """`elements` are those under each lane's first tap."""
        reduction, window, count = self._of.reduction, self._axis.window, len(self._offsets)
        if is_fixed(window, count):
            return reduction.merged(self._terms(offset, elements, 0))
        state = Cell(reduction.begun(self._of.lanes, window))
        with steps(0, window, count) as tap:
            state.set(reduction.continued(state.get(), self._terms(offset, elements, tap)))
        return reduction.ended(state.get())

    def _terms(self, offset: Vector, elements: Vector, first_tap: Operand) -> tuple[Term, ...]:
        of, axis = self._of, self._axis
        offset += first_tap * axis.dilation

        def from_each(taps: Callable[[Array], Sequence[Vector]]) -> tuple[Term, ...]:
            return tuple(zip(*map(taps, of.sources), strict=True))

        def gathered(source: Array) -> list[Vector]:
            return [source.gather(offset + tap, of.lanes, axis.stride) for tap in self._offsets]

        loaded = self._readable.either(
            offset, partial(from_each, partial(self._shuffled, offset)), partial(from_each, gathered)
        )
        taps = [first_tap + number for number in range(len(loaded))]
        terms = tuple(of.reduction.tapped(term, tap) for term, tap in zip(loaded, taps, strict=True))

        def masked(term: Term, tap: Operand) -> Term:
            size = where(integer(tap) < axis.window, axis.size, 0)
            return of.reduction.masked(term, are_inside(elements, tap * axis.dilation, size))

        is_plain = ~self._is_padded & (integer(taps[-1]) < axis.window)
        return branch(is_plain.ir, lambda: terms, lambda: tuple(map(masked, terms, taps)))

    def _shuffled(self, first: Vector, source: Array) -> list[Vector]:
        """A vector for each tap. Neighbouring taps share their loads, and no shuffle leaves its group."""
        stride, lanes, group = self._axis.stride, self._of.lanes, self._group
        found: dict[int, Vector] = {}
        for tap in self._offsets:
            if tap in found:
                continue
            starts = [first + tap + lane * stride for lane in range(0, lanes, group)]
            if is_fixed(stride, 1):
                vectors = [source.load(first + tap, lanes)]
            elif is_fixed(stride, 2):
                low, high = (source.load_groups([s + half for s in starts], group) for half in (0, group))
                pairs = [(lane - lane % group, 2 * (lane % group)) for lane in range(lanes)]
                evens = [start + place % group + place // group * lanes for start, place in pairs]
                vectors = [low.shuffle([pick + odd for pick in evens], high) for odd in (0, 1)]
            else:
                rows = [source.load_groups([s + row * stride for s in starts], group) for row in range(group)]
                vectors = transposed_in_groups(rows)
            found |= dict(enumerate(vectors, tap))
        return [found[tap] for tap in self._offsets]


def are_inside(positions: Vector, shift: Operand, size: Operand) -> Vector:
    """Few processors compare vectors as unsigned, so both sides are moved by half their range."""
    half = -(1 << 8 * positions.dtype.itemsize - 1)
    return positions + as_vector(shift + half, positions.dtype) < as_vector(size + half, positions.dtype)


def spread_along(of: Pass) -> None:
    """Results that lie a stride apart have the same taps. Each such phase is a vector, and they interleave."""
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

    def terms(row: Vector, window: Vector, first: Operand) -> list[list[Term]]:
        """For each phase."""
        places = [(phase, first + number) for phase in phases for number in numbers]
        offset = row * of.row_pitch + window

        def loaded(load: Callable[[Array, Operand, int], Vector]) -> tuple[Term, ...]:
            return tuple(
                tuple(load(source, offset + phase.source + number * back, lanes) for source in of.sources)
                for phase, number in places
            )

        found = readable.either(
            offset + lowest + first * back, partial(loaded, Array.load), partial(loaded, Array.gather)
        )
        windows = window.astype(reduction.positions) + lane_numbers(lanes)
        masked = [
            reduction.masked(
                reduction.tapped(term, phase.tap + number * period),
                are_inside(windows, phase.source + number * back, where(number < phase.terms, axis.count, 0)),
            )
            for term, (phase, number) in zip(found, places, strict=True)
        ]
        return [masked[start : start + len(numbers)] for start in range(0, len(masked), len(numbers))]

    with steps(0, of.rows) as row, steps(0, floored(length + (stride - 1), stride), lanes) as window:
        if is_unrolled:
            totals = list(map(reduction.merged, terms(row, window, 0)))
        else:
            states = [Cell(reduction.begun(lanes, axis.overlap)) for _ in phases]
            with steps(0, axis.overlap) as number:
                for state, own in zip(states, terms(row, window, number), strict=True):
                    state.set(reduction.continued(state.get(), own))
            totals = [reduction.ended(state.get()) for state in states]
        parts = [concatenated(part) for part in zip(*totals, strict=True)]
        for start in range(0, stride * lanes, lanes):
            picks = [place % stride * lanes + place // stride for place in range(start, start + lanes)]
            of.store(target, row * length + window * stride + start, tuple(p.shuffle(picks) for p in parts))
