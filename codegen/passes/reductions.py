"""Makes each reduction a statement of its own, and leaves outputs and updates write-only."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from ..ir.build import as_kind, product, select
from ..ir.kinds import Kind
from ..ir.nodes import Const, Expr, Read, Reduce, Role, Tensor, rewrite
from ..ir.program import Assign, Program, Scatter, Statement
from .statements import (
    Names,
    element,
    indices_over,
    is_temporary,
    replace_reads,
    temporary,
    tensors_read,
    transform,
    transform_bounds,
    with_statements,
)


def count_terms(reduction: Reduce) -> Expr:
    """How many terms it has, as a float. Only the indices that its condition tests are looped over."""
    tested = tuple(index for index in reduction.indices if index in reduction.where.free_indices)
    others = as_kind(product(index.extent for index in reduction.indices if index not in tested), Kind.FLOAT)
    if not tested:
        return select(reduction.where, others, 0.0)
    counted = Reduce("sum", tested, Const(1.0), reduction.where)
    return counted if others is Const(1.0) else counted * others


def _expand_mean(node: Expr) -> Expr | None:
    if isinstance(node, Reduce) and node.op == "mean":
        return Reduce("sum", node.indices, as_kind(node.body, node.kind), node.where) / count_terms(node)
    return None


def extract_reductions(program: Program) -> Program:
    """Afterwards a reduction is the whole value of a temporary, and `mean` is a sum over a count."""
    names = Names(program)
    return with_statements(
        program, (s for statement in program.statements for s in _extract(statement, names))
    )


def _extract(statement: Statement, names: Names) -> list[Statement]:
    extracted: dict[Expr, Assign] = {}
    statement = transform(statement, partial(rewrite, rule=_expand_mean))
    in_place = isinstance(statement, Assign) and is_temporary(statement)
    whole = statement.value if in_place and statement.value.kind is statement.target.kind else None

    def rule(node: Expr) -> Expr | None:
        if not isinstance(node, Reduce):
            return None
        if node not in extracted:
            role = "count" if node.op == "sum" and node.body is Const(1.0) else node.op
            indices = [
                i for i in dict.fromkeys(statement.indices + node.free_indices) if i in node.free_indices
            ]
            owner = statement.target.name
            name = names.fresh(f"{owner}_{'found' if owner == role else role}")
            extracted[node] = temporary(name, indices, node, statement.source)
        return element(extracted[node])

    def extract(expr: Expr) -> Expr:
        if expr is whole:
            return expr.with_children(tuple(rewrite(child, rule) for child in expr.children))
        return rewrite(expr, rule)

    statement = transform(statement, extract)
    return [*extracted.values(), statement]


def detach_outputs(program: Program) -> Program:
    """An output that is read back becomes a temporary and a copy, so that readers see it unrounded."""
    names, read_back = Names(program), _read_back(program)
    readers: dict[Tensor, Callable[[tuple[Expr, ...]], Expr]] = {}
    redirect = partial(replace_reads, replacements=readers)
    statements: list[Statement] = []
    for statement in program.statements:
        statement = transform(statement, redirect)
        target = statement.target
        if isinstance(statement, Assign) and not is_temporary(statement) and target in read_back:
            from_integers = target.kind is Kind.INT and statement.value.kind is not Kind.INT
            value = as_kind(statement.value, Kind.INDEX if from_integers else target.kind)
            holder = temporary(
                names.fresh(f"{target.name}_value"), statement.indices, value, statement.source
            )
            readers[target] = partial(Read, holder.target)
            statements.append(holder)
            statement = replace(statement, value=element(holder))
        statements.append(statement)
    return with_statements(transform_bounds(program, redirect), statements)


def _read_back(program: Program) -> set[Tensor]:
    checked = (expr for bound in program.bounds or () for expr in (bound.guard, bound.where))
    return set(tensors_read(*program.exprs, *checked))


def scatter_aside(program: Program, *, integers: bool) -> Program:
    """An update that is scattered into, then read back, becomes its old value plus a scattered temporary.

    Readers then see it unrounded. Integers have no rounding to avoid, so they move only on request.
    """
    return move_scatters(program, {t for t in _read_back(program) if integers or t.kind is not Kind.INT})


def move_scatters(program: Program, moved: Collection[Tensor]) -> Program:
    """Makes each of these updates its old value plus a scattered temporary."""
    names = Names(program, (s.old.name for s in program.statements if isinstance(s, Scatter) and s.old))
    statements: list[Statement] = []
    for statement in program.statements:
        target = statement.target
        if isinstance(statement, Scatter) and statement.old and target in moved:
            kind, indices = Kind.INDEX if target.kind is Kind.INT else target.kind, indices_over(target.dims)
            change = Tensor(names.fresh(f"{target.name}_change"), kind, target.dims, Role.TEMPORARY)
            statements.append(
                replace(statement, target=change, value=as_kind(statement.value, kind), old=None)
            )
            new_value = as_kind(Read(statement.old, indices), kind) + Read(change, indices)
            statement = Assign(target, indices, new_value, source=statement.source)
        statements.append(statement)
    return with_statements(program, statements)
