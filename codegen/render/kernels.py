"""Prints an op's schedules for one device, and the kernels that they share, as one module."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

from ..schedule.code import Line, Names
from ..schedule.stage import Option, Schedule, Stage
from .environment import environment, render
from .lines import source, tree
from .op_programs import GRADIENT_SCHEDULE, SCHEDULE
from .schedules import labelled_stages, schedule_lines


@dataclass(frozen=True)
class _Function:
    name: str
    parameters: Sequence[str] = ()
    lines: Sequence[Line] = ()
    same_as: str = ""


def render_kernels(
    op_name: str, device: str, vocabulary: Sequence[str], schedules: Mapping[str, Sequence[Schedule]]
) -> str:
    """`schedules` has the alternatives of each function. `vocabulary` names the device's runtime modules."""
    statements = {
        name: [s for each in listed for s in each.context.statements] for name, listed in schedules.items()
    }
    names = Names([statement for listed in statements.values() for statement in listed])
    stages = _named_stages(op_name, schedules, names)
    kernels = {name: _macro(stage, "kernels", name).strip() for stage, name in stages.values()}
    parameters_of = {
        kernel.name: [parameter.arg for parameter in (*kernel.args.args, *kernel.args.kwonlyargs)]
        for kernel in ast.parse("\n".join(kernels.values())).body
        if isinstance(kernel, ast.FunctionDef)
    }
    functions: list[_Function] = []
    for name, alternatives in schedules.items():
        lines = schedule_lines(
            alternatives, lambda stage: tree(_macro(stage, "launch", stages[id(stage)][1]))
        )
        if "locals" in names.declared | names.indices:
            lines = _with_locals_renamed(lines)
        twin = next((function.name for function in functions if function.lines == lines), "")
        inputs = sorted(_inputs(source(lines), parameters_of) & Names(statements[name]).declared)
        parameters = ["plan", *(["*", *inputs] if inputs else []), "**_"]
        functions.append(_Function(name, same_as=twin) if twin else _Function(name, parameters, lines))
    used = _free_names("\n".join([*kernels.values(), *(source(each.lines) for each in functions)]))
    return render(
        "kernels/module.py.j2",
        op_name=op_name,
        has_gradient=any(name.startswith(GRADIENT_SCHEDULE) for name in schedules),
        device=device,
        imports_locals="_locals" in used,
        imports_numpy="np" in used,
        modules=[name for name in vocabulary if name in used],
        kernels=list(filter(None, kernels.values())),
        schedules=functions,
    )


def describe(schedules: Sequence[Schedule]) -> list[str]:
    """A line for each stage."""
    return [
        _condition(schedule, schedules) + _condition(option, step) + option.stage.describe()
        for schedule in schedules
        for step in schedule.steps
        for option in step
    ]


def _condition(choice: Option | Schedule, among: Sequence[object]) -> str:
    return "" if len(among) == 1 else f"if {choice.is_taken}: " if choice.is_taken else "otherwise: "


def _macro(stage: Stage, macro: str, name: str) -> str:
    return str(vars(environment().get_template(stage.template).module)[macro](stage, name))


def _named_stages(
    op_name: str, schedules: Mapping[str, Sequence[Schedule]], names: Names
) -> dict[int, tuple[Stage, str]]:
    """By identity. Stages whose kernels come out the same share a name, made of the labels that all have."""
    alike: dict[str, list[tuple[Stage, str, list[str]]]] = {}
    for function, alternatives in schedules.items():
        for stage, labels in labelled_stages(alternatives):
            own = [*function.partition(SCHEDULE)[2].split("_")[1:], *labels]
            alike.setdefault(_macro(stage, "kernels", ""), []).append((stage, function, own))
    named: dict[int, tuple[Stage, str]] = {}
    defined = set(schedules)
    for text, group in alike.items():
        first, function, labels = group[0]
        shared = [label for label in labels if all(label in others for *_, others in group)]
        # A stage's functions add suffixes to its name, and so could clash with another stage's.
        suffixes = re.findall(r"^def (\w*)\(", text, re.MULTILINE)
        words = [op_name, *["grad"] * function.startswith(GRADIENT_SCHEDULE), first.stored[-1].name, *shared]
        candidates = map(names.new, repeat("_".join(words)))
        name = next(name for name in candidates if defined.isdisjoint(name + suffix for suffix in suffixes))
        defined.update(name + suffix for suffix in suffixes)
        named |= {id(stage): (stage, name) for stage, *_ in group}
    return named


def _with_locals_renamed(lines: Sequence[Line]) -> list[Line]:
    """For a spec that has given the built-in's name to something else."""
    return [
        Line(re.sub(r"\blocals\(\)", "_locals()", line.text), _with_locals_renamed(line.body))
        for line in lines
    ]


def _inputs(schedule: str, parameters_of: Mapping[str, Sequence[str]]) -> set[str]:
    """The names that a schedule needs, for itself and for the kernels whose parameters it binds by name."""
    launched = re.findall(r"(\w+),\s+_?locals\(\)", schedule)
    return _free_names(
        "\n".join([schedule, *(name for kernel in launched for name in parameters_of[kernel])])
    )


def _free_names(text: str) -> set[str]:
    """The names that the code reads and never assigns."""
    names = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)]
    return {node.id for node in names} - {node.id for node in names if isinstance(node.ctx, ast.Store)}
