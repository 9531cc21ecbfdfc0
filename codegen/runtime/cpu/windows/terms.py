"""What a pass does with its terms. A term is a value, and perhaps a position in the window too."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, or_
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ..compiling.emit import builder
from ..compiling.records import branch
from ..vectors import reductions
from ..vectors.vector import BOOL, DType, Operand, Vector, any_lane, as_vector, constant, minimum, where
from .control import opaque

Term: TypeAlias = tuple[Vector, ...]


@dataclass(frozen=True, eq=False)
class Reduction:
    dtype: DType
    positions: DType
    identity: float = 0
    may_repeat: ClassVar[bool] = False  # whether a term that comes twice changes nothing

    def tapped(self, term: Term, line: Operand, tap: Operand = 0) -> Term:
        """The term, given what its line and its tap add to its position in the window."""
        return term

    def nothing(self, lanes: int) -> Term:
        return (constant(self.identity, self.dtype, lanes),)

    def masked(self, term: Term, is_valid: Vector) -> Term:
        return tuple(where(is_valid, *pair) for pair in zip(term, self.nothing(1), strict=True))

    def merged(self, terms: Sequence[Term]) -> Term:
        raise NotImplementedError

    def finished(self, term: Term) -> Term:
        """After the last pass."""
        return term

    def begun(self, lanes: int, most_terms: Operand) -> Any:
        """The state of a loop over the terms."""
        return self.nothing(lanes)

    def continued(self, state: Any, terms: Sequence[Term]) -> Any:
        return self.merged([state, *terms])

    def ended(self, state: Any) -> Term:
        return tuple(state)


class Sum(Reduction):
    def merged(self, terms: Sequence[Term]) -> Term:
        return (reduce(add, (term[0] for term in terms)),)

    def begun(self, lanes: int, most_terms: Operand) -> Any:
        return reductions.reduction("sum", self.dtype, lanes, most_terms)

    def continued(self, state: Any, terms: Sequence[Term]) -> Any:
        return reductions.accumulate(state, self.merged(terms)[0])

    def ended(self, state: Any) -> Term:
        return (reductions.per_lane(state),)


class Picking(Sum):
    """Each value comes with the position that it goes to."""

    def tapped(self, term: Term, line: Operand, tap: Operand = 0) -> Term:
        value, pick = term
        if not isinstance(
            line, int
        ):  # all the line's taps share this, where each would broadcast its own sum
            pick, line = opaque(pick - as_vector(line, self.positions)), 0
        return (where(pick == as_vector(line + tap, self.positions), value, 0),)


@dataclass(frozen=True, eq=False)
class Extremum(Reduction):
    is_max: bool = True
    may_repeat = True

    def merged(self, terms: Sequence[Term]) -> Term:
        values = [term[0] for term in terms]
        return (_with_nans(self._best(values), _nans(values)) if values[1:] else values[0],)

    def _beats(self, a: Vector, b: Vector) -> Vector:
        return a > b if self.is_max else a < b

    def _best(self, values: Sequence[Vector]) -> Vector:
        """Where none is NaN."""
        return reduce(lambda best, rival: where(self._beats(rival, best), rival, best), values)


class Search(Extremum):
    """An extremum with its position. The lowest position wins a tie, in whatever order the terms come.

    Positions are compared as unsigned. One with the top bit set stands for none, whatever is added to it.
    """

    def tapped(self, term: Term, line: Operand, tap: Operand = 0) -> Term:
        share = as_vector(line + tap, self.positions, term[0].lanes)
        return term[0], term[1] + share if term[1:] else share

    def nothing(self, lanes: int) -> Term:
        return *super().nothing(lanes), constant(np.iinfo(self.positions).min, self.positions, lanes)

    def merged(self, terms: Sequence[Term]) -> Term:
        if len(terms) == 1:
            return terms[0]
        values = [value for value, _ in terms]
        best, nans, unsigned = self._best(values), _nans(values), np.dtype(f"u{self.positions.itemsize}")

        def first_but(losers: Sequence[Vector]) -> Vector:
            kept = (
                term[1] | opaque(-loses.astype(self.positions))
                for term, loses in zip(terms, losers, strict=True)
            )
            return reduce(minimum, (position.view(unsigned) for position in kept)).view(self.positions)

        def of_numbers() -> Term:
            return best, first_but([self._beats(best, value) for value in values])

        def with_nans() -> Term:
            # Were both arms to end alike, LLVM would join them early, and pack the masks to get them there.
            return marked, opaque(first_but([(value != marked) & (value == value) for value in values]))

        marked = _with_nans(best, nans)
        return branch((~any_lane(nans)).ir, of_numbers, with_nans) if best.is_float else of_numbers()

    def finished(self, term: Term) -> Term:
        return term[0], where(term[1] < 0, -1, term[1])


def _nans(values: Sequence[Vector]) -> Vector:
    """The lanes in which any is NaN. One comparison tests two."""
    if not values[0].is_float:
        return constant(False, BOOL)
    pairs = zip(values[::2], [*values[1::2], values[-1]], strict=False)
    return reduce(or_, (Vector(BOOL, a.lanes, builder().fcmp_unordered("uno", a.ir, b.ir)) for a, b in pairs))


def _with_nans(value: Vector, nans: Vector) -> Vector:
    bits = np.dtype(f"i{value.dtype.itemsize}")
    return (value.view(bits) | -nans.astype(bits)).view(value.dtype) if value.is_float else value
