"""Other ways to walk a window.

A transposed window is a reduction over `r` that reads at `(i - r * d + low) / s`, as pooling's gradients do.
As written it tries every `r` for every `i`, though most do not divide.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

from ..ir.affine import affine
from ..ir.build import ONE, ZERO, all_of, conjuncts, is_call, product, select, total
from ..ir.kinds import Kind
from ..ir.nodes import (
    TRUE,
    Expr,
    Index,
    Read,
    Reduce,
    Role,
    Symbol,
    Tensor,
    call,
    reads,
    substitute,
    walk,
)
from ..ir.program import Assign, Scatter, Statement
from ..ir.simplify import simplify
from .access import domain, is_position_of, reduction_of
from .code import Names

Indices: TypeAlias = tuple[Index, ...]

_NOWHERE = -(2**60)  # an offset that stays negative when the other axes' are added


@dataclass(frozen=True)
class Axis:
    """`source == (position + low - tap * dilation) / stride`, which is inside `size`."""

    source: Expr
    position: Index
    tap: Index
    stride: Expr
    dilation: Expr
    low: Expr
    size: Expr

    @property
    def divides(self) -> Expr:
        return call("divisible", *self.source.children)

    def reached(self, source: Expr, tap: Expr) -> Expr:
        return simplify(source * self.stride + tap * self.dilation - self.low)


def transposed_axes(statement: Statement) -> list[Axis]:
    """An axis for each reduced index, or none at all."""
    reduction = reduction_of(statement)
    if reduction is None or reduction.op != "sum":
        return []
    guards, axes = conjuncts(reduction.where), []
    for source, size in (guard.children for guard in guards if is_call(guard, "inside")):
        if not is_call(source, "exact_div") or source.children[1].free_indices or size.free_indices:
            continue
        form = affine(source.children[0])
        positions = [index for index in source.free_indices if index in statement.indices]
        taps = [index for index in source.free_indices if index in reduction.indices]
        if (
            form
            and len(positions) == len(taps) == 1
            and form.terms.get(positions[0]) is ONE
            and taps[0] in form.terms
        ):
            dilation = simplify(-form.terms[taps[0]])
            axes.append(Axis(source, positions[0], taps[0], source.children[1], dilation, form.offset, size))
    is_whole = tuple(axis.tap for axis in axes) == reduction.indices and all(
        a.divides in guards for a in axes
    )
    return axes if is_whole and len({axis.position for axis in axes}) == len(axes) else []


def _terms(reduction: Reduce, axes: list[Axis], changes: dict[Expr, Expr]) -> tuple[Expr, Expr]:
    """The body and its condition under a change of variables that makes every division exact."""
    changes = changes | {axis.divides: TRUE for axis in axes}
    return substitute(reduction.body, changes), all_of(
        substitute(g, changes) for g in conjuncts(reduction.where)
    )


def by_phases(statement: Statement) -> Statement:
    """Visits only the taps that divide: one in each `stride`. It needs positive strides and no dilation."""
    axes, reduction = transposed_axes(statement), reduction_of(statement)
    assert reduction is not None
    changes: dict[Expr, Expr] = {}
    steps, in_window = [], []
    for axis in axes:
        padded = simplify(axis.position + axis.low)
        step = Index(
            f"{axis.tap.name}_step", call("floordiv", axis.tap.extent + axis.stride - 1, axis.stride)
        )
        changes[axis.source] = call("floordiv", padded, axis.stride) - step
        changes[axis.tap] = call("mod", padded, axis.stride) + step * axis.stride
        steps.append(step)
        is_tap = call("inside", changes[axis.tap], axis.tap.extent)
        if axis.position is statement.indices[-1]:
            # The same tests in forms that need no division in each lane.
            is_tap = call("or", call("eq", axis.tap.extent, axis.stride), is_tap)
            changes[call("inside", axis.source, axis.size)] = call(
                "inside", padded - step * axis.stride, axis.size * axis.stride
            )
        in_window.append(is_tap)
    body, where = _terms(reduction, axes, changes)
    return replace(statement, value=Reduce("sum", tuple(steps), body, all_of([*in_window, where])))


def _around(statement: Statement, axes: list[Axis]) -> tuple[Indices, Indices, Indices] | None:
    """If the window's axes are neighbours: the indices before them, one for each source, and those after."""
    positions = tuple(axis.position for axis in axes)
    start = statement.indices.index(positions[0]) if axes else 0
    leading, trailing = statement.indices[:start], statement.indices[start + len(axes) :]
    sources = tuple(_source_index(axis.size, axis.position) for axis in axes)
    is_whole = statement.indices == (*leading, *positions, *trailing)
    is_clear = set(sources).isdisjoint((*leading, *trailing))
    return (leading, sources, trailing) if leading and is_whole and is_clear else None


def by_taps(statement: Statement) -> Scatter | None:
    """Adds each source to every position of its window. Nothing is divided, and no tap is tried in vain."""
    axes, reduction = transposed_axes(statement), reduction_of(statement)
    if reduction is None or (found := _around(statement, axes)) is None or found[2]:
        return None
    leading, sources, _ = found
    changes: dict[Expr, Expr] = {}
    for axis, source in zip(axes, sources, strict=True):
        changes |= {axis.source: source, axis.position: axis.reached(source, axis.tap)}
        changes[call("inside", axis.source, axis.size)] = TRUE
    body, where = _terms(reduction, axes, changes)
    guards = [call("inside", changes[axis.position], axis.position.extent) for axis in axes]
    return Scatter(
        statement.target,
        (*leading, *(changes[axis.position] for axis in axes)),
        (*leading, *sources, *reduction.indices),
        body,
        all_of([*guards, where]),
        statement.when,
    )


def as_overlap_add(statement: Statement) -> Statement:
    """Frames that have their taps for a last axis are added where they lie, with vectors along the taps."""
    axes = transposed_axes(statement)
    ends = (read.subscripts[-2:] for read in reads(statement.value))
    has_frames = len(axes) == 1 and (axes[0].source, axes[0].tap) in ends and axes[0].dilation is ONE
    return (has_frames and by_taps(statement)) or statement


def as_scatter(statement: Statement, names: Names) -> list[Statement]:
    """If each source picks just one tap, as an argmax does, adds each source where it points.

    The statements before the scatter tabulate, for each axis, where a source's pick points.
    """
    axes, reduction = transposed_axes(statement), reduction_of(statement)
    if reduction is None or (found := _around(statement, axes)) is None:
        return []
    leading, sources, trailing = found
    taps = [axis.tap.extent for axis in axes]
    test = next(
        (
            t
            for t in conjuncts(reduction.where)
            if is_call(t, "eq") and is_position_of(t.children[1], reduction.indices)
        ),
        None,
    )
    if test is None or test.children[0].kind is not Kind.INDEX:
        return []
    changes: dict[Expr, Expr] = {axis.source: source for axis, source in zip(axes, sources, strict=True)}
    pick = substitute(test.children[0], changes)
    changes |= dict.fromkeys([test, *(call("inside", axis.source, axis.size) for axis in axes)], TRUE)
    body, where = _terms(reduction, axes, changes)
    if not {index for axis in axes for index in (axis.position, axis.tap)}.isdisjoint(
        walk(pick, body, where)
    ):
        return []

    number, tables = Index("pick", product(taps)), []
    for place, (axis, source) in enumerate(zip(axes, sources, strict=True)):
        tap = call("mod", call("floordiv", number, product(taps[place + 1 :])), axis.tap.extent)
        position = axis.reached(source, tap)
        is_valid = all_of([call("inside", position, axis.position.extent), call("ne", axis.stride, 0)])
        offset = product([position, *(later.position.extent for later in axes[place + 1 :])])
        table = Tensor(
            names.new(f"{axis.position.name}_offset"), Kind.INDEX, (axis.size, number.extent), Role.TEMPORARY
        )
        tables.append(Assign(table, (source, number), select(is_valid, offset, _NOWHERE), statement.when))
    offset = total(Read(table.target, (table.indices[0], pick)) for table in tables)
    guards = [call("inside", pick, number.extent), call("ge", offset, 0), where]
    subscripts = (*leading, *[ZERO] * (len(axes) - 1), offset, *trailing)
    return [
        *tables,
        Scatter(
            statement.target,
            subscripts,
            (*leading, *sources, *trailing),
            body,
            all_of(guards),
            statement.when,
        ),
    ]


def _source_index(size: Expr, position: Index) -> Index:
    return Index(size.name.lower() if isinstance(size, Symbol) else f"{position.name}_source", size)


def rows_first(statement: Statement, names: Names) -> list[Statement]:
    """Reduces over a window's other axes before its last, so that most terms come from whole, plain rows."""
    reduction = reduction_of(statement)
    if not reduction or reduction.op not in ("sum", "max", "min") or len(reduction.indices) < 2:
        return []
    *others, tap = reduction.indices
    sliding = {*statement.indices[-1:], tap}
    guards = conjuncts(reduction.where)
    edges = [g for g in guards if is_call(g, "inside") and set(g.children[0].free_indices) == sliding]
    if len(edges) != 1 or len(sliding) != 2 or reads(edges[0]) or edges[0].children[1].free_indices:
        return []
    source, size = edges[0].children
    if not (affine(source) or is_call(source, "exact_div")):
        return []  # by phases, there is about one term to each result
    column = _source_index(size, statement.indices[-1])
    last = [guard for guard in guards if sliding.issuperset(guard.free_indices) and not reads(guard)]
    body, where = (
        substitute(part, {source: column})
        for part in (reduction.body, all_of(guard for guard in guards if guard not in last))
    )
    if column in domain(statement) or not sliding.isdisjoint(walk(body, where)):
        return []
    indices = (*statement.indices[:-1], column)
    name, dims = names.new(f"{statement.target.name}_rows"), tuple(index.extent for index in indices)
    rows = Tensor(name, statement.target.kind, dims, Role.TEMPORARY)
    across = Reduce(reduction.op, (tap,), Read(rows, (*indices[:-1], source)), all_of(last))
    return [
        Assign(rows, indices, Reduce(reduction.op, tuple(others), body, where), statement.when),
        replace(statement, value=across),
    ]


def as_one_window(statement: Statement) -> tuple[Statement, list[Axis]] | None:
    """The statement for the case that a single window covers each axis exactly, as in global pooling."""
    reduction = reduction_of(statement)
    if reduction is None:
        return None
    if axes := transposed_axes(statement):
        changes: dict[Expr, Expr] = {axis.tap: axis.position for axis in axes}
        changes |= {axis.source: ZERO for axis in axes}
        changes |= {call("inside", axis.source, axis.size): TRUE for axis in axes}
        body, where = _terms(reduction, axes, changes)
        return replace(statement, value=select(where, body, 0)), axes
    if axes := _forward_axes(statement, reduction):
        whole = tuple(Index(axis.tap.name, axis.position.extent) for axis in axes)
        changes = {
            node: index for axis, index in zip(axes, whole, strict=True) for node in (axis.source, axis.tap)
        }
        changes |= {call("inside", axis.source, axis.position.extent): TRUE for axis in axes}
        body, where = _terms(reduction, [], changes)
        return replace(statement, value=Reduce(reduction.op, whole, body, where)), axes
    return None


def _forward_axes(statement: Statement, reduction: Reduce) -> list[Axis]:
    """The same facts of an ordinary window, in which `source` is the subscript."""
    axes = []
    for subscript, size in (
        guard.children for guard in conjuncts(reduction.where) if is_call(guard, "inside")
    ):
        form = affine(subscript)
        outputs = [index for index in subscript.free_indices if index in statement.indices]
        taps = [index for index in subscript.free_indices if index in reduction.indices]
        if form and len(form.terms) == 2 and len(outputs) == len(taps) == 1 and not size.free_indices:
            steps = (form.terms[outputs[0]], form.terms[taps[0]])
            axes.append(
                Axis(
                    subscript,
                    Index("position", size),
                    taps[0],
                    *steps,
                    simplify(-form.offset),
                    outputs[0].extent,
                )
            )
    return axes if tuple(axis.tap for axis in axes) == reduction.indices else []
