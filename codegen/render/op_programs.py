"""An op's lowered programs, under the names of their schedules."""

from dataclasses import dataclass

from .. import passes
from ..ir.kinds import Kind
from ..ir.nodes import Symbol
from ..ir.program import Program
from ..ir.work import alike
from ..spec.model import Instance, Op
from .op_facts import bare_groups

SCHEDULE, GRADIENT_SCHEDULE = "schedule", "grad_schedule"  # what their names start with
_KIND_NAMES = {Kind.BOOL: "bool", Kind.INT: "int", Kind.FLOAT: "float", Kind.COMPLEX: "complex"}


@dataclass(frozen=True)
class LoweredInstance:
    instance: Instance
    kinds: dict[str, str]  # of the dtype variables that tell it from other instances
    schedule: str
    main: Program
    checks: dict[str, passes.Check]  # by the names of their schedules

    @property
    def programs(self) -> dict[str, Program]:
        return {self.schedule: self.main} | {name: check.program for name, check in self.checks.items()}

    @property
    def groups(self) -> list[str]:
        return [group.name for group in bare_groups(self.instance) if isinstance(group, Symbol)]


def lower_instances(op: Op) -> list[LoweredInstance]:
    free = [variable.name for variable in op.dtypes if variable.allowed]
    telling = [name for name in free if len({instance.kinds[name] for instance in op.instances}) > 1]
    has_ranks = len({instance.rank for instance in op.instances}) > 1
    layouts = [names[0] for names in op.layouts]
    # A layout's name is the user's text, so it may be no good as part of an identifier.
    are_words = all(name.isascii() and name.isalnum() for name in layouts)
    is_distinct = len({name.lower() for name in layouts}) == len(layouts)
    first_word = GRADIENT_SCHEDULE if isinstance(op, passes.GradientOp) else SCHEDULE
    lowered = []
    for instance in alike(op.instances):
        kinds = {name: _KIND_NAMES[instance.kinds[name]] for name in telling}
        words = [first_word, *[f"rank{instance.rank}"] * has_ranks]
        if instance.layout is not None and len(layouts) > 1:
            number = layouts.index(instance.layout)
            words.append(instance.layout.lower() if are_words and is_distinct else f"layout{number}")
        schedule = "_".join([*words, *kinds.values()])
        result = passes.lower(instance.program)
        checks = {f"{schedule}_check{number}": check for number, check in enumerate(result.checks)}
        lowered.append(LoweredInstance(instance, kinds, schedule, result.main, checks))
    return lowered
