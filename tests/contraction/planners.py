"""Ways to overrule the planner, so that small problems take the paths that large ones do."""

import numpy as np

from opsmith.runtime.cpu import contraction
from opsmith.runtime.cpu.contraction import (
    ahead,
    costs,
    direct,
    direct_costs,
    folding,
    machine,
    methods,
    mover,
    options,
    tape,
    winograd,
)
from opsmith.runtime.cpu.contraction.winograd.recognition import forms


def is_winograd(option):
    return "form" in option.schedule.keywords


def is_folded(option):
    return isinstance(option.schedule.keywords.get("method"), folding.Folded)


def is_in_two_parts(option):
    return "parts" in option.schedule.keywords


def prefer(patch, test):
    """Only the options that pass the test are left, if there are any. Gives those listed so far."""
    listed = []

    def filtered(*arguments):
        found = list(options.list_options(*arguments))
        listed.extend(found)
        return list(filter(test, found)) or found

    patch.setattr(contraction, "list_options", filtered)
    return listed


def randomise(patch, rng):
    """Any method and any cut may win, on a machine that may be tiny. Scratch starts out as NaN."""
    cheapest, blocks, allocate = costs.cheapest, costs.blocks, mover.Mover.allocate

    def poisoned(self, box, layout, memory=None):
        view = allocate(self, box, layout, memory)
        if isinstance(view.memory, tape.Local):
            self.tape.call(self.library.fill, 1, 1, view.size, view.memory, 0, 0, 0, 1, np.nan)
        return view

    def any_cut(cycles, *grid):
        return cheapest(1e5 + rng.random() + rng.random(np.shape(cycles)) / 1000, *grid)

    def any_forms(method):
        found = list(forms(method))
        return [found[number] for number in rng.permutation(len(found))[:2]]

    patch.setattr(winograd, "likeliest", any_forms)
    patch.setattr(mover.Mover, "allocate", poisoned)
    patch.setattr(direct_costs, "least_cycles", lambda method: 0)
    patch.setattr(costs, "cheapest", any_cut)
    patch.setattr(costs, "blocks", lambda sizes, units, _, largest: blocks(sizes, units, 1, largest))
    patch.setattr(methods, "TERMS", int(rng.choice([10, 40, 640])))
    patch.setattr(methods, "MOST_BLOCKS", int(rng.choice([2, 64])))
    patch.setattr(ahead, "FAR_BYTES", 0)
    for module, name in ((direct, "CACHED_BYTES"), (direct, "NEAREST_BYTES"), (machine, "LAST_CACHE_BYTES")):
        if rng.random() < 0.4:
            patch.setattr(module, name, 100)
