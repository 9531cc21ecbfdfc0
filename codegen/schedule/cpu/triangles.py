"""Finds the triangle that a contraction can keep to, where two indices are compared as by a causal mask."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from ...ir.affine import affine
from ...ir.build import is_call, negation
from ...ir.cost import is_flag
from ...ir.kinds import Kind
from ...ir.logic import both, either, implies, reach
from ...ir.nodes import TRUE, Const, Expr, Index, Read, Reduce, Symbol, Tensor, substitute, walk
from ...ir.polynomial import Polynomial
from ...ir.program import Assign, Program, Statement
from ...passes.statements import anonymous, is_map, is_temporary, value_at
from ..contraction import Contraction
from ..contraction_stage import is_plain_arithmetic

_MOST_MAPS = 3  # between a mask and the operand that it may leave zeros in


class Triangle(NamedTuple):
    """Where `slack >= 0`, under some flags. It moves by 1 or -1 with each of two indices."""

    slack: Expr
    flags: Expr


def find_triangle(found: Contraction, program: Program) -> Triangle | None:
    """Either no total outside it is ever used, or else an operand is likely to be zero there."""
    if not (found.is_sum_of_products or found.mask) or found.left.has_windows or found.right.has_windows:
        return None
    uses = [condition for statement in program.statements for condition in _uses(statement, found.total)]
    if triangle := _bounding(either(uses), found.rows, found.columns):
        return triangle
    maps = {
        s.target: s for s in program.statements if isinstance(s, Assign) and is_map(s) and is_temporary(s)
    }
    for operand, kept in ((found.left, found.rows), (found.right, found.columns)):
        for condition in _masks(operand.value, maps, _MOST_MAPS):
            if triangle := _bounding(condition, kept, found.depth):
                return triangle
    return None


def _uses(statement: Statement, total: Read) -> Iterator[Expr]:
    """For each read of the total's tensor, when its value counts, in the total's own indices."""
    roots = statement.value.children if isinstance(statement.value, Reduce) else statement.exprs
    for node, condition in reach(roots, TRUE).items():
        if isinstance(node, Read) and node.tensor is total.tensor:
            names = dict(zip(node.subscripts, total.subscripts, strict=True))
            is_bare = len(names) == len(total.subscripts) and all(isinstance(s, Index) for s in names)
            yield substitute(condition, {**anonymous(condition.free_indices), **names}) if is_bare else TRUE


def _masks(value: Expr, maps: Mapping[Tensor, Assign], depth: int) -> Iterator[Expr]:
    """The conditions under which the value reads its data."""
    for node, condition in reach([value], TRUE).items():
        if isinstance(node, Read) and len(node.free_indices) == len(value.free_indices):
            yield condition
            if depth and node.tensor in maps:
                yield from _masks(value_at(maps[node.tensor], node.subscripts), maps, depth - 1)


def _bounding(condition: Expr, some: tuple[Index, ...], others: tuple[Index, ...]) -> Triangle | None:
    """One that the condition implies, between an index of each group."""
    nodes = list(walk(condition))
    flags = [node for node in nodes if isinstance(node, Symbol) and is_flag(node)]
    for test in (node for node in nodes if is_call(node, "lt", "le", "gt", "ge")):
        lesser, greater = test.children if is_call(test, "lt", "le") else reversed(test.children)
        if not (lesser.kind is greater.kind is Kind.INDEX):
            continue
        slack = greater - lesser - int(is_call(test, "lt", "gt"))
        sides = (
            [(test, slack), (negation(test), Const(-1) - slack)] if _is_diagonal(slack, some, others) else []
        )
        for (outcome, own), flag in product(sides, [TRUE, *flags, *map(negation, flags)]):
            if implies(both(condition, flag), outcome):
                return Triangle(Polynomial.of(own).expr(), flag)
    return None


def _is_diagonal(slack: Expr, *groups: tuple[Index, ...]) -> bool:
    form = affine(slack)
    if not form or len(form.terms) != len(groups) or not is_plain_arithmetic(form.offset):
        return False
    has_each = all(any(index in group for index in form.terms) for group in groups)
    return has_each and all(step in (Const(1), Const(-1)) for step in form.terms.values())
