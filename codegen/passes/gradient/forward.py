"""The forward math in the form that differentiation works on."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from ...ir.nodes import Call, Expr, Index, Reduce, Tensor, call, depth, reads, substitute
from ...ir.program import Assign, Program, Statement
from ...ir.ranges import Facts
from ..guards import make_guards_explicit
from ..inlining import DEEPEST
from ..placement import is_contraction, windows
from ..reductions import detach_outputs, extract_reductions, scatter_aside
from ..statements import (
    element,
    is_map,
    is_temporary,
    replace_reads,
    tensors_read,
    transform,
    value_at,
    with_statements,
)
from ..tidy import merge_temporaries, simplify_statements
from ..variance import own_deviation, temporaries


def prepare(program: Program, facts: Facts) -> Program:
    """Guards are explicit, reductions stand alone, and outputs are expressions of those and the inputs."""
    program = scatter_aside(make_guards_explicit(program), integers=True)
    program = detach_outputs(extract_reductions(simplify_statements(extract_reductions(program), facts)))
    program = _unfolded(merge_temporaries(program))
    program = simplify_statements(program, facts)
    definitions = temporaries(program)
    return with_statements(
        program, (_hold_own_mean(statement, definitions) for statement in program.statements)
    )


def _unfolded(program: Program) -> Program:
    """Puts in the value of each map that is only read in place. The maps stay, for `refolded` to name."""
    uses = reads(*program.exprs)
    moved = {read.tensor for read in uses if not all(isinstance(s, Index) for s in read.subscripts)}
    # Frames that a contraction reads get a gradient of their own, or its sums would have three factors.
    sums = (
        s.value for s in program.statements if isinstance(s.value, Reduce) and is_contraction(s.value.body)
    )
    operands = set(tensors_read(*sums))
    moved |= {s.target for s in program.statements if s.target in operands and windows(s.value)}
    values: dict[Tensor, Callable[[tuple[Expr, ...]], Expr]] = {}
    statements: list[Statement] = []
    for statement in program.statements:
        statement = transform(statement, partial(replace_reads, replacements=values))
        is_open = is_map(statement) and statement.target not in moved and depth(statement.value) <= DEEPEST
        if isinstance(statement, Assign) and is_open:
            values[statement.target] = partial(value_at, statement)
        statements.append(statement)
    return with_statements(program, statements)


def refolded(program: Program) -> Program:
    """Reads each map temporary again wherever a later statement spells out its value."""
    named: dict[Expr, Expr] = {}
    statements: list[Statement] = []
    for statement in program.statements:
        statements.append(transform(statement, partial(substitute, replacements=named)))
        value = statement.value
        is_whole = isinstance(value, Call) and len(value.free_indices) == len(statement.indices)
        if isinstance(statement, Assign) and is_temporary(statement) and is_whole:
            named.setdefault(value, element(statement))
    return with_statements(program, statements)


def _hold_own_mean(statement: Statement, definitions: Mapping[Tensor, Assign]) -> Statement:
    """Squared deviations are least about the terms' own mean, so moving that mean changes nothing."""
    value = statement.value
    if not isinstance(value, Reduce) or not (deviation := own_deviation(value, definitions)):
        return statement
    held = deviation.args[0] - call("stop_gradient", deviation.args[1])
    return replace(statement, value=Reduce("sum", value.indices, held * held, value.where))
