"""Every way to compute a contraction, each at its best cut."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ...contraction.problem import Problem
from . import direct, direct_costs, winograd
from .folding import foldings
from .library import Library
from .methods import methods
from .stages import Stages


class Option(NamedTuple):
    cycles: float  # that it should take
    schedule: Callable[[Stages], None]


def list_options(problem: Problem, library: Library) -> Iterator[Option]:
    """It spends no time on a direct method that cannot beat an option before it."""
    listed = list(methods(problem, library))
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
