"""Restates a division whose windows lie side by side, as in the gradient of a patch embedding.

Each output then has one tap. If it is told apart as a patch and a place in the patch, no window is left.
"""

from __future__ import annotations

from dataclasses import replace

from ...contraction.notation import Index
from ...contraction.problem import Problem, simplified
from ...contraction.views import View, Window


def as_patches(problem: Problem) -> tuple[Problem, list[Problem]]:
    """The same sums with no such window, and the margins past the last patches, which have no terms."""
    margins = []
    for window in [window for window in problem.left.windows if _is_tiled(window, problem)]:
        pixel, place = window.kept, window.reduced
        if (covered := window.size * place.extent) < pixel.extent:
            margins.append(restated(problem, pixel, covered, {Index(pixel.extent - covered): 1}))
        # The tap becomes a kept index: the place in the patch.
        patch, others = Index(window.size), tuple(w for w in problem.left.windows if w is not window)
        problem = replace(
            restated(problem, pixel, 0, {patch: place.extent, place: 1}),
            depth=tuple(index for index in problem.depth if index is not place),
            left=replace(problem.left, strides=problem.left.strides | {patch: window.stride}, windows=others),
        )
    return simplified(problem), margins


def _is_tiled(window: Window, problem: Problem) -> bool:
    """Whether it reads `(pixel - tap) / taps`, and the pixels reach the end of the last patch."""
    taps = window.reduced.extent
    is_plain = (window.kept_step, window.reduced_step, window.offset, window.divisor) == (1, -1, 0, taps)
    is_whole = window.size * taps <= window.kept.extent
    return taps > 1 and is_plain and is_whole and window.kept not in problem.right.indices


def restated(problem: Problem, pixel: Index, first: int, steps: dict[Index, int]) -> Problem:
    """With the result and the epilogue's reads at `first + sum(index * step)` in place of `pixel`."""

    def moved(view: View) -> View:
        stride = view.strides.get(pixel, 0)
        strides = view.without([pixel]).strides | {i: step * stride for i, step in steps.items() if stride}
        return replace(view, base=view.base + first * stride, strides=strides)

    return replace(
        problem,
        kept=tuple(new for index in problem.kept for new in (steps if index is pixel else [index])),
        result=moved(problem.result),
        extras=tuple(moved(extra) if isinstance(extra, View) else extra for extra in problem.extras),
    )
