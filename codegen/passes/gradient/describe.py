"""Prints a derived gradient as math for people to read."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from ...ir.build import all_of, conjuncts, is_call
from ...ir.nodes import Call, Expr, Index, Read, Reduce, call, reads, rewrite, substitute, walk
from ...ir.printing import Printer, format_statement
from ...ir.program import Program, Statement
from ...spec.model import Define, Instance
from ..hoisting import hoist_repeated, part_name
from ..inlining import inline_copies
from ..products import group_factors
from ..statements import (
    Names,
    element,
    is_map,
    is_temporary,
    loop_indices,
    temporary,
    tensors_read,
    transform,
)
from ..tidy import merge_temporaries, order_statements

# A value that one line uses twice gets a line of its own, if it has at least this many operations.
_WORTH_A_NAME = 3


def describe(instance: Instance, forward: Instance) -> str:
    """Its statements, with guards left implicit as a spec would leave them."""
    program = instance.program
    for step in (inline_copies, group_factors, hoist_repeated, merge_temporaries, order_statements):
        program = step(program)
    names = Names(program)
    statements = [transform(s, partial(rewrite, rule=_implicit)) for s in _without_copies(program)]
    declared = {node.extent for node in walk(*forward.program.exprs) if isinstance(node, Index)}
    declared |= {dim for operand in (*forward.inputs, *forward.outputs) for dim in operand.tensor.dims}
    named: dict[Expr, Expr] = {}
    lines = [line for statement in statements for line in _with_names(statement, names, named)]
    return "".join(f"{format_statement(line)}{_ranges(line, instance, declared)}\n" for line in lines)


def _ranges(statement: Statement, instance: Instance, declared: set[Expr]) -> str:
    """A comment with the range of each summed index that runs over none of the `declared` sizes."""
    sizes: dict[Expr, Expr] = {s.symbol: s.value for s in instance.steps if isinstance(s, Define)}
    notes = [
        f"0 <= {index.name} < {Printer()(sizes.get(index.extent, index.extent))}"
        for index in loop_indices(statement)[len(statement.indices) :]
        if index.extent not in declared
    ]
    return f"  # {', '.join(notes)}" if notes else ""


def _without_copies(program: Program) -> list[Statement]:
    """An output that only copies a reduction is written as that reduction."""
    uses = Counter(tensor for statement in program.statements for tensor in tensors_read(*statement.exprs))
    statements = {statement.target: statement for statement in program.statements}
    for output in program.statements:
        if isinstance(output.value, Read) and is_map(output) and uses[output.value.tensor] == 1:
            source = statements.get(output.value.tensor)
            if source is not None and output.value.subscripts == output.indices and is_temporary(source):
                del statements[source.target]
                statements[output.target] = replace(source, target=output.target)
    return list(statements.values())


def _guards(expr: Expr) -> list[Expr]:
    """The conditions that a spec gets for free from the reads in the expression."""
    nodes = list(walk(expr, descend=lambda node: not is_call(node, "fill", "inside", "divisible")))
    axes = [
        pair for n in nodes if isinstance(n, Read) for pair in zip(n.subscripts, n.tensor.dims, strict=True)
    ]
    divisions = [node for subscript, _ in axes for node in walk(subscript) if is_call(node, "exact_div")]
    return [call("inside", *pair) for pair in axes] + [
        call("divisible", *node.children) for node in divisions
    ]


def _implicit(node: Expr) -> Expr | None:
    match node:
        case Reduce(op, indices, body, where):
            free = _guards(body)
            return Reduce(op, indices, body, all_of(part for part in conjuncts(where) if part not in free))
        case Call("where", (test, Read() as read, default)) if {*conjuncts(test)} <= {*_guards(read)}:
            return call("fill", read, default)
    return None


def _with_names(statement: Statement, names: Names, named: dict[Expr, Expr]) -> Iterator[Statement]:
    """The statement, after a line for each value that it repeats. `named` has those of earlier lines."""
    statement = transform(statement, partial(substitute, replacements=named))
    while value := _repeated(statement):
        widest = max((read.free_indices for read in reads(value)), key=len)
        indices = list(dict.fromkeys(widest + value.free_indices))
        part = temporary(part_name(names, statement, value), indices, value, statement.source)
        yield from _with_names(part, names, named)
        named[value] = element(part)
        statement = transform(statement, partial(substitute, replacements={value: element(part)}))
    yield statement


def _repeated(statement: Statement) -> Expr | None:
    def is_value(node: Expr) -> bool:
        return not isinstance(node, Read) and not is_call(node, "inside", "divisible", "fill")

    nodes = list(walk(*statement.exprs, descend=is_value))
    uses = Counter(child for node in filter(is_value, nodes) for child in node.children)
    for node in nodes:
        operations = (part for part in walk(node, descend=is_value) if isinstance(part, Call))
        if uses[node] > 1 and len(list(islice(operations, _WORTH_A_NAME))) == _WORTH_A_NAME and reads(node):
            return node
    return None
