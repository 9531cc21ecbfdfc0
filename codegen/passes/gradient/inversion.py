"""Turns "each term adds to the element that it read" into "each element gathers the terms that read it"."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ...ir.affine import affine, split
from ...ir.build import ONE, ZERO, all_of
from ...ir.nodes import TRUE, Call, Const, Expr, Index, Read, call, reads, substitute
from ...ir.polynomial import Polynomial
from ...ir.polynomial import Term as Monomial
from ...ir.ranges import Facts, extremes
from ...ir.simplify import simplify
from ..statements import index_over
from .pieces import pieces
from .terms import Term

# Given an index and the size of the axis that it subscripts: whether its range grows with that size.
Follows = Callable[[Index, Expr], bool]


@dataclass(frozen=True)
class Gather:
    terms: list[Term]  # each over the tensor's own indices, then those to be summed over
    assumes: Expr  # a condition on symbols without which they are not the whole gradient


def invert(term: Term, read: Read, indices: Sequence[Index], facts: Facts, follows: Follows) -> Gather | None:
    """Solves `read.subscripts == indices` for the term's indices. None if a subscript resists."""
    terms, assumptions = [], []
    for piece in pieces(term, read, facts):
        solver = _Solver(piece.term, [*piece.read.subscripts, *piece.overshoots], facts, follows)
        if (solved := _invert(solver, indices)) is None:
            return None
        terms.append(solved)
        assumptions += solver.assumptions
    return Gather(terms, all_of(assumptions))


def _invert(solver: _Solver, indices: Sequence[Index]) -> Term | None:
    # Stand-ins, since the tensor's indices may be among the term's in other roles.
    renamed: dict[Expr, Expr] = {Index(f"_{axis}", index.extent): index for axis, index in enumerate(indices)}
    for axis, position in sorted(
        enumerate(renamed), key=lambda pair: len(solver.subscripts[pair[0]].free_indices)
    ):
        if not solver.solve(solver.subscripts[axis], position, indices[axis].extent):
            return None
    depths = [solver.visit_edge(axis) for axis in range(len(indices), len(solver.subscripts))]

    taken = [*indices]
    for index in (*solver.term.scope, *filter(None, depths)):
        clashes = index.name.startswith("_") or any(index.name == other.name for other in taken)
        if index.extent is not ONE:
            taken.append(index_over(index.extent, [*taken, *solver.term.scope], "q") if clashes else index)
        renamed[index] = ZERO if index.extent is ONE else taken[-1]
    solved = solver.term.map(lambda expr: simplify(substitute(expr, renamed), solver.facts))
    return replace(solved.where(all_of(solver.has_terms)), scope=tuple(taken))


@dataclass
class _Solver:
    term: Term  # its scope holds the indices that are still unknown
    subscripts: list[Expr]
    facts: Facts
    follows: Follows
    # Taken as facts while solving: what the gather assumes, and what holds whenever there are any terms.
    assumptions: list[Expr] = field(default_factory=list)
    has_terms: list[Expr] = field(default_factory=list)
    remainders: list[Index] = field(default_factory=list)  # each runs over what a `//` has dropped

    def solve(self, expr: Expr, value: Expr, size: Expr) -> bool:
        """Restricts the term to where `expr == value`, peeling `expr` until an unknown index is bare."""
        # Each layer is replaced whole, so that a guard on it becomes a guard on the tensor's own index.
        known: dict[Expr, Expr] = {}
        guards: list[Expr] = []
        while self._unknowns(expr):
            known[expr] = value
            if isinstance(expr, Index):
                guards.append(call("inside", value, expr.extent))
                break
            if (step := self._peel(expr, value, size, known, guards)) is None:
                return False
            expr, value = step[0], simplify(step[1], self.facts)
        else:
            guards.append(call("eq", value, expr))
        self._replace(known, guards)
        return True

    def visit_edge(self, axis: int) -> Index | None:
        """Trades an unknown index for one over the values of an overshoot, where that can be solved for."""
        overshoot = self.subscripts[axis]
        linear, ends = affine(overshoot), extremes(overshoot)
        if linear is None or ends is None or not self._unknowns(overshoot):
            return None
        depth = Index(f"_{axis}", simplify(call("maximum", simplify(ends[1] + 1, self.facts), 0)))
        return depth if self.solve(overshoot, depth, self._unknowns(overshoot)[0].extent) else None

    def _unknowns(self, expr: Expr) -> list[Index]:
        return [index for index in expr.free_indices if index in self.term.scope]

    def _replace(self, known: Mapping[Expr, Expr], guards: Sequence[Expr]) -> None:
        change = partial(substitute, replacements=known)
        term = self.term.map(change)
        scope = tuple(index for index in term.scope if index not in known)
        self.term = replace(term, scope=scope, live=all_of([term.live, *guards]))
        self.subscripts = [simplify(change(subscript), self.facts) for subscript in self.subscripts]

    def _is_positive(self, expr: Expr) -> bool:
        """An expression of symbols is taken to be, and the gradient has another way for when it is not."""
        condition = call("gt", expr, 0)
        if self.facts.positive(expr):
            return True
        if expr.free_indices or reads(expr) or self.facts.nonnegative(-Polynomial.of(expr)):
            return False
        if self.facts.within(self.term.scope).positive(expr):
            self.has_terms.append(condition)
        else:
            self.assumptions.append(condition)
        self.facts = self.facts.given([condition])
        return True

    def _new_index(self, extent: Expr) -> Index:
        if self.assumptions:
            extent = call("maximum", extent, 0)  # a size even where the gather is not used
        index = index_over(extent, self.term.scope, "q")
        self.term = replace(self.term, scope=(*self.term.scope, index))
        return index

    def _peel(
        self, expr: Expr, value: Expr, size: Expr, known: dict[Expr, Expr], guards: list[Expr]
    ) -> tuple[Expr, Expr] | None:
        match expr:
            case Call("exact_div", (a, b)) if not self._unknowns(b):
                guards.append(call("ne", b, 0))
                known[call("divisible", a, b)] = TRUE
                return a, value * b
            case Call("floordiv", (a, b)) if not b.free_indices and self._is_positive(b):
                self.remainders.append(self._new_index(b))
                return a, value * b + self.remainders[-1]
            case Call("mod", (a, b)) if not b.free_indices:
                return self._unwrap(a, b, value, guards)
            case Call("add" | "sub" | "mul" | "neg"):
                return self._isolate(expr, value, size, known, guards)
        return None

    def _unwrap(self, a: Expr, modulus: Expr, value: Expr, guards: list[Expr]) -> tuple[Expr, Expr] | None:
        """`(index + rest) % modulus == value` holds once in each period of the index."""
        index = self._unknowns(a)[0]
        match split(a, index):
            case (slope, rest) if Polynomial.of(slope).constant in (1, -1) and not self._scatters(rest):
                if not self._is_positive(modulus):
                    return None
                guards.append(call("inside", value, modulus))
                first = call("mod", (value - rest) * slope, modulus)
                if index.extent is modulus:
                    return index, first
                periods = simplify(call("floordiv", index.extent + modulus - 1, modulus), self.facts)
                return index, first + self._new_index(periods) * modulus
        return None

    def _scatters(self, rest: Expr) -> bool:
        """Whether a gather would have to search a tensor for the terms that belong to each element."""
        return any(self._unknowns(read) for read in reads(rest))

    def _isolate(
        self, expr: Expr, value: Expr, size: Expr, known: dict[Expr, Expr], guards: list[Expr]
    ) -> tuple[Expr, Expr] | None:
        """Solves `part * slope + rest == value` for the part with the longest range."""
        whole = Polynomial.of(expr)
        parts = [factor for monomial in whole.terms for factor in monomial.factors if self._unknowns(factor)]
        order = self.term.scope.index

        def rank(part: Expr) -> tuple[bool, int]:
            unknowns = self._unknowns(part)
            return not any(self.follows(index, size) for index in unknowns), min(map(order, unknowns))

        for part in sorted(dict.fromkeys(parts), key=rank):
            slope, rest = (half.expr() for half in whole.divide(Monomial(1, (part,))))
            if part is expr or self._unknowns(slope) or self._scatters(rest) or self._scatters(part):
                continue
            if any(index in rest.free_indices for index in self._unknowns(part)):
                continue
            sign = -1 if self.facts.nonnegative(-Polynomial.of(slope)) else 1
            step = simplify(slope * sign)
            if not self._is_positive(step):
                continue
            digit = next(
                (index for index in self._unknowns(rest) if _is_digit(index, rest, step, sign)), None
            )
            if digit is not None:
                # `part * step + digit`, with the digit below the step: each position has just one such pair.
                whole_value = value - simplify(rest - digit)
                known[digit] = simplify(call("mod", whole_value, step), self.facts)
                return part, call("floordiv", whole_value, step)
            dividend = simplify((value - rest) * sign)
            if step is ONE:
                return part, dividend
            if any(i in self.remainders and not isinstance(i.extent, Const) for i in dividend.free_indices):
                continue  # it would try every remainder to find the few that divide, as in resampling
            guards.append(call("divisible", dividend, step))
            return part, call("exact_div", dividend, step)
        return None


def _is_digit(index: Index, rest: Expr, step: Expr, sign: int) -> bool:
    parts = split(rest, index)
    return sign > 0 and index.extent is step and parts is not None and parts[0] is ONE
