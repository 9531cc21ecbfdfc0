"""Rewrites of a whole program that suit some sizes and attributes, with the conditions for each."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...ir.affine import split
from ...ir.build import ONE, ZERO, is_call, product
from ...ir.nodes import Const, Expr, Symbol, Tensor, call
from ...ir.program import Assign, Program, Scatter, Statement
from ...ir.simplify import simplify
from ..access import domain, is_column_reduction, reads_of, reduced, written
from ..axes import assuming, merge_axes, without_axis
from ..code import Names
from ..fusion import Group, fuse
from ..python import python
from ..selections import by_selection
from ..stage import Context
from ..windows import as_one_window, as_overlap_add, as_scatter, by_phases, by_taps, transposed_axes
from .contract import carve
from .copies import copy_stage
from .rounding import into_outputs
from .turning import across_rows

# From this width on, a window fills enough of a vector to be worth running the lanes along it.
WIDE_WINDOW = 5
_MOST_PHASE_TAPS = 3  # for each position, on average
_MOST_TRIED_TAPS = 16  # past that, a vector for each tap costs more than a scalar for the one that is picked
_MOST_TAPS = 8  # of a scatter along each axis, whose sums are not blocked


@dataclass(frozen=True)
class Variant:
    """The conditions are Python. The first of a program's variants that may be taken is."""

    program: Program
    label: str = ""
    is_taken: str = ""
    is_possible: str = ""  # depends on no size, so that all that is possible is compiled by the first call
    is_turned: bool = False  # whether its scatters always run across rows
    may_turn: bool = True


def variants(program: Program, groups: Collection[str]) -> list[Variant]:
    if all(map(copy_stage, program.statements)):
        return [Variant(program)]
    names = Names(program.statements)
    program = replace(program, statements=tuple(as_overlap_add(by_selection(s)) for s in program.statements))
    # With vectors along a transposed window most lanes idle: one scalar addition a source is less work.
    scatters = {statement: as_scatter(statement, names) for statement in _uncarved(program)}
    tapped = _by_taps(program, picks_one_tap=any(scatters.values()))
    program = _replaced(program, {s.target: new for s, new in scatters.items() if _has_lanes_in_window(s)})
    if flat := _without_trailing_group(program, groups):
        return flat
    # With vectors along channels no lane idles, so it is less work only if many taps reach a position.
    rest = {s: new for s, new in scatters.items() if new and not _has_lanes_in_window(s)}
    general = Variant(_replaced(program, {s.target: new for s, new in rest.items()}))
    others = [replace(v, may_turn=tapped is None) for v in (_by_phase(program, list(rest)), general) if v]
    return [*filter(None, [_whole_pixels(program), _one_window(program), tapped]), *others]


def _both(*conditions: str) -> str:
    return " and ".join(dict.fromkeys(filter(None, conditions)))


def _text(conditions: Iterable[Expr]) -> str | None:
    """None if one of them can never hold."""
    folded = list(map(simplify, conditions))
    if any(isinstance(condition, Const) and not condition.value for condition in folded):
        return None
    return _both(*(python(condition) for condition in folded if not isinstance(condition, Const))) or "True"


def _uncarved(program: Program) -> list[Statement]:
    return [unit for unit in carve(program) if isinstance(unit, Statement)]


def _replaced(program: Program, changes: Mapping[Tensor, Sequence[Statement]]) -> Program:
    statements = (new for old in program.statements for new in changes.get(old.target) or [old])
    return replace(program, statements=tuple(statements))


def _whole_pixels(program: Program) -> Variant | None:
    """For a map whose attributes may leave its last axis alone, so that it joins the one before."""
    match program.statements:
        case [Assign(indices=[*_, row, last]) as statement] if not reduced(statement):
            pass
        case _:
            return None
    values: dict[Expr, Expr] = {}
    for read in (read for read in reads_of([statement]) if len(read.subscripts) > 1):
        for index, subscript in zip((row, last), read.subscripts[-2:], strict=True):
            position, divisor = subscript.children if is_call(subscript, "exact_div") else (subscript, ONE)
            slope, shift = split(position, index) or (ONE, ZERO)
            values |= {slope: ONE, divisor: ONE}
        values |= {simplify(-shift): ZERO, shift: ZERO, read.tensor.dims[-1]: last.extent}
    extents = [index.extent for index in statement.indices]
    values = {s: value for s, value in values.items() if isinstance(s, Symbol) and s not in extents}
    changed = assuming([statement], values)
    merged = merge_axes(Group(statement.indices, changed))
    if not values or len(merged.loops) >= len(merge_axes(Group(statement.indices, [statement])).loops):
        return None
    is_possible = _text(call("eq", symbol, ONE) for symbol, value in values.items() if value is ONE)
    is_taken = _text(call("eq", *pair) for pair in values.items())
    changed_program = replace(program, statements=tuple(changed))
    return Variant(changed_program, "whole_pixels", is_taken or "", is_possible or "", may_turn=False)


def _one_window(program: Program) -> Variant | None:
    rewrites = [rewrite for statement in _uncarved(program) if (rewrite := as_one_window(statement))]
    axes = [axis for _, listed in rewrites for axis in listed]
    if not axes:
        return None
    possible = [
        call("ge", axes[-1].tap.extent, WIDE_WINDOW),
        *(call("eq", axis.dilation, 1) for axis in axes),
    ]
    possible += [call("ne", axis.stride, 0) for axis in axes]
    covers = [
        call("eq", *pair)
        for a in axes
        for pair in ((a.tap.extent, a.position.extent), (a.low, 0), (a.size, 1))
    ]
    is_possible, is_taken = _text(possible), _text([*possible, *covers])
    if is_possible is None or is_taken is None:
        return None
    changed = _replaced(program, {statement.target: [statement] for statement, _ in rewrites})
    return Variant(changed, "one_window", is_taken, is_possible, may_turn=False)


def _by_taps(program: Program, picks_one_tap: bool) -> Variant | None:
    """With lanes across rows, a transposed window is best run forwards again."""
    scatters = {s: scatter for s in _uncarved(program) if (scatter := by_taps(s))}
    changed = _replaced(program, {s.target: [scatter] for s, scatter in scatters.items()})
    if not scatters or len(_uncarved(changed)) < len(changed.statements):
        return None
    # A turned scatter sums in its tile, and rounds on the way out.
    changed, _ = into_outputs(changed, list(scatters.values()))
    groups = [merge_axes(group) for group in fuse(changed.statements, is_top=True)]
    context = Context(changed.statements)
    turnings = [across_rows(g, context) for g in groups if any(isinstance(s, Scatter) for s in g.statements)]
    axes = [axis for statement in scatters for axis in transposed_axes(statement)]
    conditions = [call("le", axis.tap.extent, _MOST_TAPS) for axis in axes]
    conditions += [call("ne", axis.stride, 0) for axis in axes]
    if picks_one_tap:
        conditions.append(call("le", product(axis.tap.extent for axis in axes), _MOST_TRIED_TAPS))
    is_possible = _text(conditions)
    if is_possible is None or None in turnings:
        return None
    is_taken = _both(is_possible, *(pays for _, pays in filter(None, turnings)))
    return Variant(changed, "by_taps", is_taken, is_possible, is_turned=True)


def _has_lanes_in_window(statement: Statement) -> bool:
    return any(axis.position is statement.indices[-1] for axis in transposed_axes(statement))


def _by_phase(program: Program, could_scatter: Sequence[Statement]) -> Variant | None:
    phased = [statement for statement in _uncarved(program) if transposed_axes(statement)]
    conditions = [condition for statement in phased for condition in _suits_phases(statement)]
    for axes in map(transposed_axes, could_scatter):
        taps, strides = product(axis.tap.extent for axis in axes), product(axis.stride for axis in axes)
        conditions.append(call("le", taps, _MOST_PHASE_TAPS * strides))
    suits = _text(conditions)
    if not phased or suits is None:
        return None
    return Variant(_replaced(program, {s.target: [by_phases(s)] for s in phased}), "by_phase", suits, suits)


def _suits_phases(statement: Statement) -> Iterator[Expr]:
    for axis in transposed_axes(statement):
        yield from (call("eq", axis.dilation, 1), call("gt", axis.stride, 0))
        if axis.position is statement.indices[-1]:
            yield call("le", axis.tap.extent, axis.stride)  # or else lanes would have different taps


def without_group(size: Symbol) -> str:
    """The label of the variant for an empty group of axes."""
    return f"no_{size.name.lower()}"


def _without_trailing_group(program: Program, groups: Collection[str]) -> list[Variant]:
    """With nothing in the innermost group, vectors must run along the axis before it."""
    accesses = [*map(written, program.statements), *reads_of(program.statements)]
    last_dims = [access.tensor.dims[-1] for access in accesses if len(access.tensor.dims) > 1]
    size = next((dim for dim in last_dims if isinstance(dim, Symbol) and dim.name in groups), None)
    if size is None:
        return []
    merged = [
        statement
        for group in fuse(program.statements, is_top=True)
        for statement in merge_axes(group).statements
    ]
    if not any(index.extent is size for statement in merged for index in domain(statement)):
        return []
    flat = replace(program, statements=tuple(without_axis(program.statements, size)))
    label, has_axes = without_group(size), f"plan.has_axes({size.name})"
    if any(map(is_column_reduction, flat.statements)):
        # Those kernels take long to compile, and turned rows serve axes of size 1 well enough.
        return [Variant(flat, label, f"not {has_axes}", f"not {has_axes}"), Variant(program)]
    return [Variant(flat, label, f"{size.name} == 1"), Variant(program, is_possible=has_axes)]
