"""One axis of a block: what every kind of pass is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..vectors.vector import Operand, Vector
from .arrays import Array, Factors, Target
from .axes import Walk
from .control import Cell, Span
from .rows import Line, Row, Rows
from .terms import Reduction, Term


@dataclass(frozen=True, eq=False)
class Pass:
    """In each row, each position of the axis has a `run` of neighbouring elements, which never mix."""

    walk: Walk
    results: Span
    rows: Rows
    run: Operand | None  # None after the last axis, if channels come first
    sources: Sequence[Array]  # each starts where position 0 of the first row would be
    pitch: Operand
    target: Target
    reduction: Reduction
    lanes: int
    is_last: bool
    factors: Factors | None = None
    is_first: bool = False  # and so reads the caller's arrays, which have no room to spare
    prefetch: Callable[[Vector, int], None] | None = None  # for so many results, at an offset in the target

    def store(self, target: Target, offset: Vector, term: Term) -> None:
        if self.prefetch:
            self.prefetch(offset, self.lanes)
        target.store(offset, self.reduction.finished(term) if self.is_last else term)

    def unrolls(self, row: Row) -> Vector:
        """Whether `row.lines` serves."""
        return row.count > 0 if self.reduction.may_repeat else row.count == row.most

    def over_lines(
        self, row: Row, is_unrolled: bool, count: int, terms: Callable[[Line], Sequence[Sequence[Term]]]
    ) -> tuple[Term, ...]:
        """So many totals, for each of which every line has some terms."""
        reduction = self.reduction
        if is_unrolled and row.most:
            found = zip(*map(terms, row.lines(reduction.may_repeat)), strict=True)
            return tuple(reduction.merged([term for own in each for term in own]) for each in found)
        states = [Cell(reduction.begun(self.lanes, row.most)) for _ in range(count)]
        with row.each_line() as line:
            for state, own in zip(states, terms(line), strict=True):
                state.set(reduction.continued(state.get(), own))
        return tuple(reduction.ended(state.get()) for state in states)
