"""From a program in normal form to the stages of its CUDA schedule."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from ... import passes
from ...ir.cost import cost
from ...ir.nodes import TRUE, Reduce, Role
from ...ir.program import Assign, Program, Scatter, Statement
from ..access import domain, is_read_once_per_element, main_access, reads_of, reduced, tensors_read
from ..stage import Context, Option, Schedule, Stage
from .contraction import carve
from .nest import RowsStage, SweepStage
from .sweeps import Sweep, after_loop, chains_of, sweeps_of

_CHEAPER_THAN_A_LAUNCH = 32  # in cost: a per-feature value that every element's thread may as well compute


def schedule(program: Program) -> Schedule:
    program = _without_needless_traffic(_with_moments(program))
    context = Context(program.statements)
    stages: list[Stage] = []
    for is_statement, units in groupby(carve(program), lambda unit: isinstance(unit, Assign | Scatter)):
        listed: list[Any] = list(units)
        stages += _nests(listed, context) if is_statement else listed
    return Schedule(context, [[Option(stage)] for stage in stages])


def _nests(statements: Sequence[Statement], context: Context) -> list[Stage]:
    chains = chains_of(sweeps_of(statements, context))
    staged = ([SweepStage(tuple(sweep.statements), context) for sweep in chain] for chain in chains)
    return [RowsStage(stages, context) if len(stages) > 1 else stages[0] for stages in staged]


def _with_moments(program: Program) -> Program:
    """Takes each variance in the same pass as its mean."""
    merged = passes.moments(program)
    deviations = [
        s.value for s in merged.statements if isinstance(s.value, Reduce) and s.value.op == "deviation"
    ]
    return merged if all(deviation.where is TRUE for deviation in deviations) else program


def _without_needless_traffic(program: Program) -> Program:
    """Recomputes the maps that would cost a pass over memory, or a launch of their own."""
    context = Context(program.statements)
    inlined = [
        statement.target
        for sweep in sweeps_of(program.statements, context)
        for statement in sweep.statements
        if _is_better_recomputed(statement, sweep, context)
    ]
    return passes.inline(program, inlined) if inlined else program


def _is_better_recomputed(maker: Statement, sweep: Sweep, context: Context) -> bool:
    target = maker.target
    if (
        isinstance(maker, Scatter)
        or target.role is not Role.TEMPORARY
        or target in after_loop(sweep.statements)
    ):
        return False
    if is_read_once_per_element(maker, context.statements):
        return not sweep.reduced and context.is_needed_outside(target, sweep.statements)
    readers = [statement for statement in context.statements if target in tensors_read([statement])]
    is_alone = all(s.target.role is Role.TEMPORARY and not reduced(s) for s in sweep.statements)
    # Read at several places, as in a stencil, a chain of maps would multiply its work at each link.
    is_read_once = all(sum(read.tensor is target for read in reads_of([reader])) == 1 for reader in readers)
    is_cheap = cost(maker.value) <= _CHEAPER_THAN_A_LAUNCH
    return is_alone and is_read_once and is_cheap and all(map(_streams, readers))


def _streams(statement: Statement) -> bool:
    """Whether it has a new element of data for each turn of its loops, as a window or a product has not."""
    subscripts = main_access(statement).subscripts
    return set(subscripts) == set(domain(statement))
