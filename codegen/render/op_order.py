"""Finds the ops whose math does not care in what order the axes of their bare groups come."""

from ..ir.build import is_call
from ..ir.nodes import Expr, Index, Read, Reduce, walk
from ..ir.program import Assign, Statement
from ..schedule.access import written
from ..spec.model import Instance
from .op_facts import bare_groups, step_exprs


def allows_any_order(instance: Instance) -> bool:
    """Whether the bare groups act as one unordered set of positions.

    Then a call on a transposed view can sort its axes by stride, and deal them among the groups afresh.
    """
    groups = bare_groups(instance)
    grouped = [o.axes for o in (*instance.inputs, *instance.outputs) if any(axis.group for axis in o.axes)]
    if not groups or any(axes != grouped[0] for axes in grouped):
        return False
    exprs = [*instance.program.exprs, *(e for step in instance.steps for e in step_exprs(step))]
    statements = instance.program.statements
    return _use_only_total_size(exprs, groups) and all(_moves_as_one(s, groups) for s in statements)


def _use_only_total_size(roots: list[Expr], groups: list[Expr]) -> bool:
    """Whether the groups' sizes appear only in products of them all."""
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
            powers[node] = tuple(int(node is group) for group in groups)
            ends += node.children
    return all(len(set(powers[node])) == 1 for node in ends)


def _moves_as_one(statement: Statement, groups: list[Expr]) -> bool:
    """Whether the statement has one index for each group, and uses them together, as subscripts."""
    values = statement.exprs if isinstance(statement, Assign) else (statement.value, statement.where)
    nodes = list(walk(written(statement), *values))
    indices = {node for node in nodes if isinstance(node, Index) and node.extent in groups}
    for node in nodes:
        if isinstance(node, Read):
            pairs = list(zip(node.subscripts, node.tensor.dims, strict=True))
            used = [subscript for subscript, dim in pairs if dim in groups or subscript in indices]
            is_bare = all(isinstance(s, Index) and s.extent is dim for s, dim in pairs if s in used)
            if used and not (is_bare and len(set(used)) == len(used) == len(groups)):
                return False
        elif not indices.isdisjoint(node.children):
            return False
        elif isinstance(node, Reduce) and not indices.isdisjoint(node.indices):
            is_whole = indices.issubset(node.indices)
            if not is_whole or node.op in ("argmax", "argmin"):
                return False
    return len(indices) in (0, len(groups)) and indices.isdisjoint(values)
