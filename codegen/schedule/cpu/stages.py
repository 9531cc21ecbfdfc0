"""From a program in normal form to the steps of its CPU schedule."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from ... import passes
from ...ir.affine import split
from ...ir.cost import cost
from ...ir.functions import FUNCTIONS
from ...ir.kinds import Kind
from ...ir.nodes import Const, Expr, Index, Role
from ...ir.program import Assign, Program, Scatter, Statement
from ..access import (
    is_read_once_per_element,
    main_access,
    private_prefix,
    reduced,
    window_indices,
)
from ..axes import merge_axes
from ..fusion import Group, fuse
from ..python import python
from ..stage import Context, Option, Schedule
from .centring import joined, split_by_flags
from .columns import column_stages
from .contract import carve
from .copies import copy_stage
from .cycles import in_cycles
from .fourier import with_plain_signals
from .fused import fused_stage
from .nests import lane_index
from .overwriting import overwrites
from .rounding import rounded_once
from .slabs import slab_line
from .turning import across_rows, transposition
from .variants import Variant, variants

_WIDE_WINDOW = 5  # from here on, a window fills enough of a vector to be worth running the lanes along it
_WORTH_A_TRIP = 2 * FUNCTIONS["exp"].cost  # to memory and back


def schedules(program: Program, groups: Collection[str] = ()) -> list[Schedule]:
    """`groups` names the symbols that count a bare group's elements."""
    return rounded_once(with_plain_signals(program), partial(_alternatives, groups=groups))


def _alternatives(program: Program, groups: Collection[str]) -> list[Schedule]:
    return [
        replace(_schedule(v), is_taken=v.is_taken, is_possible=v.is_possible, label=v.label)
        for v in variants(program, groups)
    ]


def _schedule(variant: Variant) -> Schedule:
    program = _without_needless_traffic(split_by_flags(variant.program))
    context = Context(program.statements)
    steps: list[Sequence[Option]] = []
    for _, run in groupby(carve(program), lambda unit: isinstance(unit, Statement)):
        units = list(run)
        steps += [[Option(unit)] for unit in units if not isinstance(unit, Statement)]
        groups = joined(fuse([unit for unit in units if isinstance(unit, Statement)], is_top=True))
        columns = column_stages(groups, context)
        for place, group in enumerate(groups):
            steps += [[Option(columns[place])]] if place in columns else _steps(group, context, variant)
    stored = [tensor for step in steps for tensor in step[0].stage.stored]
    allowances = slab_line(program.statements, stored)
    return Schedule(context, steps, allowances=allowances, overwrites=overwrites(context, steps))


def _without_needless_traffic(program: Program) -> Program:
    """Recomputes each large map that would otherwise go through memory, unless that would take longer."""
    context = Context(program.statements)

    crossing = [
        statement.target
        for group in fuse(program.statements, is_top=True)
        for statement in group.statements
        if isinstance(statement, Assign)
        and not reduced(statement)
        and statement.target.role is Role.TEMPORARY
        if len(statement.indices) > 1 and context.is_needed_outside(statement.target, group.statements)
        if is_read_once_per_element(statement, program.statements)
        if cost(statement.value, cheapest=True, load=0) < _WORTH_A_TRIP
    ]
    return passes.inline(program, crossing) if crossing else program


def _steps(group: Group, context: Context, variant: Variant) -> list[list[Option]]:
    first = group.statements[0]
    if isinstance(first, Scatter) and not private_prefix(first):
        scatter = [Option(fused_stage(group, context))]
        return (
            [scatter]
            if first.target.role is Role.UPDATE
            else [*_steps(_zeros(first), context, variant), scatter]
        )
    if len(group.statements) == 1 and (copy := copy_stage(first)):
        return [[Option(copy)]]
    group = merge_axes(group)
    if cycles := in_cycles(group):
        return [[Option(fused_stage(group, context, cycles=cycles))]]
    turned = []
    if variant.may_turn and (rows := across_rows(group, context)):
        turned = [Option(fused_stage(group, context, turning=rows[0]), rows[1], label="turned")]
    if turning := transposition(group, context):
        return [[*turned, Option(fused_stage(group, context, turning=turning))]]
    usual = Option(fused_stage(group, context))
    for statement in group.statements:
        if wide := _along_windows(group, context, statement):
            return [[*turned, wide, usual]]
    return [[*turned, usual]]


def _may_be_wide(size: Expr) -> bool:
    return not isinstance(size, Const) or size.value >= _WIDE_WINDOW


def _along_windows(group: Group, context: Context, statement: Statement) -> Option | None:
    """Across few or distant windows, vectors would be mostly empty or gathered: run along each."""
    across, along = lane_index(statement), lane_index(statement, along_windows=True)
    if not across or not along or along is across or along not in window_indices(statement):
        return None
    parts = split(main_access(statement).subscripts[-1], across)
    if parts is None or parts[0].free_indices or not _may_be_wide(along.extent):
        return None
    width, outputs, stride = map(python, (along.extent, across.extent, parts[0]))
    is_possible, is_sparse = f"{width} >= {_WIDE_WINDOW}", f"{width} > {outputs}"
    if _may_be_wide(parts[0]):
        is_sparse = f"({is_sparse} or {stride} >= {_WIDE_WINDOW})"
    stage = fused_stage(group, context, along_windows=True)
    return Option(stage, f"{is_possible} and {is_sparse}", is_possible, "wide")


def _zeros(scatter: Scatter) -> Group:
    target = scatter.target
    indices = tuple(Index(f"axis{axis}", dim) for axis, dim in enumerate(target.dims))
    zero = Const(0.0 if target.kind is Kind.FLOAT else 0)
    return Group(indices, [Assign(target, indices, zero, scatter.when)])
