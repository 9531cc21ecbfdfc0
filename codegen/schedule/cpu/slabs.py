"""Finds the batch: an axis whose rows have nothing to do with each other, so that a few can go at a time."""

from collections.abc import Sequence

from ...ir.nodes import Expr, Index, Read, Role, Symbol, Tensor, rewrite, walk
from ...ir.program import Statement
from ..access import domain, kept, reads_of, written


def slab_line(statements: Sequence[Statement], stored: Sequence[Tensor]) -> list[str]:
    """The schedule's line that allows slabs, if a temporary that goes through memory grows with a batch."""
    temporaries = [t for t in dict.fromkeys(stored) if t.role is Role.TEMPORARY and len(t.dims) > 1]
    accesses = [*map(written, statements), *reads_of(statements)]
    for temporary in temporaries:
        declared = next(a.tensor for a in accesses if a.tensor.name == temporary.name)
        size = declared.dims[0]
        if isinstance(size, Symbol) and all(_keeps_rows_apart(s, size) for s in statements):
            names = {tensor.name for tensor in stored}
            batched = [
                access.tensor.name
                for access in accesses
                if access.tensor.dims[:1] == (size,)
                if access.tensor.role is not Role.TEMPORARY or access.tensor.name in names
            ]
            return [f'plan.allow_slabs("{size.name}", {", ".join(dict.fromkeys(batched))})']
    return []


def _keeps_rows_apart(statement: Statement, size: Symbol) -> bool:
    """Whether the size and its index appear only as the first axis of tensors, and the target has it."""
    row = next(iter(kept(statement)), None)
    row = row if row and row.extent is size else None
    if row is None and statement.target.role is not Role.TEMPORARY:
        return False  # each slab would write the caller's array again

    def without_row(node: Expr) -> Expr | None:
        if isinstance(node, Read) and node.subscripts[:1] == (row,) and node.tensor.dims[0] is size:
            tensor = node.tensor
            return Read(Tensor(tensor.name, tensor.kind, tensor.dims[1:], tensor.role), node.subscripts[1:])
        return None

    nodes = list(walk(*(rewrite(expr, without_row) for expr in (written(statement), *statement.exprs))))
    sizes = [index.extent for index in domain(statement) if index is not row]
    sizes += [dim for node in nodes if isinstance(node, Read) for dim in node.tensor.dims]
    return not any(
        node is size or (isinstance(node, Index) and node is row) for node in (*nodes, *walk(*sizes))
    )
