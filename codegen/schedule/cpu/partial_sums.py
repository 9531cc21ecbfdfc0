"""Takes sums in two steps: over some of their indices first, and what is left of them after.

Two forms gain. In `x[n, s, g, c]`, a sum over `s` and `c` has only the few `c` to run vectors along, whereas
a sum over `s` alone has all of `(g, c)`. And sums of the same terms that keep different indices can share
a pass over memory, as far as they reduce the same ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ...ir.build import product
from ...ir.kinds import Kind
from ...ir.nodes import TRUE, Expr, Index, Read, Reduce, call, substitute
from ...ir.program import Assign, Program, Statement
from ...passes.lowering import finish
from ...passes.products import Product
from ...passes.statements import Names, element, temporary, transform, with_indices, with_statements
from ..access import ColumnSum, domain, main_access, memory_order, reads_of, reduced
from ..fusion import ancestors


def in_two_steps(program: Program, statements: Sequence[Statement]) -> tuple[Program, Expr] | None:
    """The program with some sums among these statements split, and how many terms their first step has."""
    sums = [statement for statement in statements if _is_plain_sum(statement)]
    for order in dict.fromkeys(map(memory_order, sums)):
        alike = [statement for statement in sums if memory_order(statement) == order]
        rows = tuple(index for index in order if all(index in reduced(each) for each in alike))
        users = [statement for statement in statements if set(domain(statement)) == set(order)]
        if rows and (changed := _down_rows(program, alike, users, rows)):
            return changed
        if rows and order[-len(rows) :] == rows and (apart := _kept_apart(program, alike)):
            return _split(program, apart, rows), product(index.extent for index in rows)
    return None


def _is_plain_sum(statement: Statement) -> bool:
    value = statement.value
    if not (isinstance(value, Reduce) and value.op == "sum" and value.kind is Kind.FLOAT):
        return False
    is_plain = all(isinstance(s, Index) for read in reads_of([statement]) for s in read.subscripts)
    return is_plain and main_access(statement).subscripts == memory_order(statement)


def _kept_apart(program: Program, sums: Sequence[Statement]) -> list[Statement]:
    """Those that could run beside another, but for the indices that they keep."""
    needs = ancestors(program.statements)
    return [
        first
        for first in sums
        if any(
            first.indices != second.indices
            and first.target not in needs[second.target]
            and second.target not in needs[first.target]
            for second in sums
        )
    ]


def _down_rows(
    program: Program, sums: Sequence[Statement], users: Sequence[Statement], common: tuple[Index, ...]
) -> tuple[Program, Expr] | None:
    """For a batch of rows whose columns come in groups, if the groups' results go back to every element."""
    order = memory_order(sums[0])
    match order:
        case (*batch, row, group, _) if batch and row in common:
            pass
        case _:
            return None
    is_grouped = any(each.indices == (*batch, group) for each in sums)
    is_normalised = any(not reduced(each) and each.indices == order for each in users)
    if not (is_grouped and is_normalised) or not all(map(partial(_suits_columns, order), reads_of(users))):
        return None
    changed = _split(program, sums, (row,), ColumnSum)
    return _in_columns(changed, order), row.extent


def _suits_columns(order: tuple[Index, ...], read: Read) -> bool:
    row, group, member = order[-3:]
    is_plain = all(isinstance(subscript, Index) for subscript in read.subscripts)
    is_whole = read.subscripts[-2:] == (group, member) or {group, member}.isdisjoint(read.subscripts)
    return is_plain and (is_whole or row not in read.subscripts)


def _split(
    program: Program, sums: Sequence[Statement], rows: tuple[Index, ...], form: type[Assign] = Assign
) -> Program:
    names, parts = Names(program), dict[Expr, Read]()
    factored = {s: Product.of(s.value.children[0]).partition(partial(_moves, rows)) for s in sums}
    moving = [inner for inner, _ in factored.values()]

    def steps(statement: Statement) -> Iterator[Statement]:
        value = statement.value
        if statement not in sums or not isinstance(value, Reduce) or set(value.indices) == set(rows):
            yield statement
            return
        # Sums that differ only in factors that are the same in every row have one first step.
        inner, outer = factored[statement]
        is_shared = moving.count(inner) > 1 and inner.factors
        first = Reduce("sum", rows, inner.expr() if is_shared else value.body, value.where)
        if first not in parts:
            indices = [index for index in memory_order(statement) if index not in rows]
            part = temporary(names.fresh(f"{statement.target.name}_part"), indices, first, statement.source)
            parts[first] = element(part)
            yield form(part.target, part.indices, first, source=part.source)
        term = (Product((parts[first],)) * outer).expr() if is_shared else parts[first]
        # A first step with no terms must not meet an infinite factor.
        counts = TRUE if term is parts[first] or value.where is TRUE else call("ne", parts[first], 0)
        rest = tuple(index for index in value.indices if index not in rows)
        yield replace(statement, value=Reduce("sum", rest, term, counts))

    return finish(with_statements(program, (new for old in program.statements for new in steps(old))))


def _moves(rows: tuple[Index, ...], factor: Expr) -> bool:
    return not set(rows).isdisjoint(factor.free_indices)


def _in_columns(program: Program, order: tuple[Index, ...]) -> Program:
    """Repeats what belongs to a group for each of its members, so that a row's columns become one loop."""
    *batch, _, group, member = order
    names, tables = Names(program), dict[Expr, Expr]()
    # Under indices of their own, small statements do not draw a large one into their loop over the batch.
    apart = {index: Index(names.fresh(f"each_{index.name}"), index.extent) for index in batch}

    def small(statement: Statement) -> Statement:
        return with_indices(statement, {index: apart.get(index, index) for index in domain(statement)})

    def steps(statement: Statement) -> Iterator[Statement]:
        if set(domain(statement)) != set(order):
            yield small(statement)
            return
        for read in reads_of([statement]):
            is_partial = read.subscripts[-2:] != (group, member) and {group, member} & {*read.subscripts}
            if is_partial and read not in tables:
                indices = [*(index for index in batch if index in read.subscripts), group, member]
                table = temporary(names.fresh(f"{read.tensor.name}_each"), indices, read, statement.source)
                tables[read] = element(table)
                yield small(table)
        yield transform(statement, partial(substitute, replacements=tables))

    return finish(with_statements(program, (new for old in program.statements for new in steps(old))))
