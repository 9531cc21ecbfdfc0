"""Sums whose condition picks one value of an index, as the gradient of a maximum or a segment sum does.

As written they try every value of that index. Going straight to the one that is picked saves a whole loop.
"""

from dataclasses import dataclass, replace

from ..ir.build import all_of, conjuncts, is_call, product
from ..ir.kinds import Kind
from ..ir.nodes import Expr, Index, Reduce, call, reads, substitute
from ..ir.program import Assign, Scatter, Statement
from .access import is_position_of, reduction_of


@dataclass(frozen=True)
class WideScatter(Scatter):
    """One that stands for a sum, and so keeps a long sum's accuracy by adding in float64."""


def by_selection(statement: Statement) -> Statement:
    reduction = reduction_of(statement)
    if reduction is None or reduction.op != "sum":
        return statement
    for test in conjuncts(reduction.where):
        for pick, wanted in (test.children, test.children[::-1]) if is_call(test, "eq") else ():
            picked = wanted.free_indices
            is_position = is_position_of(wanted, picked)
            if (
                is_position
                and _is_choice(pick, picked)
                and (found := _selected(statement, test, pick, picked))
            ):
                return found
    return statement


def _is_choice(pick: Expr, picked: tuple[Index, ...]) -> bool:
    return (
        pick.kind in (Kind.INDEX, Kind.INT)
        and bool(reads(pick))
        and set(picked).isdisjoint(pick.free_indices)
    )


def _selected(statement: Statement, test: Expr, pick: Expr, picked: tuple[Index, ...]) -> Statement | None:
    reduction = reduction_of(statement)
    assert reduction is not None
    pick, sizes = pick if pick.kind is Kind.INDEX else call("to_index", pick), [i.extent for i in picked]
    values: dict[Expr, Expr] = {}
    for place, index in enumerate(picked):
        value = call("floordiv", pick, product(sizes[place + 1 :])) if sizes[place + 1 :] else pick
        values[index] = call("mod", value, index.extent) if place else value
    others = (substitute(guard, values) for guard in conjuncts(reduction.where) if guard is not test)
    body, where = substitute(reduction.body, values), all_of([call("inside", pick, product(sizes)), *others])
    rest = tuple(index for index in reduction.indices if index not in picked)
    if set(picked) <= set(reduction.indices) and not rest:
        return Assign(statement.target, statement.indices, call("where", where, body, 0), statement.when)
    if set(picked) <= set(reduction.indices):
        return replace(statement, value=Reduce("sum", rest, body, where))
    if rest != reduction.indices or set(rest).isdisjoint(pick.free_indices) or body.kind is not Kind.FLOAT:
        return None
    # The picks are read in the order of their memory.
    loops = (*(index for index in statement.indices if index not in picked), *rest)
    ordered = (*pick.free_indices, *(index for index in loops if index not in pick.free_indices))
    subscripts = tuple(values.get(index, index) for index in statement.indices)
    return WideScatter(statement.target, subscripts, ordered, body, where, statement.when)
