"""The matrices of Toom-Cook multiplication along one axis, as Winograd applied it to filters.

With `V(k)` for the values that polynomials of `k` coefficients take at `n` points, and `B` for the transposed
inverse of `V(n)`, a window of `r` taps gives its `m = n + 1 - r` outputs as `V(m)' (V(r) taps * B pixels)`.
That takes `n` multiplications in place of `m r`. Taps and outputs may trade places, for the taps' gradient.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

Matrix = np.ndarray[Any, Any]

# By the number of points. Each comes with its opposite, an even number starts with 0, and infinity is last.
# Of all short binary fractions, these amplify rounding errors about the least.
_POSITIVE_POINTS = {
    3: (1.0,),
    4: (1.0,),
    5: (0.4375, 1.25),
    6: (0.625, 1.5),
    7: (0.25, 0.875, 1.75),
    8: (0.5625, 1.0, 1.75),
}
POINT_COUNTS = tuple(_POSITIVE_POINTS)


class Line(NamedTuple):
    """A transform between `length` elements and the values at some points. If they are as many, it is `B`."""

    points: int
    length: int


def has_zero(points: int) -> bool:
    return points % 2 == 0


def _finite_points(points: int) -> list[float]:
    return [0.0] * has_zero(points) + [sign * point for point in _POSITIVE_POINTS[points] for sign in (1, -1)]


def _powers(points: int, length: int) -> Matrix:
    return np.vstack([np.vander(_finite_points(points), length, increasing=True), np.eye(length)[-1]])


@cache
def matrix(line: Line) -> Matrix:
    """A row for each point."""
    points, length = line
    if length < points:
        return _powers(points, length)
    roots = _finite_points(points)
    bases = (np.poly([root for root in roots if root != own])[::-1] for own in (*roots, None))
    rows = np.array([np.append(basis, 0)[:points] for basis in bases])
    result: Matrix = rows / (rows * _powers(points, points)).sum(axis=1, keepdims=True)
    return result


@cache
def product_sizes(line: Line) -> Matrix:
    """On white noise: the size of the products at each point, over that of the results that they give."""
    terms = line.points + 1 - line.length
    patches, partners = (np.linalg.norm(matrix(Line(line.points, k)), axis=1) for k in (line.points, terms))
    result: Matrix = patches * partners / terms**0.5
    return result


@cache
def amplification(line: Line) -> float:
    """How much larger rounding errors are in the results than if their terms had been summed directly."""
    return float(np.linalg.norm(matrix(line) * product_sizes(line)[:, None], axis=0).max())
