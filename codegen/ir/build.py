"""Builders that fold what is plainly constant, and their inverses."""

from collections.abc import Iterable
from functools import reduce

from .kinds import Kind
from .nodes import FALSE, TRUE, Call, Const, Expr, ExprLike, Index, as_expr, call
from .work import spend

ZERO, ONE = Const(0), Const(1)


def is_call(expr: Expr, *functions: str) -> bool:
    return isinstance(expr, Call) and expr.function in functions


def is_number(expr: Expr, value: float) -> bool:
    return isinstance(expr, Const) and not isinstance(expr.value, bool) and expr.value == value


def _operands(function: str, exprs: Iterable[Expr]) -> list[Expr]:
    """The distinct operands of nested calls of `and` or `or`."""
    found: dict[Expr, bool] = {}
    pending = list(exprs)[::-1]
    while pending:
        node = pending.pop()
        if node not in found:
            found[node] = is_operand = not isinstance(node, Call) or node.function != function
            pending += () if is_operand else node.children[::-1]
    spend(len(found))
    return [node for node, is_operand in found.items() if is_operand]


def conjuncts(*conditions: Expr) -> list[Expr]:
    """The conditions that must all hold. There are none in `TRUE`."""
    return [operand for operand in _operands("and", conditions) if operand is not TRUE]


def disjuncts(*conditions: Expr) -> list[Expr]:
    return [operand for operand in _operands("or", conditions) if operand is not FALSE]


def negation(condition: Expr) -> Expr:
    match condition:
        case Const(value):
            return Const(not value)
        case Call("not", (operand,)):
            return operand
    return call("not", condition)


def _connect(function: str, operands: list[Expr], decisive: Expr) -> Expr:
    denied = [operand.children[0] for operand in operands if is_call(operand, "not")]
    if not {decisive, *denied}.isdisjoint(operands):
        return decisive
    return reduce(lambda a, b: Call(function, (a, b)), operands) if operands else negation(decisive)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return _connect("and", conjuncts(*conditions), FALSE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return _connect("or", disjuncts(*conditions), TRUE)


def select(condition: Expr, if_true: ExprLike, if_false: ExprLike) -> Expr:
    if_true, if_false = as_expr(if_true), as_expr(if_false)
    if condition is TRUE or if_true is if_false:
        return if_true
    return if_false if condition is FALSE else call("where", condition, if_true, if_false)


def product(factors: Iterable[Expr]) -> Expr:
    kept = [factor for factor in factors if factor is not ONE]
    return reduce(Expr.__mul__, kept) if kept else ONE


def total(terms: Iterable[Expr]) -> Expr:
    kept = [term for term in terms if term is not ZERO]
    return reduce(Expr.__add__, kept) if kept else ZERO


def row_major(positions: Iterable[Expr], sizes: Iterable[Expr]) -> Expr:
    """The flat position, in Horner form."""
    offset: Expr = ZERO
    for position, size in zip(positions, sizes, strict=True):
        offset = position if offset is ZERO else total([product([offset, size]), position])
    return offset


def as_kind(expr: Expr, kind: Kind) -> Expr:
    """The expression cast to a float or an index. No cast leads to any other kind."""
    if expr.kind is kind or kind not in (Kind.FLOAT, Kind.INDEX) or expr.kind is Kind.COMPLEX:
        return expr
    if isinstance(expr, Const) and expr.kind < kind:
        return Const(float(expr.value) if kind is Kind.FLOAT else int(expr.value))
    return call("to_float" if kind is Kind.FLOAT else "to_index", expr)


def nonempty(indices: Iterable[Index]) -> Expr:
    return all_of(call("gt", index.extent, 0) for index in indices)
