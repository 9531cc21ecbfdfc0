"""Every way to compute a contraction, each at its best cut."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from ...contraction.problem import Problem, sliced
from . import direct, direct_costs, winograd
from .costs import STAGE
from .folding import foldings
from .library import Library
from .listing import list_methods
from .machine import LAST_CACHE_BYTES
from .stages import Stages

_SPLITTING = 1.02  # the second part reads one operand again


class Option(NamedTuple):
    cycles: float  # that it should take
    schedule: Callable[[Stages], None]


def list_options(problem: Problem, library: Library) -> Iterator[Option]:
    yield from _as_a_whole(problem, library)
    # If its rows end in part of a vector, tiles can neither store them nor read them in place.
    last = next((index for index in problem.kept if problem.result.strides.get(index) == 1), None)
    is_near = problem.result.bytes < LAST_CACHE_BYTES // 2  # the second part comes back to every row
    if not last or problem.windows or not is_near or last.extent < 2 * library.lanes:
        return
    if rest := last.extent % library.lanes:
        slices = (sliced(problem, last, *ends) for ends in pairwise([0, last.extent - rest, last.extent]))
        parts = [min(_as_a_whole(each, library), key=lambda option: option.cycles) for each in slices]
        cycles = sum(part.cycles for part in parts) * _SPLITTING + 2 * STAGE
        yield Option(cycles, partial(_in_turn, parts=parts))


def _in_turn(stages: Stages, parts: Sequence[Option]) -> None:
    for part in parts:
        part.schedule(stages)


def _as_a_whole(problem: Problem, library: Library) -> Iterator[Option]:
    """It spends no time on a direct method that cannot beat an option before it."""
    listed = list(list_methods(problem, library))
    fast = [
        _transformed(form) for method in listed if library.transforms for form in winograd.likeliest(method)
    ]
    yield from fast
    best = min((option.cycles for option in fast), default=math.inf)
    for method in (*foldings(problem, library), *listed):
        if direct_costs.least_cycles(method) < best:
            cut = direct_costs.cut(method)
            best = min(best, cut.cycles)
            yield Option(cut.cycles, partial(direct.schedule, method=method, cut=cut))


def _transformed(form: winograd.Winograd) -> Option:
    if form.roles.keeps_taps:
        cut = winograd.estimates.for_taps(form)
        return Option(cut.cycles, partial(winograd.taps.schedule, form=form, cut=cut))
    choice = winograd.estimates.for_outputs(form)
    return Option(choice.cut.cycles, partial(winograd.outputs.schedule, form=form, choice=choice))
