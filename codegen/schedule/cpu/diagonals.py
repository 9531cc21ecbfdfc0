"""Cuts a row's loop where a mask between two indices begins, such as a causal one.

On one side the mask never applies, so only the vector at the edge tests it. On the other it always does, and
what is left of the math is often a constant, or nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...ir.affine import affine
from ...ir.build import ONE, ZERO, as_kind, is_call, is_number, negation, select
from ...ir.cost import cost, is_flag
from ...ir.kinds import Kind
from ...ir.nodes import FALSE, TRUE, Const, Expr, Index, Reduce, Symbol, call, rewrite, substitute, walk
from ...ir.polynomial import Polynomial
from ...ir.program import Assign
from ...ir.simplify import simplify
from ..access import domain
from .nests import Nest
from .vectors import LANES, VectorBody

_IDENTITIES = {"sum": 0, "prod": 1, "max": -math.inf, "min": math.inf}
_FARTHEST = 1 << 32  # from the main diagonal, so that working out the edge cannot overflow


@dataclass(frozen=True)
class Diagonal:
    along: Index
    edge: Expr  # the first position of the second side, from 0 to the row's length
    is_masked_first: bool
    flags: Expr  # without them, no position is masked
    guard: Expr  # holds where the mask does not apply
    unmasked: list[Assign]  # which test the guard, and so are right anywhere
    masked: list[Assign]

    @property
    def boundary(self) -> Expr:
        """Between the two loops, so that each element keeps its lane and no sum changes its order."""
        if self.is_masked_first:
            return call("floordiv", self.edge, LANES) * LANES
        return call("minimum", call("floordiv", self.edge + LANES - 1, LANES) * LANES, self.along.extent)

    @property
    def interior(self) -> dict[Expr, list[Expr]]:
        """For `VectorBody.vector_loop`."""
        position, bound = self.guard.children
        first = substitute(position, {self.along: VectorBody.first_lane(self.along)})
        return {self.guard: [first, bound, LANES - 1]}


def find_diagonal(nest: Nest) -> Diagonal | None:
    """If the nest is one vector loop over floats, and has less to do on one side of a diagonal."""
    along, statements = nest.along, [s for s in nest.statements if isinstance(s, Assign) and _is_plain(s)]
    if not along or nest.loops != (along,) or len(nest.body) != 1 or nest.body[0].body:
        return None
    if statements != nest.statements:
        return None
    sizes = {index.extent for statement in statements for index in domain(statement)}
    found = [
        diagonal
        for test in _nodes(statements)
        if (crossing := _crossing(test, along, sizes))
        for diagonal in _either_side(statements, along, test, *crossing)
    ]
    return min(found, key=lambda diagonal: _cost(diagonal.masked), default=None)


def _is_plain(statement: Assign) -> bool:
    """Floats have one dtype throughout, so dropping an arm of a `where` changes none."""
    choices = (node for node in walk(statement.value) if is_call(node, "where"))
    is_fold = not isinstance(statement.value, Reduce) or statement.value.op in _IDENTITIES
    is_float = all(choice.kind in (Kind.FLOAT, Kind.BOOL) for choice in choices)
    return is_fold and is_float and statement.value.kind is Kind.FLOAT


def _crossing(test: Expr, along: Index, sizes: set[Expr]) -> tuple[Expr, bool] | None:
    """The first position past a diagonal, and the test's outcome from there on."""
    if not is_call(test, "lt", "le", "gt", "ge") or any(arg.kind is not Kind.INDEX for arg in test.children):
        return None
    lesser, greater = test.children if is_call(test, "lt", "le") else reversed(test.children)
    form = affine(greater - lesser - int(is_call(test, "lt", "gt")))  # the test holds where it is >= 0
    if not form or len(form.terms) != 2 or along not in form.terms:
        return None
    is_near = all(
        node in sizes or is_call(node, "add", "sub", "neg") or _is_small(node) for node in walk(form.offset)
    )
    if not is_near or not all(step in (ONE, Const(-1)) for step in form.terms.values()):
        return None
    rest, rises = substitute(form.expr(), {along: ZERO}), form.terms[along] is ONE
    return Polynomial.of(-rest if rises else rest + 1).expr(), rises


def _is_small(node: Expr) -> bool:
    return isinstance(node, Const) and abs(node.value) < _FARTHEST


def _either_side(
    statements: Sequence[Assign], along: Index, test: Expr, crossing: Expr, holds_after: bool
) -> Iterator[Diagonal]:
    """The side that has less to do is the masked one."""
    flags, setting = _deciding_flag(statements, test)
    before, after = (
        _settled(statements, {test: Const(outcome), **setting}) for outcome in (not holds_after, holds_after)
    )
    if _cost(before) == _cost(after):
        return
    is_masked_first, length = _cost(before) < _cost(after), along.extent
    inside_row = call("minimum", call("maximum", crossing, 0), length)
    edge = select(flags, inside_row, ZERO if is_masked_first else length)
    guard = call("inside", along - edge, length) if is_masked_first else call("inside", along, edge)
    outcome = guard if holds_after == is_masked_first else negation(guard)
    as_guard = {test: outcome, call("not", test): negation(outcome)}
    unmasked = [replace(s, value=substitute(s.value, as_guard)) for s in statements]
    yield Diagonal(along, edge, is_masked_first, flags, guard, unmasked, before if is_masked_first else after)


def _deciding_flag(statements: Sequence[Assign], test: Expr) -> tuple[Expr, dict[Expr, Expr]]:
    """The condition on one flag without which the test is never made, and the flag's value under it."""
    for flag in (node for node in _nodes(statements) if isinstance(node, Symbol) and is_flag(node)):
        for needed, other in ((TRUE, FALSE), (FALSE, TRUE)):
            if test not in _nodes(_settled(statements, {flag: other})):
                return flag if needed is TRUE else negation(flag), {flag: needed}
    return TRUE, {}


def _settled(statements: Sequence[Assign], known: Mapping[Expr, Expr]) -> list[Assign]:
    """What remains to be done once these conditions are known."""

    def settle(expr: Expr) -> Expr:
        return simplify(substitute(rewrite(expr, _with_typed_arms), known))

    remaining: list[Assign] = []
    for statement in statements:
        value = statement.value
        if not isinstance(value, Reduce):
            remaining.append(replace(statement, value=settle(value)))
            continue
        term, where = settle(value.body), settle(value.where)
        if where is not FALSE and not is_number(term, _IDENTITIES[value.op]):
            remaining.append(replace(statement, value=Reduce(value.op, value.indices, term, where)))
    return remaining


def _with_typed_arms(node: Expr) -> Expr | None:
    """An arm that is left alone must not turn what follows into arithmetic on integers."""
    if not is_call(node, "where"):
        return None
    test, *arms = node.children
    return call("where", test, *(as_kind(arm, node.kind) for arm in arms))


def _nodes(statements: Sequence[Assign]) -> list[Expr]:
    return list(walk(*(statement.value for statement in statements)))


def _cost(statements: Sequence[Assign]) -> int:
    parts = (s.value.children if isinstance(s.value, Reduce) else s.exprs for s in statements)
    return sum(1 + sum(map(cost, each)) for each in parts)
