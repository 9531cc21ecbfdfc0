"""Schedules an op's instances together, so that one can leave a case to another."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ...ir.kinds import Kind
from ...ir.nodes import Symbol
from ...ir.program import Program
from ..access import domain
from ..axes import without_axis
from ..code import Names
from ..stage import Schedule
from .stages import schedules
from .variants import without_group


def instance_schedules(programs: Mapping[str, Program], groups: Collection[str]) -> dict[str, list[Schedule]]:
    """Layouts that differ only in where a group of axes lies are one and the same when it is empty."""
    planned = {name: schedules(program, groups) for name, program in programs.items()}
    hidden = {name for program in programs.values() for name in Names(program.statements).declared}
    for size in (Symbol(group, Kind.INDEX) for group in groups):
        # Where the group is one loop with its neighbour, it costs nothing to be empty.
        indifferent = [
            name for name in programs if not _loops_over(size, planned[name]) and name not in hidden
        ]
        for name, (first, *others) in planned.items():
            if first.label == without_group(size) and indifferent:
                flat = without_axis(programs[name].statements, size)
                alike = (o for o in indifferent if without_axis(programs[o].statements, size) == flat)
                call = next((f"{other}(**locals(), **_)" for other in alike), "")
                planned[name] = [replace(first, call=call), *others]
    return planned


def _loops_over(size: Symbol, alternatives: Sequence[Schedule]) -> bool:
    stages = (option.stage for schedule in alternatives for step in schedule.steps for option in step)
    return any(index.extent is size for stage in stages for s in stage.statements for index in domain(s))
