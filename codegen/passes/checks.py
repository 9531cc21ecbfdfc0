"""Turns the accesses that no guard protects into small programs that look for a violation."""

from collections.abc import Callable
from functools import partial

from ..ir.build import ZERO, all_of, any_of, conjuncts, negation, nonempty, select
from ..ir.kinds import Kind
from ..ir.logic import either
from ..ir.nodes import FALSE, Call, Const, Expr, Reduce, Role, Symbol, Tensor, call, depth, reads, walk
from ..ir.program import Assign, Bound, Program
from ..ir.ranges import Facts, extremes
from ..ir.simplify import simplify
from .inlining import DEEPEST
from .lowered import Check
from .statements import Names, is_map, is_temporary, replace_reads, tensors_read, value_at


def make_checks(program: Program, normalize: Callable[[Program], Program]) -> tuple[Check, ...]:
    """The program has explicit guards, and reads none of its outputs."""
    # One check serves all the accesses that have the same guard.
    alike: dict[tuple[Expr, Tensor], list[Bound]] = {}
    for bound in program.bounds or ():
        alike.setdefault((simplify(bound.guard), bound.tensor), []).append(bound)
    return tuple(_check(bounds, program, normalize) for bounds in alike.values())


def _check(bounds: list[Bound], program: Program, normalize: Callable[[Program], Program]) -> Check:
    bound = bounds[0]
    guard, (subscript, limit) = bound.guard, bound.guard.args
    involved = dict.fromkeys(i for each in bounds for i in (*guard.free_indices, *each.where.free_indices))
    # An index that the access does not depend on needs no loop: it is enough that its loop would run.
    happens = either(
        all_of([nonempty(i for i in each.indices if i not in involved), each.where]) for each in bounds
    )
    fails = all_of([happens, negation(guard)])

    names = Names(program)
    violated, example = (
        Tensor(names.fresh(name), Kind.INDEX, (), Role.OUTPUT) for name in ("violated", "subscript")
    )
    values = [select(fails, 1, 0), subscript]
    if involved:
        values = [Reduce("sum", (*involved,), Const(1), fails), Reduce("max", (*involved,), subscript, fails)]
    statements = [*filter(is_temporary, program.statements)]
    statements += [
        Assign(t, (), v, source=bound.source) for t, v in zip((violated, example), values, strict=True)
    ]
    search = normalize(Program(tuple(statements), ()))

    inputs = [t for t in tensors_read(subscript, *search.exprs) if t.role is not Role.TEMPORARY]
    floats = any(isinstance(node, Symbol) and node.kind is Kind.FLOAT for node in walk(*search.exprs))
    from_elements = any(t.role is not Role.TEMPORARY for t in _sources(subscript, program))
    return Check(
        search,
        violated,
        example,
        bound.tensor.dims[bound.axis],
        bound.text,
        index_tensors=tuple(inputs) if from_elements else (),
        divisor=limit if guard.function == "divisible" else None,
        safe_if=simplify(any_of([negation(_known_early(happens)), _always_inside(guard, program)])),
        per_call=bool(inputs) or floats,
    )


def _sources(expr: Expr, program: Program) -> set[Tensor]:
    """Every tensor that the value is computed from."""
    found = set(tensors_read(expr))
    for statement in reversed(program.statements):
        if statement.target in found:
            found.update(tensors_read(*statement.exprs))
    return found


def _known_early(condition: Expr) -> Expr:
    """The part of the condition that a plan decides."""
    return all_of(
        part
        for part in conjuncts(condition)
        if not part.free_indices and not reads(part) and all(node.kind <= Kind.INDEX for node in walk(part))
    )


def _always_inside(guard: Call, program: Program) -> Expr:
    subscript, size = guard.args
    if guard.function != "inside":
        return FALSE
    for statement in reversed(program.statements):
        if isinstance(statement, Assign) and is_map(statement) and depth(subscript) <= DEEPEST:
            subscript = replace_reads(subscript, {statement.target: partial(value_at, statement)})
    subscript, has_elements = simplify(subscript), call("gt", size, ZERO)
    if Facts().given([has_elements]).inside(subscript, size):
        return has_elements
    ends = extremes(subscript)
    return FALSE if ends is None else all_of([call("ge", ends[0], ZERO), call("lt", ends[1], size)])
