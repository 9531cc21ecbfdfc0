"""One axis of a block: what every kind of pass is given, and the kind whose lanes run across the axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ..compiling.emit import builder
from ..compiling.records import branch
from ..vectors.lanes import lane_numbers
from ..vectors.memory import load
from ..vectors.vector import Operand, Vector, as_vector, maximum, minimum
from .arrays import Array, Factors, Readable, Target
from .axes import Gathering, Spreading, Stretch
from .control import Cell, Span, integer, is_fixed, steps, while_below
from .terms import Reduction, Term


@dataclass(frozen=True, eq=False)
class Pass:
    """In each row, each position of the axis has a `run` of neighbouring elements, which never mix."""

    walk: Gathering
    results: Span
    rows: Vector
    run: Operand | None  # None after the last axis, if channels come first
    sources: Sequence[Array]  # each starts where position 0 of the first row would be
    row_pitch: Operand
    pitch: Operand
    target: Target
    reduction: Reduction
    lanes: int
    is_last: bool
    factors: Factors | None = None
    ahead: Operand | None = None  # how far on the next block's sources are, unless they are scratch

    def store(self, target: Target, offset: Vector, term: Term) -> None:
        target.store(offset, self.reduction.finished(term) if self.is_last else term)


def across(of: Pass) -> None:
    """The lanes run along the runs. If there are none, they run along results that have the same sources."""
    walk, results = of.walk, of.results
    target = of.target.in_runs(1 if of.run is None else of.run, of.lanes)
    opening = walk.stretch(integer(results.start))
    factor_row = Cell(of.factors.first if of.factors else integer(0))
    with steps(0, of.rows) as row:
        position, stretch = Cell(integer(results.start)), Cell(opening)
        with while_below(position, results.stop) as result:
            length = minimum(stretch.get().length, results.stop - result)
            _Stretch(of, target, row, factor_row.get(), result, length, stretch.get()).emit()
            position.set(result + length)
            with builder().if_then((position.get() < results.stop).ir):
                stretch.set(walk.stretch(position.get()))
        if of.factors:
            factor_row.set(of.factors.moved(factor_row.get(), walk.axis.count))


class _Stretch:
    def __init__(
        self, of: Pass, target: Target, row: Vector, factor_row: Vector, result: Vector, length: Vector, at: Stretch
    ) -> None:
        self._of, self._target, self._at, self._factor_row, self._result = of, target, at, factor_row, result
        self._first = row * of.row_pitch + at.source * of.pitch
        self._run: Operand = 1 if of.run is None else of.run
        self._out = (row * of.results.length + result - of.results.start) * self._run
        # Where the results' sources follow each other as the results do, all their runs make one.
        is_one_run = of.run is None or (is_fixed(of.walk.next_result[0], 1) and not of.factors)
        self._runs, self._length = (integer(1), length * self._run) if is_one_run else (length, self._run)

    def emit(self) -> None:
        of = self._of
        choice = partial(self._each_vector, self._rolled)
        for terms in of.walk.usual_terms:
            is_usual = (self._at.terms == terms) & self._is_readable(terms)
            unrolled = partial(self._each_vector, partial(self._unrolled, terms))
            choice = partial(branch, is_usual.ir, unrolled, choice)
        choice()

    def _is_readable(self, terms: int) -> Operand:
        """Whether whole vectors stay inside the arrays, which they do but at the very end."""
        of = self._of
        if of.ahead is None or of.run is None:
            return True
        last = maximum((terms - 1) * of.walk.next_term[0], 0) + (self._runs - 1) * of.walk.next_result[0]
        length = (integer(self._length) + (of.lanes - 1)) & -of.lanes
        return Readable(of.sources, 1).has(self._first + last * of.pitch + length - 1)

    def _each_vector(self, reduced: Callable[[Vector, Vector], Term]) -> None:
        of = self._of
        with steps(0, self._runs) as run, steps(0, self._length, of.lanes) as lane:
            term = reduced(run, lane)
            if of.factors and not isinstance(of.walk, Spreading):
                term = of.factors.applied(term, load(of.factors.table, self._factor_row + self._result + run))
            of.store(self._target, self._out + run * self._run + lane, term)

    def _unrolled(self, count: int, run: Vector, lane: Vector) -> Term:
        of = self._of
        if of.ahead is not None and of.run is not None:
            stride = of.walk.next_result[0]
            for number in range(count)[-max(stride, 1) if isinstance(stride, int) else 0 :]:
                for source in of.sources:
                    source.prefetch(self._first + self._moved(number, run) * of.pitch + lane + of.ahead)
        terms = [self._term(number, run, lane, Array.load) for number in range(count)]
        return of.reduction.merged(terms) if terms else of.reduction.nothing(of.lanes)

    def _rolled(self, run: Vector, lane: Vector) -> Term:
        of, reduction = self._of, self._of.reduction
        most = of.walk.axis.overlap if isinstance(of.walk, Spreading) else of.walk.axis.window
        state = Cell(reduction.begun(of.lanes, most))
        with steps(0, self._at.terms) as number:
            term = self._term(number, run, lane, Array.load if of.ahead is None else Array.peek)
            state.set(reduction.continued(state.get(), [term]))
        return reduction.ended(state.get())

    def _moved(self, number: Operand, run: Vector) -> Vector:
        return run * self._of.walk.next_result[0] + number * self._of.walk.next_term[0]

    def _term(
        self, number: Operand, run: Vector, lane: Vector, loaded: Callable[[Array, Operand, int], Vector]
    ) -> Term:
        of, walk, moved = self._of, self._of.walk, self._moved(number, run)
        tap = self._at.tap + number * walk.next_term[1] + run * walk.next_result[1]
        offset = self._first + moved * of.pitch
        if of.run is None:
            term = tuple(source.load(offset, 1).broadcast(of.lanes) for source in of.sources)
            tap = as_vector(tap + lane, of.reduction.positions) + lane_numbers(of.lanes)
        else:
            term = tuple(loaded(source, offset + lane, of.lanes) for source in of.sources)
        if of.factors and isinstance(walk, Spreading):
            term = of.factors.applied(term, load(of.factors.table, self._factor_row + self._at.source + moved))
        return of.reduction.tapped(term, tap * as_vector(walk.axis.weight, tap.dtype))
