"""Restates a division whose windows lie side by side, as in the gradient of a patch embedding.

Each output then has one tap. If it is told apart as a patch and a place in the patch, no window is left.
"""

from __future__ import annotations

from dataclasses import replace

from ...contraction.notation import Index
from ...contraction.problem import Problem, simplified
from ...contraction.views import View, Window


def as_patches(problem: Problem) -> Problem | None:
    """The same sums with no such window in the left operand, if it has any."""
    windows = [window for window in problem.left.windows if _is_tiled(window, problem)]
    for window in windows:
        problem = _split(problem, window)
    return simplified(problem) if windows else None


def _is_tiled(window: Window, problem: Problem) -> bool:
    """Whether it reads `(pixel - tap) / taps`, for just the pixels that whole patches cover."""
    taps = window.reduced.extent
    is_plain = (window.kept_step, window.reduced_step, window.offset, window.divisor) == (1, -1, 0, taps)
    is_whole = window.kept.extent % taps == 0 and 0 < window.kept.extent <= window.size * taps
    return taps > 1 and is_plain and is_whole and window.kept not in problem.right.indices


def _split(problem: Problem, window: Window) -> Problem:
    """The tap becomes a kept index: the place in the patch."""
    pixel, place = window.kept, window.reduced
    patch = Index(pixel.extent // place.extent)

    def split(view: View) -> View:
        if pixel not in view.strides:
            return view
        stride = view.strides[pixel]
        return replace(
            view, strides=view.without([pixel]).strides | {patch: stride * place.extent, place: stride}
        )

    others = tuple(other for other in problem.left.windows if other is not window)
    return Problem(
        tuple(new for index in problem.kept for new in ([patch, place] if index is pixel else [index])),
        tuple(index for index in problem.depth if index is not place),
        replace(problem.left, strides=problem.left.strides | {patch: window.stride}, windows=others),
        problem.right,
        split(problem.result),
        tuple(split(extra) if isinstance(extra, View) else extra for extra in problem.extras),
    )
