"""Finds the arguments whose first axis counts samples that an instance's math keeps apart."""

from ..ir.nodes import Expr, Index, Read, Reduce, Symbol, Tensor, walk
from ..ir.program import Assign, Statement
from ..schedule.access import written
from ..spec.model import Instance
from .op_facts import step_exprs


def separate_samples(instance: Instance) -> tuple[str, ...]:
    """See `Instance.samples` in the runtime. The first output says which dimension counts them."""
    first = instance.outputs[0].axes[:1] if instance.outputs and not instance.updates else ()
    if not first or len(first[0].factors) != 1 or not isinstance(count := first[0].factors[0], Symbol):
        return ()
    operands = [o for o in (*instance.inputs, *instance.outputs) if count in walk(*o.tensor.dims)]
    if any(o.axes[:1] != first or count in walk(*o.tensor.dims[1:]) for o in operands):
        return ()
    if count in walk(*(expr for step in instance.steps for expr in step_exprs(step))):
        return ()

    separate = {operand.tensor for operand in instance.inputs if operand in operands}
    shared = {operand.tensor for operand in instance.inputs} - separate  # the same for all samples
    for statement in instance.program.statements:
        if _is_shared(statement, count, shared):
            shared.add(statement.target)
        elif _is_separate(statement, count, separate, shared):
            separate.add(statement.target)
    has_output = any(output.tensor in separate for output in instance.outputs)
    return tuple(operand.name for operand in operands if has_output and operand.tensor in separate)


def _is_shared(statement: Statement, count: Expr, shared: set[Tensor]) -> bool:
    nodes = list(walk(*statement.exprs))
    indices = [*statement.indices, *_indices(nodes)]
    sizes = walk(*nodes, *statement.target.dims, *(index.extent for index in indices))
    return count not in sizes and all(node.tensor in shared for node in nodes if isinstance(node, Read))


def _is_separate(statement: Statement, count: Expr, separate: set[Tensor], shared: set[Tensor]) -> bool:
    """Whether one index runs over the samples, and does nothing but subscript their axis in each tensor."""
    target = written(statement)
    values = statement.exprs if isinstance(statement, Assign) else (statement.value, statement.where)
    nodes = list(walk(target, *values))
    indices = {index for index in (*statement.indices, *_indices(nodes)) if count in walk(index.extent)}
    if len(indices) != 1 or count in nodes or not indices.isdisjoint(values):
        return False
    (sample,) = indices
    for node in nodes:
        if isinstance(node, Read) and node.tensor not in shared:
            pairs = zip(node.subscripts, node.tensor.dims, strict=True)
            used = [(subscript, dim) for subscript, dim in pairs if subscript is sample or count in walk(dim)]
            if used != [(sample, count)] or not (node is target or node.tensor in separate):
                return False
        elif sample in node.children or (isinstance(node, Reduce) and sample in node.indices):
            return False
    return sample.extent is count


def _indices(nodes: list[Expr]) -> list[Index]:
    reduced = [index for node in nodes if isinstance(node, Reduce) for index in node.indices]
    return [*reduced, *(node for node in nodes if isinstance(node, Index))]
