"""Lists the direct methods that can take a contraction: each index that lanes might run along."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ...common.numbers import round_up
from ...contraction.notation import Index
from ...contraction.problem import Problem
from ...contraction.views import View
from .boxes import volume
from .library import Library
from .methods import MOST_CLIPPED_TAPS, Method
from .routines.tiles import Form

_FEW_FILTERS = 12


def list_methods(problem: Problem, library: Library) -> Iterator[Method]:
    """Only a sum of products may read zeros for what is outside."""
    is_padded = not all(window.is_inside for window in problem.windows)
    taps = math.prod(min(window.kept.extent, window.reduced.extent) for window in problem.windows)
    if not is_padded or library.arithmetic.term is None:
        yield from _with_each_lane(problem, library, clips=False)
    if is_padded and (library.arithmetic.term or taps <= max(MOST_CLIPPED_TAPS.values())):
        clipped = _with_each_lane(problem, library, clips=True)
        yield from (
            each for each in clipped if library.arithmetic.term or taps <= MOST_CLIPPED_TAPS[each.form]
        )


def _with_each_lane(problem: Problem, library: Library, clips: bool) -> Iterator[Method]:
    left, right = problem.operands
    lanes = [index for index in problem.kept if index.extent > 1 and index in left.indices + right.indices]
    usage = {lane: lane.extent / round_up(lane.extent, library.lanes) for lane in lanes}
    for lane in (lane for lane in lanes if usage[lane] >= 0.4 * max(usage.values())):
        if lane in left.indices and lane in right.indices:
            yield Method(problem, library, Form.LANEWISE, lane, False, clips)
        else:
            oriented = problem if lane in right.indices else problem.swapped()
            yield from _turned_or_not(
                Method(oriented, library, Form.OUTER, lane, oriented is not problem, clips)
            )
    for lane in problem.depth:
        is_whole = not any(lane in w.steps and (clips or w.divisor > 1) for w in problem.windows)
        if is_whole and all(_suits_inner(view, lane, problem) for view in problem.operands):
            yield Method(problem, library, Form.INNER, lane, False, clips)
            yield Method(problem.swapped(), library, Form.INNER, lane, True, clips)
    if not lanes:
        lane = Index(1)
        single = replace(
            problem, kept=(*problem.kept, lane), right=replace(right, strides=right.strides | {lane: 1})
        )
        yield Method(single, library, Form.OUTER, lane, False, clips)


def _suits_inner(view: View, lane: Index, problem: Problem) -> bool:
    """Whether its terms are adjacent, or it has so few filters that lanes along them would idle."""
    other = problem.right if view is problem.left else problem.left
    filters = volume(index for index in problem.kept if index not in other.indices)
    is_worth_turning = lane in view.strides and not view.windows and filters < _FEW_FILTERS <= lane.extent
    return is_worth_turning or view.dense().strides.get(lane) == 1


def _turned_or_not(method: Method) -> Iterator[Method]:
    yield method
    left = method.problem.left
    deepest = max(method.depth, key=lambda index: index.extent, default=Index(0))
    if deepest.extent >= 16 and left.reach(deepest) > 2 and (method.is_scattered or left.windows):
        yield replace(method, left_lane=deepest)
