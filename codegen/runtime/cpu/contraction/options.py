"""Every way to compute a contraction, each at its best cut."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ...contraction.problem import Problem
from . import direct, direct_costs, winograd
from .library import Library
from .methods import methods
from .patches import as_patches
from .stages import Stages


class Option(NamedTuple):
    cycles: float  # that it should take
    schedule: Callable[[Stages], None]


def list_options(problem: Problem, library: Library) -> Iterator[Option]:
    for method in methods(as_patches(problem) or problem, library):
        cut = direct_costs.cut(method)
        yield Option(cut.cycles, partial(direct.schedule, method=method, cut=cut))
        for form in winograd.likeliest(method) if library.transforms else ():
            if form.roles.keeps_taps:
                cut = winograd.estimates.for_taps(form)
                yield Option(cut.cycles, partial(winograd.taps.schedule, form=form, cut=cut))
            else:
                choice = winograd.estimates.for_outputs(form)
                yield Option(choice.cut.cycles, partial(winograd.outputs.schedule, form=form, choice=choice))
