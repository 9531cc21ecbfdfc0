"""Gives reads outside a tensor their meaning, as explicit conditions.

This comes before any other pass, since a rewrite could drop the read that decides which terms exist.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..ir.build import all_of, any_of, as_kind, is_call, negation, select
from ..ir.kinds import Kind
from ..ir.logic import both, implies, reach
from ..ir.nodes import FALSE, TRUE, Call, Expr, Index, Read, Reduce, reads, walk
from ..ir.printing import Printer
from ..ir.program import Bound, Program, Scatter, Statement
from ..ir.simplify import simplify
from .statements import transform


def make_guards_explicit(program: Program) -> Program:
    """Reductions leave out the terms that read outside, `fill` becomes `where`, and the rest are bounds."""
    if program.bounds is not None:
        return program
    statements = tuple(transform(statement, guarded) for statement in program.statements)
    return Program(statements, tuple(bound for statement in statements for bound in _bounds(statement)))


def axis_guards(read: Read) -> list[tuple[int, Call]]:
    """The guard of each axis whose subscript is not plainly inside it."""
    guards = (Call("inside", pair) for pair in zip(read.subscripts, read.tensor.dims, strict=True))
    return [(axis, guard) for axis, guard in enumerate(guards) if not _always(guard)]


def _always(guard: Call) -> bool:
    position, size = guard.args
    if isinstance(position, Index) and position.extent is size and guard.function == "inside":
        return True
    return simplify(guard) is TRUE


def _from_integer_tensor(subscript: Expr) -> bool:
    return any(read.kind is Kind.INT for read in reads(subscript))


def guarded(root: Expr) -> Expr:
    done: dict[Expr, Expr] = {}
    # When a node reads nothing outside. A bad value in an integer tensor drops no term; `fill` covers it.
    kept: dict[Expr, Expr] = {}
    found: dict[Expr, Expr] = {}
    for node in walk(root):
        rebuilt = node.with_children(tuple(done[child] for child in node.children))
        if isinstance(node, Reduce):
            terms = all_of([kept[node.where], kept[node.body], done[node.where]])
            done[node], kept[node], found[node] = (
                Reduce(node.op, node.indices, done[node.body], terms),
                TRUE,
                TRUE,
            )
        elif is_call(node, "fill"):
            read, default = node.children
            done[node] = as_kind(select(found[read], done[read], done[default]), node.kind)
            kept[node], found[node] = (_unless(found[read], inside[default]) for inside in (kept, found))
        else:
            done[node] = rebuilt
            kept[node] = _inside(rebuilt, [kept[child] for child in node.children], integer_tensors=False)
            found[node] = _inside(rebuilt, [found[child] for child in node.children], integer_tensors=True)
    return done[root]


def _unless(excuse: Expr, condition: Expr) -> Expr:
    return any_of([excuse, condition])


def _inside(node: Expr, children: Sequence[Expr], integer_tensors: bool) -> Expr:
    """When the node reads nothing outside, given the same for its children."""
    match node:
        case Read():
            guards = [guard for _, guard in axis_guards(node)]
            return all_of([*children, *(g for g in guards if integer_tensors or not _from_integer_tensor(g))])
        case Call("exact_div", args):
            return all_of([*children, Call("divisible", args)])
        case Call("where", (test, _, _)):
            first, if_true, if_false = children
            if if_true is if_false:
                return all_of(children)
            return all_of([first, _unless(negation(test), if_true), _unless(test, if_false)])
        case Call("and" | "or" as function, (test, _)):
            return all_of([children[0], _unless(negation(test) if function == "and" else test, children[1])])
    return all_of(children)


def guard_scatters(program: Program) -> Program:
    """Tests subscripts from tensors again as it adds: another thread may change them after their check."""

    def guarded(statement: Statement) -> Statement:
        if not isinstance(statement, Scatter):
            return statement
        guards = (guard for _, guard in axis_guards(Read(statement.target, statement.subscripts)))
        return replace(statement, where=all_of([statement.where, *filter(reads, guards)]))

    return replace(program, statements=tuple(map(guarded, program.statements)))


def _bounds(statement: Statement) -> Iterator[Bound]:
    regions = [(statement.value, statement.when)]
    if isinstance(statement, Scatter):
        chosen = all_of([statement.when, statement.where])
        written = Read(statement.target, statement.subscripts)
        regions = [(statement.where, statement.when), (statement.value, chosen), (written, chosen)]
    for root, condition in regions:
        for bound in _region_bounds(root, condition, statement.indices):
            yield replace(bound, source=statement.source)


def _accesses(read: Read) -> Iterator[tuple[int, Call, Expr]]:
    """Each guard that the read needs, with its axis and the node whose evaluation needs it."""
    for axis, subscript in enumerate(read.subscripts):
        for node in walk(subscript, descend=lambda node: not isinstance(node, Read)):
            if is_call(node, "exact_div") and not _always(guard := Call("divisible", node.children)):
                yield axis, guard, node
    for axis, guard in axis_guards(read):
        yield axis, guard, read


def _region_bounds(root: Expr, condition: Expr, indices: tuple[Index, ...]) -> Iterator[Bound]:
    if not any(any(_accesses(read)) for read in reads(root)):
        return
    reached = reach([root], condition)
    for node, where in reversed(list(reached.items())):
        if isinstance(node, Reduce):
            inner = indices + node.indices
            yield from _region_bounds(node.where, where, inner)
            yield from _region_bounds(node.body, both(where, node.where), inner)
        elif isinstance(node, Read):
            for axis, guard, needed_by in _accesses(node):
                needed = (
                    where if needed_by in (node, node.subscripts[axis]) else both(where, reached[needed_by])
                )
                if not implies(needed, guard) and simplify(needed) is not FALSE:
                    yield Bound(guard, indices, needed, node.tensor, axis, Printer()(node))
