"""Finds axes that a program treats as one: it cannot tell how their elements are dealt among them."""

from collections.abc import Iterable, Sequence

from ..ir.build import is_call
from ..ir.nodes import Expr, Index, Read, Reduce, walk
from ..ir.program import Assign, Statement
from .access import domain, reads_of, written


def act_as_one(sizes: Sequence[Expr], statements: Sequence[Statement], others: Iterable[Expr] = ()) -> bool:
    """Whether the axes of these sizes always go together, in the statements and in the other expressions."""
    extents = [index.extent for statement in statements for index in domain(statement)]
    extents += [
        dim for read in (*reads_of(statements), *map(written, statements)) for dim in read.tensor.dims
    ]
    exprs = [*(e for s in statements for e in s.exprs), *(e for e in extents if e not in sizes), *others]
    return _use_only_total_size(exprs, sizes) and all(_moves_as_one(s, sizes) for s in statements)


def _use_only_total_size(roots: list[Expr], sizes: Sequence[Expr]) -> bool:
    """Whether the sizes appear only in products of them all."""
    powers: dict[Expr, tuple[int, ...]] = {}
    ends = list(roots)
    for node in walk(*roots):
        if is_call(node, "mul", "div", "to_float"):
            signs = (1, -1 if is_call(node, "div") else 1)
            signed = [
                [sign * p for p in powers[arg]] for sign, arg in zip(signs, node.children, strict=False)
            ]
            powers[node] = tuple(map(sum, zip(*signed, strict=True)))
        else:
            powers[node] = tuple(int(node is size) for size in sizes)
            ends += node.children
    return all(len(set(powers[node])) == 1 for node in ends)


def _moves_as_one(statement: Statement, sizes: Sequence[Expr]) -> bool:
    """Whether the statement has one index for each size, and uses them together, as subscripts."""
    values = statement.exprs if isinstance(statement, Assign) else (statement.value, statement.where)
    nodes = list(walk(written(statement), *values))
    indices = {node for node in nodes if isinstance(node, Index) and node.extent in sizes}
    for node in nodes:
        if isinstance(node, Read):
            pairs = list(zip(node.subscripts, node.tensor.dims, strict=True))
            used = [subscript for subscript, dim in pairs if dim in sizes or subscript in indices]
            is_bare = all(isinstance(s, Index) and s.extent is dim for s, dim in pairs if s in used)
            if used and not (is_bare and len(set(used)) == len(used) == len(sizes)):
                return False
        elif not indices.isdisjoint(node.children):
            return False
        elif isinstance(node, Reduce) and not indices.isdisjoint(node.indices):
            is_whole = indices.issubset(node.indices)
            if not is_whole or node.op in ("argmax", "argmin"):
                return False
    return len(indices) in (0, len(sizes)) and indices.isdisjoint(values)
