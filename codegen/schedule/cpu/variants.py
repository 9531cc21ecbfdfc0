"""Rewrites of a whole program that suit some sizes and attributes, with the conditions for each."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...ir.affine import split
from ...ir.build import ONE, ZERO, is_call
from ...ir.nodes import Const, Expr, Symbol, Tensor, call
from ...ir.program import Assign, Program, Statement
from ...ir.simplify import simplify
from ..access import domain, is_column_reduction, reads_of, reduced, written
from ..axes import assuming, merge_axes, without_axis
from ..code import Names
from ..fusion import Group, fuse
from ..python import python
from ..selections import by_selection
from ..windows import as_overlap_add, by_phases, transposed_axes, with_terms_stored
from .contract import carve
from .copies import copy_stage
from .partial_sums import in_two_steps

_FEWEST_FIRST_TERMS = 16  # of a sum in two steps; with fewer, the partial sums outweigh the data


@dataclass(frozen=True)
class Variant:
    """The conditions are Python. The first of a program's variants that may be taken is."""

    program: Program
    label: str = ""
    is_taken: str = ""
    is_possible: str = ""  # depends on no size, so that all that is possible is compiled by the first call
    may_turn: bool = True


def variants(program: Program, groups: Collection[str]) -> list[Variant]:
    return [each for variant in _by_shapes(program, groups) for each in (*_in_two_steps(variant), variant)]


def _in_two_steps(variant: Variant) -> list[Variant]:
    if (found := in_two_steps(variant.program, _uncarved(variant.program))) is None:
        return []
    program, terms = found
    is_taken = _both(variant.is_taken, f"{python(terms)} >= {_FEWEST_FIRST_TERMS}")
    label = "_".join(filter(None, [variant.label, "two_steps"]))
    return [replace(variant, program=program, label=label, is_taken=is_taken, may_turn=False)]


def _by_shapes(program: Program, groups: Collection[str]) -> list[Variant]:
    if all(map(copy_stage, program.statements)):
        return [Variant(program)]
    names = Names(program.statements)
    program = replace(program, statements=tuple(as_overlap_add(by_selection(s)) for s in program.statements))
    program = _replaced(program, {s.target: with_terms_stored(s, names) for s in _uncarved(program)})
    if flat := _without_trailing_group(program, groups):
        return flat
    return [*filter(None, [_whole_pixels(program), _by_phase(program)]), Variant(program)]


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


def _by_phase(program: Program) -> Variant | None:
    phased = [statement for statement in _uncarved(program) if transposed_axes(statement)]
    conditions = [condition for statement in phased for condition in _suits_phases(statement)]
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
