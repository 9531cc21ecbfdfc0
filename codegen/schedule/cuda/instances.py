"""Schedules an op's instances together, so that one layout's kernels can serve another.

Where `x[n, c, i]` is only ever read with `n` and `c` together, it is `x[n, i, c]` with `N * C` rows of one
channel. That costs nothing, because a size of 1 is compiled in.
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise

from ...ir.nodes import Role, Symbol
from ...ir.program import Program
from ..access import reads_of, written
from ..axes import without_axis
from ..code import Names
from ..joint_axes import act_as_one
from ..stage import Context, Schedule
from .stages import schedule


def instance_schedules(programs: Mapping[str, Program]) -> dict[str, list[Schedule]]:
    hidden = {name for program in programs.values() for name in Names(program.statements).declared}
    calls: dict[str, str] = {}
    serving: set[str] = set()
    for name, program in programs.items():
        others = {o: p for o, p in programs.items() if o not in {*calls, *hidden} and p != program}
        for other, outer, inner in _servers(program, others) if name not in serving else ():
            calls[name] = f"{other}(plan, {outer.name}={outer.name} * {inner.name}, {inner.name}=1, **_)"
            serving.add(other)
            break
    return {
        name: [Schedule(Context(p.statements), [], call=calls[name]) if name in calls else schedule(p)]
        for name, p in programs.items()
    }


def _servers(program: Program, others: Mapping[str, Program]) -> Iterator[tuple[str, Symbol, Symbol]]:
    """Each other program that does the same once two sizes are made their product and 1, with those two."""
    for outer, inner in _neighbours(program) if others else ():
        if act_as_one([outer, inner], program.statements):
            flat = without_axis(program.statements, inner)
            alike = (name for name, p in others.items() if len(p.statements) == len(flat))
            yield from ((o, outer, inner) for o in alike if without_axis(others[o].statements, inner) == flat)


def _neighbours(program: Program) -> Collection[tuple[Symbol, Symbol]]:
    """The pairs of sizes whose axes follow each other in every argument that has either."""
    accesses = [*reads_of(program.statements), *map(written, program.statements)]
    shapes = dict.fromkeys(a.tensor.dims for a in accesses if a.tensor.role is not Role.TEMPORARY)
    return [
        (outer, inner)
        for outer, inner in dict.fromkeys(pair for dims in shapes for pair in pairwise(dims))
        if isinstance(outer, Symbol) and isinstance(inner, Symbol) and outer is not inner
        if all((outer, inner) in pairwise(dims) for dims in shapes if outer in dims or inner in dims)
    ]
