"""The pass whose lanes run across its axis, along the runs. Every tap is then a plain load."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..compiling.records import branch
from ..vectors.lanes import lane_numbers
from ..vectors.memory import load
from ..vectors.vector import Operand, Vector, as_vector, maximum, minimum
from .arrays import Array, Readable, Target
from .axes import Spreading, Stretch
from .control import Cell, floored, integer, is_fixed, steps
from .passes import Pass
from .rows import Line, Row, stretches
from .terms import Term

_WHOLE_STRIDES = -1  # in place of a stretch's number of terms: it is made of strides that have all theirs


def across(of: Pass) -> None:
    """Without runs, the lanes are neighbouring results that have the same sources."""
    walk, target = of.walk, of.target.in_runs(1 if of.run is None else of.run, of.lanes)
    phases = walk.phases if isinstance(walk, Spreading) and of.run is not None else []

    def stretch(result: Vector) -> Stretch:
        if not phases:
            return walk.stretch(result)
        axis = walk.axis
        window = floored(result + axis.low, axis.stride)
        count = minimum(axis.count - window, floored(of.results.stop - result, axis.stride))
        is_whole = (axis.element(window) == result) & (window >= phases[0] - 1) & (count > 0)
        whole = Stretch(count * axis.stride, integer(_WHOLE_STRIDES), window, integer(0))
        return branch(is_whole.ir, lambda: whole, lambda: walk.stretch(result))

    opening = stretch(integer(of.results.start))
    with of.rows.each() as row, stretches(stretch, of.results, opening) as (result, at):
        results = _Results(of, target, row, result, at)
        if phases:
            branch((at.terms == _WHOLE_STRIDES).ir, partial(results.by_phases, phases), results.in_general)
        else:
            results.by_terms()


@dataclass(frozen=True, eq=False)
class _Results:
    """Those of one stretch."""

    of: Pass
    target: Target
    row: Row
    first: Vector
    at: Stretch

    def by_terms(self) -> None:
        of = self.of
        if not isinstance(terms := of.walk.most_terms, int) or not terms:
            self.in_general()
            return
        has_all = self.at.terms > 0 if of.reduction.may_repeat else self.at.terms == terms
        is_usual = has_all & self._has_usual_lines() & self._is_readable(self.at.terms, self.at.length)
        numbers = [
            minimum(n, self.at.terms - 1) if of.reduction.may_repeat and n else n for n in range(terms)
        ]
        branch(is_usual.ir, lambda: self._each_vector(partial(self._unrolled, numbers)), self.in_general)

    def by_phases(self, phases: Sequence[int]) -> None:
        """Results that lie a stride apart have the same taps."""
        of, stride = self.of, len(phases)
        count = floored(self.at.length, stride)
        is_usual = self._has_usual_lines() & self._is_readable(integer(phases[0]), integer(1), count - 1)

        def usual() -> None:
            with steps(0, count) as turn:
                for phase, terms in enumerate(phases):
                    own = self._phase(turn, phase, stride, terms)
                    own._each_vector(partial(own._unrolled, range(terms)))

        def unusual() -> None:
            with steps(0, count) as turn, steps(0, stride) as phase:
                self._phase(
                    turn, phase, stride, floored(of.walk.axis.window - 1 - phase, stride) + 1
                ).in_general()

        branch(as_vector(is_usual).ir, usual, unusual)

    def in_general(self) -> None:
        self._each_vector(self._rolled)

    def _phase(self, turn: Vector, phase: Operand, stride: int, terms: Operand) -> "_Results":
        at = Stretch(integer(1), integer(terms), self.at.source + turn, integer(phase))
        return replace(self, first=self.first + turn * stride + phase, at=at)

    @property
    def _run(self) -> Operand:
        return 1 if self.of.run is None else self.of.run

    def _has_usual_lines(self) -> Vector | bool:
        return self.of.unrolls(self.row) if not self.row.is_tabled else True

    def _is_readable(self, terms: Vector, results: Vector, further: Operand = 0) -> Vector | bool:
        """Whether whole vectors stay inside the arrays, which they do but at the very end."""
        of = self.of
        if not of.is_first or of.run is None:
            return True
        last = (
            maximum((terms - 1) * of.walk.next_term[0], 0) + (results - 1) * of.walk.next_result[0] + further
        )
        spare = of.lanes - 1 if self._is_one_run else -integer(of.run) & of.lanes - 1
        offset = self.row.bounds[1] + (self.at.source + last) * of.pitch + of.run + spare
        return Readable(of.sources, 1).has(offset - 1)

    @property
    def _is_one_run(self) -> bool:
        """Where the results' sources follow each other as the results do, all their runs make one."""
        return self.of.run is None or (is_fixed(self.of.walk.next_result[0], 1) and not self.of.factors)

    def _each_vector(self, reduced: Callable[[Vector, Vector], Term]) -> None:
        of, length = self.of, self.at.length
        runs, run = (integer(1), length * self._run) if self._is_one_run else (length, self._run)
        start = (self.row.number * of.results.length + self.first - of.results.start) * self._run
        with steps(0, runs) as result, steps(0, run, of.lanes) as lane:
            term = reduced(result, lane)
            if of.factors and not isinstance(of.walk, Spreading):
                term = of.factors.applied(
                    term, load(of.factors.table, self.row.windows + self.first + result)
                )
            of.store(self.target, start + result * self._run + lane, term)

    def _unrolled(self, numbers: Sequence[Operand], result: Vector, lane: Vector) -> Term:
        def terms(line: Line) -> list[list[Term]]:
            return [[self._term(line, number, result, lane, Array.load) for number in numbers]]

        if not numbers:
            return self.of.reduction.nothing(self.of.lanes)
        return self.of.over_lines(self.row, not self.row.is_tabled, 1, terms)[0]

    def _rolled(self, result: Vector, lane: Vector) -> Term:
        of, reduction = self.of, self.of.reduction
        state = Cell(reduction.begun(of.lanes, of.walk.most_terms * self.row.most))
        with self.row.each_line() as line, steps(0, self.at.terms) as number:
            term = self._term(line, number, result, lane, Array.peek if of.is_first else Array.load)
            state.set(reduction.continued(state.get(), [term]))
        return reduction.ended(state.get())

    def _term(
        self,
        line: Line,
        number: Operand,
        result: Vector,
        lane: Vector,
        loaded: Callable[[Array, Operand, int], Vector],
    ) -> Term:
        of, walk = self.of, self.of.walk
        source = self.at.source + number * walk.next_term[0] + result * walk.next_result[0]
        tap = self.at.tap + number * walk.next_term[1] + result * walk.next_result[1]
        offset, position = line.offset + source * of.pitch, tap * walk.axis.weight
        if of.run is None:
            term = tuple(array.load(offset, 1).broadcast(of.lanes) for array in of.sources)
            position = as_vector(position + lane, of.reduction.positions) + lane_numbers(of.lanes)
        else:
            term = tuple(loaded(array, offset + lane, of.lanes) for array in of.sources)
        if of.factors and isinstance(walk, Spreading):
            term = of.factors.applied(term, load(of.factors.table, self.row.windows + source))
        return of.reduction.tapped(term, line.position, position)
