"""Every way to compute a contraction, each at its best cut."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ...contraction.problem import Problem
from . import direct, direct_costs, winograd, winograd_costs, winograd_outputs, winograd_taps
from .library import Library
from .methods import methods
from .stages import Stages


class Option(NamedTuple):
    cycles: float  # that it should take
    schedule: Callable[[Stages], None]


def list_options(problem: Problem, library: Library) -> Iterator[Option]:
    for method in methods(problem, library):
        cut = direct_costs.cut(method)
        yield Option(cut.cycles, partial(direct.schedule, method=method, cut=cut))
        form = winograd.recognise(method) if library.transforms else None
        if form and form.keeps_taps:
            cut = winograd_costs.for_taps(form)
            yield Option(cut.cycles, partial(winograd_taps.schedule, form=form, cut=cut))
        elif form:
            choice = winograd_costs.for_outputs(form)
            yield Option(choice.cut.cycles, partial(winograd_outputs.schedule, form=form, choice=choice))
