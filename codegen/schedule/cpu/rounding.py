"""Where a scatter adds. A 16-bit array would round at every duplicate, so its terms are summed aside."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...ir.kinds import Kind
from ...ir.nodes import Read, Role, Tensor
from ...ir.program import Assign, Program, Scatter
from ...passes.reductions import move_scatters
from ..access import private_prefix, tensors_read
from ..stage import Schedule


def rounded_once(program: Program, schedules: Callable[[Program], list[Schedule]]) -> list[Schedule]:
    """Schedules that add straight into the caller's arrays, after one for the case that those are narrow."""
    scatters = [s for s in program.statements if isinstance(s, Scatter) and s.target.kind is Kind.FLOAT]
    updates = [scatter.target for scatter in scatters if scatter.target.role is Role.UPDATE]
    # One with a private prefix is summed in a thread's scratch, which costs little.
    direct, outputs = into_outputs(program, [s for s in scatters if not private_prefix(s)])
    if not updates and not outputs:
        return schedules(program)
    is_narrow = " or ".join(f"{tensor.name}.dtype != plan.real" for tensor in (*updates, *outputs))
    # The last of a program's schedules suits every size.
    aside = schedules(move_scatters(program, updates) if updates else program)[-1]
    return [replace(aside, is_taken=is_narrow, is_possible=is_narrow, label="aside"), *schedules(direct)]


def into_outputs(program: Program, scatters: Sequence[Scatter]) -> tuple[Program, list[Tensor]]:
    """Has each scatter whose sums are only copied to an output add to that output. Also gives those."""
    statements, outputs = list(program.statements), []
    for scatter in scatters:
        match [statement for statement in statements if scatter.target in tensors_read([statement])]:
            case [Assign(output, indices, value) as copy] if value is Read(scatter.target, indices):
                if output.role is Role.OUTPUT and output.kind is scatter.target.kind is Kind.FLOAT:
                    statements[statements.index(scatter)] = replace(scatter, target=output, when=copy.when)
                    statements.remove(copy)
                    outputs.append(output)
    return replace(program, statements=tuple(statements)), outputs
