"""Passes that leave each value computed once, only if it is needed, and in a good place."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count

from ..ir.build import as_kind
from ..ir.cost import is_switch
from ..ir.logic import either, reach
from ..ir.nodes import FALSE, TRUE, Expr, Index, Read, Role, Tensor, rewrite
from ..ir.program import Assign, Program, Scatter, Statement
from ..ir.ranges import Facts
from .statements import (
    Names,
    canonical,
    is_map,
    is_temporary,
    loop_indices,
    replace_reads,
    simplified,
    tensors_read,
    transform,
    transform_bounds,
    with_indices,
    with_statements,
)

Reader = Callable[[tuple[Expr, ...]], Expr]


def simplify_statements(program: Program, facts: Facts | None = None) -> Program:
    return with_statements(program, (simplified(statement, facts) for statement in program.statements))


def _picking(tensor: Tensor, axes: Sequence[int]) -> Reader:
    return lambda subscripts: Read(tensor, tuple(subscripts[axis] for axis in axes))


def _with_axes(statement: Statement, axes: Sequence[int]) -> Statement:
    """The statement with just these axes in its target."""
    target = statement.target
    target = Tensor(target.name, target.kind, tuple(target.dims[axis] for axis in axes), target.role)
    if isinstance(statement, Scatter):
        return replace(
            statement, target=target, subscripts=tuple(statement.subscripts[axis] for axis in axes)
        )
    return replace(statement, target=target, indices=tuple(statement.indices[axis] for axis in axes))


def merge_temporaries(program: Program) -> Program:
    """Drops the axes that a temporary does not depend on, and each temporary that equals an earlier one."""
    readers: dict[Tensor, Reader] = {}
    known: dict[tuple[object, ...], tuple[Tensor, list[int]]] = {}
    statements: list[Statement] = []
    for statement in program.statements:
        statement = transform(statement, partial(replace_reads, replacements=readers))
        if isinstance(statement, Assign) and is_temporary(statement):
            original, used = statement.target, statement.value.free_indices
            axes = [axis for axis, index in enumerate(statement.indices) if index in used]
            statement = _with_axes(statement, axes)
            # Axes are compared in the order that the value mentions them, so a transposed twin is found too.
            mentioned = [statement.indices.index(index) for index in used]
            key = canonical(_with_axes(statement, mentioned))
            if key in known:
                twin, twin_mentioned = known[key]
                positions = [axes[mentioned[twin_mentioned.index(axis)]] for axis in range(len(axes))]
                readers[original] = _picking(twin, positions)
                continue
            known[key] = statement.target, mentioned
            if statement.target is not original:
                readers[original] = _picking(statement.target, axes)
        statements.append(statement)
    return with_statements(
        transform_bounds(program, partial(replace_reads, replacements=readers)), statements
    )


def demand(program: Program) -> Mapping[Tensor, Expr]:
    """The condition on flags under which each tensor is read. One that is never read is left out."""
    needed: dict[Tensor, Expr] = {}

    def note(exprs: Iterable[Expr], when: Expr) -> None:
        for node, condition in reach(exprs, when, flags_only=True).items():
            if isinstance(node, Read) and condition is not FALSE:
                needed[node.tensor] = either([needed.get(node.tensor, FALSE), condition])

    for bound in program.bounds or ():
        note([bound.guard, bound.where], TRUE)
    for statement in reversed(program.statements):
        note(
            statement.exprs,
            needed.get(statement.target, FALSE) if is_temporary(statement) else statement.when,
        )
    return needed


def keep_demanded(program: Program) -> Program:
    """Drops the temporaries that nothing reads, and runs the others only under the flags that read them."""
    needed = demand(program)
    statements = (
        replace(statement, when=needed.get(statement.target, FALSE)) if is_temporary(statement) else statement
        for statement in program.statements
    )
    kept = [statement for statement in statements if statement.when is not FALSE]
    dropped = {s.target for s in program.statements if is_temporary(s) and s.target not in needed}
    prune = partial(_without_arms_that_read, dropped)
    return with_statements(transform_bounds(program, prune), (transform(s, prune) for s in kept))


def _without_arms_that_read(dropped: set[Tensor], expr: Expr) -> Expr:
    """A switch can still name a dropped temporary, in an arm that the flags around it rule out."""

    def rule(node: Expr) -> Expr | None:
        if not is_switch(node) or dropped.isdisjoint(tensors_read(node)):
            return None
        _, if_true, if_false = node.children
        return as_kind(if_true if dropped.isdisjoint(tensors_read(if_true)) else if_false, node.kind)

    return expr if dropped.isdisjoint(tensors_read(expr)) else rewrite(expr, rule)


def follow_memory_order(program: Program) -> Program:
    """Orders each temporary's axes as in the input or output that has the most of them."""
    arguments = [statement.target for statement in program.statements]
    arguments += tensors_read(*program.exprs)
    layouts = [tensor.dims for tensor in arguments if tensor.role is not Role.TEMPORARY]
    readers: dict[Tensor, Reader] = {}
    statements: list[Statement] = []
    for statement in program.statements:
        statement = transform(statement, partial(replace_reads, replacements=readers))
        original = statement.target
        if is_temporary(statement) and layouts:
            axes = _axes_like(original.dims, max(layouts, key=lambda dims: len({*dims} & {*original.dims})))
            statement = _with_axes(statement, axes)
            readers[original] = _picking(statement.target, axes)
        statements.append(statement)
    return with_statements(program, statements)


def _axes_like(dims: Sequence[Expr], model: Sequence[Expr]) -> list[int]:
    """The axes that the model has take its order. The others stay where they are."""
    if tuple(dims) == tuple(model):
        return list(range(len(dims)))
    shared = sorted(
        (axis for axis, dim in enumerate(dims) if dim in model), key=lambda a: model.index(dims[a])
    )
    return [shared.pop(0) if dim in model else axis for axis, dim in enumerate(dims)]


def distinguish_indices(program: Program) -> Program:
    """Renames each index that a pass has named like a symbol, or like another index of its statement."""
    symbols = Names(program).symbols
    statements: list[Statement] = []
    for statement in program.statements:
        taken, renamed = {*symbols}, {}
        for index in loop_indices(statement):
            names = chain([index.name], (f"{index.name}_{number}" for number in count(2)))
            renamed[index] = Index(next(name for name in names if name not in taken), index.extent)
            taken.add(renamed[index].name)
        statements.append(with_indices(statement, renamed))
    return with_statements(program, statements)


def order_statements(program: Program) -> Program:
    """Runs each statement as late as it can, which brings together the reductions that may share a pass.

    Updates come last, so that whatever reads an old value has done so.
    """
    # How many reductions, itself included, lie on the longest way from a statement to an output.
    heights: dict[Tensor, int] = {}
    for statement in reversed(program.statements):
        height = heights.get(statement.target, 0)
        read_back = statement.target in heights
        heights[statement.target] = height = height + (read_back and not is_map(statement))
        for tensor in tensors_read(*statement.exprs):
            heights[tensor] = max(heights.get(tensor, 0), height)

    def stage(statement: Statement) -> tuple[int, bool, bool, bool]:
        role = statement.target.role
        return -heights[statement.target], role is Role.UPDATE, not is_map(statement), role is Role.OUTPUT

    return with_statements(program, sorted(program.statements, key=stage))
