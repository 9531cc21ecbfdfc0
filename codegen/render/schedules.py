"""The body of a schedule: its temporaries, its launches, and the conditions that choose among them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import TypeAlias

from ..ir.build import negation
from ..ir.logic import either, given
from ..ir.nodes import TRUE, Expr, Role, Symbol
from ..schedule.code import Line, joined
from ..schedule.python import python
from ..schedule.stage import Option, Schedule, Stage, flags_text, size_text, when_of

Launcher: TypeAlias = Callable[[Stage], list[Line]]
# Lines that stand on their own: of all that they assign, later ones read only temporaries and their tests.
Step: TypeAlias = list[Line]
_WIDTH_OF_VECTORS = "LANES = "
_LONGEST_TEST = 60  # in characters; a temporary's longer one gets a name


def labelled_stages(alternatives: Sequence[Schedule]) -> Iterator[tuple[Stage, list[str]]]:
    for schedule in (schedule for schedule in alternatives if not schedule.call):
        for option in (option for step in schedule.steps for option in step):
            yield option.stage, [label for label in (schedule.label, option.label) if label]


def schedule_lines(alternatives: Sequence[Schedule], launch: Launcher) -> list[Line]:
    if len(alternatives) == 1 and alternatives[0].call:
        return [Line(alternatives[0].call)]
    permissions = list(map(_permissions, alternatives))
    shared = [line for line in permissions[0] if all(line in others for others in permissions)]
    whens = dict.fromkeys(s.when for schedule in alternatives for s in schedule.context.statements)
    needed = either(whens)
    # To leave early is worth two lines if that spares the steps some of their tests.
    is_telling = isinstance(needed, Symbol) or any(given(needed, when) is not when for when in whens)
    needed = needed if is_telling else TRUE
    leaving = [] if needed is TRUE else [Line(f"if {python(negation(needed))}:", [Line("return")])]
    choices = [
        (schedule, [*_steps(schedule, launch, needed), *([line] for line in own if line not in shared)])
        for schedule, own in zip(alternatives, permissions, strict=True)
    ]
    return leaving + _with_one_width(_flat([*_first_taken(choices), shared]))


def _steps(schedule: Schedule, launch: Launcher, known: Expr) -> Iterator[Step]:
    if schedule.call:
        yield [Line(schedule.call)]
        return
    allocated = set()
    named: dict[str, str] = {}
    for options in schedule.steps:
        stage = options[0].stage
        for statement in stage.statements:
            tensor = statement.target
            if tensor.role is Role.TEMPORARY and tensor in stage.stored and tensor.name not in allocated:
                allocated.add(tensor.name)
                dtype = schedule.context.dtypes.stored(tensor)
                if len(test := flags_text(statement.when, known)) > _LONGEST_TEST and test not in named:
                    named[test] = f"_needs_{tensor.name}"
                    yield [Line(f"{named[test]} = {test}")]
                size = size_text(tensor.dims, named.get(test, test))
                over = f", over={spent}" if (spent := schedule.overwrites.get(tensor.name)) else ""
                yield [Line(f"{tensor.name} = plan.temporary({dtype}, {size}{over})")]
        launches = _first_taken([(option, [launch(option.stage)]) for option in options])
        test = flags_text(when_of(stage.statements), known)
        yield [Line(f"if {named.get(test, test)}:", _flat(launches))] if test else _flat(launches)


def _permissions(schedule: Schedule) -> list[Line]:
    if schedule.call:
        return []
    sources: dict[str, list[str]] = {}
    for target, source in schedule.in_place:
        sources.setdefault(target.name, []).append(source.name)
    in_place = (f"plan.allow_in_place({', '.join([name, *read])})" for name, read in sources.items())
    return [Line(text) for text in (*in_place, *schedule.allowances)]


def _first_taken(choices: Sequence[tuple[Option | Schedule, list[Step]]]) -> list[Step]:
    """What runs the first choice whose condition holds. The last one has none."""
    (choice, own), *rest = choices
    if not rest:
        return [[Line(f"if {choice.is_possible}:", _flat(own))]] if choice.is_possible else own
    others = _first_taken(rest)
    # The steps that both begin with come before the choice.
    shared = [step for step, _ in takewhile(lambda pair: pair[0] == pair[1], zip(own, others, strict=False))]
    if choice.is_possible == choice.is_taken:
        headers = f"if {choice.is_taken}:", "else:"
    else:
        possible = f", is_possible={choice.is_possible}" if choice.is_possible else ""
        headers = f"with plan.alternative({choice.is_taken}{possible}):", "with plan.otherwise():"
    arms = zip(headers, (own, others), strict=True)
    return [*shared, [Line(header, _flat(steps[len(shared) :])) for header, steps in arms]]


def _flat(steps: Sequence[Step]) -> list[Line]:
    lines: list[Line] = []
    for step in steps:
        lines = joined(lines, step[0]) if len(step) == 1 else lines + step
    return lines or [Line("pass")]


def _with_one_width(lines: list[Line]) -> list[Line]:
    """Where all the stages have vectors of one width, it is worked out once."""

    def widths(block: list[Line]) -> Iterator[str]:
        for line in block:
            yield from [line.text] if line.text.startswith(_WIDTH_OF_VECTORS) else widths(line.body)

    def without(block: list[Line]) -> list[Line]:
        return [Line(line.text, without(line.body)) for line in block if line.text not in found]

    found = set(widths(lines))
    return [*map(Line, found), *without(lines)] if len(found) == 1 else lines
